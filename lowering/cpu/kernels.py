"""Wraps groups of ops in kernels, and dissolves kernels into their ops again."""

from __future__ import annotations

from xdsl.ir import Region

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Op, Value, new_block, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.lowering.cpu.schedules import alone
from intarsia.lowering.vector.machine import Machine
from intarsia.lowering.vector.schedules import Schedule


def wrap(group: list[Op], machine: Machine, schedule: Schedule | None = None) -> cpu.Vectorized:
    schedule = schedule or alone(group, machine)
    return schedule.kind.around(group, **({"narrow_weights": machine.prefers_size} | schedule.arguments(machine)))


def dissolve(kernel: Kernel) -> list[Op]:
    """Inlines a kernel's body in its place, and returns its ops other than constants."""
    block, outputs, moved = kernel.parent, kernel.outputs, ops(kernel.block)[:-1]
    assert block is not None
    for outer, inner in zip(kernel.results, outputs):
        outer.replace_all_uses_with(inner)
    for argument, operand in zip(kernel.block.args, kernel.inputs):
        argument.replace_all_uses_with(operand)
    for op in moved:
        block.insert_op_before(kernel.block.detach_op(op), kernel)
    block.erase_op(kernel)
    return [op for op in moved if not isinstance(op, nn.Constant)]


def copier(value: Value, machine: Machine) -> cpu.Map:
    """Makes a stage that only copies a tensor into a ring."""
    block = new_block([tensor(value)])
    block.add_op(nn.Yield(tuple(block.args)))
    return cpu.Map((value,), Region(block), lanes=machine.lanes, merged=2)
