"""Reads ONNX: binary, text and external data."""

from __future__ import annotations

import logging
from pathlib import Path

import onnx
from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import Tensor
from intarsia.importers import custom, metadata
from intarsia.importers.onnx import files, functions
from intarsia.importers.onnx.node import ModelContext, Node, Scope
from intarsia.importers.onnx.table import RULES
from intarsia.importers.refusals import blaming, refuse_missing
from intarsia.importers.sizes import Input, Sizes
from intarsia.support.errors import ModelError


def read(source: Path | onnx.ModelProto, sizes: Sizes) -> nn.Graph:
    proto = files.parse(source) if isinstance(source, Path) else source
    graph, opsets = proto.graph, functions.opsets_of(proto)
    local = {functions.key_of(function): function for function in proto.functions}
    refuse_missing(functions.missing(proto, RULES, local), custom.defined())

    constants = {constant.name for constant in graph.initializer} | {s.values.name for s in graph.sparse_initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    block = new_block(map(_tensor, inputs, sizes.resolve([_declared(value) for value in inputs])))
    model = ModelContext(
        RULES, local, files.TensorReader(source if isinstance(source, Path) else None), bool(sizes.context)
    )
    b = Node(block, room=sizes.room, scope=Scope(model, opsets))
    results = b.run(graph, block.args)
    b.insert(nn.Yield(tuple(_output(*pair, model) for pair in zip(graph.output, results))))
    input_names, output_names = (tuple(files.text(value.name) for value in side) for side in (inputs, graph.output))
    imported = nn.Graph("main", Region(block), input_names, output_names)
    metadata.attach(imported, _metadata(proto))
    return imported


def _metadata(proto: onnx.ModelProto) -> dict[str, str]:
    described = {"doc_string": files.text(proto.doc_string), "model_version": str(proto.model_version or "")}
    properties = {files.text(entry.key): files.text(entry.value) for entry in proto.metadata_props}
    return {key: value for key, value in described.items() if value} | properties


def _declared(value: onnx.ValueInfoProto) -> Input:
    if not value.type.HasField("tensor_type"):
        raise ModelError(f"Input '{value.name}' is not a tensor. Export the model with tensors for its inputs.")
    of = value.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _name(dim) for dim in of.shape.dim
    )
    return Input(files.text(value.name), shape if of.HasField("shape") else None)


def _name(dim: onnx.TensorShapeProto.Dimension) -> str | None:
    """Returns a dimension's name, or None for an exporter's placeholder: two dimensions called "?" may differ."""
    return None if dim.dim_param in ("", "?", "None", "-1") else files.text(dim.dim_param)


def _tensor(value: onnx.ValueInfoProto, shape: Shape) -> Tensor:
    with blaming(value.name, "an input"):
        return Tensor(shape, files.dtype_of(value.type.tensor_type.elem_type))


def _output(declared: onnx.ValueInfoProto, value: object, model: ModelContext) -> Value:
    if not isinstance(value, Value):
        raise ModelError(f"Output '{declared.name}' is not a tensor. Export the model with tensors for its outputs.")
    if (code := declared.type.tensor_type.elem_type) == onnx.TensorProto.STRING:
        note = "Output '%s' is not a string but its index in %s."
        logging.getLogger("intarsia").warning(note, declared.name, list(model.strings))
    elif code:
        with blaming(declared.name, "an output"):
            if (dtype := files.dtype_of(code)) != tensor(value).dtype:
                raise ValueError(f"it is declared as {dtype} and computed as {tensor(value).dtype}")
    return value
