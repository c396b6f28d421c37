"""Random int8 layers, around and past the limits of TOSA and of each Ethos-U."""

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, I32, U8, Quant, Tensor


def _quant(rng, scale=0.05):
    return Quant.of(scale * rng.uniform(0.5, 2), rng.integers(-128, 128))


def _to(rng, scale=0.05):
    return Tensor((), I8, _quant(rng, scale))


def _input(c, rng, shape=None):
    shape = shape or rng.choice([1, 1, 2, 3, 7, 17], rng.integers(1, 6)).tolist()
    return c.input(shape, I8, _quant(rng))


def _window(rng):
    """A shape without channels, a kernel and the window's other parameters."""
    rank = rng.choice([1, 2, 2, 2])
    kernel, strides, dilations = (
        rng.choice(each, rank) for each in ([1, 2, 3, 3, 5, 9], [1, 1, 2, 3, 4], [1, 1, 1, 2, 3])
    )
    before, after = (rng.integers(0, kernel) for _ in range(2))
    space = (kernel - 1) * dilations + rng.integers(1, 9, rank)
    window = {"strides": [*strides], "dilations": [*dilations], "before": [*before], "after": [*after]}
    return (rng.choice([1, 1, 2]), *space), kernel, window


def _weights(c, rng, shape, axis):
    quant = Quant.of(rng.uniform(1e-3, 2e-3, shape[axis]), 0, axis) if rng.random() < 0.6 else _quant(rng, 1e-3)
    return c.weights(shape, I8, quant), c.constant(
        rng.integers(-9000, 9000, shape[axis]), I32
    ) if rng.random() < 0.8 else None


def conv(c, rng):
    (shape, kernel, window), channels = _window(rng), int(rng.choice([1, 3, 16, 17]))
    groups, outputs = (channels, channels * int(rng.choice([1, 2]))) if rng.random() < 0.4 else (1, rng.integers(1, 20))
    x, (weight, bias) = _input(c, rng, (*shape, channels)), _weights(c, rng, (outputs, *kernel, channels // groups), 0)
    sums = c.emit(nn.Conv(x, weight, bias, "nhwc", **window, groups=groups))
    return integer.clamp(c, integer.rescale_conv(c, sums, x, weight, _to(rng, 0.1)), -1, 6)


def dense(c, rng):
    x = _input(c, rng, (*rng.integers(1, 5, rng.integers(1, 4)), depth := rng.integers(1, 70)))
    weight, bias = _weights(c, rng, (depth, rng.integers(1, 40)), 1)
    return integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, _to(rng))


def matmul(c, rng):
    batch, (rows, depth, width) = rng.integers(1, 4, rng.integers(0, 3)), rng.integers(1, 20, 3)
    x, y = _input(c, rng, (*batch, rows, depth)), _input(c, rng, (*batch, depth, width))
    return integer.rescale_conv(c, c.matmul(x, y), x, y, _to(rng, 2))


def pool(c, rng):
    shape, kernel, window = _window(rng)
    window |= {"dilations": (1,) * len(kernel), "count_padding": bool(rng.random() < 0.3)}
    combine, offset = [("max", 0), ("average", 0), ("average", 128)][rng.integers(3)]
    return c.emit(nn.Pool(_input(c, rng, (*shape, 5)), combine, "nhwc", kernel, **window, offset=offset))


def resize(c, rng):
    space, coordinates = rng.integers(1, 9, 2), str(rng.choice(["asymmetric", "half_pixel", "align_corners"]))
    corner = coordinates == "align_corners"
    size = (space - corner) * rng.choice([2, 3, 4, 8]) + corner if rng.random() < 0.7 else rng.integers(1, 20, 2)
    x = _input(c, rng, (rng.choice([1, 1, 2]), *space, 3))
    return c.emit(nn.Resize(x, "nhwc", size, str(rng.choice(["nearest", "bilinear_q10"])), coordinates))


def binary(c, rng):
    x = _input(c, rng)
    shape = [size if rng.random() < 0.7 else 1 for size in tensor(x).shape]
    y = _input(c, rng, shape) if rng.random() < 0.7 else c.weights(shape, I8, _quant(rng))
    if rng.random() < 0.2:
        return c.apply(rng.choice([nn.Max, nn.Min]), x, c.cast(y, I8, tensor(x).quant))
    return rng.choice([integer.add, integer.sub, integer.mul])(c, *[x, y][:: rng.choice([1, -1])], _to(rng, 0.2))


def unary(c, rng):
    x, choice = _input(c, rng), rng.integers(4)
    if choice == 0:
        return integer.table(c, x, _to(rng), np.sin)
    if choice == 1:
        return integer.requantize(c, c.input(tensor(x).shape, U8, Quant.of(0.1, 100)), _to(rng))
    return integer.requantize(c, x, _to(rng) if choice == 2 else Tensor((), U8, Quant.of(0.04, 200)))


def softmax(c, rng):
    x = c.input((rng.integers(1, 9), rng.choice([1, 10, 600, 4000])), I8, Quant.of(rng.choice([1e-3, 0.05, 0.5])))
    return integer.softmax(c, x, Tensor((), I8, Quant.of(1 / 256, -128)))


def reduce(c, rng):
    x = _input(c, rng)
    axes = rng.integers(0, tensor(x).rank, 2).tolist()
    if rng.random() < 0.4:
        return c.reduce(x, str(rng.choice(["max", "min"])), axes)
    return rng.choice([integer.mean, integer.total])(c, x, axes, _to(rng))


def move(c, rng):
    x = _input(c, rng)
    shape = tensor(x).shape
    axis, rank = rng.integers(len(shape)), len(shape)
    return [
        lambda: c.emit(nn.Transpose(x, rng.permutation(rank))),
        lambda: c.emit(nn.Pad(x, rng.integers(0, 3, rank), rng.integers(0, 2, rank), fill=-7)),
        lambda: c.concat([x, c.input(shape, I8, tensor(x).quant), x], axis),
        lambda: c.slice(x, axis, shape[axis] - 1, (shape[axis] + 1) // 2, -1),
        lambda: c.broadcast(c.unsqueeze(x, axis), (*shape[:axis], 3, *shape[axis:])),
        lambda: c.reshape(x, (1, -1, 1, 1, 1, 1)),
    ][rng.integers(6)]()


LAYERS = (conv, conv, dense, matmul, pool, resize, binary, binary, unary, softmax, reduce, move, move)


def suite(seeds, layers=LAYERS):
    def build(c):
        for seed in seeds:
            c.source = f"{layers[seed % len(layers)].__name__}{seed}"
            c.expect(layers[seed % len(layers)](c, np.random.default_rng(seed)))

    return build
