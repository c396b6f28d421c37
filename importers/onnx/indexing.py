"""Gathers and scatters"""

from __future__ import annotations

from typing import Literal, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import I64
from intarsia.importers.common import indexing
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rules, shape_of

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]

RULES = Rules(GatherElements=indexing.gather_elements, GatherND=indexing.gather_nd)


@RULES("Gather")
def gather(b: Node, x: Value, indices: Value, *, axis: int = 0) -> Value:
    index, size = nn.known(indices), shape_of(x)[b.axis(x, axis)]
    if index is not None and index.ndim == 0 and isinstance(index.item(), int):
        return indexing.pick(b, x, axis, index.item())
    require(size != 0 or tensor(indices).size == 0, f"{tensor(x)} has nothing to gather")
    return b.gather(x, indices, axis)


@RULES("ScatterElements", "Scatter")
def scatter_elements(
    b: Node, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return indexing.scatter_elements(b, x, indices, updates, axis, "replace" if reduction == "none" else reduction)


@RULES("ScatterND")
def scatter_nd(b: Node, x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    return indexing.scatter_nd(b, x, indices, updates, "replace" if reduction == "none" else reduction)


@RULES("TensorScatter")
def tensor_scatter(
    b: Node,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = b.axis(cache, axis)
    outer, length = shape_of(update)[: axis + 1], shape_of(cache)[axis]
    *leading, places = (indexing.positions(b, outer, i) for i in range(axis + 1))
    if starts is not None:
        places = b.add(places, indexing.along(b, starts, 0, axis + 1))
    places = indexing.checked(b, b.apply(nn.Rem, places, length) if mode == "circular" else places, length)
    return indexing.put(b, cache, [*leading, places], update)


@RULES("OneHot")
def one_hot(b: Node, indices: Value, depth: Dim, values: Value, *, axis: int = -1) -> Value:
    indices = b.cast(indices, I64)
    if b.opset >= 11:
        indices = b.select(b.less(indices, 0), b.add(indices, depth), indices)
    off, on = (indexing.pick(b, values, 0, index) for index in (0, 1))
    return b.select(indexing.one_hot(b, indices, depth, axis), on, off)


@RULES("Trilu")
def trilu(b: Node, x: Value, k: nn.Operand = 0, *, upper: bool = True) -> Value:
    return indexing.triangle(b, x, b.reshape(k, ()) if isinstance(k, Value) else k, upper)


@RULES("ReverseSequence")
def reverse_sequence(
    b: Node, x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Value:
    coordinates = [indexing.positions(b, shape_of(x)[:2], axis) for axis in (0, 1)]
    time, ends = coordinates[time_axis], indexing.along(b, lengths, batch_axis, 2)
    mirrored = b.select(b.less(time, ends), b.sub(b.sub(ends, 1), time), time)
    coordinates[time_axis] = indexing.checked(b, mirrored, shape_of(x)[time_axis])
    return indexing.take(b, x, coordinates)
