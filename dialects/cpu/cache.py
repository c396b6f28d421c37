"""Defines the kernel for attention over a cache."""

from __future__ import annotations

from collections.abc import Mapping

from intarsia.dialects import dims, nn
from intarsia.dialects.base import require, tensor
from intarsia.dialects.cpu.kernels import Vectorized, round_up
from intarsia.dialects.kernel import computed

# These must match the constants in codegen/cpu/include/cache_attention.h.
QUERY_VECTORS, KEY_BLOCK, MOST_PARTIALS = 3, 32, 32
MOST_TILE_HEADS = MOST_TILE_VECTORS = 4


class AttendCache(Vectorized):
    """Attends to keys and values in place. With few queries the lanes run along a row, and with many across queries."""

    name = "cpu.cache_attention"
    anchors = (nn.CacheAttention,)
    few_queries: int = 1
    """A group with up to this many queries takes the path for few queries."""
    few_tile: tuple[int, int] = (1, 1)
    """The register tile of the path for few queries, in heads by vectors of the result."""
    many_rows: int = 4
    """The cache rows that the path for many queries multiplies at once."""

    @property
    def anchor(self) -> nn.CacheAttention:
        return self.find(nn.CacheAttention)

    @property
    def may_have_many(self) -> bool:
        return dims.upper(tensor(self.anchor.query).shape[1]) * self.anchor.group_size > self.few_queries

    def buffers(self) -> Mapping[str, int]:
        op = self.anchor
        rows, depth, width = (round_up(size, self.lanes) for size in (*tensor(op.keys).shape[2:], op.tensor.shape[3]))
        few = self.few_tile[0] * (depth + rows)
        many = QUERY_VECTORS * self.lanes * (depth + width + 4 + KEY_BLOCK) + KEY_BLOCK * max(depth, width)
        partials = MOST_PARTIALS * op.group_size * (width + 2 * self.lanes)
        return {"task": 4 * max(few, many * self.may_have_many), "partials": 4 * partials}

    def check(self) -> None:
        require(self.lanes in (4, 8, 16) and len(computed(self)) == 1, "it has 4, 8 or 16 lanes, and one op")
        heads, vectors = self.few_tile
        fits = 0 < heads <= MOST_TILE_HEADS and 0 < vectors <= MOST_TILE_VECTORS and self.many_rows in (4, 8)
        require(fits, "its tiles fit the registers")
