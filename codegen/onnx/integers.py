"""Writes integer layers with ONNX's exact integer operators, since its QLinear ones would round in floats."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from intarsia.codegen.onnx.writer import OnnxWriter, computed_type
from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32, F64, I32, I64, U8, Array

_EXACT_FLOATS = 2**24


def obstacle(op: nn.NnOp) -> str | None:
    match op:
        case nn.Conv() | nn.MatMul() if tensor(op.x).dtype.itemsize > 1:
            return "ONNX multiplies only integers of 8 bits exactly"
        case nn.Conv() | nn.MatMul() if len(set(np.ravel(tensor(op.weight).zeros))) > 1:
            return "its weights have a zero point for each channel"
        case nn.Pool() if op.count_padding and any(op.before + op.after):
            return "an integer average that counts its padding is not exported"
        case nn.Pool() if np.prod(op.kernel) * 2 ** (8 * op.tensor.dtype.itemsize + 1) > _EXACT_FLOATS:
            return "its sums are too large for ONNX's pooling, which works in floats"
        case nn.Add() | nn.Sub() | nn.Mul() | nn.Reduce(combine="sum") if op.tensor.dtype.itemsize < 4:
            return "narrow integers that wrap around are not exported"
        case nn.Reduce(combine="prod"):
            return "a product of integers is not exported"
        case nn.Cast() if not np.can_cast(tensor(op.x).dtype, op.tensor.dtype) and op.tensor.dtype != F32:
            return "a cast that loses range is not exported"
    return None


def _unsigned(w: OnnxWriter, value: Value, name: str) -> tuple[str, str]:
    """Gives 8-bit values and their zero point as uint8, which every runtime multiplies without saturating."""
    of = tensor(value)
    offset = 128 * (of.dtype.kind == "i")
    zero = w.constant(np.ravel(of.zeros)[0] + offset, U8)
    if (array := nn.constant_of(value)) is not None:
        return w.constant(array.astype(np.int16) + offset, U8), zero
    return w.cast(w.node("Add", name, w.constant(offset, I32)), I32, U8), zero


def _conv(w: OnnxWriter, op: nn.Conv, x: str, weight: str, *bias: str) -> str:
    (x, x_zero), (weight, weight_zero), rank = _unsigned(w, op.x, x), _unsigned(w, op.weight, weight), op.tensor.rank
    sums = w.windowed("ConvInteger", op, x, w.channels_first(weight, rank), x_zero, weight_zero, group=op.groups)
    along = w.constant([-1] if op.is_channels_last else [-1, *[1] * (rank - 2)])
    return w.node("Add", sums, w.node("Reshape", *bias, along)) if bias else sums


def _matmul(w: OnnxWriter, op: nn.MatMul, x: str, weight: str, *bias: str) -> str:
    (x, x_zero), (weight, weight_zero) = _unsigned(w, op.x, x), _unsigned(w, op.weight, weight)
    sums = w.node("MatMulInteger", x, weight, x_zero, weight_zero)
    return w.node("Add", sums, *bias) if bias else sums


def _floor_divided(w: OnnxWriter, x: str, divisor: Array, addend: Array) -> str:
    """Computes `(x + addend) // divisor`. ONNX's Div goes toward zero, but its Mod has the sign of the divisor."""
    x, by = w.node("Add", x, w.constant(addend)), w.constant(divisor)
    return w.node("Div", w.node("Sub", x, w.node("Mod", x, by)), by)


def _divided_away(w: OnnxWriter, x: str, divisor: Array) -> str:
    """Divides, with halves going away from zero."""
    magnitude = w.node("Div", w.node("Add", w.node("Abs", x), w.constant(divisor // 2)), w.constant(divisor))
    return w.node("Where", w.node("Less", x, w.constant(0)), w.node("Neg", magnitude), magnitude)


def _saturated(w: OnnxWriter, op: nn.Conversion, x: str, wide: np.dtype[Any]) -> str:
    limits = np.iinfo(op.tensor.dtype)
    x = w.node("Add", x, w.constant(op.tensor.zeros, wide))
    x = w.node("Clip", x, w.constant(limits.min, wide), w.constant(limits.max, wide))
    return w.cast(x, wide, computed_type(op.tensor.dtype))


def _rescale(w: OnnxWriter, op: nn.Rescale, x: str) -> str:
    of, (multipliers, shifts) = tensor(op.x), op.factors()
    first = np.minimum(shifts, 31) if op.rounding == "double" else shifts
    x = w.node("Sub", w.cast(x, computed_type(of.dtype), I64), w.constant(of.zeros))
    x = _floor_divided(w, w.node("Mul", x, w.constant(multipliers)), 1 << first, 1 << first >> 1)
    return _saturated(w, op, _divided_away(w, x, 1 << (shifts - first)) if (shifts > first).any() else x, I64)


def _quantize(w: OnnxWriter, op: nn.Quantize, x: str) -> str:
    steps = w.node("Div", x, w.constant(op.tensor.scales, F32))
    steps = w.cast(w.node("Where", w.node("IsNaN", steps), w.constant(0, F32), steps), F32, F64)
    if op.rounding == "half_even":
        return _saturated(w, op, w.node("Round", steps), F64)
    magnitude = w.node("Floor", w.node("Add", w.node("Abs", steps), w.constant(0.5, F64)))
    return _saturated(w, op, w.node("Mul", magnitude, w.node("Sign", steps)), F64)


def _dequantize(w: OnnxWriter, op: nn.Dequantize, x: str) -> str:
    of = tensor(op.x)
    steps = w.node("Sub", w.cast(x, computed_type(of.dtype), I64), w.constant(of.zeros))
    return w.node("Mul", w.cast(steps, I64, F32), w.constant(of.scales, F32))


def _table(w: OnnxWriter, op: nn.Table, x: str) -> str:
    index = w.node("Sub", x, w.constant(np.iinfo(tensor(op.x).dtype).min, I32))
    return w.node("Gather", w.constant(op.entries.array, computed_type(op.tensor.dtype)), index)


def _pool(w: OnnxWriter, op: nn.Pool, x: str) -> str:
    """Pools integers in floats, which hold these sums exactly.

    An average is a convolution with ones, divided by each window's count.
    """
    x = w.cast(x, I32, F32)
    if op.combine == "max":
        return w.cast(w.windowed("MaxPool", op, x), F32, I32)
    shape = tensor(op.x).static_shape
    channels, space = (shape[-1], shape[1:-1]) if op.is_channels_last else (shape[1], shape[2:])
    ones = w.constant(np.ones((channels, 1, *op.kernel)), F32)
    sums = w.windowed("Conv", op, w.node("Add", x, w.constant(op.offset, F32)), ones, group=channels)
    counts = np.sum([seen for _, seen in op.window.taps(np.ones((1, *space, 1), I64), 0)], 0)
    counts = np.maximum(counts if op.is_channels_last else np.moveaxis(counts, -1, 1), 1)
    return w.cast(w.node("Sub", _divided_away(w, w.cast(sums, F32, I64), counts), w.constant(op.offset)), I64, I32)


RULES: Mapping[type, Callable[..., str]] = {
    nn.Cast: lambda w, op, x: w.cast(x, computed_type(tensor(op.x).dtype), computed_type(op.tensor.dtype)),
    nn.Conv: _conv,
    nn.Dequantize: _dequantize,
    nn.MatMul: _matmul,
    nn.Pool: _pool,
    nn.Quantize: _quantize,
    nn.Rescale: _rescale,
    nn.Table: _table,
}
