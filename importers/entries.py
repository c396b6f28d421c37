"""Entry points: several graphs in one module, which share the states of equal name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import nn
from intarsia.dialects.base import tensor, tensors_of
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import Tensor
from intarsia.importers.sizes import Siblings, Sizes
from intarsia.support.errors import Error, ModelError, OptionError

ReadGraphs = Callable[[Any, Sequence[Sizes]], list[nn.Graph]]
"""Gives a model's graphs, for each of the listed sizes."""


def read_entries(models: Mapping[Any, Any], listed: Sequence[Sizes], read: ReadGraphs) -> list[nn.Graph]:
    """Makes each model an entry point of its key's name."""
    if not models or not all(isinstance(name, str) and name for name in models):
        raise OptionError('Give each entry a name, as in {"encode": encoder, "decode": decoder}.')
    siblings = Siblings()

    def graphs_of(name: str) -> list[nn.Graph]:
        try:
            return _renamed(read(models[name], [sizes.of_entry(name, siblings) for sizes in listed]), name)
        except Error as error:
            raise type(error)(f"Entry '{name}': {error}") from error

    entries = {name: graphs_of(name) for name in models}
    siblings.check(listed[0])
    # A buffer that one entry changes is no constant in those that only read it, so they are read again.
    siblings.states |= {state for graphs in entries.values() for state in graphs[0].state_names}
    for name in (name for name in entries if (siblings.constants.get(name, set()) & siblings.states)):
        entries[name] = graphs_of(name)
    return [graph for graphs in entries.values() for graph in graphs]


def _renamed(graphs: list[nn.Graph], name: str) -> list[nn.Graph]:
    """Names a model's entry `name`, or its entries `name.ENTRY` if it has several."""
    has_several = len({graph.entry for graph in graphs}) > 1
    for graph in graphs:
        graph.symbol = graph.entry = f"{name}.{graph.entry}" if has_several else name
    return graphs


def graphs_of_ir(module: ModuleOp) -> list[nn.Graph]:
    """Takes the graphs out of a module, to join those of other models."""
    graphs = [op for op in module.ops if type(op) is nn.Graph]
    if not graphs or len(graphs) < len(module.ops):
        raise ModelError("Its IR holds something other than nn.graphs. Give the IR of `import` or `optimize`.")
    _name_entries(graphs)
    for graph in graphs:
        module.body.block.detach_op(graph)
    return graphs


def distinct_plans(graphs: Sequence[nn.Graph]) -> list[nn.Graph]:
    """Drops an entry's duplicate graphs, and numbers the rest.

    Duplicates arise when `--dim` lists sizes for a dimension that the entry does not have.
    """
    kept: dict[object, nn.Graph] = {}
    for graph in graphs:
        kept.setdefault((graph.entry, tensors_of(graph.block.args), tensors_of(nn.yielded(graph.block))), graph)
    firsts: dict[str, list[nn.Graph]] = {}
    for graph in kept.values():
        if earlier := firsts.setdefault(graph.entry, []):
            graph.symbol = f"{earlier[0].symbol}_{len(earlier)}"
        earlier.append(graph)
    return [graph for each in firsts.values() for graph in each]


def join_entries(module: ModuleOp) -> None:
    """Gives each graph of a module its entry, and all of them the same states in the same order."""
    graphs = [op for op in module.ops if isinstance(op, nn.Graph)]
    _name_entries(graphs)
    states: dict[str, Tensor] = {}
    firsts: dict[str, nn.Graph] = {}
    for graph in graphs:
        if _ports(graph) != _ports(first := firsts.setdefault(graph.entry, graph)):
            raise ModelError(
                f"@{first.symbol} and @{graph.symbol} run one entry, and differ in the names or element types of their "
                "inputs or outputs. Give each an `entry` of its own."
            )
        for name, of in zip(graph.named_states, tensors_of(graph.block.args[len(graph.inputs) :])):
            if states.setdefault(name, of) != of:
                raise ModelError(
                    f"The state '{name}' is a {of} in @{graph.symbol}, and a {states[name]} in an earlier graph. "
                    "Give it one type, or two names if it is not to be shared."
                )
    for graph in graphs:
        if graph.named_states != tuple(states):
            _give_states(graph, states)


def _name_entries(graphs: Sequence[nn.Graph]) -> None:
    """Makes each unassigned graph an entry, unless it is another plan of an earlier graph, as @main_1 is of @main."""
    heads: list[nn.Graph] = []
    entries: dict[nn.Graph, str] = {}
    for graph in (graph for graph in graphs if not graph.entry):
        related = (h for h in heads if graph.symbol.startswith(f"{h.symbol}_") and _ports(graph) == _ports(h))
        if (head := next(related, graph)) is graph:
            heads.append(graph)
        entries[graph] = head.symbol
    if len(heads) > 1 or len(entries) < len(graphs):
        for graph, entry in entries.items():
            graph.entry = entry


def _ports(graph: nn.Graph) -> object:
    sides = (graph.inputs, graph.block.args), (graph.outputs, nn.yielded(graph.block))
    return [[(name, tensor(value).dtype) for name, value in zip(*side)] for side in sides]


def _give_states(graph: nn.Graph, states: Mapping[str, Tensor]) -> None:
    block, inputs, outputs = graph.block, len(graph.inputs), len(graph.outputs)
    assert block.last_op is not None
    old = dict(zip(graph.named_states, block.args[inputs:]))
    new = {name: block.insert_arg(TensorType(of), len(block.args)) for name, of in states.items()}
    for name, argument in old.items():
        argument.replace_all_uses_with(new[name])
        block.erase_arg(argument)
    results = nn.yielded(block)
    block.last_op.operands = (*results[:outputs], *(new | dict(zip(old, results[outputs:]))).values())
    graph.states, graph.state_names = len(states), tuple(states)
