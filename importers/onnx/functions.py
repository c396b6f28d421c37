"""Finds the definition of an operator that has no rule: a function of the model, or ONNX's own function body."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import onnx
from onnx import defs, helper

from intarsia.dialects.base import Value, tensor
from intarsia.importers.onnx import files
from intarsia.importers.refusals import Unsupported, check_limits
from intarsia.support.errors import ModelError

NEWEST_OPSET = 29

Key: TypeAlias = tuple[str, str]
"""An operator's full name and its overload."""


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else files.text(name)


def key_of(item: onnx.NodeProto | onnx.FunctionProto) -> Key:
    name = files.text(item.op_type if isinstance(item, onnx.NodeProto) else item.name)
    return f"{_domain(item.domain)}.{name}".removeprefix("."), item.overload


def name_of(node: onnx.NodeProto) -> str:
    return files.text(node.name or next(filter(None, node.output), node.op_type))


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    opsets = {_domain(opset.domain): opset.version for opset in owner.opset_import}
    if not 0 < opsets.get("", 1) <= NEWEST_OPSET:
        raise ModelError(
            f"The model uses ONNX opset {opsets['']}, and Intarsia knows those up to {NEWEST_OPSET}. "
            "Export it with one of them, or upgrade Intarsia."
        )
    if isinstance(owner, onnx.ModelProto) and not opsets:
        raise ModelError("The model does not say which opset it uses. It may be cut short: export it again.")
    return opsets


@cache
def standard_schema(operator: str, opset: int) -> Any:
    """Returns the schema of a standard operator that ONNX defines by a function, or None."""
    if not defs.has(operator, opset, ""):
        return None
    schema: Any = defs.get_schema(operator, opset, "")
    return schema if schema.function_opset_versions or schema.context_dependent_function_opset_versions else None


def standard_body(node: onnx.NodeProto, opset: int, operands: Sequence[object]) -> onnx.FunctionProto:
    """Returns ONNX's function for a node, with default attributes. It may depend on the operands' types."""
    if (schema := standard_schema(node.op_type, opset)) is None:
        raise Unsupported("it has no rule")
    if unknown := [attribute.name for attribute in node.attribute if attribute.name not in schema.attributes]:
        raise Unsupported(f"it has the attribute `{unknown[0]}`")
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((version for version in versions if version <= opset), default=min(versions))
    if schema.function_opset_versions:
        encoded = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(operand).SerializeToString() for operand in operands]
        encoded = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
    if not body.node:
        raise ValueError("ONNX does not define it for these attributes and operands")
    body.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
    return body


def _type_of(operand: object) -> onnx.TypeProto:
    if not isinstance(operand, Value):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else str(dim) for dim in tensor(operand).shape]
    return helper.make_tensor_type_proto(files.code_of(tensor(operand).dtype), shape)


def walk(nodes: Iterable[onnx.NodeProto], depth: int = 0) -> Iterator[onnx.NodeProto]:
    check_limits(0, depth)
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                yield from walk(attribute.g.node, depth + 1)


def missing(
    model: onnx.ModelProto, rules: Container[str], local: Mapping[Key, onnx.FunctionProto]
) -> Iterator[tuple[str, str]]:
    """Yields the operator and name of each node that has no definition, in the graph and the functions it calls."""
    opset, uncalled = opsets_of(model).get("", NEWEST_OPSET), dict(local)
    bodies = [model.graph.node]
    for body in bodies:
        check_limits(len(body))
        for node in walk(body):
            operator, _ = key = key_of(node)
            if key in uncalled:
                bodies.append(uncalled.pop(key).node)
            elif key not in local and operator not in rules and standard_schema(operator, opset) is None:
                yield operator, name_of(node)
