"""ONNX Runtime's fusions (`com.microsoft`)"""

from __future__ import annotations

from intarsia.dialects.base import Value, tensor
from intarsia.importers.common import activations, movement, statistics
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import elementwise, layers, linear
from intarsia.importers.onnx.node import Item, Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Floats, Rules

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


@RULES("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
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
    sliding: layers.WindowAttributes,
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


@RULES("com.microsoft.GemmFastGelu")
def gemm_fast_gelu(b: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return activations.gelu(b, b.matmul(x, weight, bias), "tanh")


@RULES("com.microsoft.BiasAdd")
def bias_add(b: Node, x: Value, bias: Value, skip: Value) -> Value:
    return b.add(b.add(x, bias), skip)


@RULES("com.microsoft.BiasSplitGelu")
def bias_split_gelu(b: Node, x: Value, bias: Value) -> Value:
    value, gate = movement.chunks(b, b.add(x, bias), 2, -1)
    return b.mul(value, activations.gelu(b, gate))


@RULES("com.microsoft.GroupNorm", "com.microsoft.SkipGroupNorm")
def group_norm(
    b: Node,
    x: Value,
    gain: Value,
    beta: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    activation: bool,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> list[Value]:
    channel = -1 if channels_last else 1
    total = b.move_axis(x, channel, 1)
    if skip is not None:
        total = b.add(total, b.unsqueeze(skip, 2, 3) if tensor(skip).rank == 2 else b.move_axis(skip, channel, 1))
    total = affine(b, total, None, *statistics.per_channel(b, total, bias))
    y = statistics.group_norm(b, total, gain, beta, groups, epsilon)
    return [b.move_axis(result, 1, channel) for result in (activations.swish(b, y, 1) if activation else y, total)]


@RULES("com.microsoft.NhwcConv")
def channels_last_conv(
    b: Node, x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, sliding: layers.WindowAttributes
) -> Value:
    y = layers.conv(b, b.move_axis(x, -1, 1), b.move_axis(weight, -1, 1), bias, group=group, sliding=sliding)
    return b.move_axis(y, 1, -1)


@RULES("com.microsoft.NhwcMaxPool")
def channels_last_max_pool(b: Node, x: Value, *, ceil_mode: bool = False, sliding: layers.WindowAttributes) -> Value:
    return b.move_axis(layers.max_pool(b, b.move_axis(x, -1, 1), ceil_mode=ceil_mode, sliding=sliding)[0], 1, -1)
