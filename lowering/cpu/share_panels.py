"""Gives a weight the same layout in all of a model's entries, so that the artifact stores it once."""

from __future__ import annotations

from collections import defaultdict

from xdsl.ir import Operation

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.target import Target
from intarsia.lowering.vector.machine import Machine
from intarsia.lowering.vector.memory import allot_memory


def share_panels(module: Operation, target: Target) -> None:
    """Gives all products of one weight the panel layout of the one with the most multiply-adds, as it matters most."""
    readers = defaultdict[object, list[cpu.MatMul]](list)
    for kernel in (op for op in module.walk() if isinstance(op, cpu.MatMul) and not op.packs_weights):
        weight = kernel.anchor.weight.owner
        assert isinstance(weight, nn.Constant)
        readers[weight.payload, kernel.multiply].append(kernel)
    for kernels in readers.values():
        largest = max(kernels, key=lambda kernel: dims.upper(kernel.anchor.macs))
        for kernel in (kernel for kernel in kernels if _layout(kernel) != _layout(largest)):
            vectors, kernel.padded_steps, kernel.narrow_weights = _layout(largest)
            kernel.amx = False
            tiles, most = set(Machine.of(target).tiles(kernel.multiply)), kernel.tile[0]
            fitting = (rows for rows in range(most, 0, -1) if (rows, vectors) in tiles)
            kernel.tile = next(fitting, 1), vectors
            kernel.block_rows = cpu.round_up(kernel.block_rows, kernel.tile[0])
            allot_memory(kernel)


def _layout(kernel: cpu.MatMul) -> tuple[int, int, bool]:
    return kernel.tile[1], kernel.padded_steps, kernel.narrow_weights
