"""Cases for every op: each element type, awkward values, and sizes below, at and above the edges of tiles."""

from itertools import cycle, product

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import BOOL, DTYPE_NAMES, F16, F32, F64, I8, I16, I32, I64, U8, U64, Payload, Quant, Tensor

ALL = tuple(DTYPE_NAMES)
EDGES = (1, 3, 7, 8, 9, 15, 16, 17, 24, 31, 33, 65)
SUMS = 32
"""The last places that a sum of some hundred products may be off by."""
UNARY = (nn.Abs, nn.Neg, nn.Not, nn.Floor, nn.Round, nn.Sqrt)
BINARY = (nn.Add, nn.Sub, nn.Mul, nn.Div, nn.Rem, nn.Max, nn.Min, nn.And, nn.Or, nn.Xor, nn.ShiftLeft, nn.ShiftRight)
COMPARISONS = (nn.Equal, nn.Less, nn.LessEqual)


def awkward(dtype):
    """Zeros, halves, limits and specials."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        near = (0, 1, -1, 2, -2, 3, 7, -7, 100, limits.bits - 1, limits.bits, limits.max, limits.min, limits.max // 3)
        return np.array([number for number in near if number >= limits.min], dtype)
    limits = np.finfo(dtype)
    sizes = (0, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 127.5, 255.5, 1e3, 2.0**23 + 1, 2.0**31, 2.0**63, 2.0**64, 1 + 2.0**-11)
    extremes = (1 + 2.0**-11 + 2.0**-40, 65519.9, limits.max, limits.tiny, limits.smallest_subnormal * 3, np.inf)
    with np.errstate(over="ignore"):
        return np.array([sign * size for size in sizes + extremes for sign in (1, -1)] + [np.nan], dtype)


def _together(c, results, **tolerance):
    """One result of many, since a kernel costs far more to compile than an op does."""
    if results:
        c.expect(c.concat(results, 0), **tolerance)


def _arithmetic(c, dtypes):
    for dtype in dtypes:
        x, y = (c.given(grid.ravel()) for grid in np.meshgrid(awkward(dtype), awkward(dtype)))
        exact = [c.apply(op, x) for op in UNARY if dtype.kind in op.kinds]
        exact += [c.apply(op, x, y) for op in BINARY if dtype.kind in op.kinds]
        exact += [c.apply(nn.Pow, x, y)] if dtype.kind in "iu" else []
        exact += [c.clamp(x, -2, 3), c.clamp(x, low=1)] if dtype != BOOL else []
        _together(c, [*exact, c.select(c.less(x, y), y, x)], steps=0)
        _together(c, [c.apply(op, x, y) for op in COMPARISONS])


def integer_arithmetic(c):
    _arithmetic(c, [dtype for dtype in ALL if dtype.kind != "f"])


def float_arithmetic(c):
    _arithmetic(c, (F16, F32, F64))


def casts(c):
    sources = [c.given(awkward(dtype)) for dtype in ALL]
    for dtype in ALL:
        _together(c, [c.cast(x, dtype) for x in sources], steps=0)
    c.expect(c.cast(c.given(np.arange(2**16, dtype=np.uint16).view(F16)), F32), steps=0)
    halves = np.arange(0x7C00, dtype=np.uint16).view(F16).astype(F32)
    c.expect(c.cast(c.given((halves[1:] + halves[:-1]) / 2), F16), steps=0)


def functions(c, dtypes=(F16, F32, F64)):
    rng = np.random.default_rng(0)
    for dtype in dtypes:
        limits = np.finfo(dtype)
        spread = rng.choice([-1, 1], 2000) * 2 ** rng.uniform(limits.minexp - 5, limits.maxexp - 0.01, 2000)
        near = [np.linspace(-7, 7, 2001), np.linspace(-1.1, 1.1, 999) * np.log(float(limits.max))]
        x = c.given(np.concatenate([awkward(dtype), spread, *near]).astype(dtype))
        relative = (nn.Exp, nn.Log, nn.Sin, nn.Cos, nn.Atan, nn.Tanh)
        _together(c, [c.apply(op, x) for op in relative], steps=4, floor=0)
        c.expect(nn.Erf(x), steps=4 if dtype != F64 else 32, floor=0)
        _together(c, [c.emit(op) for op in (nn.Sigmoid(x), nn.Gelu(x), nn.Gelu(x, "tanh"))], steps=32, floor=1)
        bases, powers = (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype)))
        bases = np.concatenate([bases, rng.uniform(0, 4, 999)]).astype(dtype)
        powers = np.concatenate([powers, rng.uniform(-0.5, 0.5, 999) * limits.maxexp]).astype(dtype)
        c.expect(nn.Pow(c.given(bases), c.given(powers)), floor=0)


def broadcasts(c):
    for size in EDGES:
        x, row, column = c.input((2, 3, size)), c.weights((1, 1, size)), c.input((2, 3, 1))
        c.expect(c.clamp(c.add(c.mul(x, row), column), 0, 6))
    c.expect(c.add(c.input((3, 70001)), c.input((3, 1))))
    c.expect(c.sub(c.input((5, 1, 4, 1)), c.input((1, 3, 1, 2))))
    c.expect(c.apply(nn.Tanh, c.input(())))


def movement(c):
    for dtype, size in zip((F32, I8, F16, I64, BOOL, F32), (17, 33, 5, 3, 9, 1)):
        x = c.input((2, 3, size), dtype)
        c.expect(c.transpose(x, (2, 0, 1)), steps=0)
        c.expect(nn.Slice(x, (1, 2, 0), (1, 2, (size + 1) // 2), (1, -2, 2)), steps=0)
        c.expect(c.concat([x, c.input((2, 3, 2), dtype), x], 2), steps=0)
        c.expect(nn.Pad(x, (0, 1, 2), (1, 0, 3), fill=1), steps=0)
        c.expect(c.gather(x, c.given(np.array([[-size, 0], [size - 1, -1]])), 2), steps=0)
    x = c.input((3, 1, 4))
    for mode in ("edge", "reflect", "symmetric", "wrap"):
        c.expect(nn.Pad(x, (1, 2, 9), (7, 1, 0), mode), steps=0)
    c.expect(c.broadcast(x, (2, 3, 5, 4)), steps=0)
    c.expect(c.gather(x, c.given(np.array(2, U64))), steps=0)
    c.expect(nn.Reinterpret(x, Tensor((3, 1, 4), I32)))
    c.expect(nn.WrapIndex(c.given(np.array([-5, 4, 0], I8)), 5))
    c.expect(c.add(c.iota(5000, I32), c.input((5000,), I32)))
    c.expect(c.transpose(c.input((3, 150, 130)), (0, 2, 1)), steps=0)
    for combine, dtype in zip(("replace", "add", "mul", "max", "min", "add"), (F16, F32, I8, F32, U64, BOOL)):
        rows = c.given(np.array([1, -1, 1, 0], I32))
        c.expect(nn.Scatter(c.input((5, 3), dtype), rows, c.input((4, 3), dtype), combine), steps=0)


def reductions(c):
    shapes = cycle([((3, 17, 5), (1,)), ((2, 3, 33), (2,)), ((4, 5, 18), (0, 1)), ((6, 2, 7), (0, 2)), ((9,), (0,))])
    for dtype, combine in product((F32, F16, I8, U64), ("sum", "prod", "max", "min")):
        shape, axes = next(shapes)
        c.expect(nn.Reduce(c.input(shape, dtype), combine, axes), SUMS)
    for size in EDGES[::2]:
        c.expect(nn.Reduce(c.input((2, 3, 5, size)), "mean", (1, 2)))
        c.expect(nn.Softmax(c.input((3, size)), 1))
        c.expect(nn.LayerNorm(c.input((2, 2, size + 1)), 1e-5, centred=size != 7), SUMS)
    c.expect(nn.Reduce(c.given(np.full(300_000, 0.1, F32)), "sum", (0,)), SUMS)
    c.expect(nn.Reduce(c.input((4, 3), BOOL), "min", (1,)))
    c.expect(nn.Softmax(c.input((2, 5, 3), F16), 1))
    c.expect(nn.Softmax(c.given(np.array([[1e4, -1e4, 9999], [-np.inf, 0, 1]], F32)), 1))
    c.expect(nn.LayerNorm(c.input((70, 300)), 1e-5))
    for dtype, combine, axis in ((F32, "sum", 1), (F16, "prod", 0), (I8, "sum", 0), (I64, "prod", 1)):
        c.expect(nn.Accumulate(c.input((4, 9), dtype), combine, axis))


def orderings(c):
    rng = np.random.default_rng(0)
    ties = rng.integers(-3, 4, (6, 23)).astype(F32)
    ties[0, [4, 9]], ties[1, 7], ties[2] = np.nan, np.inf, -np.inf
    for x in (c.given(ties), c.input((3, 23), U8), c.input((2, 23), BOOL)):
        c.expect(nn.Reduce(x, "max", (1,)), steps=0)
        for largest, k in ((True, 5), (False, 23)):
            c.expect(nn.ArgReduce(x, "max" if largest else "min", 1))
            c.expect(nn.TopK(x, k, largest))
    c.expect(nn.TopK(c.input((1,)), 1))
    boxes, scores = c.input((2, 40, 4)), c.given(rng.integers(0, 9, (2, 3, 40)).astype(F32))
    for limit in (4, 50):
        c.expect(nn.Suppress(boxes, scores, c.constant(0.2, F32), c.given(np.array([2], F32)), limit))
    for number, count in enumerate((-1, 2, 9)):
        length = dims.symbol(f"kept{number}", 0, 5)
        kept = c.emit(nn.Truncate(c.input((2, 5, 3)), c.given(np.array(count, I32)), 1, length))
        c.expect(c.add(c.transpose(kept, (1, 0, 2)), 1))


WINDOWS = (
    ((1, 1), {}),
    ((3, 3), {"before": (1, 1), "after": (1, 1)}),
    ((3, 3), {"strides": (2, 2), "after": (1, 1)}),
    ((1, 1), {"strides": (2, 2)}),
    ((5, 2), {"dilations": (1, 3), "before": (2, 4), "after": (1, 0), "strides": (1, 2)}),
)
"""Kernel sizes, each with the other parameters of its window."""


def convolution_shapes():
    """The input's shape, the weights' and the other parameters."""
    for number, (outputs, (kernel, window)) in enumerate(zip(EDGES, cycle(WINDOWS))):
        inputs, width = EDGES[(5 * number + 1) % 9], EDGES[(7 * number + 2) % 8] + 2
        yield (1 + number % 2, 5, width, inputs), (outputs, *kernel, inputs), window
    for channels, (kernel, window) in zip((3, 8, 17, 32, 33), WINDOWS[1:] + WINDOWS[1:]):
        yield (1, 6, 9, channels), (channels, *kernel, 1), window | {"groups": channels}
    for groups, depth, outputs in ((3, 1, 6), (2, 4, 16), (2, 3, 38)):
        yield (1, 4, 7, groups * depth), (outputs, 3, 3, depth), WINDOWS[1][1] | {"groups": groups}
    yield (1, 20, 20, 16), (32, 3, 3, 16), WINDOWS[1][1]


def convolutions(c):
    for number, (shape, weights, window) in enumerate(convolution_shapes()):
        bias = c.weights(weights[:1]) if number % 3 else None
        y = c.emit(nn.Conv(c.input(shape), c.weights(weights), bias, "nhwc", **window))
        c.expect(c.clamp(c.add(y, c.input(tensor(y).shape)), 0) if number % 2 else y, SUMS)
    c.expect(nn.Conv(c.input((2, 3, 6, 5)), c.input((9, 3, 2, 3)), c.input((9,)), "nchw", before=(1, 0)), SUMS)
    c.expect(nn.Conv(c.input((1, 19, 4), F16), c.weights((5, 3, 4), F16), None, "nhwc", (2,), (2,), (3,), (1,)))
    ones = (1, 1, 1)
    c.expect(nn.Conv(c.input((1, 2, 3, 4, 5)), c.weights((3, 2, 3, 2, 2)), None, "nchw", ones, ones, ones, ones), SUMS)


def matrix_shapes():
    """Rows, depth and columns."""
    for number, columns in enumerate(EDGES):
        yield EDGES[(5 * number + 3) % 12], EDGES[(7 * number + 4) % 12], columns
    yield from ((1, 300, 70), (40, 130, 48))


def products(c):
    for number, (rows, depth, columns) in enumerate(matrix_shapes()):
        weight = (c.input if number % 3 == 2 else c.weights)((depth, columns))
        y = c.matmul(c.input((rows, depth)), weight, c.weights((columns,)) if number % 2 else None)
        c.expect(c.apply(nn.Abs, y) if number % 4 == 1 else y, SUMS)
    for dtype in (F32, F16, F64, I32, I16):
        c.expect(c.matmul(c.input((2, 1, 3, 5), dtype), c.input((1, 3, 5, 4), dtype)), SUMS if dtype != F16 else 2)
    for queries, keys, depth, mask in ((5, 7, 4, None), (9, 17, 16, (1, 1, 1, 17)), (33, 33, 20, (2, 1, 33, 33))):
        operands = [c.input((2, 3, rows, depth)) for rows in (queries, keys, keys)]
        c.expect(nn.Attention(*operands, c.input(mask) if mask else None, depth**-0.5), SUMS)


def images(c, dtype=F32, quant=None):
    for number, (channels, (kernel, window)) in enumerate(zip((1, 8, 17, 3, 33), WINDOWS[1:] + WINDOWS[1:])):
        window = window | {"before": tuple(min(side, 1) for side in window.get("before", (0, 0)))}
        x, layout = c.input((2, 6, 9, channels), dtype, quant), "nchw" if channels == 3 else "nhwc"
        window = window | {"dilations": (1, 2)} if layout == "nchw" else window
        c.expect(nn.Pool(x, "max", layout, kernel, **window), steps=0)
        offset = 128 * (dtype == I8 and number % 2)
        c.expect(nn.Pool(x, "average", layout, kernel, **window, count_padding=number > 3, offset=offset))
    modes = ("nearest", "bilinear") + (("bilinear_q10",) if dtype.kind != "f" else ())
    sizes = cycle([(7, 11), (3, 4), (10, 1), (13, 18)])
    for mode, coordinates in product(modes, ("asymmetric", "half_pixel", "align_corners")):
        x, offset = c.input((1, 5, 9, 5), dtype, quant), 128 * (dtype == I8 and coordinates == "half_pixel")
        c.expect(nn.Resize(x, "nhwc", next(sizes), mode, coordinates, offset), steps=0)


def integer_images(c):
    images(c, I8, Quant.of(0.1, -7))
    c.expect(nn.Resize(c.input((1, 2, 30, 30), U8, Quant.of(1, 3)), "nchw", (22, 22), "bilinear", "half_pixel"))


def conversions(c):
    per_channel = Quant.of([0.5, 0.013, 3], [1, 0, 7], 1)
    steps = np.tile(np.concatenate([awkward(F32), np.arange(-300, 300, dtype=F32) / 4])[:, None], 3)
    for dtype, quant, rounding in (
        (I8, Quant.of(0.5, -3), "half_even"),
        (U8, per_channel, "half_away"),
        (I16, Quant.of(0.007), "half_away"),
        (I32, per_channel, "half_even"),
    ):
        stored = c.expect(nn.Quantize(c.given(steps), Tensor(steps.shape, dtype, quant), rounding))
        c.expect(nn.Dequantize(c.input(tensor(stored).shape, dtype, quant), Tensor(steps.shape, F32)), steps=0)
    shifts = (1, 8, 20, 30, 31, 32, 33, 38, 45, 62)
    multipliers = [2**30, 2**31 - 1, 0, 1234567891, 2**30] * 2
    sums = c.input(
        (200, 10), I32, make=lambda rng, shape: rng.integers(-(2**31), 2**31, shape) >> rng.integers(0, 32, shape)
    )
    for rounding, (dtype, quant) in product(("single", "double"), ((I8, Quant.of(1, 5)), (I32, None))):
        c.expect(nn.Rescale(sums, Tensor((200, 10), dtype, quant), multipliers, shifts, rounding, 1))
    for dtype, to in ((I8, U8), (U8, F16)):
        entries = Payload(np.random.default_rng(0).permutation(256).astype(to))
        c.expect(nn.Table(c.input((700,), dtype), Tensor((700,), to), entries), steps=0)


def integer_layers(c):
    def to(dtype, scale):
        return Tensor((), dtype, Quant.of(scale, 3 if dtype == I8 else 131))

    def operands(number, shape, weights, axis):
        dtype = U8 if number % 4 == 3 else I8
        scales = np.linspace(0.01, 0.02, weights[axis])
        quant = Quant.of(0.02, 120) if dtype == U8 else Quant.of(scales, 0, axis)
        bias = c.constant(np.arange(weights[axis]) * 97 - 900, I32)
        return c.input(shape, dtype, to(dtype, 0.1).quant), c.weights(weights, dtype, quant), bias

    for number, (shape, weights, window) in enumerate(convolution_shapes()):
        x, weight, bias = operands(number, shape, weights, 0)
        sums = c.emit(nn.Conv(x, weight, bias, "nhwc", **window))
        y = integer.rescale_conv(c, sums, x, weight, to(tensor(x).dtype, 0.2 * np.prod(weights[1:]) ** 0.5))
        c.expect(integer.clamp(c, y, 0) if number % 2 else y)
    for number, (rows, depth, columns) in list(enumerate(matrix_shapes()))[::2]:
        x, weight, bias = operands(number // 2, (rows, depth), (depth, columns), 1)
        c.expect(integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, to(tensor(x).dtype, 0.2 * depth**0.5)))
    for size, dtype in zip((7, 33, 130), (I8, U8, I8)):
        x, y = (c.input((2, 5, size), dtype, to(dtype, scale).quant) for scale in (0.1, 0.07))
        c.expect(integer.add(c, x, y, to(dtype, 0.15)))
        c.expect(integer.mul(c, x, y, to(dtype, 0.9)))
        c.expect(integer.mean(c, x, [1], to(dtype, 0.06)))
        c.expect(integer.softmax(c, x, Tensor((), dtype, Quant.of(1 / 256, np.iinfo(dtype).min))))


def empty_tensors(c):
    empty, full = c.input((2, 0, 3)), c.input((2, 4, 3))
    c.expect(c.apply(nn.Exp, empty))
    c.expect(c.concat([empty, full, empty], 1))
    c.expect(nn.Pad(empty, (0, 1, 0), (0, 1, 0), fill=2))
    c.expect(c.matmul(c.input((3, 0)), c.input((0, 5)), c.input((5,))))
    c.expect(c.gather(full, c.input((0,), I64), 1))
    c.expect(nn.Scatter(full, c.input((0,), I64), c.input((0, 4, 3))))
    c.expect(nn.Softmax(empty, 1))
    c.expect(nn.TopK(full, 0))
    c.expect(nn.Attention(full, empty, empty))
    for combine in ("sum", "mean", "max"):
        c.expect(nn.Reduce(empty, combine, (1,)))


def variable_shapes(c):
    n, m = dims.symbol("n", 1, 300), dims.symbol("m", 0, 5)
    c.runs = [dict(zip((*dims.symbols(n), *dims.symbols(m)), sizes)) for sizes in ((1, 0), (7, 1), (16, 5), (300, 2))]
    x, y = c.input((n, 12)), c.input((m, 12))
    c.expect(c.apply(nn.Tanh, c.matmul(x, c.weights((12, 20)), c.weights((20,)))), 4 * SUMS)
    c.expect(c.matmul(y, c.transpose(x, (1, 0))), SUMS)
    c.expect(c.matmul(c.transpose(x, (1, 0)), x), SUMS)
    heads = c.transpose(c.reshape(x, (n, 3, 4)), (1, 0, 2))
    c.expect(nn.Attention(heads, heads, heads, c.input((1, 1, n)), 0.5), SUMS)
    c.expect(c.add(c.reshape(c.apply(nn.Neg, x), (3, 4 * n)), c.cast(c.constant([n + m]), F32)))
    c.expect(c.concat([x, y, x], 0))
    c.expect(c.add(c.iota(n), c.gather(c.constant([n, m, 4]), c.given(np.array([1])))))
    c.expect(c.slice(x, 0, n - 1, (n + 1) // 2, -2))
    for mode in ("constant", "reflect", "wrap"):
        c.expect(nn.Pad(x, (m, 0), (2, 1), mode))
    c.expect(nn.Softmax(x, 0), SUMS)
    c.expect(nn.LayerNorm(c.input((2, n)), 1e-3), 4 * SUMS)
    c.expect(nn.Reduce(x, "mean", (0,)), SUMS)
    c.expect(nn.TopK(c.transpose(x, (1, 0)), dims.minimum(n, 3)))
    image = c.input((m, n, 4, 3))
    c.expect(nn.Conv(image, c.weights((9, 3, 3, 3)), None, "nhwc", (2, 1), before=(1, 1), after=(1, 1)), SUMS)
    c.expect(nn.Pool(image, "average", "nhwc", (3, 2), (2, 2), before=(1, 0), after=(1, 0)))


SUITES = (
    *(integer_arithmetic, float_arithmetic, casts, functions, broadcasts, movement, reductions, orderings),
    *(convolutions, products, images, integer_images, conversions, integer_layers, empty_tensors, variable_shapes),
)
