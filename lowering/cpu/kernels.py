"""Making kernels of groups, and groups of kernels again."""

from __future__ import annotations

from xdsl.ir import Region

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Op, Value, new_block, ops, tensor
from intarsia.dialects.dataflow import users
from intarsia.dialects.kernel import Kernel
from intarsia.lowering.cpu.machine import Machine
from intarsia.lowering.cpu.schedules import Schedule, alone


def wrap(group: list[Op], machine: Machine, schedule: Schedule | None = None) -> cpu.Vectorized:
    schedule = schedule or alone(group, machine)
    return schedule.kind.around(group, **schedule.arguments(machine))


def dissolve(kernel: Kernel) -> list[Op]:
    """Puts a kernel's ops back in its place, and gives those that compute."""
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
    """A stage that only brings a tensor into a ring."""
    block = new_block([tensor(value)])
    block.add_op(nn.Yield(tuple(block.args)))
    return cpu.Map((value,), Region(block), lanes=machine.lanes, merged=2)


def allot_memory(kernel: cpu.Vectorized) -> None:
    """Sets its `scratch`, and lets it overwrite an operand that it reads only where it is about to write."""
    kernel.scratch = kernel.offsets()["end"]
    if not isinstance(kernel, cpu.Chain):
        fitting = [
            a.index for a in kernel.block.args if tensor(a).max_bytes == kernel.tensor.max_bytes and _is_read_in_step(a)
        ]
        kernel.in_place = min(fitting, key=lambda index: len(users(kernel.inputs[index])), default=None)


def _is_read_in_step(value: Value) -> bool:
    return all(
        isinstance(user, nn.Yield)
        or (
            isinstance(user, nn.Elementwise | nn.Softmax | nn.LayerNorm)
            and user.tensor.shape == tensor(value).shape
            and _is_read_in_step(user.value)
        )
        for user in users(value)
    )
