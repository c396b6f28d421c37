"""Schedules attention over a cache."""

from __future__ import annotations

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.cpu.cache import MOST_TILE_HEADS, MOST_TILE_VECTORS
from intarsia.lowering.vector.machine import Machine


def attend_cache(op: nn.CacheAttention, machine: Machine) -> cpu.AttendCache:
    heads = dims.ceil_div(op.group_size, dims.ceil_div(op.group_size, MOST_TILE_HEADS))
    columns = machine.vectors(dims.upper(op.tensor.shape[3]))
    passes = dims.ceil_div(columns, min(MOST_TILE_VECTORS, (machine.registers - heads - 1) // heads))
    return cpu.AttendCache.around(
        [op],
        lanes=machine.lanes,
        fused=machine.fused,
        parallel=True,
        # A block of lanes costs the same however few queries it holds, so it pays once it is half full.
        few_queries=3 * machine.lanes // 2,
        few_tile=(heads, dims.ceil_div(columns, passes)),
        many_rows=8 if machine.registers > 27 else 4,
    )
