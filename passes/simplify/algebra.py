"""Simplifies elementwise ops. NaN, infinities and the sign of zero are preserved, so `x + 0.0` and `x * 0` stay."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.types import DType
from intarsia.passes.matching import may_reround, number
from intarsia.passes.rewriting import Rule, has_channel_parameters, producer, with_operands

LOOKAHEAD_OPS = 48
_STEPS = (nn.Quantize, nn.Comparison, nn.ArgReduce, nn.TopK, nn.Suppress)
_LAYERS = (nn.Conv, nn.MatMul, nn.Attention, nn.Softmax, nn.LayerNorm)


def constant_goes_right(op: nn.Binary, b: nn.Builder) -> Value | None:
    if op.commutes and producer(op.x, nn.Constant) and not producer(op.y, nn.Constant):
        return b.emit(op.updated(x=op.y, y=op.x))
    return None


def absorb_broadcast(op: nn.Elementwise, b: nn.Builder) -> Value | None:
    """Drops a broadcast before an elementwise op, which broadcasts by itself. A splat constant counts as one too."""
    operands = [_compact(operand, b) for operand in op.operands]
    if operands == list(op.operands) or has_channel_parameters(op):
        return None
    return b.broadcast(b.emit(with_operands(op, operands)), op.tensor.shape)


def _compact(value: Value, b: nn.Builder) -> Value:
    if broadcast := producer(value, nn.Broadcast):
        return broadcast.x
    of = tensor(value)
    if of.size != 1 and not (of.quant and of.quant.axis is not None) and (fill := number(value)) is not None:
        return b.constant(np.full((1,) * of.rank, fill, of.dtype), quant=of.quant)
    return value


def neutral_operand(op: nn.Add | nn.Sub | nn.Mul | nn.Div | nn.Pow, b: nn.Builder) -> Value | None:
    neutral = {nn.Add: -0.0, nn.Sub: 0.0}.get(type(op), 1.0)
    y = number(op.y)
    if y != neutral or (isinstance(y, float) and math.copysign(1, y) != math.copysign(1, neutral)):
        return None
    return b.broadcast(op.x, op.tensor.shape)


def small_power(op: nn.Pow, b: nn.Builder) -> Value | None:
    exponent = number(op.y)
    if exponent != 2 and not (exponent == 3 and may_reround(op.x)):
        return None
    square = b.mul(op.x, op.x)
    return b.broadcast(square if exponent == 2 else b.mul(square, op.x), op.tensor.shape)


def division_as_product(op: nn.Div, b: nn.Builder) -> Value | None:
    """Multiplies by a constant's reciprocal, unless the error in the last bit could decide an integer."""
    divisor = nn.constant_of(op.y)
    if divisor is None or not may_reround(op.x):
        return None
    tiny = np.finfo(divisor.dtype).tiny
    if not ((np.abs(divisor) >= tiny) & (np.abs(divisor) <= 1 / tiny)).all():
        return None
    is_exact = (np.abs(np.frexp(divisor)[0]) == 0.5).all()
    return b.mul(op.x, b.constant(1 / divisor)) if is_exact or not _may_reach_step(op) else None


def _may_reach_step(start: Op) -> bool:
    """Checks whether a result may reach a discontinuous op.

    Every kernel rounds a layer's sums differently, so beyond a layer only a conversion to integers counts. That still
    counts because a layer may merely select or add up quotients that are exact.
    """
    near = _reached([start], lambda op: not isinstance(op, _LAYERS))
    if len(near) > LOOKAHEAD_OPS or any(isinstance(op, _STEPS) or _leaves_its_block(op) for op in near):
        return True
    return any(map(_makes_whole, _reached(near, lambda op: True)))


def _reached(starts: list[Op], passes_through: Callable[[Op], bool]) -> list[Op]:
    """Follows results from op to op, and stops once it has found more than `LOOKAHEAD_OPS` others."""
    reached = list(starts)
    for op in reached:
        if len(reached) > len(starts) + LOOKAHEAD_OPS:
            break
        for result in op.results if passes_through(op) else ():
            reached += [user for user in dataflow.users(result) if user not in reached]
    return reached


def _makes_whole(op: Op) -> bool:
    is_integer_cast = isinstance(op, nn.Cast) and tensor(op.x).dtype.kind == "f" and op.tensor.dtype.kind != "f"
    return is_integer_cast or isinstance(op, nn.Round | nn.Floor | nn.Rem)


def _leaves_its_block(op: Op) -> bool:
    return bool(op.regions) or (isinstance(op, nn.Yield) and not isinstance(op.parent_op(), nn.Graph))


def bound_as_clamp(op: nn.Max | nn.Min, b: nn.Builder) -> Value | None:
    bound = number(op.y)
    if bound is None or math.isnan(bound) or tensor(op.x) != op.tensor:
        return None
    return b.clamp(op.x, low=bound) if isinstance(op, nn.Max) else b.clamp(op.x, high=bound)


def idle_clamp(op: nn.Clamp, b: nn.Builder) -> Value | None:
    return op.x if op.bounds == nn.extremes(op.tensor.dtype) else None


def clamp_of_clamp(op: nn.Clamp, b: nn.Builder) -> Value | None:
    if (inner := producer(op.x, nn.Clamp)) is None:
        return None
    low, high = max(inner.low, op.low), min(inner.high, op.high)
    return b.clamp(inner.x, low, high) if low <= high else None


def involution(op: nn.Neg | nn.Not, b: nn.Builder) -> Value | None:
    return inner.x if (inner := producer(op.x, type(op))) else None


def idle_cast(op: nn.Cast, b: nn.Builder) -> Value | None:
    return op.x if tensor(op.x) == op.tensor else None


def cast_of_cast(op: nn.Cast, b: nn.Builder) -> Value | None:
    if (inner := producer(op.x, nn.Cast)) is None:
        return None
    first, middle, last = tensor(inner.x).dtype, inner.tensor.dtype, op.tensor.dtype
    # Integers wrap around, but saturate if they go by way of a float.
    saturates = first.kind != "f" and middle.kind == "f" and last.kind in "iu" and not _holds(last, first)
    return b.cast(inner.x, last, op.tensor.quant) if _holds(middle, first) and not saturates else None


def _holds(wide: DType, narrow: DType) -> bool:
    loses_digits = narrow.kind in "iu" and wide.kind == "f" and wide.itemsize <= narrow.itemsize
    return np.can_cast(narrow, wide) and not loses_digits


def decided_select(op: nn.Select, b: nn.Builder) -> Value | None:
    condition = number(op.condition)
    return None if condition is None else b.broadcast(op.x if condition else op.y, op.tensor.shape)


def negated_select(op: nn.Select, b: nn.Builder) -> Value | None:
    return b.select(inner.x, op.y, op.x) if (inner := producer(op.condition, nn.Not)) else None


RULES: tuple[Rule, ...] = (
    absorb_broadcast,
    constant_goes_right,
    neutral_operand,
    small_power,
    division_as_product,
    bound_as_clamp,
    idle_clamp,
    clamp_of_clamp,
    involution,
    idle_cast,
    cast_of_cast,
    decided_select,
    negated_select,
)
