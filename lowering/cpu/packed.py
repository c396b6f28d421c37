"""Schedules a product with a packed matrix."""

from __future__ import annotations

import typing
from collections.abc import Sequence

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.packed import AMX_STEP
from intarsia.lowering.vector.machine import FAR_BYTES_PER_CYCLE, Machine, WasmMachine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles

_BLOCK_ROWS = 132
"""Each block of rows unpacks all the weights again, so blocks are large. A 256-token prompt still has two."""
_LEAST_AMX_ROWS = 16
"""Unpacking the weights for AMX takes about as long as multiplying them with this many rows in registers."""
_AMX_BLOCK_ROWS, _AMX_BLOCK_BYTES = 288, 1 << 20
"""A block of rows in bfloat16 may fill half of L2."""


def packed_product(op: nn.PackedMatMul, group: Sequence[Op], machine: Machine) -> Schedule:
    multiply, rows = _multiply(op, machine), dims.upper(dims.product(tensor(op.x).shape[:-1]))
    tiles = dims.ceil_div(rows, _height(machine))
    height = dims.ceil_div(rows, tiles) if tiles <= 2 else _height(machine)
    has_amx = machine.has_amx and multiply != "f32" and op.depth % AMX_STEP == 0 and rows >= _LEAST_AMX_ROWS
    block = min(max(_AMX_BLOCK_BYTES // (2 * op.depth), 2 * AMX_STEP), _AMX_BLOCK_ROWS) if has_amx else _BLOCK_ROWS
    parameters = {
        "multiply": multiply,
        "tile": (height, max(machine.vectors(16), 2)),
        "block_rows": min(tiles, block // height) * height,
        "amx_from": _LEAST_AMX_ROWS * has_amx,
    }
    multiplying = dims.upper(op.macs) / machine.lanes / (2 if multiply == "f32" else 6)
    reading = sum(tensor(value).max_bytes for value in op.weights) / FAR_BYTES_PER_CYCLE
    return Schedule(cpu.PackedMatMul, max(multiplying, reading) + elementwise_cycles(group, machine), parameters)


def _multiply(op: nn.PackedMatMul, machine: Machine) -> cpu.PackedMultiply:
    if op.bits > 8 or not op.may_round:
        return "f32"
    if isinstance(machine, WasmMachine):  # Relaxed SIMD's dot product is exact only for codes under 128.
        return "u8_pairs" if machine.byte_multiply and op.bits == 4 else "i16"
    usable = [*typing.get_args(cpu.PackedMultiply)]
    if op.bits == 8:
        usable.remove("u8_pairs")
    return typing.cast(cpu.PackedMultiply, next((m for m in machine.byte_multiplies[::-1] if m in usable), "i16"))


def _height(machine: Machine) -> int:
    """Chooses a tile height whose integer accumulators fill at most half the registers.

    The scaled sums of each block of weights are added to a second, float tile, which may spill.
    """
    if machine.lanes == 4:
        return 4 if machine.registers > 16 else 2
    return 6 if machine.registers > 16 else 4
