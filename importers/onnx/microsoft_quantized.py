"""ONNX Runtime's quantized operators (`com.microsoft`)"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, U8, Array
from intarsia.importers.common import activations
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import layers, quantized, reduction
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, call

RULES = Rules()


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """Each row's fields, low bits first."""
    fields = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=U8) & np.uint8((1 << bits) - 1)
    return np.asarray(fields.reshape(rows, -1))


@RULES("com.microsoft.MatMulNBits")
def matmul_n_bits(
    b: Node,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Any = None,
) -> Value:
    """The weights are widened to floats here, so that the product has the speed of any other."""

    def fixed(value: Value) -> Array:
        if (array := nn.constant_of(value)) is None:
            raise Unsupported("its weights are not constants")
        return array

    steps, gains = _unpacked(fixed(packed), N, bits), fixed(scales).astype(F32).reshape(N, -1)
    require(steps.shape[1] >= K > 0 and block_size > 0, f"its weights do not have {K} rows")
    block = np.arange(K) // block_size if groups is None else fixed(groups)[:K]
    weight = steps[:, :K].astype(F32)
    if zeros is None:
        weight -= 1 << bits - 1
    else:
        weight -= (_unpacked(fixed(zeros), N, bits) if tensor(zeros).dtype == U8 else fixed(zeros).reshape(N, -1))[
            :, block
        ]
    weight *= gains[:, block]
    return b.matmul(x, b.constant(weight.T, tensor(x).dtype), bias)


_BNB_LEVELS = (
    np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel(),
    np.ravel(
        [
            [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0],
            [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1],
        ]
    ),
)
"""What each 4-bit code of bitsandbytes stands for, in its formats FP4 and NF4."""


@RULES("com.microsoft.MatMulBnb4")
def matmul_bitsandbytes(
    b: Node,
    x: Value,
    packed: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: Literal[1] = 1,
    training_mode: Any = None,
) -> Value:
    """Widens the weights to floats, since their levels are uneven. The high half of each byte comes first."""
    pairs, gains = nn.constant_of(packed), nn.constant_of(scales)
    if pairs is None or gains is None:
        raise Unsupported("its weights are not constants")
    codes = np.stack([pairs.ravel() >> 4, pairs.ravel() & 15], -1).ravel()[: N * K]
    weight = _BNB_LEVELS[quant_type].astype(F32)[codes] * gains.ravel().repeat(block_size)[: N * K]
    return b.matmul(x, b.constant(weight.reshape(N, K).T, tensor(x).dtype))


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
    """`operands` are in threes, each with its scale and zero point. `result` is the result's two."""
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
    b: Node, x: Value, *operands: Value, channels_last: bool = False, group: int = 1, sliding: layers.Sliding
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
    sliding: layers.Sliding,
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
