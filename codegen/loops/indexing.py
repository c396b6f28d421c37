"""From the index of an element to its offset, and to its index under another shape."""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.codegen.source import Source
from intarsia.dialects import dims
from intarsia.dialects.dims import Dim, Shape


def ravel(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """An axis of size 1 broadcasts: its index is not looked at."""
    offset: Dim = 0
    for position, size in zip(index, shape, strict=True):
        if size != 1:
            offset = offset * size + position
    return offset


def moved(index: Shape, offsets: Shape) -> Shape:
    return tuple(position + offset for position, offset in zip(index, offsets, strict=True))


def reshaped(source: Source, index: Shape, old: Shape, new: Shape) -> Shape:
    """Runs of axes that hold the same elements are mapped each by itself, so that fewer divisions are left."""
    if dims.product(old) == 0:
        return (0,) * len(new)
    ends = {dims.product(new[:end]): end for end in range(len(new) + 1)}
    result: Shape = ()
    start = 0
    for stop in range(len(old) + 1):
        if (end := ends.get(dims.product(old[:stop]))) is not None:
            result += source.unravel(ravel(index[start:stop], old[start:stop]), new[len(result) : end])
            start = stop
    return result
