"""A float32 region as an ONNX model: one rule for each op."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Function, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import F32, I64

OPSET, IR_VERSION = 20, 9


def obstacle(op: nn.NnOp) -> str | None:
    """Why an op cannot be exported."""
    match op:
        case nn.Pad(mode="symmetric" | "reflect" | "wrap"):
            return f"padding by '{op.mode}' is not exported"
        case nn.Pool() if any(pad >= size for pad, size in zip(op.before + op.after, op.kernel * 2)):
            return "ONNX Runtime needs a pool's padding to be smaller than its window"
        case nn.LayerNorm(centred=False):
            return "RMS normalization is not exported"
    return None if type(op) in _RULES else f"{op.kind} is not exported"


def export(region: Function) -> onnx.ModelProto:
    """Its inputs and outputs are in the region's order."""
    writer = _Writer({value: f"x{index}" for index, value in enumerate(region.block.args)})
    inputs = [_declared(writer.names[value], value) for value in region.block.args]
    results = zip(writer.block(region.block), nn.yielded(region.block))
    outputs = [_declared(writer.node("Identity", name), value) for name, value in results]
    graph = helper.make_graph(writer.nodes, region.symbol, inputs, outputs, writer.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, tensor(value).static_shape)


@dataclass
class _Writer:
    names: dict[Value, str]
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)

    def block(self, block: Block) -> list[str]:
        for op in ops(block)[:-1]:
            operands = [self.names[value] for value in op.operands]
            if isinstance(op, Kernel):
                self.names |= zip(op.block.args, operands)
                self.names |= zip(op.results, self.block(op.block))
            else:
                self.names[op.value] = _RULES[type(op)](self, op, *operands)
        return [self.names[value] for value in nn.yielded(block)]

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any, dtype: np.dtype[Any] = I64) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def channels_first(self, x: str, rank: int) -> str:
        return self.node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])

    def windowed(self, kind: str, op: nn.Conv | nn.Pool, x: str, *others: str, **attributes: Any) -> str:
        """ONNX has channels first. ONNX Runtime cancels the transposes between one layer and the next."""
        rank, window = op.tensor.rank, op.window
        attributes |= {"kernel_shape": window.kernel, "strides": window.strides, "pads": window.before + window.after}
        attributes |= {"dilations": window.dilations}
        if not op.is_channels_last:
            return self.node(kind, x, *others, **attributes)
        y = self.node(kind, self.channels_first(x, rank), *others, **attributes)
        return self.node("Transpose", y, perm=[0, *range(2, rank), 1])


def _conv(w: _Writer, op: nn.Conv, x: str, weight: str, *bias: str) -> str:
    return w.windowed("Conv", op, x, w.channels_first(weight, op.tensor.rank), *bias, group=op.groups)


def _pool(w: _Writer, op: nn.Pool, x: str) -> str:
    if op.combine == "max":
        return w.windowed("MaxPool", op, x)
    return w.windowed("AveragePool", op, x, count_include_pad=int(op.count_padding))


def _matmul(w: _Writer, op: nn.MatMul, x: str, weight: str, *bias: str) -> str:
    product = w.node("MatMul", x, weight)
    return w.node("Add", product, *bias) if bias else product


def _clamp(w: _Writer, op: nn.Clamp, x: str) -> str:
    if op.bounds == (0, np.inf):
        return w.node("Relu", x)
    return w.node("Clip", x, w.constant(op.low, F32), w.constant(op.high, F32))


def _reduce(w: _Writer, op: nn.Reduce, x: str) -> str:
    return w.node(f"Reduce{op.combine.title()}", x, w.constant(op.axes), noop_with_empty_axes=1)


def _layer_norm(w: _Writer, op: nn.LayerNorm, x: str) -> str:
    return w.node("LayerNormalization", x, w.constant(np.ones(op.tensor.static_shape[-1]), F32), epsilon=op.epsilon)


def _slice(w: _Writer, op: nn.Slice, x: str) -> str:
    ends = np.add(np.array(op.starts), np.multiply(op.tensor.static_shape, op.steps))
    ends = np.where(ends < 0, np.iinfo(I64).min, ends)  # ONNX counts a negative end from the back
    return w.node("Slice", x, *map(w.constant, (op.starts, ends, range(len(ends)), op.steps)))


def _pad(w: _Writer, op: nn.Pad, x: str) -> str:
    return w.node("Pad", x, w.constant(op.before + op.after), w.constant(op.fill, F32), mode=op.mode)


_SAME_NAME = (
    *(nn.Abs, nn.Neg, nn.Floor, nn.Round, nn.Sqrt, nn.Exp, nn.Log, nn.Sin, nn.Cos, nn.Tanh, nn.Erf, nn.Sigmoid),
    *(nn.Add, nn.Sub, nn.Mul, nn.Div, nn.Pow, nn.Max, nn.Min),
)
_RULES: Mapping[type, Callable[..., str]] = {
    **dict.fromkeys(_SAME_NAME, lambda w, op, *operands: w.node(type(op).__name__, *operands)),
    nn.Broadcast: lambda w, op, x: w.node("Expand", x, w.constant(op.tensor.shape)),
    nn.Clamp: _clamp,
    nn.Concat: lambda w, op, *parts: w.node("Concat", *parts, axis=op.axis),
    nn.Constant: lambda w, op: w.constant(op.payload.array, F32),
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
