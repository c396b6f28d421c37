"""Indexing and sorting"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import BOOL
from intarsia.importers.common import indexing
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, shape_of
from intarsia.importers.torch.node import Node

RULES = Rules()

_COMBINE: Mapping[str | None, indexing.Combine] = {
    None: "replace",
    "add": "add",
    "multiply": "mul",
    "sum": "add",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


@RULES("embedding")
def embedding(b: Node, weight: Value, indices: Value) -> Value:
    return b.gather(weight, indices)


@RULES("index_select")
def index_select(b: Node, x: Value, dim: int, index: Value) -> Value:
    return b.gather(x, indexing.flatten(b, index), dim)


@RULES("gather")
def gather(b: Node, x: Value, dim: int, index: Value) -> Value:
    return indexing.gather_elements(b, x, index, dim)


@RULES("scatter", "scatter_reduce")
def scatter(
    b: Node,
    x: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: nn.Operand = 0,
    reduce: Literal["add", "multiply", "sum", "prod", "amax", "amin"] | None = None,
    include_self: Literal[True] = True,
) -> Value:
    for axis, size in enumerate(shape_of(index)):
        src = src and b.slice(src, axis, 0, size)
    return indexing.scatter_elements(b, x, index, b.typed(src or value), dim, _COMBINE[reduce])


@RULES("scatter_add")
def scatter_add(b: Node, x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(b, x, dim, index, src, reduce="add")


def _advanced(b: Node, x: Value, indices: Sequence[Value | None]) -> tuple[list[int], list[Value], int]:
    """Plans NumPy's advanced indexing.

    Returns the permutation that puts the indexed axes first, their coordinates, and the position in the result that the
    coordinates' axes take.
    """
    chosen: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is not None and tensor(index).dtype == BOOL:
            chosen |= dict(enumerate(indexing.unravel(b, indexing.true_offsets(b, index), shape_of(index)), axis))
            axis += tensor(index).rank - 1
        elif index is not None:
            chosen[axis] = indexing.checked(b, index, shape_of(x)[axis])
        axis += 1
    require(chosen, "it needs an index")
    order = [*chosen, *(axis for axis in range(tensor(x).rank) if axis not in chosen)]
    are_adjacent = max(chosen) - min(chosen) + 1 == len(chosen)
    return order, list(b.align(*chosen.values())), min(chosen) if are_adjacent else 0


def _placed(rank: int, leading: int, position: int) -> list[int]:
    """Returns the permutation that moves the `leading` axes to `position`."""
    return [*range(leading, leading + position), *range(leading), *range(leading + position, rank)]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


@RULES("index", "_unsafe_index")
def index(b: Node, x: Value, indices: Any) -> Value:
    order, coordinates, position = _advanced(b, x, indices)
    if len(coordinates) == 1:
        return b.gather(x, coordinates[0], position)
    y = indexing.take(b, b.transpose(x, order), coordinates)
    return b.transpose(y, _placed(tensor(y).rank, tensor(coordinates[0]).rank, position))


@RULES("index_put")
def index_put(b: Node, x: Value, indices: Any, values: Value, accumulate: bool = False) -> Value:
    values, (mask, *others) = b.typed(values), indices
    if mask is not None and tensor(mask).dtype == BOOL and not others and tensor(values).size == 1:
        spread = b.reshape(mask, shape_of(mask) + (1,) * (tensor(x).rank - tensor(mask).rank))
        return b.select(spread, b.add(x, b.reshape(values, ())) if accumulate else b.reshape(values, ()), x)
    order, coordinates, position = _advanced(b, x, indices)
    leading = tensor(coordinates[0]).rank
    rank = tensor(x).rank - len(coordinates) + leading
    updates = b.transpose(b.with_rank(values, rank), _inverse(_placed(rank, leading, position)))
    y = indexing.put(b, b.transpose(x, order), coordinates, updates, "add" if accumulate else "replace")
    return b.transpose(y, _inverse(order))


@RULES("index_copy")
def index_copy(b: Node, x: Value, dim: int, index: Value, source: Value) -> Value:
    return index_put(b, x, (*[None] * b.axis(x, dim), index), source)


@RULES("index_add")
def index_add(b: Node, x: Value, dim: int, index: Value, source: Value, alpha: float = 1) -> Value:
    return index_put(b, x, (*[None] * b.axis(x, dim), index), b.mul(source, alpha), accumulate=True)


@RULES("masked_select")
def masked_select(b: Node, x: Value, mask: Value) -> Value:
    x, mask = b.broadcast(x, shape_of(mask)), b.broadcast(mask, shape_of(x))
    return b.gather(indexing.flatten(b, x), indexing.true_offsets(b, mask))


@RULES("nonzero")
def nonzero(b: Node, x: Value) -> Value:
    return b.transpose(indexing.nonzero(b, x), (1, 0))


@RULES("nonzero_numpy", "where.default")
def nonzero_coordinates(b: Node, x: Value) -> list[Value]:
    return indexing.unravel(b, indexing.true_offsets(b, x), shape_of(x))


@RULES("one_hot")
def one_hot(b: Node, x: Value, num_classes: Dim = -1) -> Value:
    if num_classes == -1:
        raise Unsupported("it does not say how many classes there are")
    return indexing.one_hot(b, x, num_classes)


@RULES("topk")
def topk(b: Node, x: Value, k: Dim, dim: int = -1, largest: bool = True, sorted: Any = None) -> tuple[Value, Value]:
    return indexing.top_k(b, x, k, dim, largest)


@RULES("sort")
def sort(b: Node, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Value, Value]:
    return indexing.top_k(b, x, shape_of(x)[dim], dim, descending)


@RULES("argsort")
def argsort(b: Node, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> Value:
    return sort(b, x, dim, descending)[1]
