"""Reductions and softmax"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Ints
from intarsia.importers.common import activations, indexing, statistics
from intarsia.importers.rules import Rule, Rules, shape_of
from intarsia.importers.torch.node import Node

Reducer = Callable[[Node, Value, Sequence[int]], Value]

_REDUCERS: Mapping[str, Reducer] = {
    "sum": lambda b, x, axes: b.reduce(x, "sum", axes),
    "prod": lambda b, x, axes: b.reduce(x, "prod", axes),
    "mean": statistics.mean,
    "logsumexp": statistics.log_sum_exp,
    **dict.fromkeys(("amax", "max", "any"), lambda b, x, axes: b.reduce(x, "max", axes)),
    **dict.fromkeys(("amin", "min", "all"), lambda b, x, axes: b.reduce(x, "min", axes)),
}


def _over(b: Node, x: Value, dim: Ints, keepdim: bool, reducer: Reducer) -> Value:
    axes = [b.axis(x, axis) for axis in dim] if dim and shape_of(x) else range(tensor(x).rank)
    reduced = reducer(b, x, axes)
    return reduced if keepdim else b.squeeze(reduced, *axes)


def _reduction(reducer: Reducer) -> Rule:
    def rule(b: Node, x: Value, dim: Ints = (), keepdim: bool = False) -> Value:
        return _over(b, b.typed(x), dim, keepdim, reducer)

    return rule


def _position(combine: Literal["max", "min"]) -> Callable[..., Value]:
    def rule(b: Node, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is None:
            return b.reshape(b.emit(nn.ArgReduce(indexing.flatten(b, x), combine, 0)), [1] * tensor(x).rank * keepdim)
        return _over(b, x, (dim,), keepdim, lambda b, x, axes: b.emit(nn.ArgReduce(x, combine, axes[0])))

    return rule


def _extreme(combine: Literal["max", "min"]) -> Rule:
    def rule(b: Node, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
        return _over(b, x, (dim,), keepdim, _REDUCERS[combine]), _position(combine)(b, x, dim, keepdim)

    return rule


def _spread(root: bool) -> Rule:
    def rule(
        b: Node, x: Value, dim: Ints = (), unbiased: bool = True, keepdim: bool = False, correction: float | None = None
    ) -> tuple[Value, Value]:
        def variance(b: Node, x: Value, axes: Sequence[int]) -> Value:
            count = b.typed(dims.product(shape_of(x)[axis] for axis in axes))
            freedom = b.clamp(b.sub(count, unbiased if correction is None else correction), 0)
            return b.mul(statistics.moments(b, x, axes)[1], b.div(count, freedom))

        spread = _over(b, x, dim, keepdim, variance)
        return b.apply(nn.Sqrt, spread) if root else spread, _over(b, x, dim, keepdim, statistics.mean)

    return rule


def _along(function: Callable[[Node, Value, int], Value]) -> Rule:
    def rule(b: Node, x: Value, dim: int) -> Value:
        return function(b, b.typed(x), dim)

    return rule


def _safe_softmax(b: Node, x: Value, axis: int) -> Value:
    return b.select(b.equal(b.reduce(x, "max", [axis]), -math.inf), 0, activations.softmax(b, x, axis))


RULES = Rules(
    {name: _reduction(reducer) for name, reducer in _REDUCERS.items()}
    | {"max.dim": _extreme("max"), "min.dim": _extreme("min")}
    | {name: _spread(name.startswith("std")) for name in ("var", "std", "var_mean", "std_mean")}
    | dict.fromkeys(("softmax", "_softmax"), _along(activations.softmax))
    | dict.fromkeys(("log_softmax", "_log_softmax"), _along(activations.log_softmax)),
    _safe_softmax=_along(_safe_softmax),
    argmax=_position("max"),
    argmin=_position("min"),
    cumsum=_along(lambda b, x, axis: statistics.accumulate(b, x, "sum", axis)),
    cumprod=_along(lambda b, x, axis: statistics.accumulate(b, x, "prod", axis)),
)


@RULES("linalg_vector_norm")
def vector_norm(b: Node, x: Value, ord: float = 2, dim: Ints = (), keepdim: bool = False) -> Value:
    return _over(b, b.typed(x), dim, keepdim, lambda b, x, axes: statistics.norm(b, x, axes, ord))


@RULES("norm")
def norm(b: Node, x: Value, p: float = 2, dim: Ints = (), keepdim: bool = False) -> Value:
    return vector_norm(b, x, p, dim, keepdim)


@RULES("_weight_norm")
def weight_norm(b: Node, v: Value, g: Value, dim: int = 0) -> Value:
    others = [axis for axis in range(tensor(v).rank) if axis != dim]
    return b.mul(v, b.div(g, statistics.norm(b, v, others)))
