"""Walks ONNX graphs and functions, and gives each node to its rule."""

from __future__ import annotations

import graphlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import onnx

from intarsia.dialects.base import Value, Values, require
from intarsia.dialects.types import I64
from intarsia.importers import custom, rules
from intarsia.importers.onnx import files, functions
from intarsia.importers.refusals import blaming, check_limits
from intarsia.support.errors import ModelError

Item: TypeAlias = Value | Values | None
"""A tensor, a sequence of tensors, or an optional that is empty. Only tensors exist at run time."""

Stored: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto


@dataclass
class ModelContext:
    rules: Mapping[str, rules.Rule]
    functions: Mapping[functions.Key, onnx.FunctionProto]
    weights: files.TensorReader
    keeps_past: bool = False
    """Whether `--context` will make caches of the inputs that hold past keys and values."""
    narrow: dict[Value, tuple[int, int]] = field(default_factory=dict)
    """The range of each constant whose type has under 8 bits."""
    nodes_read: int = 0
    strings: dict[str, int] = field(default_factory=dict)
    """The number that stands for each string constant, such as the name of a class."""

    def numbered(self, strings: Iterable[object]) -> list[int]:
        return [self.strings.setdefault(files.text(string), len(self.strings)) for string in strings]


@dataclass(frozen=True)
class Scope:
    model: ModelContext
    opsets: Mapping[str, int]
    items: ChainMap[str, Item] = field(default_factory=ChainMap)
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """The attributes of the function call that is being inlined."""
    caller: str = ""
    is_standard_body: bool = False
    depth: int = 0


@dataclass
class Node(rules.Emitter):
    """The builder that a rule gets."""

    scope: Scope = field(kw_only=True)
    outputs: Sequence[str] = ()
    """The names of the node's outputs. An output that is not wanted has an empty name."""

    @property
    def opset(self) -> int:
        return self.scope.opsets.get("", functions.NEWEST_OPSET)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def stored(self, proto: Stored) -> Value:
        if isinstance(proto, onnx.TensorProto) and proto.data_type == onnx.TensorProto.STRING:
            return self.reshape(self.constant(self.scope.model.numbered(proto.string_data), I64), proto.dims)
        value = self.constant(self.scope.model.weights.array(proto))
        if isinstance(proto, onnx.TensorProto) and proto.data_type in files.NARROW_RANGES:
            self.scope.model.narrow[value] = files.NARROW_RANGES[proto.data_type]
        return value

    def run(self, graph: onnx.GraphProto, arguments: Sequence[Item]) -> list[Item]:
        """Builds a graph, which sees the names around this node, into this builder's block."""
        items = self.scope.items.new_child()
        constants: list[tuple[str, Stored]] = [(constant.name, constant) for constant in graph.initializer]
        for name, constant in constants + [(sparse.values.name, sparse) for sparse in graph.sparse_initializer]:
            with blaming(name, "a constant"):
                items[name] = replace(self, source=files.text(name)).stored(constant)
        names = [value.name for value in graph.input if value.name not in items.maps[0]]
        require(len(names) == len(arguments), f"its subgraph takes {len(names)} inputs, and gets {len(arguments)}")
        items.update(zip(names, arguments))
        return self._build(replace(self.scope, items=items), graph.node, [value.name for value in graph.output])

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto, arguments: list[Item]) -> list[Item]:
        require(len(arguments) <= len(function.input), f"it takes at most {len(function.input)} inputs")
        scope = replace(
            self.scope,
            opsets={**self.scope.opsets, **functions.opsets_of(function)},
            items=ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, arguments))),
            attributes={attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)},
            caller=self.source,
            is_standard_body=functions.key_of(node) not in self.scope.model.functions,
        )
        return self._build(
            scope, function.node, [outer and inner for inner, outer in zip(function.output, node.output)]
        )

    def _build(self, scope: Scope, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[Item]:
        scope = replace(scope, depth=scope.depth + 1)
        scope.model.nodes_read += len(nodes)
        check_limits(scope.model.nodes_read, scope.depth)
        for node in _in_order(nodes):
            name = "/".join(filter(None, (scope.caller, "" if scope.is_standard_body else functions.name_of(node))))
            b = replace(self, source=name, outputs=node.output, scope=scope)
            with blaming(name, functions.key_of(node)[0]):
                results = b._apply(_bound(node, scope.attributes), _look_up(scope, node.input))
                require(not any(node.output[len(results) :]), f"it gives only {len(results)} outputs here")
            scope.items.update(zip(node.output, results))
        return _look_up(scope, outputs)

    def _apply(self, node: onnx.NodeProto, operands: list[Item]) -> list[Item]:
        name = functions.key_of(node)[0]
        return custom.translated(
            self, name, lambda: (operands, _attributes(node)), lambda: self._by_rule(node, operands)
        )

    def _by_rule(self, node: onnx.NodeProto, operands: list[Item]) -> list[Item]:
        model, key = self.scope.model, functions.key_of(node)
        if key in model.functions:
            return self._call(model.functions[key], node, operands)
        if key[0] not in model.rules:
            return self._call(functions.standard_body(node, self.opset, operands), node, operands)
        results = rules.call(model.rules[key[0]], self, operands, _attributes(node))
        return list(results) if isinstance(results, list | tuple) else [results]


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: _plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _look_up(scope: Scope, names: Iterable[str]) -> list[Item]:
    try:
        return [scope.items[name] if name else None for name in names]
    except KeyError as error:
        raise ModelError(f"The model reads {error}, which nothing in it defines. Export it again.") from None


def _bound(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """Returns a function's node with its attribute references replaced by the caller's attributes."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto(op_type=node.op_type, domain=node.domain, overload=node.overload)
    bound.input.extend(node.input)
    bound.output.extend(node.output)
    for attribute in node.attribute:
        if (given := attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute) is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = attribute.name
    return bound


def _plain(value: Any) -> Any:
    return (
        tuple(map(_plain, value))
        if isinstance(value, list)
        else files.text(value)
        if isinstance(value, bytes)
        else value
    )


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Sorts nodes topologically. ONNX requires that order, but some converters break it and other runtimes cope."""
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: [producer[name] for inner in functions.walk([node]) for name in inner.input if name in producer]
        for index, node in enumerate(nodes)
    }
    if all(earlier < index for index, before in needs.items() for earlier in before):
        return iter(nodes)
    try:
        return iter([nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()])
    except graphlib.CycleError as error:
        name = functions.name_of(nodes[error.args[1][0]])
        raise ModelError(f"Node '{name}' depends on its own result. Export the model again.") from None
