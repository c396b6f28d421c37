"""Defines the kernel for a product with a packed matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from intarsia.dialects import dims, nn
from intarsia.dialects.base import require, tensor
from intarsia.dialects.cpu.kernels import Vectorized, round_up
from intarsia.dialects.dims import Dim

PackedMultiply: TypeAlias = Literal["f32", "i16", "u8_pairs", "u8_dot", "i8_dot", "i8_matrix"]
"""The multiplies of dense products, but with the weights as the unsigned side. All but `f32` quantize activations."""
AMX_STEP = 32
"""The rows, the columns and the depth that four of AMX's tiles take at once."""


class PackedMatMul(Vectorized):
    """Multiplies by a packed matrix, whose weights it unpacks in registers."""

    name = "cpu.packed_matmul"
    anchors = (nn.PackedMatMul,)
    multiply: PackedMultiply = "f32"
    tile: tuple[int, int] = (1, 4)
    """The register tile, in rows by vectors of columns, for products with more than one row."""
    block_rows: int = 1
    """The most rows of activations that are packed at once."""
    amx_from: int = 0
    """Products with this many rows or more use bfloat16 on AMX, if the system permits it. With 0, none do."""

    @property
    def anchor(self) -> nn.PackedMatMul:
        return self.find(nn.PackedMatMul)

    @property
    def rows(self) -> Dim:
        return dims.product(tensor(self.anchor.x).shape[:-1])

    @property
    def depth(self) -> int:
        """The length of a row in elements, including its padding."""
        return self.anchor.depth if self.anchor.bits <= 8 else round_up(self.anchor.depth, 32)

    @property
    def row_bytes(self) -> int:
        """The stride of a packed row. A quantized row holds its integers, and at most a scale and a sum per 16 of
        them."""
        if self.multiply == "f32":
            return round_up(4 * self.depth, 64) | 64  # An odd number of lines spreads the rows over the cache's sets.
        return round_up(self.depth * (2 if self.multiply == "i16" else 1) + self.depth // 2, 64) | 64

    def buffers(self) -> Mapping[str, int]:
        floats = {} if self.multiply == "f32" else {"floats": 4 * self.depth}
        rows = max(self.block_rows, 2) * self.row_bytes
        if not self.amx_from:
            return floats | {"rows": rows}
        tiles = round_up(self.block_rows, AMX_STEP) * 2 * self.depth
        return floats | {"rows": max(rows, tiles), "unpacked": AMX_STEP * 2 * self.depth}

    def check(self) -> None:
        super().check()
        op, (height, vectors) = self.anchor, self.tile
        require(0 < height <= 8 and vectors * self.lanes in (16, 32), "its tile is up to 8 rows of 16 or 32 columns")
        require(self.block_rows > 0 and self.block_rows % height == 0, "a block is a whole number of tiles")
        require(self.multiply == "f32" or (op.may_round and op.bits <= 8), "this product must be done in floats")
        require(self.multiply != "u8_pairs" or op.bits == 4, "pairs of 8-bit codes would saturate")
        suits_amx = self.multiply != "f32" and (self.lanes, vectors) == (16, 2) and self.depth % AMX_STEP == 0
        require(not self.amx_from or suits_amx, "AMX takes rounded rows, 32 columns at a time and 32 deep")
