"""Converts between stored integers and real numbers, and finds the ops that work equally well on either."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, Values, tensor
from intarsia.dialects.nn.quantized import saturate
from intarsia.dialects.types import F32, F64, Array, DType, Tensor
from intarsia.passes.rewriting import producer


def quantized(real: Any, to: Tensor) -> Array:
    """Quantizes an array as `nn.quantize` does."""
    with np.errstate(all="ignore"):
        steps = np.asarray(np.rint(np.asarray(real, F32) / to.scales), _exact_float(to))
    return saturate(np.where(np.isnan(steps), 0, steps) + to.zeros.astype(steps.dtype), to.dtype)


def dequantized(stored: Array, of: Tensor) -> Array:
    return np.asarray(np.subtract(stored, of.zeros, dtype=_exact_float(of)).astype(F32, copy=False) * of.scales)


def _exact_float(of: Tensor) -> DType:
    """Returns the narrowest float that holds every stored value of a type."""
    return F32 if of.dtype.itemsize <= 2 else F64


def rounded(real: Array, to: Tensor | None) -> Array:
    """Returns an array quantized to `to` and dequantized again, or unchanged if `to` is None."""
    return real if to is None else dequantized(quantized(real, to), to)


def stored_of(value: Value) -> Value | None:
    """Returns the quantized value that a float32 was dequantized from."""
    op = producer(value, nn.Dequantize)
    return op.x if op and op.tensor.dtype == F32 and (tensor(op.x).scales >= 0).all() else None


def real_constant(value: Value) -> Array | None:
    """Returns the numbers in a constant, or in a dequantized one."""
    if (stored := stored_of(value)) is None or (array := nn.constant_of(stored)) is None:
        return nn.constant_of(value)
    return np.asarray((array - tensor(stored).zeros) * tensor(stored).scales.astype(F64))


def chosen_from(op: Op) -> Values:
    """Returns the operands whose elements an op only selects, by position, order or mask. An op that computes has
    none."""
    match op:
        case nn.Concat() | nn.Max() | nn.Min():
            return tuple(op.operands)
        case nn.Movement() | nn.Clamp() | nn.Pool(combine="max") | nn.Resize(mode="nearest"):
            return (op.operands[0],)
        case nn.Reduce(combine="max" | "min"):
            return (op.x,)
        case nn.Select():
            return op.x, op.y
    return ()


def numbers_in(op: Op) -> dict[str, float]:
    """Returns the parameters of a selecting op that can appear in its result."""
    match op:
        case nn.Clamp():
            return {name: bound for name, bound in (("low", op.low), ("high", op.high)) if np.isfinite(bound)}
        case nn.Pad(mode="constant"):
            return {"fill": op.fill}
    return {}


def choose_stored(op: Op, operands: Sequence[Value], b: nn.Builder) -> Value:
    """Rebuilds a selecting op on quantized operands, which take the place of `chosen_from(op)`."""
    first, of = operands[0], tensor(operands[0])
    numbers = {name: quantized(number, of).item() for name, number in numbers_in(op).items()}
    match op:
        case nn.Reshape():
            return b.reshape(first, op.tensor.shape)
        case nn.Broadcast():
            return b.broadcast(first, op.tensor.shape)
        case nn.Concat():
            return b.concat(operands, op.axis)
        case nn.Max() | nn.Min():
            return b.apply(type(op), *operands)
        case nn.Select():
            return b.select(op.condition, *operands)
        case nn.Clamp():
            limits = np.iinfo(of.dtype)
            low, high = numbers.get("low", limits.min), numbers.get("high", limits.max)
            return first if (low, high) == (limits.min, limits.max) else b.clamp(first, low, high)
    assert isinstance(op, nn.NnOp)
    return b.emit(op.updated(x=first, **numbers))
