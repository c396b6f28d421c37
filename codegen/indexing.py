"""Index arithmetic that every generator shares: offsets, and where an op that only moves elements finds each one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape

Unravel: TypeAlias = Callable[[Dim, Sequence[Dim]], Shape]


def broadcast(index: Sequence[Dim], shape: Sequence[Dim]) -> Shape:
    """Sets an index to 0 along each axis of size 1."""
    return tuple(0 if size == 1 else position for position, size in zip(index, shape, strict=True))


def ravel(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """Gives the row-major offset of an index."""
    flat: Dim = 0
    for position, size in zip(broadcast(index, shape), shape):
        flat = flat * size + position
    return rejoined(flat)


@lru_cache(1 << 14)
def rejoined(flat: Dim) -> Dim:
    """Cancels the divisions that an earlier `unravel` left in an offset, as in `3 * (i // 3) + i % 3`."""
    whole = sum(coefficient * dims.product(map(_without_mod, monomial)) for monomial, coefficient in dims.terms(flat))
    return whole if _divisions(whole) < _divisions(flat) else flat


def unravel(flat: Dim, shape: Sequence[Dim]) -> Shape:
    """Gives the index of element number `flat`, which must lie within `shape`."""
    if 0 in shape:
        return (0,) * len(shape)
    index: list[Dim] = []
    for axis in reversed(range(len(shape))):
        is_leading = all(size == 1 for size in shape[:axis])
        index.append(0 if shape[axis] == 1 else flat if is_leading else flat % shape[axis])
        flat = flat // shape[axis]
    return tuple(reversed(index))


def moved(index: Shape, offsets: Shape) -> Shape:
    return tuple(position + offset for position, offset in zip(index, offsets, strict=True))


def reshaped(index: Shape, old: Shape, new: Shape, unravel: Unravel = unravel) -> Shape:
    """Gives an element's index under another shape. Each run of axes is mapped alone, which takes fewer divisions."""
    if dims.product(old) == 0:
        return (0,) * len(new)
    ends = {dims.product(new[:end]): end for end in range(len(new) + 1)}
    result: Shape = ()
    start = 0
    for stop in range(len(old) + 1):
        if (end := ends.get(dims.product(old[:stop]))) is not None:
            result += unravel(ravel(index[start:stop], old[start:stop]), new[len(result) : end])
            start = stop
    return result


def operand_index(op: nn.Reindex, index: Shape, unravel: Unravel = unravel) -> Shape:
    """Gives the index in the op's operand that holds the element at `index` of its result."""
    match op:
        case nn.Reshape():
            return reshaped(index, op.result.shape, tensor(op.x).shape, unravel)
        case nn.Transpose():
            return tuple(index[op.perm.index(axis)] for axis in range(len(index)))
        case nn.Slice():
            return tuple(start + step * position for start, step, position in zip(op.starts, op.steps, index))
    return broadcast(index, tensor(op.x).shape)


def _mirrored(position: Dim, period: Dim, turn: Dim) -> Dim:
    return dims.minimum(position % period, turn - position % period)


FOLDS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "edge": lambda position, size: dims.minimum(dims.maximum(position, 0), size - 1),
    "wrap": lambda position, size: position % size,
    "reflect": lambda position, size: _mirrored(position, dims.maximum(2 * size - 2, 1), 2 * size - 2),
    "symmetric": lambda position, size: _mirrored(position, 2 * size, 2 * size - 1),
}
"""Each padding mode's map from a position outside an axis of some size to the element that it repeats."""


def _without_mod(atom: dims.Atom) -> Dim:
    if isinstance(atom, dims.Application) and atom.function == "mod":
        return atom.left - atom.right * (atom.left // atom.right)
    return dims.of(atom)


def _divisions(dim: Dim) -> int:
    return sum(isinstance(atom, dims.Application) for monomial, _ in dims.terms(dim) for atom in monomial)
