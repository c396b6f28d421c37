"""Writes a block of `nn` as an ONNX model, for a runtime or a server that is not Intarsia's."""

from __future__ import annotations

import onnx
from onnx import helper
from xdsl.ir import Block

from intarsia.codegen.onnx.rules import RULES, obstacle
from intarsia.codegen.onnx.writer import OnnxWriter, computed_type
from intarsia.dialects import nn
from intarsia.dialects.base import Value, ops, tensor
from intarsia.dialects.kernel import Kernel

__all__ = ["export", "obstacle"]

OPSET, IR_VERSION = 20, 9


def export(block: Block, name: str) -> onnx.ModelProto:
    """Builds a model whose inputs are x0, x1, ... and whose outputs are y0, y1, ..., in the block's order."""
    writer = OnnxWriter()
    inputs = [_declared(f"x{index}", value) for index, value in enumerate(block.args)]
    widened = [
        writer.cast(each.name, tensor(x).dtype, computed_type(tensor(x).dtype)) for each, x in zip(inputs, block.args)
    ]
    outputs = [_declared(f"y{index}", value) for index, value in enumerate(nn.yielded(block))]
    for output, result, value in zip(outputs, _written(writer, block, widened), nn.yielded(block)):
        stored = writer.cast(result, computed_type(tensor(value).dtype), tensor(value).dtype)
        writer.nodes.append(helper.make_node("Identity", [stored], [output.name]))
    graph = helper.make_graph(writer.nodes, name, inputs, outputs, writer.used_constants())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _declared(name: str, value: Value) -> onnx.ValueInfoProto:
    of = tensor(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(of.dtype), of.static_shape)


def _written(writer: OnnxWriter, block: Block, arguments: list[str]) -> list[str]:
    names: dict[Value, str] = dict(zip(block.args, arguments))
    for op in ops(block)[:-1]:
        operands = [names[value] for value in op.operands]
        if isinstance(op, Kernel):
            names |= zip(op.results, _written(writer, op.block, operands))
        else:
            names[op.value] = RULES[type(op)](writer, op, *operands)
    return [names[value] for value in nn.yielded(block)]
