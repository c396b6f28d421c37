"""New tensors, copies and conversions"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Operand
from intarsia.dialects.types import F64, I64
from intarsia.importers.common import indexing
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rule, Rules, shape_of
from intarsia.importers.torch.node import Node

RULES = Rules()


def _filled(default: int | None) -> tuple[Rule, Rule, Rule]:
    """Returns the three rules of one fill, such as `zeros`, `zeros_like` and `new_zeros`."""

    def sized(b: Node, size: Shape, fill_value: Any = default, stride: Any = None) -> Value:
        return b.broadcast(b.typed(fill_value), size)

    def like(b: Node, x: Value, fill_value: Any = default) -> Value:
        return sized(b, shape_of(x), fill_value)

    def new(b: Node, x: Value, size: Shape, fill_value: Any = default) -> Value:
        return sized(b, size, fill_value)

    return sized, like, new


RULES.update(
    (operator, rule)
    for name, fill in {"zeros": 0, "ones": 1, "empty": 0, "full": None}.items()
    for operator, rule in zip((name, f"{name}_like", f"new_{name}"), _filled(fill))
)


@RULES("fill", "zero", "copy")
def fill(b: Node, x: Value, value: Operand = 0, src: Value | None = None) -> Value:
    return b.reshape(b.broadcast(b.typed(src or value), shape_of(x)), shape_of(x))


@RULES("scalar_tensor", "_to_copy", "clone", "lift_fresh_copy")
def converted(b: Node, x: Operand) -> Value:
    return b.typed(x)


@RULES("to", "type_as", "contiguous")
def to(b: Node, x: Value, other: Value | None = None) -> Value:
    """Converts `x`. If the type is unchanged this is a view, so it must pass `written`'s offsets through uncast."""
    return x if b.operand and b.operand.dtype == b.dtype else b.typed(x)


@RULES("arange.default")
def arange(b: Node, end: Operand) -> Value:
    return arange_from(b, 0, end)


@RULES("arange")
def arange_from(b: Node, start: Operand, end: Operand, step: Operand = 1) -> Value:
    if isinstance(start, Value) or isinstance(end, Value) or not isinstance(step, int | float):
        raise Unsupported("its length is computed from data")
    require(step, "its step is 0")
    span: Any = end - start  # type: ignore[operator]
    is_whole = not any(isinstance(number, float) for number in (start, end, step))
    count: Dim = dims.ceil_div(span if step > 0 else -span, abs(int(step))) if is_whole else math.ceil(span / step)
    return affine(b, b.cast(b.iota(dims.maximum(count, 0)), I64 if is_whole else F64), step, start)


@RULES("linspace")
def linspace(b: Node, start: float, end: float, steps: int) -> Value:
    return b.constant(np.linspace(start, end, steps), b.dtype)


@RULES("eye")
def eye(b: Node, n: Dim, m: Dim | None = None) -> Value:
    return b.equal(*(indexing.positions(b, (n, n if m is None else m), axis) for axis in (0, 1)))


@RULES("sym_size")
def size(b: Node, x: Value, dim: int) -> Dim:
    return shape_of(x)[dim]


@RULES("sym_numel")
def numel(b: Node, x: Value) -> Dim:
    return tensor(x).size


@RULES("item", "_local_scalar_dense")
def item(b: Node, x: Value) -> Value:
    return b.reshape(x, ())
