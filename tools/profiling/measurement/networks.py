"""Builds small networks with random weights, shaped like real ones, whose timings calibrate the cost model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, tensor
from intarsia.dialects.types import F32, Ints, Tensor
from intarsia.passes.pack_weights import WeightFormat


class NetworkBuilder(nn.Builder):
    def weights(self, *shape: int) -> Value:
        """Makes up weights. Trained ones differ in how long their tails are, and integer kernels depend on that."""
        rng = np.random.default_rng(len(self.block.ops))
        weights = 0.1 * rng.standard_normal(shape, F32)
        return self.constant(weights * rng.standard_exponential(shape, F32) if rng.random() < 0.5 else weights)

    def conv(self, x: Value, channels: int, size: int = 1, stride: int = 1, groups: int = 1) -> Value:
        weight, edge = self.weights(channels, size, size, channels_of(x) // groups), (size // 2,) * 2
        return self.emit(nn.Conv(x, weight, self.weights(channels), "nhwc", (stride,) * 2, (1, 1), edge, edge, groups))

    def dense(self, x: Value, channels: int) -> Value:
        return self.emit(nn.MatMul(x, self.weights(channels_of(x), channels), self.weights(channels)))

    def relu(self, x: Value) -> Value:
        return self.emit(nn.Clamp(x, 0.0, 6.0))

    def classify(self, x: Value) -> Value:
        pooled = self.emit(nn.Pool(x, "average", "nhwc", tensor(x).static_shape[1:3]))
        return self.emit(nn.Softmax(self.dense(self.reshape(pooled, (1, channels_of(x))), 10), 1))


def channels_of(x: Value) -> int:
    return tensor(x).static_shape[-1]


def _separable(b: NetworkBuilder, x: Value, width: int, expansion: int) -> Value:
    x = b.relu(b.conv(x, width, 3, 2))
    for stride in (1, 2, 1, 2, 1, 2, 1):
        inner = b.relu(b.conv(x, channels_of(x) * expansion)) if expansion > 1 else x
        inner = b.relu(b.conv(inner, channels_of(inner), 3, stride, channels_of(inner)))
        y = b.conv(inner, channels_of(x) * stride)
        x = b.emit(nn.Add(x, y)) if stride == 1 else y
    return b.classify(x)


def _residual(b: NetworkBuilder, x: Value, width: int) -> Value:
    x = b.emit(nn.Pool(b.relu(b.conv(x, width, 3)), "max", "nhwc", (2, 2), (2, 2)))
    for channels in (2 * width, 4 * width):
        x = b.relu(b.emit(nn.Add(x, b.conv(b.relu(b.conv(x, channels_of(x), 3)), channels_of(x), 3))))
        x = b.relu(b.conv(x, channels, 3, 2))
    return b.classify(x)


def _encoder(b: NetworkBuilder, x: Value) -> Value:
    tokens, width = tensor(x).static_shape
    query, key, values = (b.transpose(b.reshape(b.dense(x, width), (tokens, 8, width // 8)), (1, 0, 2)) for _ in "qkv")
    mixed = b.reshape(b.transpose(b.emit(nn.Attention(query, key, values, None, 0.1)), (1, 0, 2)), (tokens, width))
    x = b.emit(nn.LayerNorm(b.emit(nn.Add(x, b.dense(mixed, width))), 1e-5))
    return b.emit(nn.Softmax(b.dense(b.emit(nn.Gelu(b.dense(x, 4 * width))), width), 1))


def _perceptron(b: NetworkBuilder, x: Value) -> Value:
    for channels in (128, 128, 32, 512):
        x = b.relu(b.dense(x, channels))
    return x


def _head(b: NetworkBuilder, x: Value) -> Value:
    """Builds a detector's post-processing, which has no multiply-adds."""
    scores = b.emit(nn.Softmax(b.emit(nn.Sigmoid(x)), 2))
    joined = b.concat([scores, b.emit(nn.Exp(b.slice(x, 2, 0, 16)))], 2)
    return b.emit(nn.Tanh(b.transpose(joined, (1, 0, 2))))


def _pointwise(b: NetworkBuilder, x: Value) -> Value:
    return b.emit(nn.Mul(x, x))


@dataclass(frozen=True)
class ProbeNetwork:
    name: str
    shape: Ints
    layers: Callable[[NetworkBuilder, Value], Value | list[Value]]
    is_small: bool = False
    """Whether the network is quick even on portable kernels."""
    quantized: bool = False
    weights: WeightFormat | None = None

    def module(self) -> ModuleOp:
        builder = NetworkBuilder(new_block([Tensor(self.shape, F32)]))
        ends = self.layers(builder, builder.block.args[0])
        results = tuple(ends) if isinstance(ends, list) else (ends,)
        builder.insert(nn.Yield(results))
        names = ("y", *(f"y{number}" for number in range(1, len(results))))
        return ModuleOp([nn.Graph("main", Region(builder.block), ("x",), names)])


NETWORKS = (
    ProbeNetwork("one tiny op", (1, 16), _pointwise, is_small=True),
    ProbeNetwork("one large op", (1, 128, 128, 16), _pointwise, is_small=True),
    ProbeNetwork("perceptron", (1, 512), _perceptron, is_small=True),
    ProbeNetwork("head", (16, 64, 48), _head, is_small=True),
    ProbeNetwork("small separable", (1, 96, 96, 3), partial(_separable, width=8, expansion=1), is_small=True),
    ProbeNetwork("small residual", (1, 48, 48, 3), partial(_residual, width=16), is_small=True),
    ProbeNetwork("separable", (1, 160, 160, 3), partial(_separable, width=16, expansion=4)),
    ProbeNetwork("residual", (1, 64, 64, 3), partial(_residual, width=64)),
    ProbeNetwork("encoder", (96, 256), _encoder),
    ProbeNetwork("int8 perceptron", (1, 512), _perceptron, quantized=True),
    ProbeNetwork("int8 small separable", (1, 96, 96, 3), partial(_separable, width=8, expansion=1), True, True),
    ProbeNetwork("int8 separable", (1, 160, 160, 3), partial(_separable, width=16, expansion=4), quantized=True),
    ProbeNetwork("int8 small residual", (1, 48, 48, 3), partial(_residual, width=16), quantized=True),
)

_DEPTH = 512
MEMORY_NETWORKS = tuple(
    ProbeNetwork(f"{kib} KiB of weights", (1, _DEPTH), partial(NetworkBuilder.dense, channels=kib * 256 // _DEPTH))
    for kib in (96, 384, 768, 1536, 6144, 16384, 32768, 98304)
)
"""A product with one row reads each weight once, so its speed is that of the memory that holds them."""
