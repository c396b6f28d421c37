"""Edits a graph's inputs, outputs and states, which are the values that it keeps from one run to the next."""

from __future__ import annotations

from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, tensor
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import Tensor

_SMALL_STATE_BYTES = 16384


def add_state(graph: nn.Graph, name: str, of: Tensor) -> Value:
    """Gives the graph one more state, which it hands on unchanged until `set_state` says otherwise."""
    state, end = graph.block.insert_arg(TensorType(of), len(graph.block.args)), graph.block.last_op
    assert end is not None
    graph.state_names = (*graph.state_names, *[""] * (graph.states - len(graph.state_names)), name)
    graph.states += 1
    end.operands = (*end.operands, state)
    return state


def set_state(graph: nn.Graph, name: str, value: Value) -> None:
    assert graph.block.last_op is not None
    graph.block.last_op.operands[len(graph.outputs) + graph.named_states.index(name)] = value


def replace_input(graph: nn.Graph, name: str, value: Value) -> None:
    graph.block.args[graph.inputs.index(name)].replace_all_uses_with(value)
    remove_input(graph, name)


def remove_input(graph: nn.Graph, name: str) -> None:
    graph.block.erase_arg(graph.block.args[graph.inputs.index(name)])
    graph.inputs = tuple(other for other in graph.inputs if other != name)


def remove_output(graph: nn.Graph, name: str) -> Value:
    """Gives the value that the output had."""
    end, place = graph.block.last_op, graph.outputs.index(name)
    assert end is not None
    value, end.operands = end.operands[place], (*end.operands[:place], *end.operands[place + 1 :])
    graph.outputs = (*graph.outputs[:place], *graph.outputs[place + 1 :])
    return value


def stored_or_first(b: nn.Builder, has_run: Value, stored: Value, first: Value) -> Value:
    """Returns `stored` if the model `has_run`, and otherwise `first`. This initializes a state, which starts as 0."""
    if tensor(stored).max_bytes <= _SMALL_STATE_BYTES:
        return b.select(has_run, stored, first)
    # A select would read and write a large state in every run, whereas a branch leaves it in place.
    then, otherwise = new_block(), new_block()
    then.add_op(nn.Yield((stored,)))
    otherwise.add_op(nn.Yield((first,)))
    return b.insert(nn.If(has_run, Region(then), Region(otherwise)))[0]
