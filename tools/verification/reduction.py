"""Cuts a graph down to the few ops that still show a fault."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, new_block, tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.kernel import computed
from intarsia.dialects.types import Array
from intarsia.passes.fuse import groups
from intarsia.support.errors import Error
from intarsia.tools.verification.comparison import Arrays, Reference, arguments

MAX_SINGLE_TRIES = 16


@dataclass(frozen=True)
class Excerpt:
    """Some ops as a model of their own, with the inputs that they saw in the whole."""

    module: ModuleOp
    reference: Reference

    @property
    def ops(self) -> list[Op]:
        return computed(self.reference.graph)


def reduced(whole: Reference, shows_fault: Callable[[Excerpt], bool]) -> Excerpt | None:
    """Finds the shortest prefix of groups that shows the fault, and drops the ops that it does not need.

    Returns None if not even the whole graph shows the fault.
    """
    graph, given = whole.graph, arguments(whole.graph, whole.inputs)
    seen = dict[Value, Array](zip(graph.block.args, given))
    Evaluator(seen.__setitem__).run(graph.block, given)

    def fails(units: Sequence[Sequence[Op]]) -> bool:
        try:
            return shows_fault(_excerpt(whole, list(chain(*units)), seen))
        except Error:  # These ops alone make no model that compiles.
            return False

    units = groups(graph.block)
    if not units or not fails(units):
        return None
    units = units[: 1 + bisect_left(range(len(units) - 1), True, key=lambda last: fails(units[: last + 1]))]
    counts = (1 << power for power in range(len(units).bit_length() + 1))
    kept = next((units[-count:] for count in counts if fails(units[-count:])), units)
    if sum(map(len, kept)) <= MAX_SINGLE_TRIES:
        kept = [[op] for op in chain(*kept)]
    for unit in kept[:MAX_SINGLE_TRIES][::-1]:
        if (others := [other for other in kept if other is not unit]) and fails(others):
            kept = others
    return _excerpt(whole, list(chain(*kept)), seen)


def _excerpt(whole: Reference, members: list[Op], seen: dict[Value, Array]) -> Excerpt:
    inside = set(members)
    read = dict.fromkeys(value for op in members for value in dataflow.reads(op) if value.owner not in inside)
    constants = [value.owner for value in read if isinstance(value.owner, nn.Constant)]
    # They give the symbols their values.
    sized = [value for value in whole.graph.block.args if not tensor(value).is_static]
    taken = [value for value in dict.fromkeys([*sized, *read]) if not isinstance(value.owner, nn.Constant)]
    given = [r for op in members for r in op.results if any(use.operation not in inside for use in r.uses)]
    block = new_block(map(tensor, taken))
    twins: dict[Value, Value] = dict(zip(taken, block.args))
    block.add_ops(op.clone(twins) for op in (*constants, *members))
    block.add_op(nn.Yield(tuple(twins[value] for value in given)))
    inputs: Arrays = {f"x{index}": seen[value] for index, value in enumerate(taken)}
    graph = nn.Graph("main", Region(block), tuple(inputs), tuple(f"y{index}" for index in range(len(given))))
    return Excerpt(ModuleOp([graph]), Reference(graph, inputs, whole.tolerance))
