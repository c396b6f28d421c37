"""Schedules `cpu.winograd_1d`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op
from intarsia.dialects.cpu.row_patches import PATCH
from intarsia.dialects.cpu.winograd_1d import Patches
from intarsia.lowering.vector.machine import FAR_BYTES_PER_CYCLE, L2_BYTES, Machine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles

_FEWEST_CHANNELS = 16
_SHORTEST_SIGNAL = 512
_MOST_WEIGHT_BYTES = 6 << 20
"""Winograd about doubles the weights. That pays only on long signals, where they are small and much reused."""


def signal_winograds(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    if (patches := Patches.of(op)) is None:
        return
    signal, planes, rows = patches.signal, patches.planes, dims.upper(patches.rows)
    lines, length, columns = map(dims.upper, (signal.problem.batches, signal.problem.rows, signal.problem.columns))
    steps = patches.pieces * signal.channels
    weight_bytes = 4 * planes * steps * columns
    if signal.channels < _FEWEST_CHANNELS or length < _SHORTEST_SIGNAL or weight_bytes > _MOST_WEIGHT_BYTES:
        return
    cycles, tile = machine.best_tile("f32", rows, steps, columns, False)
    row_bytes = 4 * ((planes + PATCH) * signal.channels + planes * tile[1] * machine.lanes)
    block_bytes = L2_BYTES // 8 if weight_bytes <= L2_BYTES // 2 else L2_BYTES * 3 // 4
    block_rows = cpu.round_up(max(block_bytes // row_bytes, 4 * patches.overlap, 2 * tile[0]), patches.unit(tile[0]))
    if block_rows * row_bytes > 2 * L2_BYTES:
        return
    reading = (1 + patches.overlap / block_rows) * (PATCH * 1.5 + 4 * planes) * machine.vectors(signal.channels)
    transforms = rows * (reading + 3 * planes * machine.vectors(columns))
    cycles = lines * (max(planes * cycles, weight_bytes / FAR_BYTES_PER_CYCLE) + transforms)
    parameters = {"multiply": "f32", "tile": tile, "block_rows": block_rows}
    yield Schedule(cpu.Winograd1d, cycles + elementwise_cycles(group, machine), parameters)
