"""Slices, pads and rearrangements, with the conventions of Python."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Literal, TypeAlias

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn import Builder, Operand
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import BOOL
from intarsia.importers.guarding import fit
from intarsia.importers.refusals import Unsupported, check_limits
from intarsia.importers.rules import ranked, shape_of

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def bounded(dim: Dim, low: Dim, high: Dim) -> Dim:
    return dims.minimum(dims.maximum(dim, low), high)


def extent(size: Dim, start: Dim, stop: Dim, step: int = 1) -> tuple[Dim, Dim]:
    """Returns the first index and the length of `[start:stop:step]`, whose ends may be negative or out of range."""
    require(step, "a step cannot be 0")
    start, stop = (end + size * bounded(-end, 0, 1) for end in (start, stop))
    if step > 0:
        start, stop = bounded(start, 0, size), bounded(stop, 0, size)
        return start, dims.maximum(dims.ceil_div(stop - start, step), 0)
    start, stop = bounded(start, 0, size - 1), bounded(stop, -1, size - 1)
    return start, dims.maximum(dims.ceil_div(start - stop, -step), 0)


def sliced(b: Builder, x: Value, axis: int, start: Dim, stop: Dim, step: int = 1) -> Value:
    start, length = extent(shape_of(x)[b.axis(x, axis)], start, stop, step)
    return b.slice(x, axis, 0 if length == 0 else start, length, step if dims.upper(length) > 1 else 1)


def flip(b: Builder, x: Value, *axes: int) -> Value:
    for axis in axes:
        if (size := shape_of(x)[b.axis(x, axis)]) not in (0, 1):
            x = b.slice(x, axis, size - 1, size, -1)
    return x


def split(b: Builder, x: Value, sizes: Sequence[Dim], axis: int) -> Values:
    x = fit(b, x, replaced(shape_of(x), b.axis(x, axis), sum(sizes)))
    require(sum(sizes) == shape_of(x)[b.axis(x, axis)], f"parts of {', '.join(map(str, sizes))} miss {tensor(x)}")
    return tuple(b.slice(x, axis, start, size) for start, size in zip(itertools.accumulate([0, *sizes]), sizes))


def chunks(b: Builder, x: Value, count: int, axis: int) -> Values:
    """Splits an axis into `count` parts of one size, of which the last may be shorter."""
    total = shape_of(x)[b.axis(x, axis)]
    size = dims.ceil_div(total, count)
    return split(b, x, [bounded(total - index * size, 0, size) for index in range(count)], axis)


def stack(b: Builder, parts: Sequence[Value], axis: int = 0) -> Value:
    return b.concat([b.unsqueeze(part, axis) for part in parts], axis)


def tile(b: Builder, x: Value, repeats: Sequence[Dim]) -> Value:
    ranked(x, len(repeats))
    for axis, count in enumerate(repeats):
        if count != 1:
            before, (size, *after) = shape_of(x)[:axis], shape_of(x)[axis:]
            copies = b.broadcast(b.unsqueeze(x, axis), (*before, count, size, *after))
            x = b.reshape(copies, (*before, count * size, *after))
    return x


def pad(
    b: Builder, x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: PadMode = "constant", fill: Operand = 0
) -> Value:
    """Pads the last axes by the amounts `before` and `after`. A negative amount crops."""
    skipped = (0,) * (tensor(x).rank - len(before))
    before, after = (*skipped, *before), (*skipped, *after)
    for axis, (size, head, tail) in enumerate(zip(shape_of(x), before, after, strict=True)):
        kept = dims.maximum(size + dims.minimum(head, 0) + dims.minimum(tail, 0), 0)
        x = b.slice(x, axis, dims.maximum(-head, 0), kept)
        if kept == 0:
            before, after = replaced(before, axis, 0), replaced(after, axis, size + head + tail)
    require(all(dims.upper(n) > 0 or dims.upper(tail) >= 0 for n, tail in zip(shape_of(x), after)), "it crops too much")
    before, after = (tuple(dims.maximum(amount, 0) for amount in side) for side in (before, after))
    if all(amount == 0 for amount in before + after):
        return x
    if isinstance(fill, Value) and (fixed := nn.constant_of(fill)) is not None:
        fill = fixed.item() if fixed.size else 0
    if isinstance(fill, int | float):
        return b.emit(nn.Pad(x, before, after, mode, fill + 0 if mode == "constant" else 0))
    padded = b.emit(nn.Pad(x, before, after, mode))
    if mode != "constant":
        return padded
    return b.select(b.emit(nn.Pad(b.full(shape_of(x), True, BOOL), before, after)), padded, fill)


def pad_axis(b: Builder, x: Value, axis: int, before: Dim, after: Dim, fill: Operand = 0) -> Value:
    rest = (0,) * (tensor(x).rank - 1 - b.axis(x, axis))
    return pad(b, x, (before, *rest), (after, *rest), fill=fill)


def depth_to_space(b: Builder, x: Value, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    """Moves channels of an NCHW tensor into spatial blocks.

    In CRD order, which is PyTorch's, the block's row and column vary faster than the channel.
    """
    n, c, h, w = ranked(x, 4)
    k, depth = blocksize, c // blocksize**2
    if mode == "DCR":
        blocks = b.transpose(b.reshape(x, (n, k, k, depth, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = b.transpose(b.reshape(x, (n, depth, k, k, h, w)), (0, 1, 4, 2, 5, 3))
    return b.reshape(blocks, (n, depth, h * k, w * k))


def space_to_depth(b: Builder, x: Value, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    n, c, h, w = ranked(x, 4)
    k = blocksize
    blocks = b.reshape(x, (n, c, h // k, k, w // k, k))
    blocks = b.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.reshape(blocks, (n, c * k * k, h // k, w // k))


def even_sizes(total: Dim, size: Dim) -> list[Dim]:
    """Splits `total` into as many parts of `size` as fit, and one more for any remainder."""
    require(dims.lower(size) > 0, "its parts cannot be empty")
    if not isinstance(count := dims.ceil_div(total, size), int):
        raise Unsupported(f"the number of its parts varies with {total}, which --dim must then fix or list")
    check_limits(count)
    return [dims.minimum(size, total - index * size) for index in range(count)]
