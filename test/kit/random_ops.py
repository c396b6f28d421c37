"""Defines the motifs of random graphs. Each extends a graph from a value, or gives None if it does not fit."""

from dataclasses import replace

import numpy as np
from onnx import helper

SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33)
ACTIVATIONS = (
    *("Relu", "Relu", "Clip", "Abs", "Neg", "Sigmoid", "Tanh", "Erf"),
    *("HardSwish", "LeakyRelu", "Elu", "Gelu", "PRelu", "Silu", "Pow"),
)


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _axis(g, x):
    return int(g.rng.integers(x.rank))


def _reshape(g, x, shape):
    return g.node("Reshape", x, g.integers(shape), shape=shape, moves=True)


def _transpose(g, x, perm):
    return g.node("Transpose", x, perm=list(map(int, perm)), shape=[x.shape[axis] for axis in perm], moves=True)


def _divisor(g, size):
    return g.pick(*(d for d in range(1, size + 1) if size % d == 0))


def _window(g, x, dilates=True):
    """Attributes of a sliding window, and the spatial sizes that it gives."""
    square, sides, sizes = g.pick(1, 2, 3, 3, 3, 5, None), [], []
    stride, dilation, same = g.pick(1, 1, 1, 2, 2, 3), g.pick(1, 1, 1, 2) if dilates else 1, g.pick(True, False)
    for size in x.shape[2:]:
        kernel = square or g.pick(1, 2, 3, 4)
        before, after = (kernel // 2,) * 2 if same else g.rng.integers(0, kernel, 2).tolist()
        if (room := size + before + after - (kernel - 1) * dilation - 1) < 0:
            kernel, before, after, room = 1, 0, 0, size - 1
        sides.append((kernel, before, after))
        sizes.append(room // stride + 1)
    kernel, before, after = map(list, zip(*sides))
    window = {"kernel_shape": kernel, "pads": before + after, "strides": [stride] * len(sizes)}
    return window | {"dilations": [dilation] * len(sizes)}, sizes


def _conv_parts(g, x):
    window, sizes = _window(g, x)
    groups = g.pick(1, 1, 1, x.shape[1], x.shape[1], _divisor(g, x.shape[1]))
    outputs = g.pick(*SIZES, x.shape[1]) if groups == 1 else groups * g.pick(1, 1, 1, 2)
    weight = (outputs, x.shape[1] // groups, *window["kernel_shape"])
    return weight, window | {"group": groups, "shape": (x.shape[0], outputs, *sizes)}


def conv(g, x):
    if x.rank < 3:
        return None
    weight, attributes = _conv_parts(g, x)
    bias = [g.weights(weight[:1])] * g.pick(0, 1)
    y = g.node("Conv", x, g.weights(weight, np.prod(weight[1:])), *bias, **attributes)
    return g.pick(activation, activation, batch_norm, binary, lambda g, y: y)(g, y)


def conv_transpose(g, x):
    if x.rank not in (3, 4):
        return None
    kernel, stride, outputs, space = g.pick(2, 3), g.pick(1, 2), g.pick(*SIZES[:6]), x.shape[2:]
    weight = g.weights((x.shape[1], outputs, *[kernel] * len(space)), x.shape[1] * kernel)
    shape = (x.shape[0], outputs, *((size - 1) * stride + kernel for size in space))
    return g.node("ConvTranspose", x, weight, strides=[stride] * len(space), shape=shape)


def pool(g, x):
    if x.rank < 3:
        return None
    if g.pick(0, 0, 0, 1):
        return g.node(g.pick("GlobalAveragePool", "GlobalMaxPool"), x, shape=x.shape[:2] + (1,) * (x.rank - 2))
    window, sizes = _window(g, x, dilates=False)
    if g.pick(0, 1):
        return g.node("MaxPool", x, **window, shape=(*x.shape[:2], *sizes), moves=True)
    return g.node("AveragePool", x, **window, count_include_pad=g.pick(0, 1), shape=(*x.shape[:2], *sizes))


def batch_norm(g, x):
    if x.rank < 2:
        return None
    statistics = [g.weights(x.shape[1:2]) for _ in range(3)]
    return g.node("BatchNormalization", x, *statistics, g.constant(g.rng.uniform(0.5, 2, x.shape[1])))


def dense(g, x):
    if x.rank > 2 and g.pick(0, 0, 1):
        x = _reshape(g, x, (x.shape[0], x.size // x.shape[0]))
    depth, width = x.shape[-1], g.pick(*SIZES)
    if x.rank == 2 and g.pick(0, 1):
        operands = g.weights((width, depth), depth), g.weights((width,))
        return g.node("Gemm", x, *operands, transB=1, alpha=g.pick(1.0, 0.5), beta=2.0, shape=(x.shape[0], width))
    batch = [g.pick(1, size) for size in x.shape[:-2]] * g.pick(0, 0, 1)
    weight = g.pick(g.weights, g.weights, lambda shape, _: g.input(shape))((*batch, depth, width), depth)
    return g.pick(activation, binary, lambda g, y: y)(g, g.node("MatMul", x, weight, shape=(*x.shape[:-1], width)))


def attention(g, x):
    if x.rank != 3:
        return None
    (batch, length, depth), heads, width = x.shape, g.pick(1, 2, 3), g.pick(*SIZES[:10])

    def projected(perm):
        y = g.node("MatMul", x, g.weights((depth, heads * width), depth), shape=(batch, length, heads * width))
        return _transpose(g, _reshape(g, y, (batch, length, heads, width)), perm)

    scores = g.node("MatMul", projected((0, 2, 1, 3)), projected((0, 2, 3, 1)))
    scores = g.node(g.pick("Mul", "Div"), scores, g.constant(g.pick(0.7, 1.5)))
    causal = np.tri(length, dtype=bool)
    if (masking := g.pick(0, 1, 2)) == 1:
        scores = g.node("Add", scores, g.constant(np.where(causal, 0, -np.inf)))
    elif masking == 2:
        scores = g.node("Where", g.constant(causal, bool), scores, g.constant(np.finfo(np.float32).min))
    y = g.node("MatMul", g.node("Softmax", scores), projected((0, 2, 1, 3)), shape=(batch, heads, length, width))
    return _reshape(g, _transpose(g, y, (0, 2, 1, 3)), (batch, length, heads * width))


def activation(g, x):
    match kind := g.pick(*ACTIVATIONS):
        case "Relu" | "Abs" | "Neg":
            return g.node(kind, x, moves=True)
        case "Clip":
            return g.node(kind, x, g.constant(g.pick(0, -1)), g.constant(g.pick(0.5, 6)), moves=True)
        case "PRelu":
            return g.node(kind, x, g.weights(g.beside(x)))
        case "Silu":
            return g.node("Mul", x, g.node("Sigmoid", x))
        case "Pow":
            return g.node(kind, g.node("Tanh", x), g.constant(g.pick(2, 3)))
        case "Gelu" if g.pick(0, 1):
            gate = g.node("Add", g.node("Erf", g.node("Div", x, g.constant(2**0.5))), g.constant(1))
            return g.node("Mul", g.node("Mul", x, gate), g.constant(0.5))
    return g.node(kind, x)


def binary(g, x):
    fitting = [
        v for v in g.values if v.rank <= x.rank and all(a in (1, b) for a, b in zip(v.shape[::-1], x.shape[::-1]))
    ]
    shape = g.beside(x)[g.pick(0, 0, _axis(g, x)) :]
    y = g.pick(*fitting) if fitting and not g.varies and g.pick(0, 1) else g.pick(g.weights, g.weights, g.input)(shape)
    if (kind := g.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min")) == "Div":
        return g.node(kind, x, g.node("Add", g.node("Abs", y), g.constant(1)))
    return g.node(kind, *g.pick((x, y), (y, x)), shape=x.shape, moves=kind in ("Max", "Min"))


def step(g, x):
    """Adds a discontinuous op, whose result can be compared only if its operand is exact."""
    if not x.is_exact:
        return None
    match g.pick("Floor", "Cast", "Where", "ArgMax"):
        case "Floor":
            return g.node(g.pick("Floor", "Round", "Ceil", "Sign"), x, moves=True)
        case "Cast":
            return g.node("Cast", g.node("Cast", x, to=g.pick(3, 6, 7, 9, 10), moves=True), to=1, moves=True)
        case "Where":
            return g.node("Where", g.node("Greater", x, g.constant(0.25)), x, g.weights(x.shape[-1:]))
    axis = _axis(g, x)
    return g.node("Cast", g.node("ArgMax", x, axis=axis), to=1, shape=_with(x.shape, axis, 1))


def reduce(g, x):
    axes = sorted({_axis(g, x), _axis(g, x)})
    keeps = int(len(axes) == x.rank or g.varies or g.pick(0, 1))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes]
    kind = g.pick("ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")
    y = g.node(kind, x, g.integers(axes), keepdims=keeps, shape=shape)
    return g.node("Mul", x, g.node("Sigmoid", y)) if keeps and g.pick(0, 1) else y


def normalize(g, x):
    match g.pick("Softmax", "LogSoftmax", "LayerNormalization", "pieces", "InstanceNormalization", "CumSum"):
        case "LayerNormalization":
            axis = g.pick(x.rank - 1, _axis(g, x))
            return g.node("LayerNormalization", x, *(g.weights(x.shape[axis:]) for _ in "ab"), axis=axis, epsilon=0.1)
        case "InstanceNormalization" if x.rank > 2:
            return g.node("InstanceNormalization", x, *(g.weights(x.shape[1:2]) for _ in "ab"), epsilon=0.1)
        case "CumSum":
            return g.node("CumSum", x, g.integers(_axis(g, x)), reverse=g.pick(0, 1))
        case "Softmax" | "LogSoftmax" as kind:
            return g.node(kind, x, axis=g.pick(-1, _axis(g, x)))
    axes = g.integers([g.pick(-1, _axis(g, x))])
    x = g.pick(x, g.node("Sub", x, g.node("ReduceMean", x, axes)))
    variance = g.node("ReduceMean", g.node("Pow", x, g.constant(2)), axes)
    return g.node("Div", x, g.node("Sqrt", g.node("Add", variance, g.constant(0.1))))


def rearrange(g, x):
    axis = _axis(g, x)
    parts = _divisor(g, x.shape[axis])
    split = (*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :])
    match g.pick("split", "merge", "shuffle", "transpose", "transpose"):
        case "split" if x.rank < 5:
            return _reshape(g, x, split)
        case "merge" if axis:
            return _reshape(g, x, (*x.shape[: axis - 1], x.shape[axis - 1] * x.shape[axis], *x.shape[axis + 1 :]))
        case "shuffle":
            perm = (*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1))
            return _reshape(g, _transpose(g, _reshape(g, x, split), perm), x.shape)
    return _transpose(g, x, g.rng.permutation(x.rank))


def select(g, x):
    axis = _axis(g, x)
    size = x.shape[axis]
    if g.pick(0, 0, 1):
        indices = g.rng.integers(-size, size, g.pick(1, 2, 5))
        return g.node("Gather", x, g.integers(indices), axis=axis, shape=_with(x.shape, axis, len(indices)), moves=True)
    start, stride = int(g.rng.integers(size)), g.pick(1, 1, 2, -1)
    end = int(g.rng.integers(start, size)) + 1 if stride > 0 else -size - 1
    shape = _with(x.shape, axis, len(range(size)[start:end:stride]))
    return g.node("Slice", x, *(g.integers([n]) for n in (start, end, axis, stride)), shape=shape, moves=True)


def concat(g, x):
    axis = _axis(g, x)
    fitting = [v for v in g.values if v.rank == x.rank and _with(v.shape, axis, 0) == _with(x.shape, axis, 0)]
    parts = [x, *(g.pick(*fitting, g.weights(_with(x.shape, axis, 2))) for _ in range(g.pick(1, 2)))][:: g.pick(1, -1)]
    shape = _with(x.shape, axis, sum(part.shape[axis] for part in parts))
    return g.node("Concat", *parts, axis=axis, shape=shape, moves=True)


def pad(g, x):
    mode, first = g.pick("constant", "constant", "edge", "reflect"), g.pick(0, 2, 2)
    amounts = [
        [g.pick(0, 1, min(2, size - 1)) * (axis >= first and size > 1) for axis, size in enumerate(x.shape)]
        for _ in "ab"
    ]
    operands = g.integers(np.ravel(amounts)), g.constant(g.pick(0, 0, 1.5))
    y = g.node("Pad", x, *operands, mode=mode, shape=np.sum([x.shape, *amounts], 0), moves=True)
    return g.pick(conv, pool, lambda g, y: y)(g, y)


def enlarge(g, x):
    if x.rank != 4 or g.pick(0, 0, 1):
        shape = [g.pick(2, 3) if size == 1 else size for size in x.shape]
        return g.node("Expand", x, g.integers(shape), shape=shape, moves=True)
    if x.shape[1] % 4 == 0 and g.pick(0, 1):
        shape = (x.shape[0], x.shape[1] // 4, 2 * x.shape[2], 2 * x.shape[3])
        return g.node("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"), shape=shape, moves=True)
    if g.pick(0, 1):  # by a power of two, since the last bit of a coordinate would otherwise choose a pixel
        shape, mode = (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), {"mode": "nearest", "nearest_mode": "floor"}
    else:
        shape, mode = (*x.shape[:2], g.pick(*SIZES[1:]), g.pick(*SIZES[1:])), {"mode": "linear"}
    coordinates = g.pick("asymmetric", "half_pixel", *["align_corners"] * (mode["mode"] == "linear"))
    return g.node(
        "Resize", x, None, None, g.integers(shape), coordinate_transformation_mode=coordinates, **mode, shape=shape
    )


def both_ways(g, x):
    """Two branches from one value, joined by a sum or side by side."""
    y, axis = activation(g, x), _axis(g, x)
    if g.pick(0, 1):
        return g.node("Add", x, y)
    return g.node("Concat", x, y, axis=axis, shape=_with(x.shape, axis, 2 * x.shape[axis]), moves=True)


def self_attention(g, x):
    """Adds attention between the positions of a signal."""
    if x.rank != 3:
        return None
    rows = _transpose(g, x, (0, 2, 1))
    weights = g.node("Softmax", g.node("Mul", g.node("MatMul", rows, x), g.constant(1 / x.shape[1])))
    return _transpose(g, g.node("MatMul", weights, rows, shape=rows.shape), (0, 2, 1))


def branch(g, x):
    def body():
        outer, g.nodes = g.nodes, []
        y = g.pick(activation, binary)(g, x)
        inner, g.nodes = g.nodes, outer
        return helper.make_graph(inner, g.fresh(), [], [helper.make_tensor_value_info(y.name, 1, y.shape)])

    condition = g.node("Greater", g.input(()), g.constant(0))
    return g.node("If", condition, then_branch=body(), else_branch=body(), shape=x.shape)


def quantized(g, x):
    """Integer layers in QDQ form. Each may be a step off, so they end in an output with the sum of those errors."""
    if not x.is_exact or x.rank not in (2, 4):
        return None
    dtype = g.pick(np.int8, np.int8, np.uint8)

    def snapped(y, scale, zero):
        parameters = g.constant(scale), g.constant(zero, dtype)
        return g.node("DequantizeLinear", g.node("QuantizeLinear", y, *parameters), *parameters)

    def grid():
        return np.float32(g.rng.uniform(0.02, 0.05)), g.rng.integers(-30, 30) + 128 * (dtype == np.uint8)

    (scale, zero), slack = grid(), 0.0
    y = first = snapped(x, scale, zero)
    for _ in range(g.pick(1, 2, 3)):
        if (kind := g.pick("layer", "layer", "MaxPool", "Add", "Sigmoid")) == "layer":
            y, gain = _quantized_layer(g, y, scale)
            y, slack = g.pick(y, g.node("Relu", y)), slack * gain
        elif kind == "MaxPool" and y.rank == 4:
            window, sizes = _window(g, y, dilates=False)
            y = snapped(g.node(kind, y, **window, shape=(*y.shape[:2], *sizes)), scale, zero)
            continue
        else:
            y = g.node("Add", y, first) if kind == "Add" and y.shape == first.shape else g.node("Sigmoid", y)
        scale, zero = grid()
        y, slack = snapped(y, scale, zero), slack + float(scale)
    g.output(y, slack)
    return replace(first, is_exact=True)


def _quantized_layer(g, x, scale):
    """Its result, and the most by which it magnifies an error."""
    shape, attributes = _conv_parts(g, x) if x.rank == 4 else ((g.pick(*SIZES), x.shape[1]), None)
    stored = g.rng.integers(-127, 128, shape)
    scales = g.rng.uniform(1, 3, g.pick((), shape[:1])).astype(np.float32) / np.float32(64 * np.prod(shape[1:]) ** 0.75)
    weight = g.node("DequantizeLinear", g.constant(stored, np.int8), g.constant(scales), axis=0)
    bias = g.constant(g.rng.integers(-500, 500, shape[0]), np.int32)
    bias = g.node("DequantizeLinear", bias, g.constant(scales * scale), axis=0)
    gain = float((np.abs(stored).reshape(shape[0], -1).sum(1) * scales).max())
    if attributes:
        return g.node("Conv", x, weight, bias, **attributes), gain
    return g.node("Gemm", x, weight, bias, transB=1, shape=(x.shape[0], shape[0])), gain


MOTIFS = (
    *(conv, conv, conv, conv_transpose, pool, pool, batch_norm, dense, dense, attention, activation, binary, binary),
    *(step, reduce, normalize, rearrange, rearrange, select, concat, pad, enlarge, branch, quantized, quantized),
)
ANY_SIZE_MOTIFS = (conv, conv, pool, batch_norm, activation, binary, reduce, both_ways, self_attention, pad, branch)
