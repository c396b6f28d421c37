"""ONNX Runtime's fusions (`com.microsoft`)"""

from __future__ import annotations

import math
from typing import Any, Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import I32, Ints
from intarsia.importers.common import activations, indexing, movement, statistics
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import elementwise, layers, linear
from intarsia.importers.onnx.node import Item, Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Floats, Rules, ranked, shape_of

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


def _activated(b: Node, x: Value, activation: str, parameters: Floats) -> Value:
    if activation not in ("Relu", "LeakyRelu", "Tanh", "Sigmoid", "HardSigmoid", "Clip"):
        raise Unsupported(f"it has the activation {activation}")
    activated: Value = elementwise.RULES[activation](b, x, *parameters)
    return activated


@RULES("com.microsoft.FusedConv")
def fused_conv(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    group: int = 1,
    sliding: layers.Sliding,
) -> Value:
    y = affine(b, layers.conv(b, x, weight, bias, group=group, sliding=sliding), None, residual)
    return _activated(b, y, activation, activation_params) if activation else y


@RULES("com.microsoft.FusedGemm")
def fused_gemm(
    b: Node,
    *operands: Value,
    activation: str,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    y = linear.gemm(b, *operands, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(b, y, activation, activation_alpha + activation_beta)
