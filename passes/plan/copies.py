"""Inserts copies where values must share a place: after a branch, around a loop, and in outputs and states.

This is how a compiler leaves SSA form. Every such value is copied at first, which is always right; `sharing` then puts
most copies where their sources are, and those are erased.
"""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from intarsia.dialects import host, nn
from intarsia.dialects.base import Op


def insert_copies(program: host.Program) -> None:
    for op in [op for op in program.walk() if isinstance(op, nn.Yield | nn.Loop)]:
        owner, count = op.parent_op(), len(op.operands)
        # A carried value's place may be the source of another, so all go to temporaries first.
        if isinstance(op, nn.Yield) and isinstance(owner, nn.Loop | host.Program):
            _copy_operands(op, range(len(program.outputs) if owner is program else 0, count))
        _copy_operands(op, range(count))


def _copy_operands(op: Op, indices: range) -> None:
    assert op.parent is not None
    for index in indices:
        op.parent.insert_op_before(copy := host.Copy(op.operands[index]), op)
        op.operands[index] = copy.value


def erase_idle_copies(program: Operation) -> None:
    for copy in [op for op in program.walk() if isinstance(op, host.Copy)]:
        source = host.location_of(copy.x)
        if source.constant is None and source == host.location_of(copy.value):
            Rewriter.replace_op(copy, [], [copy.x])
