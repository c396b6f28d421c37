"""ONNX Runtime's quantized operators (`com.microsoft`)"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32
from intarsia.importers.common import activations
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import layers, quantized, reduction
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rules, call

RULES = Rules()


@RULES("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    b: Node,
    x: Value,
    weight: Value,
    x_scale: Value,
    weight_scale: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = b.cast(quantized.matmul_integer(b, x, weight, x_zero, weight_zero), tensor(x_scale).dtype)
    return affine(b, sums, b.mul(x_scale, weight_scale), bias)


@RULES("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    b: Node, x: Value, weight: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    steps, x_scale, x_zero = quantized.dynamic_quantize(b, x)
    return matmul_integer_to_float(b, steps, weight, x_scale, scale, x_zero, zero, bias)


def _through_floats(b: Node, function: Callable[..., Value], operands: Sequence[Value | None], *result: Any) -> Value:
    """Dequantizes, applies `function`, and quantizes.

    `operands` are triples of a value, a scale and a zero point, and `result` is the result's scale and zero point.
    """
    threes = [operands[start : start + 3] for start in range(0, len(operands), 3)]
    real = function(*(call(quantized.dequantize, b, three, {}) for three in threes))
    scale, zero, *_ = (*result, None)
    assert operands[0] is not None
    return quantized.quantize(b, real, scale, zero or b.constant(0, tensor(operands[0]).dtype))


@RULES("com.microsoft.QLinearAdd")
def qlinear_add(b: Node, *operands: Value | None) -> Value:
    return _through_floats(b, b.add, operands[:6], *operands[6:])


@RULES("com.microsoft.QLinearMul")
def qlinear_mul(b: Node, *operands: Value | None) -> Value:
    return _through_floats(b, b.mul, operands[:6], *operands[6:])


@RULES("com.microsoft.QLinearConcat")
def qlinear_concat(b: Node, scale: Value, zero: Value, *operands: Value, axis: int) -> Value:
    return _through_floats(b, lambda *parts: b.concat(parts, axis), operands, scale, zero)


@RULES("com.microsoft.QLinearWhere")
def qlinear_where(b: Node, condition: Value, *operands: Value) -> Value:
    return _through_floats(b, partial(b.select, condition), operands[:6], *operands[6:])


@RULES("com.microsoft.QLinearConv")
def qlinear_conv(
    b: Node, x: Value, *operands: Value, channels_last: bool = False, group: int = 1, sliding: layers.WindowAttributes
) -> Value:
    x = b.move_axis(x, channel := -1 if channels_last else 1, 1)
    return b.move_axis(quantized.qlinear_conv(b, x, *operands, group=group, sliding=sliding), 1, channel)


@RULES("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(b: Node, *operands: Value | None) -> Value:
    return _through_floats(b, lambda x: activations.sigmoid(b, x), operands[:3], *operands[3:])


@RULES("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(b: Node, *operands: Value | None, alpha: float = 0.01) -> Value:
    return _through_floats(b, lambda x: activations.leaky_relu(b, x, alpha), operands[:3], *operands[3:])


@RULES("com.microsoft.QLinearSoftmax")
def qlinear_softmax(b: Node, *operands: Value | None, opset: int, axis: int = -1) -> Value:
    as_of = replace(b, scope=replace(b.scope, opsets={"": opset}))
    return _through_floats(b, lambda x: reduction.RULES["Softmax"](as_of, x, axis=axis), operands[:3], *operands[3:])


@RULES("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(
    b: Node,
    *operands: Value | None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    channels_last: bool = False,
    sliding: layers.WindowAttributes,
) -> Value:
    def pool(x: Value) -> Value:
        x = b.move_axis(x, channel := -1 if channels_last else 1, 1)
        y = layers.average_pool(b, x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, sliding=sliding)
        return b.move_axis(y, 1, channel)

    return _through_floats(b, pool, operands[:3], *operands[3:])


@RULES("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(b: Node, *operands: Value | None, channels_last: bool = False) -> Value:
    def pool(x: Value) -> Value:
        return b.reduce(x, "mean", range(2 - channels_last, tensor(x).rank - channels_last))

    return _through_floats(b, pool, operands[:3], *operands[3:])


@RULES("com.microsoft.QGemm")
def qgemm(
    b: Node,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    x, weight = (b.transpose(v, (1, 0)) if flag else v for v, flag in ((x, transA), (weight, transB)))
    sums = affine(b, quantized.matmul_integer(b, x, weight, x_zero, weight_zero), None, bias)
    factor = b.mul(affine(b, x_scale, alpha), weight_scale)
    return b.mul(b.cast(sums, F32), factor) if scale is None else quantized.requantized(b, sums, factor, scale, zero)
