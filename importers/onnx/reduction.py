"""Reductions and softmax"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F64, Ints
from intarsia.importers.common import activations, arithmetic, indexing, movement, statistics
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rule, Rules, in_single_precision, shape_of

Reducer = Callable[[Node, Value, Sequence[int]], Value]


def _in_floats(reducer: Reducer) -> Reducer:
    def reduce(b: Node, x: Value, axes: Sequence[int]) -> Value:
        dtype = tensor(x).dtype
        return b.cast(reducer(b, x if dtype.kind == "f" else b.cast(x, F64), axes), dtype)

    return in_single_precision(reduce)


_REDUCERS: Mapping[str, Reducer] = {
    "Sum": lambda b, x, axes: b.reduce(x, "sum", axes),
    "Prod": lambda b, x, axes: b.reduce(x, "prod", axes),
    "Max": lambda b, x, axes: b.reduce(x, "max", axes),
    "Min": lambda b, x, axes: b.reduce(x, "min", axes),
    "Mean": statistics.mean,
    "L1": lambda b, x, axes: statistics.norm(b, x, axes, 1),
    "L2": _in_floats(statistics.norm),
    "SumSquare": in_single_precision(lambda b, x, axes: b.reduce(arithmetic.square(b, x), "sum", axes)),
    "LogSum": _in_floats(lambda b, x, axes: b.apply(nn.Log, b.reduce(x, "sum", axes))),
    "LogSumExp": _in_floats(statistics.log_sum_exp),
}


def _reduction(reducer: Reducer) -> Rule:
    def rule(b: Node, x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False) -> Value:
        chosen = sorted({b.axis(x, axis) for axis in axes or range(0 if noop_with_empty_axes else tensor(x).rank)})
        reduced = reducer(b, x, chosen)
        return reduced if keepdims else b.squeeze(reduced, *chosen)

    return rule


def _position(combine: Literal["max", "min"]) -> Rule:
    def rule(b: Node, x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Value:
        axis = b.axis(x, axis)
        if select_last_index:
            index = b.sub(shape_of(x)[axis] - 1, b.emit(nn.ArgReduce(movement.flip(b, x, axis), combine, axis)))
        else:
            index = b.emit(nn.ArgReduce(x, combine, axis))
        return index if keepdims else b.squeeze(index, axis)

    return rule


def _running(combine: Literal["sum", "prod"]) -> Rule:
    def rule(b: Node, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Value:
        return statistics.accumulate(b, x, combine, axis, exclusive, reverse)

    return rule


def _along_rows(function: Callable[[Node, Value, int], Value]) -> Rule:
    def rule(b: Node, x: Value, *, axis: int | None = None) -> Value:
        if b.opset >= 13:
            return function(b, x, -1 if axis is None else axis)
        rows = indexing.merge(b, x, b.axis(x, 1 if axis is None else axis), tensor(x).rank)
        return b.reshape(function(b, rows, -1), shape_of(x))

    return rule


def _hardmax(b: Node, x: Value, axis: int) -> Value:
    best = b.emit(nn.ArgReduce(x, "max", b.axis(x, axis)))
    return b.cast(b.equal(best, indexing.positions(b, shape_of(x), axis)), tensor(x).dtype)


RULES = Rules(
    {f"Reduce{name}": _reduction(reducer) for name, reducer in _REDUCERS.items()},
    ArgMax=_position("max"),
    ArgMin=_position("min"),
    CumSum=_running("sum"),
    CumProd=_running("prod"),
    Softmax=_along_rows(activations.softmax),
    LogSoftmax=_along_rows(activations.log_softmax),
    Hardmax=_along_rows(_hardmax),
)


@RULES("GlobalAveragePool")
def global_average_pool(b: Node, x: Value) -> Value:
    return b.reduce(x, "mean", range(2, tensor(x).rank))


@RULES("GlobalMaxPool")
def global_max_pool(b: Node, x: Value) -> Value:
    return b.reduce(x, "max", range(2, tensor(x).rank))


@RULES("GlobalLpPool")
def global_lp_pool(b: Node, x: Value, *, p: float = 2) -> Value:
    return statistics.norm(b, x, range(2, tensor(x).rank), p)
