"""Translates the subgraphs of a model, operator by operator."""

from __future__ import annotations

import logging
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, require, tensor
from intarsia.dialects.syntax import TensorType
from intarsia.importers import custom
from intarsia.importers.common import packed
from intarsia.importers.metadata import attach, attach_aliases
from intarsia.importers.refusals import Unsupported, blaming, check_limits, refuse_missing
from intarsia.importers.rules import Emitter
from intarsia.importers.sizes import Input, Siblings, Sizes
from intarsia.importers.tflite import (
    activations,
    arithmetic,
    control,
    detection,
    file,
    indexing,
    layers,
    mediapipe,
    metadata,
    micro_signal,
    micro_streams,
    movement,
    noise,
    recurrent,
    reductions,
    signal,
    variables,
)
from intarsia.importers.tflite.file import SavedOperator, Subgraph, TensorDeclaration, TfliteModel
from intarsia.importers.tflite.node import Complex, Handle, Item, Node, Rules, State
from intarsia.support.errors import ModelError, OptionError
from intarsia.support.format import DEFAULT_ENTRY

_TOPICS = (activations, arithmetic, control, detection, indexing, layers, movement, recurrent, reductions, signal)
_CUSTOM = (mediapipe, micro_signal, micro_streams)
RULES: Rules = {kind: rule for topic in (*_TOPICS, noise, variables, *_CUSTOM) for kind, rule in topic.RULES.items()}


def read(path: Path, sizes: Sizes) -> list[nn.Graph]:
    """Gives a graph for each signature. The first subgraph, which LiteRT runs by default, is the first entry."""
    with file.reading(path), np.errstate(all="ignore"):
        model = file.parse(path)
        first = next((key for key, subgraph in model.signatures.items() if subgraph == 0), "")
        others = {key: subgraph for key, subgraph in model.signatures.items() if key != first}
        graphs = _signatures(model, first, others, sizes) if others else [_graph(model, 0, first, sizes)]
        attach(graphs[0], metadata.read(path))
        return graphs


def _signatures(model: TfliteModel, first: str, others: Mapping[str, int], sizes: Sizes) -> list[nn.Graph]:
    """Reads every signature. Any but the first is skipped with a warning if it fails, as a training one may."""
    siblings, first = sizes.siblings or Siblings(), first or DEFAULT_ENTRY
    graphs = [_graph(model, 0, first, sizes.of_entry(first, siblings))]
    for key, subgraph in others.items():
        try:
            require(0 <= subgraph < len(model.subgraphs), f"There is no subgraph {subgraph}.")
            require(model.subgraphs[subgraph].outputs, "It has no outputs.")
            graphs.append(_graph(model, subgraph, key, sizes.of_entry(key, siblings)))
            graphs[-1].symbol = key
        except (ModelError, OptionError) as error:
            logging.getLogger("intarsia").warning("The signature '%s' is left out. %s", key, error)
    if sizes.siblings is None:
        siblings.check(sizes)
    return graphs


def _graph(model: TfliteModel, subgraph: int, entry: str, sizes: Sizes) -> nn.Graph:
    main = model.subgraphs[subgraph]
    operators = (operator for each in control.reachable(model, subgraph) for operator in each.operators)
    refuse_missing(((each.kind, each.name) for each in operators if each.kind not in RULES), custom.defined())
    inputs, outputs = ([main.tensors[index] for index in indices] for indices in (main.inputs, main.outputs))
    aliases = [
        {alias: main.tensors[index].name for alias, index in side.items() if index < len(main.tensors)}
        for side in model.aliases.get(entry, ({}, {}))
    ]
    shapes = _by_tensor_names(sizes, aliases[0], [declared.name for declared in inputs]).resolve(
        [_input(declared) for declared in inputs]
    )
    block = new_block()
    for declared, shape in zip(inputs, shapes):
        with blaming(declared.name, "an input"):
            _refuse_complex(declared)
            block.insert_arg(TensorType(declared.element.with_shape(shape)), len(block.args))
    b, arguments = Emitter(block), tuple(block.args)
    scope = _Scope(model, main, b, {}, _Budget())
    with blaming("variables", "their first values"):
        kept = variables.VariableStates.of(model, scope)
    results = scope.run(arguments)
    for declared in outputs:
        with blaming(declared.name, "an output"):
            _refuse_complex(declared)
    b.source = ""
    states = kept.close(b, scope.state)
    b.insert(nn.Yield((*control.values(results), *states)))
    taken, given = (tuple(declared.name for declared in tensors) for tensors in (inputs, outputs))
    graph = nn.Graph("main", Region(block), taken, given, len(states), entry=entry, state_names=kept.names)
    attach_aliases(graph, *aliases)
    return graph


def _by_tensor_names(sizes: Sizes, aliases: Mapping[str, str], names: Sequence[str]) -> Sizes:
    """Lets a shape be given under the name that the signature has for its input."""
    if sizes.siblings is not None:
        sizes.siblings.inputs |= dict.fromkeys([*aliases, *(f"{sizes.entry}/{alias}" for alias in aliases)])
    return replace(sizes, shapes={n if n in names else aliases.get(n, n): shape for n, shape in sizes.shapes.items()})


def _refuse_complex(declared: TensorDeclaration) -> None:
    if declared.kind == "COMPLEX64":
        raise Unsupported("it is complex")


def _input(declared: TensorDeclaration) -> Input:
    """Describes an input. Converters store 1 for an unknown size, so only larger sizes count as an example."""
    signature = declared.signature
    shape: list[int | str | None] = [None if size < 0 else size for size in signature]
    if len(shape) > 1 and shape[0] is None:
        shape[0] = "batch"
    is_example = all(size > 1 for size, free in zip(declared.shape, shape) if free is None)
    return Input(declared.name, tuple(shape), declared.shape if is_example else None)


@dataclass
class _Budget:
    operators: int = 0


@dataclass
class _Scope:
    model: TfliteModel
    subgraph: Subgraph
    b: Emitter
    state: State
    budget: _Budget
    depth: int = 0
    items: dict[int, Item] = field(default_factory=dict)

    def item(self, index: int) -> Item:
        if index not in self.items:
            declared = self.subgraph.tensors[index]
            if declared.is_variable:
                return variables.handle_of(self.model, self.subgraph, index)
            require(declared.is_constant, f"nothing computes tensor '{declared.name}' before it is read")
            self.items[index] = self._constant(declared)
        return self.items[index]

    def _constant(self, declared: TensorDeclaration) -> Value:
        if (blocks := declared.blocks) is None:
            return self.b.constant(declared.array(), quant=declared.element.quant)
        require(blocks.scales >= 0, f"tensor '{declared.name}' is quantized in blocks, and has no scales")
        scales = self.subgraph.tensors[blocks.scales].array()
        zeros = self.subgraph.tensors[blocks.zeros].array() if blocks.zeros >= 0 else None
        return packed.dequantized(self.b, declared.array(), scales, zeros, blocks.size)

    def call(self, subgraph: int, arguments: Sequence[Item], b: Emitter, state: State) -> list[Item]:
        require(0 <= subgraph < len(self.model.subgraphs), f"there is no subgraph {subgraph}")
        inner = _Scope(self.model, self.model.subgraphs[subgraph], replace(b), state, self.budget, self.depth + 1)
        return inner.run(arguments)

    def run(self, arguments: Sequence[Item]) -> list[Item]:
        self.budget.operators += len(self.subgraph.operators)
        check_limits(self.budget.operators, self.depth)
        require(len(arguments) == len(self.subgraph.inputs), f"its subgraph takes {len(self.subgraph.inputs)} inputs")
        for index, argument in zip(self.subgraph.inputs, arguments):
            self._define(index, argument)
        for operator in self.subgraph.operators:
            self.b.source = operator.name
            with blaming(operator.name, operator.kind):
                try:
                    self._translate(operator)
                except struct.error as error:
                    raise ValueError(error) from error
        results = []
        for index in self.subgraph.outputs:
            with blaming(self.subgraph.tensors[index].name, "an output"):
                item = self.item(index)
                results.append(
                    self.state[item] if self.subgraph.tensors[index].is_variable and isinstance(item, Handle) else item
                )
        return results

    def _translate(self, operator: SavedOperator) -> None:
        node = Node(operator, self, tuple(None if index < 0 else self.item(index) for index in operator.inputs))
        if operator.kind in movement.RULES and any(isinstance(item, Complex) for item in node.items):
            real, imaginary = (control.values(_results(_part(node, part))) for part in ("real", "imaginary"))
            results: Sequence[Item] = list(map(Complex, real, imaginary))
        else:
            results = _results(node)
        require(len(results) == len(operator.outputs), f"it has {len(results)} results, not {len(operator.outputs)}")
        for index, result in zip(operator.outputs, results):
            self._define(index, result)

    def _define(self, index: int, item: Item) -> None:
        """Records a result with its tensor's declared scale, since rules that only move values do not set one."""
        if isinstance(item, Value):
            declared = self.subgraph.tensors[index]
            of = declared.element
            require(tensor(item).dtype == of.dtype, f"'{declared.name}' is {of.dtype}, not {tensor(item).dtype}")
            item = self.b.cast(item, of.dtype, of.quant)
        self.items[index] = item


def _results(node: Node) -> Sequence[Item]:
    def built_in() -> Sequence[Item]:
        results = RULES[node.operator.kind](node)
        return results if isinstance(results, Sequence) else [results]

    def described() -> tuple[Sequence[Item | None], Mapping[str, Any]]:
        return node.items, node.operator.named_options if node.operator.custom_options else {}

    return custom.translated(node.b, node.operator.kind, described, built_in)


def _part(node: Node, part: str) -> Node:
    return replace(node, items=tuple(getattr(item, part) if isinstance(item, Complex) else item for item in node.items))
