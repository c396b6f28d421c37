"""Finds the ops of a graph that may not leave the device."""

from __future__ import annotations

from collections.abc import Callable

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value


def readers_of_raw_input(graph: nn.Graph) -> set[Op]:
    """Returns the ops that read raw input. A value is raw until it has passed through a layer with weights.

    So a crop or a rescaled copy is still raw. State is raw too, since it may hold the last run's input.
    """
    raw: set[Value] = set(graph.block.args)
    readers: set[Op] = set()
    for op in _every_op(graph):
        if raw.intersection(dataflow.reads(op)):
            readers.add(op)
            is_layer = isinstance(op, nn.Conv | nn.MatMul) and op.weight not in raw
            if not (is_layer or isinstance(op, nn.PackedMatMul)):
                raw.update(op.results, *(region.block.args for region in op.regions))
    return readers


def up_to(graph: nn.Graph, is_named: Callable[[Op], bool]) -> set[Op]:
    """Returns the named ops and all that they depend on, so that only later ops can run remotely."""
    kept: set[Op] = set()
    pending = [op for op in _every_op(graph) if is_named(op)]
    while pending:
        if (op := pending.pop()) in kept:
            continue
        kept.add(op)
        for owner in (value.owner for value in dataflow.reads(op)):
            source = owner if isinstance(owner, Op) else owner.parent_op()
            pending += [source] if isinstance(source, Op) and source is not graph else []
        pending += [inner for region in op.regions for inner in region.ops if isinstance(inner, Op)]
    return kept


def _every_op(graph: nn.Graph) -> list[Op]:
    return [op for op in graph.body.walk() if isinstance(op, Op) and not isinstance(op, nn.Constant)]
