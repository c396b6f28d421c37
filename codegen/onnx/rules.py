"""Says which ops can be written in ONNX, and writes each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import product

import numpy as np

from intarsia.codegen.onnx import integers
from intarsia.codegen.onnx.writer import OnnxWriter, computed_type
from intarsia.dialects import nn
from intarsia.dialects.base import touched
from intarsia.dialects.types import F32, I32, I64, Array


def obstacle(op: nn.NnOp) -> str | None:
    """Says why an op cannot be exported, or gives None."""
    if others := [of.dtype for of in touched(op) if computed_type(of.dtype) not in (F32, I32)]:
        return f"{others[0]} is not exported"
    if not all(of.is_static and of.size for of in touched(op)):
        return "a tensor is empty, or its shape varies"
    match op:
        case nn.Pad(mode="symmetric" | "reflect" | "wrap"):
            return f"padding by '{op.mode}' is not exported"
        case nn.Pool() if any(pad >= size for pad, size in zip(op.before + op.after, op.kernel * 2)):
            return "ONNX Runtime needs a pool's padding to be smaller than its window"
        case nn.LayerNorm(centred=False):
            return "RMS normalization is not exported"
        case nn.Resize() if op.mode != "nearest" and op.tensor.dtype != F32:
            return "interpolation of integers is not exported"
    is_float = all(of.dtype == F32 for of in touched(op))
    if type(op) not in RULES or not (is_float or isinstance(op, (*_ANY_TYPE, *integers.RULES))):
        return f"{'' if is_float else 'an integer '}{op.kind} is not exported"
    return None if is_float else integers.obstacle(op)


def _conv(w: OnnxWriter, op: nn.Conv, x: str, weight: str, *bias: str) -> str:
    if op.tensor.dtype != F32:
        return integers.RULES[nn.Conv](w, op, x, weight, *bias)
    return w.windowed("Conv", op, x, w.channels_first(weight, op.tensor.rank), *bias, group=op.groups)


def _pool(w: OnnxWriter, op: nn.Pool, x: str) -> str:
    if op.tensor.dtype != F32:
        return integers.RULES[nn.Pool](w, op, x)
    if op.combine == "max":
        return w.windowed("MaxPool", op, x)
    return w.windowed("AveragePool", op, x, count_include_pad=int(op.count_padding))


def _matmul(w: OnnxWriter, op: nn.MatMul, x: str, weight: str, *bias: str) -> str:
    if op.tensor.dtype != F32:
        return integers.RULES[nn.MatMul](w, op, x, weight, *bias)
    product = w.node("MatMul", x, weight)
    return w.node("Add", product, *bias) if bias else product


def _clamp(w: OnnxWriter, op: nn.Clamp, x: str) -> str:
    if op.bounds == (0, np.inf):
        return w.node("Relu", x)
    return w.node("Clip", x, *(w.constant(bound, computed_type(op.tensor.dtype)) for bound in op.bounds))


def _reduce(w: OnnxWriter, op: nn.Reduce, x: str) -> str:
    return w.node(f"Reduce{op.combine.title()}", x, w.constant(op.axes), noop_with_empty_axes=1)


def _layer_norm(w: OnnxWriter, op: nn.LayerNorm, x: str) -> str:
    return w.node("LayerNormalization", x, w.constant(np.ones(op.tensor.static_shape[-1]), F32), epsilon=op.epsilon)


def _slice(w: OnnxWriter, op: nn.Slice, x: str) -> str:
    ends = np.add(np.array(op.starts), np.multiply(op.tensor.static_shape, op.steps))
    ends = np.where(ends < 0, np.iinfo(I64).min, ends)  # ONNX counts a negative end from the back
    return w.node("Slice", x, *map(w.constant, (op.starts, ends, range(len(ends)), op.steps)))


def _pad(w: OnnxWriter, op: nn.Pad, x: str) -> str:
    fill = w.constant(op.fill, computed_type(op.tensor.dtype))
    return w.node("Pad", x, w.constant(op.before + op.after), fill, mode=op.mode)


def _resize(w: OnnxWriter, op: nn.Resize, x: str) -> str:
    """Gathers the very samples that the op names, since ONNX's Resize decides ties in its own way."""
    (top, bottom, down), (left, right, across), rows = op.samples(0), op.samples(1), 2 - op.is_channels_last

    def corner(at_rows: Array, at_columns: Array, *weights: Array) -> str:
        y = w.node("Gather", w.node("Gather", x, w.constant(at_rows), axis=rows), w.constant(at_columns), axis=rows + 1)
        for axis, weight in enumerate(weights, rows):
            y = w.node("Mul", y, w.constant(weight.reshape(-1, *[1] * (3 - axis)), F32))
        return y

    if op.mode == "nearest":
        return corner(top, left)
    sides = product(((left, 1 - across), (right, across)), ((top, 1 - down), (bottom, down)))
    return reduce(partial(w.node, "Add"), (corner(row, column, v, h) for (column, h), (row, v) in sides))


def _attention(w: OnnxWriter, op: nn.Attention, query: str, key: str, values: str, *mask: str) -> str:
    rank = op.tensor.rank
    scores = w.node("MatMul", query, w.node("Transpose", key, perm=[*range(rank - 2), rank - 1, rank - 2]))
    scores = w.node("Mul", scores, w.constant(op.scale, F32))
    return w.node("MatMul", w.node("Softmax", w.node("Add", scores, *mask) if mask else scores, axis=-1), values)


_SAME_NAME = (
    *(nn.Abs, nn.Neg, nn.Floor, nn.Round, nn.Sqrt, nn.Exp, nn.Log, nn.Sin, nn.Cos, nn.Tanh, nn.Erf, nn.Sigmoid),
    *(nn.Add, nn.Sub, nn.Mul, nn.Div, nn.Pow, nn.Max, nn.Min),
)
_ANY_TYPE = (nn.Movement, nn.Constant, nn.Clamp, nn.Add, nn.Sub, nn.Mul, nn.Max, nn.Min, nn.Reduce, nn.Resize)
RULES: Mapping[type, Callable[..., str]] = {
    **integers.RULES,
    nn.Attention: _attention,
    nn.Resize: _resize,
    **dict.fromkeys(_SAME_NAME, lambda w, op, *operands: w.node(type(op).__name__, *operands)),
    nn.Broadcast: lambda w, op, x: w.node("Expand", x, w.constant(op.tensor.shape)),
    nn.Clamp: _clamp,
    nn.Concat: lambda w, op, *parts: w.node("Concat", *parts, axis=op.axis),
    nn.Constant: lambda w, op: w.constant(op.payload.array, computed_type(op.tensor.dtype)),
    nn.Conv: _conv,
    nn.Gelu: lambda w, op, x: w.node("Gelu", x, approximate="tanh" if op.form == "tanh" else "none"),
    nn.LayerNorm: _layer_norm,
    nn.MatMul: _matmul,
    nn.Pad: _pad,
    nn.Pool: _pool,
    nn.Reduce: _reduce,
    nn.Reshape: lambda w, op, x: w.node("Reshape", x, w.constant(op.tensor.shape)),
    nn.Slice: _slice,
    nn.Softmax: lambda w, op, x: w.node("Softmax", x, axis=op.axis),
    nn.Transpose: lambda w, op, x: w.node("Transpose", x, perm=op.perm),
}
