"""Gives a vector kernel its scratch, and decides whether it may work in place."""

from __future__ import annotations

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dataflow import users


def allot_memory(kernel: cpu.Vectorized) -> None:
    """Sets a kernel's `scratch`, and lets it overwrite an operand that it reads only where it is about to write."""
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
