"""ONNX Runtime's fusions (`com.microsoft`)"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, I32, U8, Array, Ints
from intarsia.importers.common import activations, indexing, movement, statistics
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import quantized
from intarsia.importers.onnx.node import Item, Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, ranked, shape_of

RULES = Rules()


@RULES("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(b: Node, x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(b, affine(b, x, None, bias))


@RULES("com.microsoft.FastGelu")
def fast_gelu(b: Node, x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(b, affine(b, x, None, bias), "tanh")


@RULES("com.microsoft.QuickGelu")
def quick_gelu(b: Node, x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(b, x, alpha)


def _skip_norm(b: Node, total: Value, gain: Value, bias: Value | None, epsilon: float, centred: bool) -> list[Item]:
    if b.wants(1) or b.wants(2):
        raise Unsupported("it gives the statistics that are for training")
    return [statistics.layer_norm(b, total, gain, bias, -1, epsilon, centred), None, None, total]


@RULES("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    b: Node,
    x: Value,
    skip: Value,
    gain: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Item]:
    return _skip_norm(b, b.add(affine(b, x, None, bias), skip), gain, beta, epsilon, centred=True)


@RULES("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Node, x: Value, skip: Value, gain: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Item]:
    return _skip_norm(b, b.add(affine(b, x, None, bias), skip), gain, None, epsilon, centred=False)


@RULES("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    b: Node,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gain: Value,
    bias: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Any = None,
) -> list[Value]:
    batch, length = ranked(ids, 2)
    total = b.add(b.gather(words, ids), b.gather(positions, position_ids or b.iota(length)))
    if segments is not None and segment_ids is not None:
        total = b.add(total, b.gather(segments, segment_ids))
    lengths = b.full([batch], 0, I32) if mask is None else b.reduce(b.cast(b.equal(mask, 1), I32), "sum", [1], False)
    return [statistics.layer_norm(b, total, gain, bias, -1, epsilon), lengths, total]


@RULES("com.microsoft.Attention")
def attention(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    unidirectional: bool = False,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> Value:
    """That of an encoder, or of a decoder without a cache."""
    if past is not None or b.wants(1):
        raise Unsupported("it has a cache")
    batch, length, _ = ranked(x, 3)
    projected = b.matmul(x, weight, bias)
    parts = (
        movement.split(b, projected, qkv_hidden_sizes, 2) if qkv_hidden_sizes else movement.chunks(b, projected, 3, 2)
    )
    query, key, values = (b.transpose(b.reshape(part, (batch, length, num_heads, -1)), (0, 2, 1, 3)) for part in parts)
    dtype, addend = tensor(x).dtype, attention_bias
    if mask is not None:
        if shape_of(mask) == (batch,):
            mask = b.cast(b.less(b.iota(length, tensor(mask).dtype), b.unsqueeze(mask, 1)), I32)
        if tensor(mask).rank not in (2, 3):
            raise Unsupported(f"its mask is {tensor(mask)}")
        mask = b.unsqueeze(mask, *range(1, 5 - tensor(mask).rank))
        addend = affine(b, b.select(b.less(0, mask), 0, b.constant(mask_filter_value, dtype)), None, addend)
    if unidirectional:
        addend = affine(
            b, indexing.triangle(b, b.full((1, 1, length, length), -math.inf, dtype), 1, True), None, addend
        )
    scale = scale or tensor(query).with_shape(shape_of(query)[-1:]).static_shape[0] ** -0.5
    y = b.emit(nn.Attention(query, key, values, addend, scale))
    return indexing.merge(b, b.transpose(y, (0, 2, 1, 3)), 2, 4)


@RULES("com.microsoft.FusedMatMul")
def fused_matmul(
    b: Node,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Value:
    def arranged(x: Value, batch_follows: bool, transposed: bool) -> Value:
        x = b.move_axis(x, 0, -2) if batch_follows else x
        return b.move_axis(x, -1, -2) if transposed and tensor(x).rank > 1 else x

    return affine(b, b.matmul(arranged(x, transBatchA, transA), arranged(y, transBatchB, transB)), alpha)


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


def _through_floats(kind: type[nn.Binary]) -> Any:
    def rule(
        b: Node,
        x: Value,
        x_scale: Value,
        x_zero: Value | None,
        y: Value,
        y_scale: Value,
        y_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        real = b.apply(kind, quantized.dequantize(b, x, x_scale, x_zero), quantized.dequantize(b, y, y_scale, y_zero))
        return quantized.quantize(b, real, scale, zero or b.constant(0, tensor(x).dtype))

    return rule


RULES.update({f"com.microsoft.QLinear{kind.__name__}": _through_floats(kind) for kind in (nn.Add, nn.Mul)})


@RULES("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    b: Node, x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: bool = False
) -> Value:
    space = range(2 - channels_last, tensor(x).rank - channels_last)
    return quantized.quantize(b, b.reduce(quantized.dequantize(b, x, x_scale, x_zero), "mean", space), scale, zero)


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
