"""Groups ops into units, the smallest sets of ops that are placed together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from xdsl.ir import Block

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value
from intarsia.passes.fuse import accumulators
from intarsia.passes.placement.graphs import cones

Granularity: TypeAlias = Literal["operator", "fused", "layer"]

_GRANULES: Mapping[Granularity, Callable[[Op], Hashable | None]] = {
    "operator": lambda op: None,
    "fused": nn.GROUP.get,
    "layer": lambda op: op.source or None,
}


@dataclass(eq=False)
class Unit:
    ops: list[Op]
    """The unit's ops, in block order. Only the last one is read from outside."""
    reads: list[Value]
    """The values that the unit reads from outside, other than constants."""
    outputs: list[Value]
    """The unit's results that the block yields."""
    shares_sums: bool = False
    """Whether a 32-bit accumulator passes between this unit and another."""

    @property
    def root(self) -> Op:
        return self.ops[-1]


def is_control(op: Op) -> bool:
    """Checks whether an op stays in the host program."""
    return isinstance(op, nn.If | nn.Loop | nn.Fail)


def units_of(block: Block, granularity: Granularity, native: Callable[[Op], str]) -> list[Unit]:
    """Groups a block's ops, except constants and the yield, into units in topological order.

    A fused group or layer is cut where its ops' `native` backends differ, so that one unusual op does not drag the
    others off the tuned kernels.
    """
    before = {op: _computed(sources) for op, sources in dataflow.predecessors(block).items()}
    *placed, end = _computed(list(before))
    users: dict[Op, list[Op]] = {op: [] for op in placed}
    for op in (*placed, end):
        for source in before[op]:
            users[source].append(op)
    summing, granule = {value.owner for value in accumulators(block)}, _GRANULES[granularity]

    def joins(op: Op, user: Op) -> bool:
        if is_control(op) or is_control(user):
            return False
        return op in summing or (
            granule(op) is not None and granule(op) == granule(user) and native(op) == native(user)
        )

    yielded = set(end.operands)
    units = [
        Unit(cone, _reads(cone, before), [result for result in cone[-1].results if result in yielded])
        for cone in cones(placed, users.__getitem__, joins)
    ]
    by_root = {unit.root: unit for unit in units}
    for unit in units:
        for owner in (value.owner for value in unit.reads):
            if isinstance(owner, Op) and owner in summing:
                unit.shares_sums = by_root[owner].shares_sums = True
    return units


def _computed(ops: list[Op]) -> list[Op]:
    return [op for op in ops if not isinstance(op, nn.Constant)]


def _reads(cone: list[Op], before: Mapping[Op, list[Op]]) -> list[Value]:
    values = [value for op in cone for value in dataflow.reads(op)]
    owners = {value.owner for value in values}
    # An op that uses a size found by another op counts as reading that op's result.
    values += [source.results[0] for op in cone for source in before[op] if source not in owners]
    inside = set(cone)
    return [v for v in dict.fromkeys(values) if v.owner not in inside and not isinstance(v.owner, nn.Constant)]
