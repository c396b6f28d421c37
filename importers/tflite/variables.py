"""State that a model keeps from run to run: variable tensors, resource variables and the memories of signal ops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, tensor
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import BOOL, Tensor
from intarsia.importers.common.states import stored_or_first
from intarsia.importers.tflite import micro_streams
from intarsia.importers.tflite.file import SavedOperator, Subgraph, TfliteModel, text
from intarsia.importers.tflite.node import Handle, Node, Rules, State, SubgraphScope


def handle_of(model: TfliteModel, subgraph: Subgraph, index: int) -> Handle:
    number = next(number for number, other in enumerate(model.subgraphs) if other is subgraph)
    return Handle(f"tensor {index} of subgraph {number}")


def _resource(operator: SavedOperator) -> Handle:
    options = operator.options(tflite.VarHandleOptions)
    return Handle(f"{text(options.Container())}/{text(options.SharedName())}")


def _variables(model: TfliteModel) -> Iterator[tuple[Handle, Tensor, int]]:
    """Yields each variable with its type and its initial stored value. A variable may be yielded more than once."""
    for subgraph in model.subgraphs:
        for index, declared in enumerate(subgraph.tensors):
            if declared.is_variable:
                of = declared.element.with_shape(declared.shape)
                yield handle_of(model, subgraph, index), of, of.zero
        handles = {op.outputs[0]: _resource(op) for op in subgraph.operators if op.kind == "VAR_HANDLE"}
        for op in subgraph.operators:
            yield from ((handle, of, 0) for handle, of in micro_streams.memories(op, subgraph))
            if op.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") and op.inputs[0] in handles:
                declared = subgraph.tensors[op.outputs[0] if op.outputs else op.inputs[1]]
                yield handles[op.inputs[0]], declared.element.with_shape(declared.shape), 0


@dataclass
class VariableStates:
    """The graph's states. They start as zeros, so an extra flag says whether the variables are initialized."""

    handles: list[Handle] = field(default_factory=list)
    has_flag: bool = False

    @staticmethod
    def of(model: TfliteModel, scope: SubgraphScope) -> VariableStates:
        """Adds the states to the graph's arguments, and fills `scope.state`."""
        b, first = scope.b, {}
        for handle, of, fill in _variables(model):
            if handle not in first:
                first[handle] = b.broadcast(b.constant(fill, of.dtype, of.quant), of.shape)
        # Whichever signature runs first gives every variable its first value.
        once = (op for subgraph in model.subgraphs for op in subgraph.operators if op.kind == "CALL_ONCE")
        for subgraph in dict.fromkeys(op.options(tflite.CallOnceOptions).InitSubgraphIndex() for op in once):
            scope.call(subgraph, [], b, first)
        is_zero = {handle: _is_zero(value) for handle, value in first.items()}
        kept = VariableStates(list(first), not all(is_zero.values()))
        stored = {handle: _argument(b, tensor(value)) for handle, value in first.items()}
        scope.state |= stored
        if kept.has_flag:
            has_run = _argument(b, Tensor((), BOOL))
            scope.state |= {h: stored_or_first(b, has_run, stored[h], first[h]) for h in first if not is_zero[h]}
        return kept

    @property
    def names(self) -> tuple[str, ...]:
        return (*(handle.name for handle in self.handles), *["variables are set"] * self.has_flag)

    def close(self, b: nn.Builder, state: State) -> Values:
        """Returns the states for the next run."""
        return (*(state[handle] for handle in self.handles), *([b.constant(True)] if self.has_flag else []))


def _argument(b: nn.Builder, of: Tensor) -> Value:
    return b.block.insert_arg(TensorType(of), len(b.block.args))


def _is_zero(value: Value) -> bool:
    if isinstance(value.owner, nn.Broadcast):
        return _is_zero(value.owner.x)
    array = nn.constant_of(value)
    return array is not None and not np.any(array)


def _assign(n: Node) -> list[Value]:
    n.assign(0, n[1])
    return []


RULES: Rules = {
    "VAR_HANDLE": lambda n: _resource(n.operator),
    "READ_VARIABLE": lambda n: n[0],
    "ASSIGN_VARIABLE": _assign,
    "CALL_ONCE": lambda n: [],  # `VariableStates` has translated it
}
