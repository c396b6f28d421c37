"""How a product's rows are cut into blocks and shared between threads, and what waiting for its weights costs."""

from __future__ import annotations

from intarsia.dialects import dims
from intarsia.lowering.vector.machine import FAR_BYTES_PER_CYCLE


def even_blocks(rows: int, row_bytes: int, tile: tuple[int, int], block_bytes: int) -> int:
    """The rows of a block. Blocks are even, and no larger than `block_bytes`."""
    tiles = dims.ceil_div(rows, tile[0])
    blocks = dims.ceil_div(tiles, max(block_bytes // (row_bytes * tile[0]), 1))
    return dims.ceil_div(tiles, blocks) * tile[0]


def overlapped(cycles: float, weight_bytes: int) -> float:
    """Gives the cycles of a product whose weights are far away. Fetching them ahead hides only part of the wait."""
    shorter, longer = sorted((cycles, weight_bytes / FAR_BYTES_PER_CYCLE))
    return longer + shorter / 4


def split_of(rows: int, tile: tuple[int, int], cycles: float, weight_bytes: int) -> str:
    """A thread that keeps to its rows finds them in its own cache, layer after layer, but reads every weight."""
    tiles = dims.ceil_div(rows, tile[0])
    is_even = rows / 2 >= 0.9 * (rows - tiles // 2 * tile[0])
    return "rows" if is_even and cycles / 2 >= weight_bytes / FAR_BYTES_PER_CYCLE else "columns"
