"""Quantized operators

ONNX passes scales beside plain integers, where `nn` has them in the type. So a rule casts its operands to
quantized types and its result to a plain one, and a cast that undoes the last is left out.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, I32, I64, U8, DType, Quant
from intarsia.importers.common import arithmetic, convolution, indexing, movement, packed
from intarsia.importers.common.quantization import retyped
from intarsia.importers.onnx import files
from intarsia.importers.onnx.layers import WindowAttributes
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rules, shape_of

RULES = Rules()


def _quant(b: Node, x: Value, scale: Value | None, zero: Value | None, axis: int) -> Quant | None:
    """Returns quantization parameters, or None unless they are constants, per tensor or per index of `axis`."""
    scales, zeros = (np.array(unit) if v is None else nn.constant_of(v) for v, unit in ((scale, 1), (zero, 0)))
    if scales is None or zeros is None or any(array.size > 1 and array.ndim > 1 for array in (scales, zeros)):
        return None
    return Quant.of(scales, zeros, b.axis(x, axis) if max(scales.size, zeros.size) > 1 else None)


def _spread(b: Node, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Reshapes a scale or zero point to broadcast against `x`."""
    if tensor(parameter).size == 1:
        return b.reshape(parameter, ())
    axis = b.axis(x, axis)
    if block_size:
        return b.gather(parameter, b.div(b.iota(shape_of(x)[axis]), block_size), axis)
    return indexing.along(b, parameter, axis, tensor(x).rank) if tensor(parameter).rank == 1 else parameter


def _rounded(b: Node, steps: Value, zero: Value | None, dtype: DType, bounds: tuple[int, int] | None = None) -> Value:
    """Rounds floats that are already divided by the scale, adds the zero point, and casts with saturation."""
    whole = arithmetic.affine(b, b.cast(b.apply(nn.Round, steps), F32), None, zero and b.cast(zero, F32))
    return b.cast(whole if bounds is None else b.clamp(whole, *bounds), dtype)


@RULES("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    b: Node,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Any = None,
) -> Value:
    bounds = files.NARROW_RANGES.get(output_dtype) if zero is None else b.scope.model.narrow.get(zero)
    if zero is not None:
        dtype = tensor(zero).dtype
    else:
        dtype = np.min_scalar_type(bounds[0]) if bounds else files.dtype_of(output_dtype) if output_dtype else U8
    working = files.dtype_of(precision) if precision else tensor(scale).dtype
    x = b.cast(x, working)
    if working == F32 and not (bounds or block_size) and (quant := _quant(b, x, scale, zero, axis)):
        return b.cast(b.emit(nn.Quantize(x, tensor(x).with_dtype(dtype, quant))), dtype)
    steps = b.div(x, _spread(b, b.cast(scale, working), x, axis, block_size))
    return _rounded(b, steps, zero and _spread(b, zero, x, axis, block_size), dtype, bounds)


@RULES("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    b: Node,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = files.dtype_of(output_dtype) if output_dtype else tensor(scale).dtype
    if not block_size and (quant := _quant(b, x, scale, zero, axis)):
        return b.emit(nn.Dequantize(retyped(b, x, quant), tensor(x).with_dtype(dtype)))
    stored, scales, zeros = (None if value is None else nn.constant_of(value) for value in (x, scale, zero))
    if block_size and stored is not None and scales is not None and (zero is None or zeros is not None):
        return b.cast(packed.dequantized(b, stored, scales, zeros, block_size, axis), dtype)
    steps = b.cast(x, F32)
    if zero is not None:
        steps = b.sub(steps, _spread(b, b.cast(zero, F32), x, axis, block_size))
    return b.cast(b.mul(steps, _spread(b, b.cast(scale, F32), x, axis, block_size)), dtype)


@RULES("DynamicQuantizeLinear")
def dynamic_quantize(b: Node, x: Value) -> list[Value]:
    axes = range(tensor(x).rank)
    low, high = b.clamp(b.reduce(x, "min", axes, False), high=0), b.clamp(b.reduce(x, "max", axes, False), low=0)
    scale = b.select(b.equal(low, high), 1, b.div(b.sub(high, low), 255))
    zero = b.apply(nn.Round, b.clamp(b.div(arithmetic.negate(b, low), scale), 0, 255))
    return [_rounded(b, b.div(x, scale), zero, U8), scale, b.cast(zero, U8)]


def _offset(b: Node, x: Value, zero: Value | None, axis: int) -> Value | None:
    """Returns `x` in a quantized type that has these zero points, or None unless they are constants."""
    require(tensor(x).dtype.kind in "iu" and tensor(x).dtype.itemsize == 1, f"{tensor(x)} should have 8 bits")
    if (quant := _quant(b, x, None, zero, axis)) is None:
        return None
    return retyped(b, x, Quant.of(1, quant.zero) if len(set(quant.zeros)) == 1 else quant)


def _centred(b: Node, x: Value, zero: Value | None, axis: int) -> Value:
    x = b.cast(x, I32)
    return x if zero is None else b.sub(x, _spread(b, b.cast(zero, I32), x, axis))


def _sums(b: Node, weight: Value, axes: range, keep: bool) -> Value:
    """Sums a weight along `axes`, after subtracting its zero point. A constant weight is folded, whatever its size."""
    of = tensor(weight)
    if (fixed := nn.constant_of(weight)) is not None:
        terms = dims.upper(dims.product(of.shape[axis] for axis in axes))
        sums = b.constant(fixed.sum(tuple(axes), I64, keepdims=True) - terms * of.zeros, I32)
    else:
        sums = b.reduce(b.sub(b.cast(weight, I32), b.constant(of.zeros, I32)), "sum", axes)
    return sums if keep else b.squeeze(sums, *axes)


@RULES("MatMulInteger")
def matmul_integer(
    b: Node, x: Value, weight: Value, x_zero: Value | None = None, weight_zero: Value | None = None
) -> Value:
    typed = _offset(b, weight, weight_zero, -1)
    if typed is None or tensor(weight).rank < 2 or (x_zero is not None and tensor(x_zero).size != 1):
        return b.matmul(_centred(b, x, x_zero, -2), _centred(b, weight, weight_zero, -1))
    if x_zero is None or nn.constant_of(x_zero) is not None:
        return b.matmul(_offset(b, x, x_zero, 0) or x, typed)
    columns = _sums(b, typed, range(-2, -1), keep=tensor(x).rank > 1)
    return b.sub(b.matmul(x, typed), b.mul(b.cast(b.reshape(x_zero, ()), I32), columns))


@RULES("ConvInteger")
def conv_integer(
    b: Node,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    group: int = 1,
    sliding: WindowAttributes,
    bias: Value | None = None,
) -> Value:
    typed = _offset(b, weight, weight_zero, 0)
    if typed is None:
        x, window = sliding.over(b, _centred(b, x, x_zero, 0), weight)
        return convolution.conv(b, x, _centred(b, weight, weight_zero, 0), bias, window, group)
    if x_zero is None or nn.constant_of(x_zero) is not None:
        x, window = sliding.over(b, _offset(b, x, x_zero, 0) or x, weight)
        return convolution.conv(b, x, typed, bias, window, group)
    zero = b.reshape(x_zero, ())
    x, window = sliding.over(b, b.sub(x, zero), weight)  # the difference wraps around, and the sum below wraps back
    x = b.add(movement.pad(b, x, window.before, window.after), zero)
    raw = convolution.conv(
        b, x, typed, bias, convolution.window_of(window.kernel, window.strides, window.dilations), group
    )
    filters = _sums(b, typed, range(1, tensor(x).rank), keep=False)
    return b.sub(raw, b.mul(b.cast(zero, I32), indexing.along(b, filters, 1, tensor(x).rank)))


def requantized(b: Node, sums: Value, factor: Value, scale: Value, zero: Value | None, dtype: DType = U8) -> Value:
    """Requantizes int32 sums as ONNX Runtime does: one multiplication in float32, with ties rounded to even."""
    steps = b.mul(b.cast(sums, F32), b.div(factor, b.reshape(b.cast(scale, F32), ())))
    return _rounded(b, steps, zero and b.reshape(zero, ()), dtype if zero is None else tensor(zero).dtype)


def _factor(b: Node, sums: Value, *scales: tuple[Value, int]) -> Value:
    return b.mul(*(_spread(b, b.cast(scale, F32), sums, axis) for scale, axis in scales))


@RULES("QLinearMatMul")
def qlinear_matmul(
    b: Node,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    sums = matmul_integer(b, x, weight, x_zero, weight_zero)
    return requantized(b, sums, _factor(b, sums, (x_scale, -2), (weight_scale, -1)), scale, zero)


@RULES("QLinearConv")
def qlinear_conv(
    b: Node,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    sliding: WindowAttributes,
) -> Value:
    sums = conv_integer(b, x, weight, x_zero, weight_zero, group=group, sliding=sliding, bias=bias)
    return requantized(b, sums, _factor(b, sums, (x_scale, 0), (weight_scale, 1)), scale, zero)
