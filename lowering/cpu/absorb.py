"""Merges a `cpu.map` into the one kernel that reads it, so that its result never reaches memory."""

from __future__ import annotations

from xdsl.ir import Block

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.dataflow import users
from intarsia.dialects.kernel import Kernel, computed
from intarsia.lowering.cpu.kernels import dissolve, wrap
from intarsia.lowering.vector.machine import Machine
from intarsia.passes.fuse import MAX_GROUP_OPS


def absorb_into(block: Block, readers: tuple[type[cpu.Vectorized], ...], machine: Machine) -> None:
    for kernel in ops(block):
        while isinstance(kernel, readers) and (parts := _absorbable(kernel)):
            kernel = _merge([*parts, kernel], machine)


def absorb_transposes(block: Block, machine: Machine) -> None:
    """Merges into a product a following transpose that keeps the last axis, since it can store its rows anywhere."""
    for kernel in ops(block):
        if not isinstance(kernel, cpu.Map) or len(kernel.inputs) != 1:
            continue
        moves = computed(kernel)
        if len(moves) == 1 and isinstance(moves[0], nn.Transpose) and moves[0].perm[-1] == kernel.tensor.rank - 1:
            match _sole_path(kernel.inputs[0]):
                case [cpu.Attention() | cpu.MatMul() | cpu.PackedMatMul() as product]:
                    _merge([product, kernel], machine)


def _sole_path(value: Value) -> list[Op]:
    """Returns the kernel that produces `value` and the reshapes after it, if each has only one reader."""
    op = value.owner
    if not isinstance(op, Op) or len(users(value)) != 1:
        return []
    return [*_sole_path(op.x), op] if isinstance(op, nn.Reshape) else [op]


def will_be_absorbed(kernel: cpu.Vectorized) -> bool:
    """Says whether the kernel is a `cpu.map` that the product after it can take in."""
    readers = users(kernel.value)
    return len(readers) == 1 and isinstance(readers[0], cpu.MatMul) and kernel in _absorbable(readers[0])


def _absorbable(kernel: cpu.Vectorized) -> list[Op]:
    for argument, operand in zip(kernel.block.args, kernel.inputs):
        match path := _sole_path(operand):
            case [cpu.Map() as producer, *views] if all(map(cpu.vectorizes, views)):
                if isinstance(producer.outputs[0].owner, nn.Concat):
                    continue
                if len(producer.block.ops) + len(kernel.block.ops) <= MAX_GROUP_OPS and _is_read_once(argument, set()):
                    return path
    return []


def _is_read_once(value: Value, checked: set[Value]) -> bool:
    """Checks that a kernel reads each element of `value` only once, so that fusing its producer repeats no work.

    The value must feed the kernel's anchor op, if it has one, and not its epilogue. `checked` holds the values that
    were already visited.
    """
    if value in checked:
        return True
    checked.add(value)
    for user in users(value):
        match user:
            case nn.Yield():
                fine = isinstance(user.parent_op(), cpu.Map)
            case nn.Conv():
                fine = (cpu.is_pointwise(user) or getattr(user.parent_op(), "slides", False)) and user.bias is not value
            case nn.MatMul():
                fine = user.bias is not value and tensor(value).shape[:-2] in ((), user.tensor.shape[:-2])
            case nn.Attention():
                fine = user.mask is not value
            case nn.PackedMatMul() | nn.Reduce() | nn.ArgReduce() | nn.Softmax() | nn.LayerNorm() | nn.TopK():
                fine = True
            case nn.Elementwise():
                fine = user.tensor.shape == tensor(value).shape and _is_read_once(user.value, checked)
            case _:
                fine = isinstance(user, nn.Reshape | nn.Transpose | nn.Slice | nn.Pad) and _is_read_once(
                    user.value, checked
                )
        if not fine:
            return False
    return True


def _merge(parts: list[Op], machine: Machine) -> cpu.Vectorized:
    return wrap([op for part in parts for op in (dissolve(part) if isinstance(part, Kernel) else [part])], machine)
