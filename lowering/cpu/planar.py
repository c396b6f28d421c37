"""Schedules `cpu.planar`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.planar import ring_bytes, suits_planar
from intarsia.lowering.vector.machine import L1_BYTES, L2_BYTES, Machine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles

_MOST_FILLED = 0.75
"""If the output channels fill more of a vector than this, a planar kernel gains too little."""
_MOST_VECTORS = 4
_WIDEST_STRIP = 512


def planar_convolutions(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    """Gives a schedule if the op has few output channels, and rows that are long enough to fill the lanes."""
    if not isinstance(op, nn.Conv) or dims.upper(op.tensor.shape[-1]) > _MOST_FILLED * machine.lanes:
        return
    if (
        op is not group[0]
        or cpu.is_pointwise(op)
        or not suits_planar(op)
        or dims.upper(op.tensor.shape[2]) < 2 * machine.lanes
    ):
        return
    schedule = planar(op, group, machine)
    if ring_bytes(op, schedule.parameters["strip"], machine.lanes) <= L2_BYTES:
        yield schedule


def planar(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
    images, height, width, outputs = map(dims.upper, op.tensor.shape)
    (_, down, across, channels), lanes = tensor(op.weight).static_shape, machine.lanes
    vectors = max(min((machine.registers - 2) // (outputs + 1), _MOST_VECTORS, width // lanes), 1)
    tile, overlap = vectors * lanes, op.window.spans[1] - 1
    strips = range(tile, min(cpu.round_up(width, tile), max(_WIDEST_STRIP, 8 * overlap)) + 1, tile)
    # A ring that cannot stay in L1 is made wide enough to read long contiguous runs.
    room = L1_BYTES * 3 // 4 if ring_bytes(op, tile, lanes) <= L1_BYTES * 3 // 4 else L2_BYTES // 4
    strip = max((each for each in strips if ring_bytes(op, each, lanes) <= room), default=tile)

    square = lanes * (1 + math.log2(lanes) / 2)  # A transpose costs its loads and stores, plus its shuffles.
    reading = op.strides[0] * (1 + overlap / strip) * (machine.vectors(channels) * square if channels > 1 else 1)
    loads = 0.6 * (outputs + 2 * vectors)  # Most vectors of pixels straddle two cache lines.
    summing = down * across * channels * (max(0.5 * outputs * vectors, loads, 4) + 0.2 * loads) / vectors
    each = reading + summing + square * (outputs > 1)
    cycles = images * height * dims.ceil_div(width, tile) * vectors * each
    cycles += elementwise_cycles(group, machine) * outputs / lanes
    return Schedule(cpu.Planar, cycles, {"vectors": vectors, "strip": strip})
