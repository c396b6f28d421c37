"""Operators on two or more tensors, element by element, and conversions of type."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np
import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.nn import fixed_point, integer
from intarsia.dialects.types import F32, Tensor
from intarsia.importers.common import arithmetic
from intarsia.importers.tflite import fixed
from intarsia.importers.tflite.node import Complex, Node, Rule, Rules, is_quantized

IntegerLayer = Callable[[nn.Builder, Value, Value, Tensor], Value]


def _fused(kind: type[nn.Binary], schema: type, layer: IntegerLayer) -> Rule:
    def rule(n: Node) -> Value:
        y = layer(n.b, n[0], n[1], n.to) if is_quantized(n[0]) else n.b.apply(kind, n[0], n[1])
        return n.activated(y, n.options(schema))

    return rule


def _stored(kind: type[nn.Arithmetic]) -> Rule:
    """Makes a rule that works on the stored values, as LiteRT does even if the operands' scales differ."""
    return lambda n: n.b.apply(kind, *(n.b.cast(x, tensor(x).dtype, tensor(n[0]).quant) for x in n.inputs))


def _real(function: Callable[[nn.Builder, Value, Value], Value]) -> Rule:
    return lambda n: function(n.b, n.plain(n[0]), n.plain(n[1]))


def _floor_div(b: nn.Builder, x: Value, y: Value) -> Value:
    """Divides and rounds down. For floats, LiteRT floors the rounded quotient, unlike Python."""
    return b.apply(nn.Floor, b.div(x, y)) if tensor(x).dtype.kind == "f" else arithmetic.floor_div(b, x, y)


def _widened(b: nn.Builder, x: Value, left: int, ratio: float) -> Value:
    return integer.rescale(b, integer.rescale(b, x, integer.SUMS, 2**left), integer.SUMS, ratio)


def _comparison(kind: type[nn.Comparison], swap: bool = False, negate: bool = False) -> Rule:
    def comparable(n: Node, x: Value) -> Value:
        is_scaled = is_quantized(x) and (tensor(x).dtype.itemsize == 1 or kind is nn.Equal)
        return _widened(n.b, x, 8, integer.scale_of(x)) if is_scaled else n.plain(x)

    def rule(n: Node) -> Value:
        x, y = comparable(n, n[0]), comparable(n, n[1])
        result = n.b.apply(kind, *((y, x) if swap else (x, y)))
        return n.b.apply(nn.Not, result) if negate else result

    return rule


def _squared_difference(n: Node) -> Value:
    b = n.b
    if not is_quantized(n[0]):
        difference = b.sub(n[0], n[1])
        return b.mul(difference, difference)
    left = 7 if n.to.dtype.itemsize == 1 else 0
    common = 2 * max(map(integer.scale_of, n.inputs))
    difference = b.sub(*(_widened(b, x, left, integer.scale_of(x) / common) for x in n.inputs))
    return integer.rescale(b, b.mul(difference, difference), n.to, common**2 / (4**left * integer.scale_of(n.to)))


def _quantize(n: Node) -> Value:
    if tensor(n[0]).dtype.kind != "f":
        return integer.requantize(n.b, n[0], n.to)
    return n.b.emit(nn.Quantize(n[0], n.to.with_shape(tensor(n[0]).shape), "half_away"))


def _fake_quant(n: Node) -> Value:
    options, b = n.options(tflite.FakeQuantOptions), n.b
    require(2 <= options.NumBits() <= 16 and options.Min() < options.Max(), "its range is empty")
    low, high, steps = F32.type(options.Min()), F32.type(options.Max()), 2 ** options.NumBits() - 1
    scale = (high - low) / steps
    zero = F32.type(np.clip(fixed_point.round_away(-low / scale), 0, steps))
    low, high = -zero * scale, (steps - zero) * scale
    place = b.mul(b.sub(b.clamp(n[0], float(low), float(high)), float(low)), float(1 / scale))
    return b.add(b.mul(b.apply(nn.Floor, b.add(place, 0.5)), float(scale)), float(low))


def _cast(n: Node) -> Value | Complex:
    x = n.items[0].real if isinstance(n.items[0], Complex) else n[0]
    x = n.b.cast(x, n.to.dtype)
    return Complex(x, n.b.full(tensor(x).shape, 0, F32)) if n.output.kind == "COMPLEX64" else x


def _select(n: Node) -> Value:
    """Selects elements. SELECT, unlike SELECT_V2, may have one condition for each row."""
    condition, rank = n[0], tensor(n[1]).rank
    if n.operator.kind == "SELECT" and tensor(condition).rank == 1:
        condition = n.b.unsqueeze(condition, *range(1, rank))
    return n.b.select(condition, n.plain(n[1]), n.plain(n[2]))


RULES: Rules = {
    "ADD": _fused(nn.Add, tflite.AddOptions, integer.add),
    "SUB": _fused(nn.Sub, tflite.SubOptions, integer.sub),
    "MUL": _fused(nn.Mul, tflite.MulOptions, integer.mul),
    "DIV": _fused(nn.Div, tflite.DivOptions, fixed.divide),
    "ADD_N": lambda n: reduce(n.b.add, n.inputs),
    "POW": lambda n: n.b.apply(nn.Pow, n[0], n[1]),
    "FLOOR_DIV": _real(_floor_div),
    "FLOOR_MOD": _real(arithmetic.floor_mod),
    "ATAN2": _real(arithmetic.atan2),
    "SQUARED_DIFFERENCE": _squared_difference,
    "MAXIMUM": _stored(nn.Max),
    "MINIMUM": _stored(nn.Min),
    "LOGICAL_AND": _stored(nn.And),
    "LOGICAL_OR": _stored(nn.Or),
    "LOGICAL_NOT": _stored(nn.Not),
    "BITWISE_XOR": _stored(nn.Xor),
    "RIGHT_SHIFT": lambda n: n.b.apply(nn.ShiftRight, n[0], n.b.clamp(n[1], 0, 8 * n.to.dtype.itemsize - 1)),
    "EQUAL": _comparison(nn.Equal),
    "NOT_EQUAL": _comparison(nn.Equal, negate=True),
    "LESS": _comparison(nn.Less),
    "LESS_EQUAL": _comparison(nn.LessEqual),
    "GREATER": _comparison(nn.Less, swap=True),
    "GREATER_EQUAL": _comparison(nn.LessEqual, swap=True),
    "SELECT": _select,
    "SELECT_V2": _select,
    "CAST": _cast,
    "QUANTIZE": _quantize,
    "DEQUANTIZE": lambda n: n.real(n[0]),
    "FAKE_QUANT": _fake_quant,
    "DENSIFY": lambda n: n[0],
}
