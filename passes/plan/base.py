"""Holds what the passes of the plan phase share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.ir import Block, Operation

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Op, ops
from intarsia.passes.base import Pass
from intarsia.support.errors import ModelError

Regions: TypeAlias = Mapping[str, host.Region]


@dataclass(frozen=True)
class ProgramPass(Pass):
    """Works on each host program that is not yet planned, with the regions that it calls."""

    @abstractmethod
    def plan(self, program: host.Program, regions: Regions) -> None: ...

    def run(self, root: Operation) -> None:
        graphs = [root] if isinstance(root, nn.Graph) else list(root.regions[0].ops)
        regions = host.regions(root.parent_op() or root)
        for graph in graphs:
            if type(graph) is nn.Graph:
                raise ModelError(f"{self.name} needs a host program. Run convert-nn-to-host first.")
            if isinstance(graph, host.Program) and graph.arena is None:
                self.plan(graph, regions)


def program_blocks(block: Block) -> Iterator[Block]:
    """Yields a block of the host program and those of its branches and loops, the inner ones first."""
    for op in ops(block):
        for region in op.regions:
            yield from program_blocks(region.block)
    yield block


def dependencies(block: Block, regions: Regions) -> dict[Op, list[Op]]:
    """Maps each op of a block, except the last, to the ops that must run before it. An op with an effect is a
    barrier."""
    before: dict[Op, list[Op]] = {}
    since_barrier: list[Op] = []
    barrier: list[Op] = []
    for op in ops(block)[:-1]:
        producers = [v.owner for v in dataflow.reads(op) if isinstance(v.owner, Op) and v.owner.parent is block]
        if _has_effect(op, regions):
            before[op] = list(dict.fromkeys(producers + barrier + since_barrier))
            barrier, since_barrier = [op], []
        else:
            before[op] = list(dict.fromkeys(producers + barrier))
            since_barrier.append(op)
    return before


def _has_effect(op: Op, regions: Regions) -> bool:
    callees = (regions[inner.callee] for inner in op.walk() if isinstance(inner, host.Call))
    return any(map(dataflow.has_effect, (op, *callees)))


def rearrange(block: Block, order: Iterable[Op]) -> None:
    """Moves ops, from this block or detached, to just before the block's terminator, in the given order."""
    last = block.last_op
    assert last is not None
    for op in order:
        block.insert_op_before(block.detach_op(op) if op.parent else op, last)
