"""Translates each admitted `nn` op into TOSA operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from intarsia.dialects import dims, nn, npu
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import I32, Ints
from intarsia.lowering.npu import softmax, spatial
from intarsia.lowering.npu.writer import TosaWriter


def shifts_of(op: nn.Rescale) -> Ints:
    """Returns a rescale's shifts. TOSA bounds the operand by the shift, so a zero multiplier gets a large one."""
    return tuple(shift if multiplier else 32 for multiplier, shift in zip(op.multipliers, op.shifts))


def _rescale(w: TosaWriter, op: nn.Rescale) -> Value:
    x = w.as_it_is(op.x)
    if op.axis is not None and tensor(x).shape[-1] != op.tensor.shape[-1]:
        x = w.take(op.x)
    zeros, result = (tensor(op.x).zero, op.tensor.zero), tensor(x).with_dtype(op.tensor.dtype)
    rounding = op.rounding if max(op.shifts) > 31 else "single"
    return w.emit(npu.Rescale(x, result, op.multipliers, shifts_of(op), zeros, rounding))


def _clamp(w: TosaWriter, op: nn.Clamp) -> Value:
    x, (low, high) = w.as_it_is(op.x), map(int, op.bounds)
    if op.tensor.dtype == I32:
        return w.apply(npu.Minimum, w.apply(npu.Maximum, x, low), high)
    return w.emit(npu.Clamp(x, min(low, high), high))


def _binary(kind: type[npu.Binary]) -> Callable[[TosaWriter, nn.Binary], Value]:
    def rule(w: TosaWriter, op: nn.Binary) -> Value:
        return w.cast(w.apply(kind, w.cast(w.take(op.x), I32), w.cast(w.take(op.y), I32)), op.tensor.dtype)

    return rule


def _reduce(w: TosaWriter, op: nn.Reduce) -> Value:
    if (total := spatial.sum_of_pixels(w, op)) is not None:
        return total
    x, kind = w.take(op.x), {"sum": npu.ReduceSum, "max": npu.ReduceMax, "min": npu.ReduceMin}[op.combine]
    for axis in op.axes:
        x = w.emit(kind(x, axis))
    return x


def _slice(w: TosaWriter, op: nn.Slice) -> Value:
    sizes = op.tensor.static_shape
    starts = tuple(dims.upper(start) - (size - 1) * (step < 0) for start, size, step in zip(op.starts, sizes, op.steps))
    x = w.take(op.x)
    if sizes != tensor(op.x).shape:
        x = w.emit(npu.Slice(x, npu.plain(op.tensor), starts))
    for axis, (size, step) in enumerate(zip(sizes, op.steps)):
        x = w.emit(npu.Reverse(x, axis)) if step < 0 and size > 1 else x
    return x


RULES: Mapping[type[Op], Callable[[TosaWriter, Any], Value]] = {
    nn.Conv: spatial.conv,
    nn.MatMul: spatial.matmul,
    nn.Pool: spatial.pool,
    nn.Resize: spatial.resize,
    nn.FixedSoftmax: softmax.softmax,
    nn.Rescale: _rescale,
    nn.Clamp: _clamp,
    nn.Table: lambda w, op: w.emit(npu.Table(w.as_it_is(op.x), op.entries)),
    nn.Cast: lambda w, op: w.cast(w.as_it_is(op.x), op.tensor.dtype),
    nn.Add: _binary(npu.Add),
    nn.Sub: _binary(npu.Sub),
    nn.Mul: _binary(npu.Mul),
    nn.Max: _binary(npu.Maximum),
    nn.Min: _binary(npu.Minimum),
    nn.Reduce: _reduce,
    nn.Reshape: lambda w, op: w.as_it_is(op.x),
    nn.Slice: _slice,
    nn.Transpose: lambda w, op: w.emit(npu.Transpose(w.take(op.x), npu.plain(op.tensor), op.perm)),
    nn.Broadcast: lambda w, op: w.emit(npu.Tile(w.take(op.x), npu.plain(op.tensor))),
    nn.Pad: lambda w, op: w.emit(npu.Pad(w.take(op.x), npu.plain(op.tensor), op.before, int(op.fill))),
    nn.Concat: lambda w, op: w.emit(npu.Concat(tuple(map(w.take, op.parts)), npu.plain(op.tensor), op.axis)),
}


def translate(inputs: Sequence[Value], members: Sequence[Op], outputs: Sequence[Value]) -> TosaWriter:
    """Translates `members`, which are in topological order and include no constants."""
    w = TosaWriter()
    for value in inputs:
        w.twins[value] = w.block.insert_arg(TensorType(npu.plain(tensor(value))), len(w.block.args))
    for op in members:
        w.current = op
        w.twins[op.value] = RULES[type(op)](w, op)
    w.current = None
    results: list[Value] = []
    for value in map(w.take, outputs):
        is_own = isinstance(value.owner, npu.Tosa) and value not in results
        results.append(value if is_own else w.emit(npu.Identity(value)))
    w.block.add_op(nn.Yield(tuple(results)))
    w.drop_unused()
    return w
