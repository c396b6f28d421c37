"""Views"""

from __future__ import annotations

from typing import Any

from intarsia.dialects import dims
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import Ints
from intarsia.importers.common import indexing, movement
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, shape_of
from intarsia.importers.torch.node import Node

RULES = Rules()


@RULES("alias", "detach", "lift_fresh", "resolve_conj", "resolve_neg")
def alias(b: Node, x: Value) -> Value:
    return x


@RULES("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(b: Node, x: Value, p: float, train: bool) -> Value:
    require_inference(train and p > 0)
    return x


def require_inference(is_training: bool) -> None:
    if is_training:
        raise Unsupported("it is in training mode, as a model is until model.eval() is called")


@RULES("view", "reshape", "_unsafe_view")
def view(b: Node, x: Value, size: Shape | None = None, shape: Shape | None = None) -> Value:
    if (wanted := size if shape is None else shape) is None:
        raise Unsupported("it reinterprets bits")
    return b.reshape(x, wanted)


@RULES("view_as", "reshape_as")
def view_as(b: Node, x: Value, other: Value) -> Value:
    return b.reshape(x, shape_of(other))


@RULES("flatten")
def flatten(b: Node, x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    x = b.with_rank(x, 1)
    return indexing.merge(b, x, b.axis(x, start_dim), b.axis(x, end_dim) + 1)


@RULES("unflatten")
def unflatten(b: Node, x: Value, dim: int, sizes: Shape) -> Value:
    axis = b.axis(x, dim)
    return b.reshape(x, (*shape_of(x)[:axis], *sizes, *shape_of(x)[axis + 1 :]))


@RULES("squeeze")
def squeeze(b: Node, x: Value, dim: Ints | None = None) -> Value:
    """Drops axes of size 1. Export assumes that a symbolic size is not 1."""
    axes = range(tensor(x).rank) if dim is None or not shape_of(x) else dim
    recorded = b.operand.sizes if b.operand else shape_of(x)
    return b.squeeze(x, *(axis for axis in axes if recorded[axis] == 1))


@RULES("unsqueeze")
def unsqueeze(b: Node, x: Value, dim: int) -> Value:
    return b.unsqueeze(x, dim)


@RULES("permute")
def permute(b: Node, x: Value, dims: Ints) -> Value:
    return b.transpose(x, dims)


@RULES("transpose", "mT")
def transpose(b: Node, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    perm = list(range(tensor(x).rank))
    perm[dim0], perm[dim1] = perm[dim1], perm[dim0]
    return b.transpose(x, perm)


@RULES("swapaxes")
def swapaxes(b: Node, x: Value, axis0: int, axis1: int) -> Value:
    return transpose(b, x, axis0, axis1)


@RULES("t", "numpy_T")
def reverse_axes(b: Node, x: Value) -> Value:
    return b.transpose(x, reversed(range(tensor(x).rank)))


@RULES("movedim", "moveaxis")
def movedim(b: Node, x: Value, source: Ints, destination: Ints) -> Value:
    moved = {b.axis(x, target): b.axis(x, axis) for axis, target in zip(source, destination, strict=True)}
    others = (axis for axis in range(tensor(x).rank) if axis not in moved.values())
    return b.transpose(x, [moved[axis] if axis in moved else next(others) for axis in range(tensor(x).rank)])


@RULES("expand", "broadcast_to")
def expand(b: Node, x: Value, size: Shape) -> Value:
    return b.broadcast(x, [1 if dim == -1 else dim for dim in size])


@RULES("expand_as")
def expand_as(b: Node, x: Value, other: Value) -> Value:
    return b.broadcast(x, shape_of(other))


@RULES("slice")
def slice_(b: Node, x: Value, dim: int = 0, start: Dim = 0, end: Dim = 2**62, step: int = 1) -> Value:
    return movement.sliced(b, x, dim, start, end, step)


@RULES("narrow")
def narrow(b: Node, x: Value, dim: int, start: Dim, length: Dim) -> Value:
    return b.slice(x, dim, start + shape_of(x)[dim] * dims.at_most(start, -1), length)


@RULES("select")
def select(b: Node, x: Value, dim: int, index: Value | Dim) -> Value:
    return b.gather(x, index, dim) if isinstance(index, Value) else indexing.pick(b, x, dim, index)


@RULES("split", "unsafe_split")
def split(b: Node, x: Value, split_size: Any, dim: int = 0) -> Values:
    sizes = split_size if isinstance(split_size, tuple) else movement.even_sizes(shape_of(x)[dim], split_size)
    return movement.split(b, x, sizes, dim)


@RULES("split_with_sizes")
def split_with_sizes(b: Node, x: Value, split_sizes: Shape, dim: int = 0) -> Values:
    return movement.split(b, x, split_sizes, dim)


@RULES("chunk", "unsafe_chunk")
def chunk(b: Node, x: Value, chunks: int, dim: int = 0) -> Values:
    return movement.chunks(b, x, chunks, dim)


@RULES("unbind")
def unbind(b: Node, x: Value, dim: int = 0) -> Values:
    return tuple(b.squeeze(part, dim) for part in split(b, x, 1, dim))


@RULES("unfold")
def unfold(b: Node, x: Value, dimension: int, size: Dim, step: int) -> Value:
    axis = b.axis(x, dimension)
    starts = b.mul(b.unsqueeze(b.iota((shape_of(x)[axis] - size) // step + 1), 1), step)
    return b.move_axis(b.gather(x, b.add(starts, b.iota(size)), axis), axis + 1, -1)


@RULES("diagonal")
def diagonal(b: Node, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    x = movedim(b, x, (dim1, dim2), (0, 1))
    starts = (max(-offset, 0), max(offset, 0))
    count = dims.maximum(dims.minimum(*(size - start for size, start in zip(shape_of(x), starts))), 0)
    return b.move_axis(indexing.take(b, x, [b.add(b.iota(count), start) for start in starts]), 0, -1)


@RULES("as_strided")
def as_strided(b: Node, x: Value, size: Shape, stride: Shape, storage_offset: int | None = None) -> Value:
    """Gathers a strided view of a tensor that is dense in memory, in any order of axes."""
    require(b.operand, "it takes a tensor")
    assert b.operand is not None
    if not b.operand.is_dense:
        raise Unsupported("it reads a tensor that has gaps in memory")
    offsets = b.with_rank(b.constant(0 if storage_offset is None else storage_offset - b.operand.offset), len(size))
    for axis, step in enumerate(stride):
        offsets = b.add(offsets, b.mul(indexing.positions(b, size, axis), step))
    return b.gather(indexing.flatten(b, b.transpose(x, b.operand.memory_order)), offsets)
