"""How a product's rows are cut into blocks and shared between threads, and what waiting for its weights costs."""

from __future__ import annotations

from intarsia.dialects import dims
from intarsia.lowering.vector.machine import FAR_BYTES_PER_CYCLE


def even_blocks(rows: int, row_bytes: int, tile: tuple[int, int], block_bytes: int) -> int:
    """Returns the rows in a block, such that blocks are about equal and no larger than `block_bytes`."""
    tiles = dims.ceil_div(rows, tile[0])
    blocks = dims.ceil_div(tiles, max(block_bytes // (row_bytes * tile[0]), 1))
    return dims.ceil_div(tiles, blocks) * tile[0]


def overlapped(cycles: float, weight_bytes: int) -> float:
    """Returns the cycles of a product whose weights miss the cache. Prefetching hides only part of the wait."""
    shorter, longer = sorted((cycles, weight_bytes / FAR_BYTES_PER_CYCLE))
    return longer + shorter / 4


def split_of(rows: int, tile: tuple[int, int], cycles: float, weight_bytes: int) -> str:
    """Chooses whether threads split rows or columns.

    A thread that keeps its rows finds them in its own cache from layer to layer, but has to read every weight.
    """
    tiles = dims.ceil_div(rows, tile[0])
    is_even = rows / 2 >= 0.9 * (rows - tiles // 2 * tile[0])
    return "rows" if is_even and cycles / 2 >= weight_bytes / FAR_BYTES_PER_CYCLE else "columns"
