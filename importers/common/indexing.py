"""Every way to index a tensor, in terms of one gather and one scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn import Builder
from intarsia.dialects.types import BOOL, I32, I64
from intarsia.importers.common.arithmetic import affine, fold_over
from intarsia.importers.rules import Emitter, shape_of

Combine: TypeAlias = Literal["replace", "add", "mul", "max", "min"]


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """Reshapes a vector, or one number, to broadcast along one axis."""
    return b.reshape(vector, [tensor(vector).size if i == axis % rank else 1 for i in range(rank)])


def positions(b: Builder, shape: Sequence[Dim], axis: int) -> Value:
    """Returns each element's index on `axis`, shaped to broadcast against `shape`."""
    return along(b, b.iota(shape[axis]), axis, len(shape))


def flatten(b: Builder, x: Value) -> Value:
    return b.reshape(x, [tensor(x).size])


def merge(b: Builder, x: Value, start: int, stop: int) -> Value:
    """Merges the axes from `start` up to `stop` into one."""
    shape = shape_of(x)
    return b.reshape(x, (*shape[:start], dims.product(shape[start:stop]), *shape[stop:]))


def pick(b: Builder, x: Value, axis: int, index: Dim) -> Value:
    """Selects one index of an axis, and drops that axis."""
    axis = b.axis(x, axis)
    return b.squeeze(b.slice(x, axis, index + shape_of(x)[axis] * dims.at_most(index, -1), 1), axis)


def checked(b: Builder, indices: Value, size: Dim) -> Value:
    return b.emit(nn.WrapIndex(indices, size))


def ravel(b: Builder, coordinates: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    """Computes row-major offsets from coordinates that are in range and broadcast together."""
    terms = [affine(b, index, dims.product(sizes[axis + 1 :])) for axis, index in enumerate(coordinates)]
    return fold_over(b, nn.Add, *sorted(terms, key=lambda term: tensor(term).max_bytes))


def unravel(b: Builder, offsets: Value, sizes: Sequence[Dim]) -> list[Value]:
    return [b.apply(nn.Rem, b.div(offsets, dims.product(sizes[axis + 1 :])), size) for axis, size in enumerate(sizes)]


def take(b: Builder, x: Value, coordinates: Sequence[Value]) -> Value:
    """Computes `x[coordinates]`, indexing the leading axes."""
    sizes = shape_of(x)[: len(coordinates)]
    if len(sizes) > 1 and dims.upper(dims.product(sizes)) < 2**31:  # Vector kernels do no arithmetic on int64.
        coordinates = [b.cast(each, I32) for each in coordinates]
    return b.gather(merge(b, x, 0, len(sizes)), ravel(b, coordinates, sizes))


def put(b: Builder, x: Value, coordinates: Sequence[Value], updates: Value, combine: Combine = "replace") -> Value:
    """Returns `x` with `updates` combined into `x[coordinates]`."""
    rows, offsets = merge(b, x, 0, len(coordinates)), ravel(b, coordinates, shape_of(x)[: len(coordinates)])
    updates = merge(b, b.broadcast(updates, shape_of(offsets) + shape_of(rows)[1:]), 0, tensor(offsets).rank)
    return b.reshape(b.emit(nn.Scatter(rows, flatten(b, offsets), updates, combine)), shape_of(x))


def _element_coordinates(b: Builder, x: Value, indices: Value, axis: int) -> list[Value]:
    axis, shape = b.axis(x, axis), shape_of(indices)
    require(len(shape) == tensor(x).rank, f"its indices should have the rank of {tensor(x)}")
    larger = [i for i, (own, size) in enumerate(zip(shape, shape_of(x))) if dims.at_most(size + 1, own)]
    require(set(larger) <= {axis}, f"its indices {tensor(indices)} are larger than {tensor(x)}")
    places = [indices if i == axis else positions(b, shape, i) for i in range(len(shape))]
    return [
        place if i != axis and dims.at_most(shape[i], size) else checked(b, place, size)
        for i, (place, size) in enumerate(zip(places, shape_of(x)))
    ]


def gather_elements(b: Builder, x: Value, indices: Value, axis: int = 0) -> Value:
    """Computes NumPy's `take_along_axis`."""
    return take(b, x, _element_coordinates(b, x, indices, axis))


def scatter_elements(b: Builder, x: Value, indices: Value, updates: Value, axis: int, combine: Combine) -> Value:
    return put(b, x, _element_coordinates(b, x, indices, axis), updates, combine)


def _tuple_coordinates(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> list[Value]:
    *outer, depth = shape_of(indices)
    sizes = shape_of(x)[batch_dims:]
    require(isinstance(depth, int) and 0 < depth <= len(sizes), f"{tensor(indices)} does not index {tensor(x)}")
    batch = [positions(b, outer, axis) for axis in range(batch_dims)]
    return batch + [checked(b, pick(b, indices, -1, i), sizes[i]) for i in range(dims.upper(depth))]


def gather_nd(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    return take(b, x, _tuple_coordinates(b, x, indices, batch_dims))


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, combine: Combine = "replace") -> Value:
    return put(b, x, _tuple_coordinates(b, x, indices), updates, combine)


def one_hot(b: Builder, indices: Value, depth: Dim, axis: int = -1) -> Value:
    """Returns one-hot booleans. An index outside `depth` gives all false."""
    spread = b.unsqueeze(b.cast(indices, I64), axis)
    return b.equal(spread, along(b, b.iota(depth), axis, tensor(spread).rank))


def triangle(b: Builder, x: Value, diagonal: nn.Operand, upper: bool) -> Value:
    b.axis(x, -2)
    above = b.sub(positions(b, shape_of(x), -1), positions(b, shape_of(x), -2))
    return b.select(b.apply(nn.LessEqual, *((diagonal, above) if upper else (above, diagonal))), x, 0)


def top_k(b: Builder, x: Value, k: Dim, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """Returns the `k` largest or smallest values, and their indices."""
    indices = b.move_axis(b.emit(nn.TopK(b.move_axis(x, axis, -1), k, largest)), -1, axis)
    return gather_elements(b, x, indices, axis), indices


def true_offsets(b: Emitter, mask: Value) -> Value:
    """Returns the row-major offsets of the nonzero elements, as a vector whose length depends on the data."""
    if (fixed := nn.constant_of(mask)) is not None:
        return b.constant(np.flatnonzero(fixed), I64)
    while isinstance(op := mask.owner, nn.Reshape | nn.Cast) and (op.kind == "reshape" or tensor(op.x).dtype == BOOL):
        mask = op.x
    if (b.block, mask) not in b.selections:
        b.selections[b.block, mask] = _packed_offsets(b, flatten(b, b.cast(mask, BOOL)))
    return b.selections[b.block, mask]


def _packed_offsets(b: Emitter, flags: Value) -> Value:
    ones, size = b.cast(flags, I64), tensor(flags).size
    slots = b.select(flags, b.emit(nn.Accumulate(ones, "sum", 0)), 0)  # Elements that are false all go to slot 0.
    packed = b.emit(nn.Scatter(b.full([size + 1], 0, I64), slots, b.iota(size)))
    return b.truncate(b.slice(packed, 0, 1, size), b.reduce(ones, "sum", [0]))


def nonzero(b: Emitter, x: Value) -> Value:
    """Returns the coordinates of the nonzero elements, as [rank, count]."""
    offsets = b.unsqueeze(true_offsets(b, x), 0)
    return b.concat(unravel(b, offsets, shape_of(x)), 0) if shape_of(x) else b.slice(offsets, 0, 0, 0)
