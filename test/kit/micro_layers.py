"""Layers for the Cortex-M kernels, with sizes below, at and above the edge of each of their tiles."""

from itertools import cycle

import numpy as np
from kit.sweeps import SUMS

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, I16, I32, I64, U8, Quant, Tensor

SAME = {"before": (1, 1), "after": (1, 1)}
DEPTHS = (1, 3, 4, 15, 16, 17, 32, 36, 48, 95, 96, 97, 160, 161, 176, 192, 208)
WINDOWS = (
    ((3, 3), SAME),
    ((3, 3), {"strides": (2, 2), "after": (1, 1)}),
    ((5, 2), {"dilations": (1, 3), "before": (2, 4), "after": (1, 0), "strides": (1, 2)}),
    ((2, 2), {"dilations": (2, 1)}),
    ((1, 1), {"before": (2, 0), "after": (0, 1), "strides": (2, 1)}),
    ((4,), {"before": (3,), "after": (0,), "strides": (1,), "dilations": (2,)}),
)


def activations(c, shape, dtype=I8, zero=-7):
    return c.input(shape, dtype, None if dtype == F32 else Quant.of(0.1, zero))


def sums(c, x, weight_shape, wide=I32, **window):
    """A convolution, or a matrix product if `weight_shape` is a matrix's. Each type is spelled as importers do."""
    dtype, is_matrix = tensor(x).dtype, len(weight_shape) == 2
    channels = weight_shape[is_matrix]
    weights = c.weights(weight_shape, F32 if dtype == F32 else I8)
    bias = c.weights((channels,)) if dtype == F32 else c.constant(np.arange(channels) * 97 - 400, wide)
    if dtype == I16:
        x, weights = c.cast(integer.centred(c, x), wide), c.cast(weights, wide)
    return c.matmul(x, weights, bias) if is_matrix else c.emit(nn.Conv(x, weights, bias, "nhwc", **window))


def rescaled(c, y, form, dtype=I8):
    """Scales the sums so that few of them saturate, in one of the forms that the inner loops tell apart."""
    if tensor(y).dtype == F32:
        return (y, c.clamp(y, 0), c.clamp(y, -1, 2))[form % 3]
    *_, channels = shape = tensor(y).shape
    terms = tensor(y.owner.weight).size // channels
    rng, shift = np.random.default_rng(form), 37 + terms.bit_length() // 2
    multipliers, shifts = rng.integers(2**30, 2**31, channels), shift + rng.integers(0, 3, channels)
    rounding, zero, bounds = (
        ("double", -128, ()),
        ("double", 5, ()),
        ("single", -3, ()),
        ("double", 9, (9, 90)),
        ("double", 1, (-20,)),
    )[form % 5]
    if form % 4 == 1:  # With a multiplier of a half and a short shift, most sums are ties.
        multipliers[::2], shifts[0] = 2**30, 32
    if form % 3 == 2 and dtype == I8:
        shifts[-1], multipliers[channels // 2] = 30 + form % 2, 0
    to = Tensor(shape, dtype, Quant.of(0.2, zero))
    y = c.emit(nn.Rescale(y, to, multipliers.tolist(), shifts.tolist(), rounding, len(shape) - 1))
    return c.clamp(y, *bounds) if bounds else y


def _products(c, dtype, depths):
    for form, (depth, rows, channels) in enumerate(
        zip(depths, cycle((1, 2, 3, 4, 7, 11)), cycle((8, 1, 4, 5, 2, 12, 7)))
    ):
        c.expect(rescaled(c, sums(c, activations(c, (rows, depth), dtype), (depth, channels)), form, dtype), SUMS)


def _convolutions(c, dtype, depths, depthwise):
    for form, (depth, channels, (kernel, window)) in enumerate(zip(depths, cycle((8, 3, 4, 9)), cycle(WINDOWS))):
        x = activations(c, (1 + form % 2, *(5, 7)[-len(kernel) :], depth), dtype)
        c.expect(rescaled(c, sums(c, x, (channels, *kernel, depth), **window), form, dtype), SUMS)
    for form, (channels, (kernel, window)) in enumerate(zip(depthwise, cycle(WINDOWS))):
        x = activations(c, (1 + form % 2, *(5, 7)[-len(kernel) :], channels), dtype)
        c.expect(rescaled(c, sums(c, x, (channels, *kernel, 1), groups=channels, **window), form, dtype), SUMS)


def int8_layers(c):
    _products(c, I8, DEPTHS)
    _convolutions(c, I8, (3, 16, 1, 5, 17, 8, 20), (8, 4, 7, 9, 16, 10, 17))
    c.expect(sums(c, activations(c, (4, 24)), (24, 8)))
    c.expect(rescaled(c, sums(c, activations(c, (1, 5, 5, 9), U8, 131), (6, 2, 2, 9), **SAME), 1, U8))
    c.expect(sums(c, activations(c, (1, 4, 4, 14)), (14, 3, 3, 1), groups=14, **SAME))


def int16_layers(c):
    _products(c, I16, (7, 8, 9, 48, 49, 81, 88))
    _convolutions(c, I16, (3, 8), (8, 9, 14))
    for rows, depth in ((1, 496), (3, 1000)):  # The extremes overflow 32 bits.
        x = c.given(np.full((rows, depth), -(2**15), I16), Quant.of(0.1, 0))
        weights = c.constant(np.resize([-128, 127, -128, 5], (depth, 4)), I64)
        c.expect(c.matmul(c.cast(integer.centred(c, x), I64), weights, c.constant([2**40, 1, 2, 3], I64)))
    c.expect(sums(c, activations(c, (1, 4, 4, 8), I16), (8, 3, 3, 1), I64, groups=8, **SAME))


def float_layers(c):
    _products(c, F32, (1, 3, 4, 5, 8, 18))
    _convolutions(c, F32, (3, 4, 1), (4, 5, 7, 8))
    x = c.given(np.array([[np.nan, 1], [np.inf, 0], [-3, 2]], F32))
    c.expect(c.clamp(c.matmul(x, c.constant(np.resize([1, -1], (2, 8)), F32)), -2, 3))


def epilogues(c):
    def to(scale, zero, dtype=I8):
        return Tensor((), dtype, Quant.of(scale, zero))

    for form, channels in enumerate((8, 5)):
        for groups in (1, channels):
            x = activations(c, (1, 4, 5, channels))
            y = rescaled(c, sums(c, x, (channels, 3, 3, channels // groups), groups=groups, **SAME), form)
            c.expect(integer.add(c, y, activations(c, tensor(y).shape, zero=11), to(0.27, -9)))
    y = rescaled(c, sums(c, activations(c, (7, 12)), (12, 8)), 1)
    c.expect(integer.table(c, y, to(0.01, 0), np.tanh))
    c.expect(c.emit(nn.Dequantize(rescaled(c, sums(c, activations(c, (4, 9)), (9, 6)), 1), Tensor((4, 6), F32))))
    for size, dtype in zip((1, 3, 4, 5, 260), (I8, U8, I16, I8, I8)):
        x, y = (c.input((3, size), dtype, Quant.of(scale, 3)) for scale in (0.1, 0.0371))
        c.expect(integer.sub(c, x, y, to(0.11, 20, dtype)))
    x = activations(c, (2, 3, 6))
    c.expect(integer.clamp(c, integer.mul(c, x, activations(c, (1, 1, 6)), to(0.9, 3)), -40, 50))
    c.expect(integer.requantize(c, activations(c, (9,)), to(0.03, 128, U8)))


def pools(c):
    for (channels, dtype), (kernel, window) in zip(((4, I8), (16, I8), (24, I8), (12, I16)), WINDOWS):
        for combine in ("max", "average"):
            c.expect(nn.Pool(activations(c, (2, 5, 7, channels), dtype), combine, "nhwc", kernel, **window))
    c.expect(c.clamp(c.emit(nn.Pool(activations(c, (1, 4, 4, 8)), "max", "nhwc", (2, 2), (2, 2))), 0))
    c.expect(integer.mean(c, activations(c, (2, 3, 5, 16)), (1, 2), Tensor((), I8, Quant.of(0.05, 3))))


def without_scratch(c):
    """Only `cpu.micro` takes unsigned activations that have no scale, since those cannot be made signed."""
    c.expect(sums(c, c.input((1, 5, 5, 9), U8), (6, 2, 2, 9), **SAME))
    c.expect(sums(c, c.input((1, 5, 5, 8), U8), (8, 3, 3, 1), groups=8, **SAME))


def varying_rows(c):
    n = dims.symbol("n", 1, 400)
    c.runs = [{next(iter(dims.symbols(n))): 5}]
    c.expect(rescaled(c, sums(c, activations(c, (n, 20)), (20, 6)), 1))
    c.expect(rescaled(c, sums(c, activations(c, (n, 3, 3, 4)), (4, 3, 3, 4), **SAME), 0))
