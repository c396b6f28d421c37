"""Schedules `cpu.winograd`, whose filters are transformed by the compiler or else by the kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.row_patches import RowPatches
from intarsia.dialects.types import F32, I64
from intarsia.lowering.cpu.blocks import even_blocks, overlapped, split_of
from intarsia.lowering.vector.machine import L2_BYTES, Machine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles

_SMALL_WEIGHT_BYTES = 32 * 1024
"""Transformed integer weights are 3.6 times as large, so a quantized layer stores them only up to this size."""
_CROWDING = 2
"""Large stored filters cost this many times their bytes, since they also evict other weights from the cache."""
_FILTER_STEPS = 32
"""A kernel that transforms its own filters takes up to so many steps at a time."""
_FILTER_CYCLES = 4
"""It takes this long to write a transformed vector to the scratch."""
_IN_REGISTERS_CYCLES = 130
"""It takes this long to transform one step of one vector in registers, and multiply it with four patches."""
_MOST_ROW_WEIGHT_BYTES = L2_BYTES // 2
_SPREAD_CYCLES = 3
_COMBINE_CYCLES = 2
"""These are the cycles of a row's two transforms, for each vector of each plane."""


def image_winograds(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    if not isinstance(op, nn.Conv) or not cpu.suits_winograd(op):
        return
    x, columns = tensor(op.x), dims.upper(op.tensor.shape[-1])
    channels, matrix, is_float = dims.upper(x.shape[-1]), cpu.centred_weights(op), x.dtype == F32
    assert matrix is not None
    if not (np.isfinite(matrix).all() if is_float else 4 * 255 * np.abs(matrix).sum(1, I64).max() < 2**31):
        return
    multiply: cpu.Multiply = "f32" if is_float else "i16"
    steps = dims.upper(cpu.Operands.of(x, multiply).steps(channels))
    may_grow = not machine.prefers_size and (is_float or matrix.size <= _SMALL_WEIGHT_BYTES)
    is_large = 4 * tensor(op.weight).max_bytes > L2_BYTES  # Smaller filters are stored wherever they may be.
    for patch in (2, 4) if is_float else (2,):
        planes, rows = (patch + 2) ** 2, dims.upper(dims.product(cpu.patch_grid(op, patch)))
        grown_bytes = planes * steps * 4 * columns
        around = (
            rows
            * planes
            * (4.5 if machine.lanes == 16 else 3.5)
            * (machine.vectors(channels) + machine.vectors(columns))
        )
        for cycles, parameters in _products(machine, multiply, patch, rows, steps, columns):
            is_stored = "filter_steps" not in parameters
            if is_stored == may_grow or (is_large and not is_stored):
                read_bytes = grown_bytes * (_CROWDING if is_large else 1) if is_stored else tensor(op.weight).max_bytes
                cycles = overlapped(cycles, read_bytes)
                split = split_of(rows, parameters["tile"], cycles + around, grown_bytes)
                parameters |= {"multiply": multiply, "patch": patch, "split": split}
                yield Schedule(cpu.Winograd, cycles + around + elementwise_cycles(group, machine), parameters)


def row_winograds(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    """Schedules a stage of a chain. This suits wide or strided windows, and few channels, which 2-D patches do not."""
    if (patches := RowPatches.of(op)) is None:
        return
    (images, height, _, columns), down = map(dims.upper, op.tensor.shape), op.window.kernel[0]
    planes, depth = len(patches.depths), patches.depths[0]
    if 4 * down * sum(patches.depths) * columns > _MOST_ROW_WEIGHT_BYTES:
        return
    cycles, tile = machine.best_tile("f32", patches.count, down * depth, columns, False)
    spreading = _SPREAD_CYCLES * op.strides[0] * machine.vectors(depth)
    around = patches.count * planes * (spreading + _COMBINE_CYCLES * machine.vectors(columns))
    cycles = images * height * (cycles * sum(patches.depths) / depth + around + 60)
    parameters = {"multiply": "f32", "tile": tile, "winograd": True}
    yield Schedule(cpu.Conv, cycles + elementwise_cycles(group, machine), parameters)


def _products(
    machine: Machine, multiply: cpu.Multiply, patch: int, rows: int, steps: int, columns: int
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Gives the cycles and parameters with stored filters, with filters in the scratch, and with them in registers."""
    planes, vectors = (patch + 2) ** 2, machine.vectors(columns)
    grown_bytes, at_once = planes * steps * 4 * columns, dims.ceil_div(steps, dims.ceil_div(steps, _FILTER_STEPS))
    block_bytes = L2_BYTES // 8 if grown_bytes <= L2_BYTES // 2 else max(L2_BYTES // 2, grown_bytes // 2)

    def blocked(tile: tuple[int, int], block_bytes: int) -> dict[str, Any]:
        row_bytes = planes * 4 * (steps + tile[1] * machine.lanes)
        return {"tile": tile, "block_rows": even_blocks(rows, row_bytes, tile, block_bytes)}

    cycles, tile = machine.best_tile(multiply, rows, steps, columns, False)
    yield planes * cycles, blocked(tile, block_bytes)

    # Each block transforms all the filters again, and adds to its sums in memory.
    cycles, tile = machine.best_tile(multiply, rows, at_once, columns, False)
    parameters = blocked(tile, max(block_bytes, L2_BYTES)) | {"filter_steps": at_once}
    transforms = _FILTER_CYCLES * dims.ceil_div(rows, parameters["block_rows"]) + rows / at_once
    yield planes * steps * (cycles / at_once + vectors * transforms), parameters

    if patch == 4 and machine.lanes == 16:
        parameters = blocked((min(rows, 4), 1), L2_BYTES) | {
            "filter_steps": min(2 * at_once, steps),
            "in_registers": True,
        }
        yield _IN_REGISTERS_CYCLES * steps * vectors * dims.ceil_div(rows, 4), parameters
