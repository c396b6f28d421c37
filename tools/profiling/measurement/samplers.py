"""Builds networks that compute nothing useful, and have many kinds and sizes of native kernel to time."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, tensor
from intarsia.dialects.types import F16, F32, I32, I64, U8
from intarsia.tools.profiling.measurement.networks import NetworkBuilder, ProbeNetwork, channels_of


def _shape(x: Value) -> tuple[int, ...]:
    return tensor(x).static_shape


def _swish(b: NetworkBuilder, x: Value) -> Value:
    return b.mul(x, b.mul(b.clamp(b.add(x, 3.0), 0, 6), 1 / 6))


def _leaky(b: NetworkBuilder, x: Value) -> Value:
    return b.select(b.less(x, 0.0), b.mul(x, b.weights(channels_of(x))), x)


def _mobile(b: NetworkBuilder, x: Value, widths: tuple[int, ...], is_plain: bool = False) -> Value:
    """Builds inverted residuals, whose windows, expansions and activations vary from one to the next."""
    activations = [NetworkBuilder.relu] if is_plain else [NetworkBuilder.relu, _swish, _leaky]
    x = b.relu(b.conv(x, widths[0], 3, 2))
    for number, width in enumerate(widths[1:]):
        activate, stride = activations[number % len(activations)], 1 + (width > channels_of(x) and _shape(x)[1] > 7)
        inner = activate(b, b.conv(x, channels_of(x) * (2, 6, 3, 4)[number % 4]))
        inner = activate(b, b.conv(inner, channels_of(inner), (3, 3, 5)[number % 3], stride, channels_of(inner)))
        if number % 4 == 2 and not is_plain:
            squeezed = b.relu(b.conv(b.reduce(inner, "mean", (1, 2)), 16))
            inner = b.mul(inner, b.emit(nn.Sigmoid(b.conv(squeezed, channels_of(inner)))))
        y = b.conv(inner, width)
        x = b.add(x, y) if _shape(y) == _shape(x) else y
    return b.classify(b.relu(b.conv(x, 4 * channels_of(x))))


def _plain(b: NetworkBuilder, x: Value, layers: tuple[tuple[int, int, int], ...]) -> Value:
    """Builds dense convolutions, each given by its channels, its window and its stride."""
    for channels, size, stride in layers:
        x = b.relu(b.conv(x, channels, size, stride))
    return x


def _pyramid(b: NetworkBuilder, x: Value) -> Value:
    """Builds the pooling, resizing and joining of a segmentation network."""
    skips = []
    for channels, size in ((12, 2), (32, 3), (64, 2)):
        skips.append(x := b.relu(b.conv(x, channels, 3 if channels < 16 else 1)))
        edge = (size // 3,) * 2
        x = b.emit(nn.Pool(x, "max" if channels < 64 else "average", "nhwc", (size, size), (2, 2), (1, 1), edge, edge))
    for skip, is_smooth in zip(skips[::-1], (True, False, True)):
        x = b.emit(nn.Resize(x, "nhwc", _shape(skip)[1:3], "bilinear" if is_smooth else "nearest", "half_pixel"))
        x = b.conv(b.concat([x, skip], 3), channels_of(skip) + 6)
    large = b.emit(nn.Resize(x, "nhwc", (2 * _shape(x)[1], 2 * _shape(x)[2]), "bilinear", "half_pixel"))
    return b.emit(nn.ArgReduce(large, "max", 3))


def _signal(b: NetworkBuilder, x: Value) -> Value:
    for channels, taps, stride in ((32, 7, 1), (32, 3, 1), (96, 4, 2), (96, 5, 1), (192, 8, 4), (192, 3, 1), (1, 7, 1)):
        weight, edge = b.weights(channels, 1, taps, channels_of(x)), (0, taps // 2)
        x = _leaky(b, b.emit(nn.Conv(x, weight, b.weights(channels), "nhwc", (1, stride), (1, 1), edge, edge)))
    return x


def _transformer(b: NetworkBuilder, x: Value, heads: int) -> Value:
    tokens, width = _shape(x)
    parts = (b.transpose(b.reshape(b.dense(x, width), (tokens, heads, -1)), (1, 0, 2)) for _ in "qkv")
    query, key, values = parts
    mixed = b.reshape(b.transpose(b.emit(nn.Attention(query, key, values, None, 0.1)), (1, 0, 2)), (tokens, width))
    x = b.emit(nn.LayerNorm(b.add(x, b.dense(mixed, width)), 1e-5))
    return b.emit(nn.LayerNorm(b.add(x, b.dense(b.emit(nn.Gelu(b.dense(x, 3 * width))), width)), 1e-5))


def _products(b: NetworkBuilder, x: Value) -> list[Value]:
    """Builds products of one row, of a few and of many."""
    ends = []
    for rows, widths in ((1, (1024, 256, 64)), (5, (768, 96)), (_shape(x)[0], (512, 1024, 40))):
        y = b.slice(x, 0, 0, rows)
        for width in widths:
            y = b.relu(b.dense(y, width))
        ends.append(y)
    return ends


def _outlying(b: NetworkBuilder, x: Value) -> Value:
    """Builds products whose few large weights leave the rest small when quantized, so that they multiply as bytes."""
    for width in (256, 768, 96, 384):
        weights = np.random.default_rng(width).standard_normal((channels_of(x), width), F32)
        weights[0] = 12
        x = b.emit(nn.MatMul(x, b.constant(weights), b.weights(width)))
    return x


def _cached(b: NetworkBuilder, x: Value) -> list[Value]:
    ends = []
    for queries, length, groups in ((1, 96, 2), (1, 512, 8), (1, 512, 2), (96, 128, 4), (128, 384, 2)):
        keys, values = (b.cast(b.add(b.weights(1, groups, length, 64), b.slice(x, 0, at, 1)), F16) for at in (0, 1))
        query = b.add(b.weights(1, queries, 8, 64), b.slice(x, 0, 2, 1))
        ends.append(b.emit(nn.CacheAttention(query, keys, values, b.constant(length, I64), causal=True)))
    return ends


def _functions(b: NetworkBuilder, x: Value) -> list[Value]:
    size = b.add(b.emit(nn.Abs(x)), 0.5)
    ends = [b.emit(kind(size)) for kind in (nn.Exp, nn.Sigmoid, nn.Tanh, nn.Sqrt, nn.Log, nn.Sin, nn.Erf, nn.Gelu)]
    polynomial = x
    for term in range(2, 8):
        polynomial = b.add(b.mul(polynomial, x), 1 / term)
    narrow = b.cast(b.clamp(b.emit(nn.Round(b.div(x, size))), 0, 255), U8)
    return [*ends, size, polynomial, narrow, b.cast(narrow, F32), b.mul(x, b.slice(x, -1, 0, 1))]


def _sweeps(b: NetworkBuilder, x: Value) -> list[Value]:
    x, ends = b.add(x, b.weights(*_shape(x))), []
    for length in (3, 20, 960):
        lines = b.reshape(x, (-1, length))
        ends += [b.reduce(lines, "sum", [1]), b.emit(nn.Softmax(lines, 1)), b.emit(nn.ArgReduce(lines, "max", 1))]
    ends += [b.reduce(b.reshape(x, (-1, 64)), "max", [0]), b.reduce(b.emit(nn.Abs(x)), "max", [0, 1])]
    ends += [b.emit(nn.LayerNorm(b.reshape(x, (-1, length)), 1e-5)) for length in (24, 480)]
    return ends + [b.emit(nn.TopK(b.reshape(x, (rows, -1)), k)) for rows, k in ((1, 4), (1, 200), (24, 20))]


def _moves(b: NetworkBuilder, x: Value) -> list[Value]:
    _, height, width, channels = _shape(x)
    rng, image, flat = np.random.default_rng(0), b.slice(x, 3, 0, 3), b.reshape(x, (height, -1))
    planes, pixels = b.transpose(image, (0, 3, 1, 2)), b.reshape(x, (-1, channels))

    def picked(source: Value, axis: int, count: int) -> Value:
        return b.gather(source, b.constant(rng.integers(0, _shape(source)[axis], count), I32), axis)

    ends = [image, planes, b.transpose(b.mul(planes, planes), (0, 2, 3, 1))]
    ends += [b.transpose(x, perm) for perm in ((0, 3, 1, 2), (0, 2, 1, 3))]
    ends += [b.emit(nn.Pad(x, before, (0, 1, 1, 0))) for before in ((0, 1, 1, 0), (0, 0, 0, 3))]
    ends += [b.concat([x, image], 3), b.concat([x, x], 1), b.slice(x, 3, 0, channels // 2, 2)]
    ends += [picked(pixels, 0, height * width), picked(flat, 1, 8 * width), picked(flat, 0, height)]
    return [*ends, b.add(*(b.mul(picked(flat, 1, 4 * width), b.weights(4 * width)) for _ in range(2)))]


def _transposes(b: NetworkBuilder, x: Value) -> list[Value]:
    """Builds transposes whose rows are a power of two apart, which caches take badly."""
    planes = [b.reshape(b.mul(x, float(count)), (count, -1)) for count in (16, 48, 96)]
    return [b.transpose(each, (1, 0)) for each in (*planes, b.reshape(x, (-1, 24)))]


def _integers(b: NetworkBuilder, x: Value) -> list[Value]:
    """Builds ops that have no vector kernel."""
    wide = b.cast(b.mul(x, 1000.0), I64)
    hashed = b.apply(nn.Xor, b.mul(wide, 2654435761), b.apply(nn.ShiftRight, wide, 7))
    rows = b.constant(np.arange(_shape(x)[0])[::-2].copy(), I64)
    ends = [
        hashed,
        b.div(wide, b.add(b.emit(nn.Abs(hashed)), 1)),
        b.reduce(wide, "sum", [1]),
        b.transpose(wide, (1, 0)),
    ]
    bytes_summed = b.reduce(b.cast(b.cast(x, U8), I32), "sum", [1])
    scattered = b.emit(nn.Scatter(b.mul(x, x), rows, b.slice(x, 0, 0, _shape(rows)[0])))
    flat, places = b.reshape(x, (-1,)), b.constant(np.arange(0, math.prod(_shape(x)), 3), I64)
    ends.append(b.emit(nn.Scatter(b.add(flat, 1.0), places, b.slice(flat, 0, 0, _shape(places)[0]))))
    return [*ends, bytes_summed, b.reduce(b.cast(wide, I32), "sum", [1]), scattered, b.emit(nn.Accumulate(x, "sum", 1))]


def _recurrent(b: NetworkBuilder, x: Value, hidden: int) -> Value:
    """Builds a loop of a gated cell, which writes a row of its result in each trip."""
    trips, inputs = _shape(x)[0], b.dense(x, 3 * hidden)
    carried = (b.constant([0], I64), b.weights(1, hidden), b.weights(trips, hidden))
    cell = NetworkBuilder(new_block(map(tensor, carried)))
    index, state, rows = cell.block.args
    gates = cell.add(cell.gather(inputs, index), cell.dense(state, 3 * hidden))
    keep, admit, fresh = (cell.slice(gates, 1, part * hidden, hidden) for part in range(3))
    admitted = cell.mul(cell.emit(nn.Sigmoid(admit)), cell.emit(nn.Tanh(fresh)))
    updated, following = cell.add(cell.mul(cell.emit(nn.Sigmoid(keep)), state), admitted), cell.add(index, 1)
    cell.insert(
        nn.Yield((cell.less(following, trips), following, updated, cell.emit(nn.Scatter(rows, index, updated))))
    )
    return b.insert(nn.Loop(b.constant([True]), carried, Region(cell.block)))[2]


def _fan(b: NetworkBuilder, x: Value) -> list[Value]:
    return [b.add(x, float(number)) for number in range(1, 7)]


_NARROW = partial(_mobile, widths=(8, 8, 12, 12, 20, 20, 28, 44, 44))
_WIDE = partial(_mobile, widths=(24, 24, 32, 32, 56, 56, 112, 112, 176, 176))
_FEW_CHANNELS = ((4, 3, 1), (6, 5, 1), (16, 5, 1), (20, 3, 1), (24, 3, 2), (40, 3, 1), (10, 1, 1), (2, 3, 1))
_MANY_CHANNELS = ((48, 7, 2), (48, 3, 1), (96, 3, 2), (96, 3, 1), (192, 3, 2), (192, 3, 1), (384, 3, 2), (384, 3, 1))
_DEEP = ((80, 3, 1), (80, 3, 2), (128, 3, 1), (128, 3, 1))

SAMPLERS = (
    ProbeNetwork("fan", (1, 16), _fan),
    ProbeNetwork("small cell", (40, 16), partial(_recurrent, hidden=16), is_small=True),
    ProbeNetwork("large cell", (24, 64), partial(_recurrent, hidden=160)),
    ProbeNetwork("small functions", (6, 20), _functions, is_small=True),
    ProbeNetwork("functions", (48, 256), _functions, is_small=True),
    ProbeNetwork("sweeps", (40, 960), _sweeps, is_small=True),
    ProbeNetwork("small moves", (1, 20, 20, 12), _moves, is_small=True),
    ProbeNetwork("moves", (1, 112, 112, 24), _moves),
    ProbeNetwork("transposes", (48, 2048), _transposes),
    ProbeNetwork("integers", (64, 256), _integers, is_small=True),
    ProbeNetwork("narrow mobile", (1, 144, 144, 3), _NARROW),
    ProbeNetwork("wide mobile", (1, 208, 208, 3), _WIDE),
    ProbeNetwork("few channels", (1, 80, 120, 1), partial(_plain, layers=_FEW_CHANNELS)),
    ProbeNetwork("many channels", (1, 144, 144, 3), partial(_plain, layers=_MANY_CHANNELS)),
    ProbeNetwork("pyramid", (1, 96, 96, 3), _pyramid),
    ProbeNetwork("signal", (1, 1, 4000, 8), _signal),
    ProbeNetwork("transformer", (160, 320), partial(_transformer, heads=5)),
    ProbeNetwork("products", (48, 384), _products),
    ProbeNetwork("cached attention", (3, 64), _cached),
    ProbeNetwork("int8 narrow mobile", (1, 144, 144, 3), _NARROW, quantized=True),
    ProbeNetwork("int8 wide mobile", (1, 208, 208, 3), partial(_WIDE, is_plain=True), quantized=True),
    ProbeNetwork("int8 few channels", (1, 80, 120, 1), partial(_plain, layers=_FEW_CHANNELS), quantized=True),
    ProbeNetwork("int8 many channels", (1, 16, 16, 64), partial(_plain, layers=_DEEP), quantized=True),
    ProbeNetwork("int8 pyramid", (1, 96, 96, 3), _pyramid, quantized=True),
    ProbeNetwork("int8 products", (48, 384), _products, quantized=True),
    ProbeNetwork("int8 products with outliers", (48, 384), _outlying, quantized=True),
    ProbeNetwork("products of int4 weights", (48, 384), _products, weights="int4"),
    ProbeNetwork("products of int8 weights", (48, 384), _products, weights="int8"),
    ProbeNetwork("products of float16 weights", (48, 384), _products, weights="float16"),
)
