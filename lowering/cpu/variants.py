"""Fits schedules to a processor with fewer or narrower registers, and leaves the layout of their weights alone.

So the instruction-set variants of an artifact, all scheduled for the best of them, share one copy of the weights.
"""

from __future__ import annotations

from xdsl.ir import Block

from intarsia.dialects import cpu, nn
from intarsia.lowering.cpu.depthwise import float_depthwise
from intarsia.lowering.cpu.packed import packed_product
from intarsia.lowering.cpu.planar import planar
from intarsia.lowering.vector.machine import Machine


def narrow(block: Block, machine: Machine) -> None:
    for kernel in (op for op in block.walk() if isinstance(op, cpu.Vectorized)):
        if isinstance(kernel, cpu.Tiled):
            kernel.amx = kernel.amx and machine.has_amx
        if isinstance(kernel, cpu.Winograd):
            kernel.in_registers = kernel.in_registers and kernel.lanes == machine.lanes
        if isinstance(kernel, cpu.Tiled) and not kernel.amx:
            rows, vectors = kernel.tile[0], kernel.panel // machine.lanes
            tiles = set(machine.tiles(kernel.multiply))
            fitting = (fewer for fewer in range(rows, 0, -1) if rows % fewer == 0 and (fewer, vectors) in tiles)
            kernel.tile = next(fitting, 1), vectors
        elif isinstance(kernel, cpu.PackedMatMul):  # Its weights have one layout under every schedule.
            for name, value in packed_product(kernel.anchor, [kernel.anchor], machine).parameters.items():
                setattr(kernel, name, value)
        elif isinstance(kernel, cpu.Planar):
            for name, value in planar(kernel.find(nn.Conv), [kernel.find(nn.Conv)], machine).parameters.items():
                setattr(kernel, name, value)
        elif isinstance(kernel, cpu.Depthwise) and kernel.multiply == "u8_dot" != machine.byte_multiply:
            _sum_in_floats(kernel, machine)
        kernel.lanes, kernel.fused, kernel.fixed_point = machine.lanes, machine.fused, machine.fixed_point


def _sum_in_floats(stage: cpu.Depthwise, machine: Machine) -> None:
    """Reschedules a VNNI depthwise stage in floats. Its weights are few, so this variant may store its own."""
    conv = stage.find(nn.Conv)
    stage.multiply, stage.vectors, stage.pixels = "f32", 1, float_depthwise(conv, [conv], machine).parameters["pixels"]
