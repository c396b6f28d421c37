"""Seeded networks of the sizes at which the `cpu` backend chains layers, blocks products and uses Winograd."""

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, I32, U8, Quant, Tensor

WINOGRAD = 256
"""The last places that a few layers with 4×4 patches may be off by: 3e-5 of the largest value."""
WIDTHS = (3, 8, 12, 16, 21, 32, 40)


class Network:
    """Layers in float32 or in 8 bits, whose values keep about the same spread."""

    def __init__(self, cases, seed, dtype, spreads=(12, 30, 70)):
        """`spreads` are of integer weights: from no pair that saturates to many."""
        self.spreads = spreads
        self.c, self.rng, self.dtype = cases, np.random.default_rng(seed), dtype

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def type(self, positive=False):
        least = np.iinfo(self.dtype).min
        zero = least if positive else least + self.rng.integers(100, 156)
        return Tensor((), self.dtype, Quant.of(self.rng.uniform(0.01, 0.03), zero))

    def input(self, *shape):
        return self.c.input(shape, self.dtype, None if self.dtype == F32 else self.type().quant)

    def weights(self, shape, axis):
        spread = (np.prod(shape) / shape[axis]) ** -0.5
        if self.dtype == F32:
            return self.c.constant(self.rng.normal(0, spread, shape), F32), self.c.weights((shape[axis],))
        steps = self.pick(*self.spreads)
        stored = np.clip(self.rng.normal(0, steps, shape), -127, 127)
        bias = self.c.constant(self.rng.integers(-2000, 2000, shape[axis]), I32)
        if self.dtype == U8:
            return self.c.constant(np.clip(stored + 110, 0, 255), U8, Quant.of(spread / steps, 110)), bias
        scales = spread / steps * self.rng.uniform(0.5, 2, shape[axis])
        return self.c.constant(stored, I8, Quant.of(scales, 0, axis)), bias

    def conv(self, x, outputs, kernel=(1, 1), stride=1, dilation=1, groups=1, padded=True, relu=True):
        weight, bias = self.weights((outputs, *kernel, tensor(x).shape[-1] // groups), 0)
        room = [(size - 1) * dilation * padded for size in kernel]
        before, after = [side // 2 for side in room], [side - side // 2 for side in room]
        y = self.c.emit(nn.Conv(x, weight, bias, "nhwc", (stride,) * 2, (dilation,) * 2, before, after, groups))
        if self.dtype == F32:
            return self.c.clamp(y, 0) if relu else y
        return integer.rescale_conv(self.c, y, x, weight, self.type(relu))

    def depthwise(self, x, *window, **options):
        return self.conv(x, tensor(x).shape[-1], *window, groups=tensor(x).shape[-1], **options)

    def add(self, x, y):
        return self.c.add(x, y) if self.dtype == F32 else integer.add(self.c, x, y, self.type())

    def block(self, x):
        c, channels, stride = self.c, tensor(x).shape[-1], self.pick(1, 1, 2)
        kernel = self.pick((3, 3), (3, 3), (5, 5), (2, 4), (1, 9))
        match self.pick("inverted", "separable", "dense", "pool"):
            case "inverted":
                y = self.depthwise(self.conv(x, 2 * self.pick(*WIDTHS)), kernel, stride, self.pick(1, 1, 2))
                y = self.conv(y, channels, relu=False)
                return self.add(x, y) if stride == 1 else y
            case "separable":  # with a residual that is pooled, and padded to more channels
                y = self.conv(self.depthwise(x, kernel, stride, relu=False), channels + (more := self.pick(0, 4, 11)))
                x = c.emit(nn.Pool(x, "max", "nhwc", (2, 2), (2, 2), after=(1, 1))) if stride == 2 else x
                return self.add(y, c.emit(nn.Pad(x, (0,) * 4, (0, 0, 0, more), fill=tensor(x).zero)) if more else x)
            case "dense":
                return self.conv(x, self.pick(*WIDTHS), self.pick((3, 3), (1, 1), (2, 3)), stride, self.pick(1, 2))
        return c.emit(nn.Pool(x, self.pick("max", "average"), "nhwc", (3, 3), (stride,) * 2, (1, 1), (1, 1), (1, 1)))


def chain(c, seed, dtype, size=None):
    net = Network(c, seed, dtype)
    batch, height, width = size or (net.pick(1, 2), int(net.rng.integers(60, 90)), int(net.rng.integers(100, 150)))
    if net.pick(True, False):
        x = c.transpose(net.input(batch, net.pick(1, 3), height, width), (0, 2, 3, 1))
    else:
        x = net.input(batch, height, width, net.pick(1, 2, 3, 5))
    x = net.conv(x, net.pick(16, 21, 32), net.pick((3, 3), (5, 5)), net.pick(1, 2))
    for _ in range(2):
        x = net.block(x)
    c.expect(x, WINOGRAD)


def float_chains(c):
    for seed in range(3):
        chain(c, seed, F32)


def integer_chains(c):
    for seed, dtype in zip(range(3, 6), (I8, U8, I8)):
        chain(c, seed, dtype)


def varying_chains(c):
    sizes = dims.symbol("n", 1, 3), dims.symbol("h", 1, 70), dims.symbol("w", 1, 90)
    symbols = [symbol for size in sizes for symbol in dims.symbols(size)]
    c.runs = [dict(zip(symbols, run)) for run in ((1, 1, 1), (3, 7, 13), (2, 70, 90), (1, 2, 33))]
    chain(c, 6, F32, sizes)
    net = Network(c, 7, I8)
    c.expect(net.depthwise(net.conv(net.input(*sizes, 16), 24, (3, 3)), (3, 3), 2))


def winograd(c):
    for seed, (dtype, shape, outputs) in enumerate(
        [(F32, (1, 23, 18, 20), 27), (F32, (2, 5, 6, 96), 80), (I8, (1, 15, 17, 35), 41), (U8, (2, 8, 8, 32), 32)]
    ):
        net = Network(c, seed, dtype, spreads=(70,))
        y = net.conv(net.input(*shape), outputs, (3, 3), padded=seed != 2, relu=seed % 2)
        c.expect(net.add(y, net.input(*tensor(y).shape)) if seed < 3 else y, WINOGRAD)
    for dtype, dilation in ((F32, 3), (I8, 2)):
        net = Network(c, dilation, dtype, spreads=(70,))
        c.expect(net.conv(net.input(2, 23, 35, 24), 32, (3, 3), dilation=dilation), WINOGRAD)


def large_products(c):
    for seed, (dtype, rows, depth, columns) in enumerate(
        [(F32, 131, 700, 90), (F32, 13, 300, 531), (I8, 70, 515, 150), (I8, 1, 333, 301), (U8, 401, 64, 24)]
    ):
        net = Network(c, seed, dtype)
        x, (weight, bias) = net.input(rows, depth), net.weights((depth, columns), 1)
        y = c.matmul(x, weight, bias)
        c.expect(c.emit(nn.Gelu(y)) if dtype == F32 else integer.rescale_dense(c, y, x, weight, net.type()), 32)
    net = Network(c, 5, I8, spreads=(30,))  # Two of these weights fit 16 bits, and four do not.
    x, (weight, bias) = net.input(33, 130), net.weights((130, 43), 1)
    c.expect(integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, net.type()))
    packed = c.input((2, 37, 3 * 40))
    heads = [c.transpose(c.reshape(c.slice(packed, 2, 40 * i, 40), (2, 37, 2, 20)), (0, 2, 1, 3)) for i in range(3)]
    c.expect(c.transpose(c.emit(nn.Attention(*heads, c.input((2, 1, 1, 37)), 0.2)), (0, 2, 1, 3)), 32)


def signals(c):
    """Convolutions along one axis, at lengths from one position to several blocks."""
    length = dims.symbol("length", 1, 1500)
    c.runs = [dict.fromkeys(dims.symbols(length), size) for size in (1, 19, 1500)]
    sliding = [(F32, 9, 35, 7, 1, 3, 1), (F32, 32, 32, 4, 2, 1, 2), (I8, 18, 24, 3, 1, 2, 1)]
    in_patches = [(F32, 37, 75, 11, 1, 5, 1), (F32, 64, 32, 5, 1, 1, 1), (F32, 64, 64, 3, 1, 2, 1)]
    for seed, (dtype, channels, outputs, taps, stride, dilation, groups) in enumerate(sliding + in_patches):
        net = Network(c, seed, dtype)
        x = net.input(2, 1, length, channels)
        y = net.conv(c.apply(nn.Abs, x) if dtype == F32 else x, outputs, (1, taps), stride, dilation, groups)
        c.expect(c.add(y, x) if channels == outputs and stride == 1 else y, 32 if seed < len(sliding) else WINOGRAD)
    c.expect(c.apply(nn.Tanh, net.conv(net.input(1, 601, 1, 128), 64, (2, 1), padded=False, relu=False)), WINOGRAD)


def few_outputs(c):
    """Convolutions whose outputs leave most lanes empty, at widths from one pixel to several strips."""
    height, width = dims.symbol("h", 1, 9), dims.symbol("w", 1, 700)
    symbols = [*dims.symbols(height), *dims.symbols(width)]
    c.runs = [dict(zip(symbols, run)) for run in ((1, 1), (9, 37), (4, 700))]
    net = Network(c, 0, F32)
    x = net.input(2, height, width, 3)
    c.expect(c.add(net.conv(net.conv(x, 12, (5, 3), dilation=2), 3, (2, 4), relu=False), x), 32)
    c.expect(c.apply(nn.Tanh, net.conv(net.input(1, 1, width, 37), 1, (1, 7), relu=False)), 32)
    x, (weight, _) = net.input(1, 11, 70, 1), net.weights((2, 3, 5, 1), 0)
    y = c.emit(nn.Conv(x, weight, c.input((2,)), "nhwc", (2, 1), before=(4, 40), after=(0, 1)))
    c.expect(c.mul(c.mul(y, c.weights((2,))), c.input((1, 7, 107, 1))), 32)


NETWORKS = (float_chains, integer_chains, varying_chains, winograd, large_products, signals, few_outputs)
