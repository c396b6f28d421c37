"""Operators that run other subgraphs. Variables pass through them beside their own operands."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tflite
from xdsl.ir import Block, Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, new_block, require, tensor
from intarsia.dialects.types import BOOL
from intarsia.importers.refusals import NodeError, Unsupported
from intarsia.importers.rules import Emitter
from intarsia.importers.tflite.file import Subgraph, TfliteModel
from intarsia.importers.tflite.node import Handle, Item, Node, Rules, State

MAX_UNROLLED = 4096

_CALLEES: Mapping[str, tuple[Any, tuple[str, ...]]] = {
    "IF": (tflite.IfOptions, ("ThenSubgraphIndex", "ElseSubgraphIndex")),
    "WHILE": (tflite.WhileOptions, ("CondSubgraphIndex", "BodySubgraphIndex")),
    "CALL_ONCE": (tflite.CallOnceOptions, ("InitSubgraphIndex",)),
    "STABLEHLO_COMPOSITE": (tflite.StableHLOCompositeOptions, ("DecompositionSubgraphIndex",)),
}


def reachable(model: TfliteModel, first: int) -> list[Subgraph]:
    """Returns a subgraph and all those that it may run."""
    found = [first]
    for number in found:
        for operator in (each for each in model.subgraphs[number].operators if each.kind in _CALLEES):
            kind, getters = _CALLEES[operator.kind]
            callees = (getattr(operator.options(kind), getter)() for getter in getters)
            found += [each for each in dict.fromkeys(callees) if each not in found and 0 <= each < len(model.subgraphs)]
    return [model.subgraphs[number] for number in found]


def values(items: Iterable[Item]) -> Values:
    found = tuple(items)
    if not all(isinstance(item, Value) for item in found):
        raise Unsupported("a complex tensor or a variable's handle stands where only a real tensor can")
    return tuple(item for item in found if isinstance(item, Value))


def _arguments(n: Node, first: int = 0) -> list[Item]:
    """Returns a call's arguments. Resource handles are passed as handles, and variable tensors by value."""
    return [
        item if item is not None and not n.declared(position).is_variable else n[position]
        for position, item in enumerate(n.items[first:], first)
    ]


def _tensors(items: Iterable[Item]) -> Values:
    return values(item for item in items if not isinstance(item, Handle))


def _refilled(items: Sequence[Item], state: State, fresh: Iterable[Value]) -> list[Item]:
    """Replaces the tensors among `items`, and then the variables in `state`, with the values from `fresh`."""
    supply = iter(fresh)
    results: list[Item] = [item if isinstance(item, Handle) else next(supply) for item in items]
    state.update(zip(list(state), supply))
    return results


def _if(n: Node) -> list[Item]:
    options, arguments, state = n.options(tflite.IfOptions), _arguments(n, 1), n.scope.state
    branches = (options.ThenSubgraphIndex(), options.ElseSubgraphIndex())
    if (known := nn.constant_of(n[0])) is not None:
        return n.scope.call(branches[not known.item()], arguments, n.b, state)
    regions = []
    for branch in branches:
        b, inner = replace(n.b, block=new_block()), dict(state)
        results = n.scope.call(branch, arguments, b, inner)
        b.insert(nn.Yield((*values(results), *inner.values())))
        regions.append(Region(b.block))
    return _refilled(results, state, n.b.insert(nn.If(n[0], *regions)))


def _condition(n: Node, carried: Sequence[Item], b: Emitter, state: State) -> Value:
    (holds,) = values(n.scope.call(n.options(tflite.WhileOptions).CondSubgraphIndex(), carried, b, state))
    require(tensor(holds).dtype == BOOL and tensor(holds).size == 1, "its condition is not one boolean")
    return holds


def _step(n: Node, carried: Sequence[Item], b: Emitter, state: State) -> tuple[Value, list[Item]]:
    results = n.scope.call(n.options(tflite.WhileOptions).BodySubgraphIndex(), carried, b, state)
    return _condition(n, results, b, state), results


def _while(n: Node) -> list[Item]:
    """Builds a loop, or unrolls it if its shapes depend on its counter, as those of a tensor list do."""
    carried, state = _arguments(n), n.scope.state
    holds = _condition(n, carried, n.b, state)
    start = (*_tensors(carried), *state.values())
    body = new_block(map(tensor, start))
    try:
        _fill_body(n, carried, body)
    except (NodeError, Unsupported):
        body.drop_all_references()
        if (unrolled := _unrolled(n, holds, carried)) is None:
            raise
        return unrolled
    return _refilled(carried, state, n.b.insert(nn.Loop(holds, start, Region(body))))


def _fill_body(n: Node, carried: Sequence[Item], body: Block) -> None:
    b, state = replace(n.b, block=body), dict(n.scope.state)
    subgraph = n.scope.model.subgraphs[n.options(tflite.WhileOptions).BodySubgraphIndex()]
    arguments = _refilled(carried, state, body.args)
    # Loop-invariant values are read from outside the loop, so that weights and sizes stay constants.
    is_invariant = [given == taken for given, taken in zip(subgraph.inputs, subgraph.outputs, strict=True)]
    holds, results = _step(n, [c if same else a for c, a, same in zip(carried, arguments, is_invariant)], b, state)
    results = [a if same else r for r, a, same in zip(results, arguments, is_invariant)]
    following = (*_tensors(results), *state.values())
    if [*map(tensor, following)] != [*map(tensor, body.args)]:
        raise Unsupported("its tensors change shape, and the number of steps is known only at run time")
    b.insert(nn.Yield((holds, *following)))


def _unrolled(n: Node, holds: Value, carried: list[Item]) -> list[Item] | None:
    for _ in range(MAX_UNROLLED):
        if (known := nn.constant_of(holds)) is None:
            return None
        if not known.item():
            return carried
        holds, carried = _step(n, carried, n.b, n.scope.state)
    return None


def _composite(n: Node) -> list[Item]:
    subgraph = n.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex()
    return n.scope.call(subgraph, _arguments(n), n.b, n.scope.state)


RULES: Rules = {"IF": _if, "WHILE": _while, "STABLEHLO_COMPOSITE": _composite}
