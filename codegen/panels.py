"""The order in which native code stores a packed matrix. Every kernel and instruction set reads the same bytes.

Rows are taken 16 at a time, as a panel, and a panel is a list of records, one for each block. So a product with one
row of activations reads the whole matrix from start to end. A record holds, for the 16 rows side by side:

    their scales, then their zeros if there are any, then a 32-bit word of codes at a time

A word holds four codes of 8 bits, or eight of 4 bits: the first four in the low halves of its bytes, and the next four
in the high halves. A matrix of floats has no scales, and takes one float at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import U8, Array

PANEL = 16
_PADDED_ROWS = 2 * PANEL
"""The widest tile reads two panels at once."""
_FLOAT_BLOCK = 32


@dataclass(frozen=True)
class Panels:
    """The layout of a record, as `packed_format` in packed.h has it. Each part's size is in bytes for one row."""

    bits: int
    block: int
    blocks: int
    scale_bytes: int = 0
    zero_bytes: int = 0

    @staticmethod
    def of(op: nn.Packed) -> Panels:
        if op.bits > 8:
            return Panels(op.bits, _FLOAT_BLOCK, -(-op.depth // _FLOAT_BLOCK))
        return Panels(op.bits, op.block, op.depth // op.block, *(tensor(v).dtype.itemsize for v in op.weights[1:]))

    @property
    def record_bytes(self) -> int:
        return PANEL * (self.scale_bytes + self.zero_bytes + self.block * self.bits // 8)

    @property
    def panel_bytes(self) -> int:
        return self.blocks * self.record_bytes

    def pack(self, matrix: nn.PackedMatrix) -> Array:
        rows = len(matrix.codes)
        packed = np.zeros((dims.ceil_div(rows, _PADDED_ROWS) * 2, self.blocks, self.record_bytes), U8)
        for start in range(0, rows, step := 64 * _PADDED_ROWS):  # A piece at a time needs little memory.
            codes, *others = (array[start : start + step] for array in matrix.arrays)
            parts = [self._side_by_side(part, part.dtype) for part in others] + [self._words(codes)]
            packed[start // PANEL :][: len(parts[0])] = np.concatenate(parts, -1)
        return packed.ravel()

    def _words(self, codes: Array) -> Array:
        if self.bits > 8:
            padded = np.pad(codes, [(0, 0), (0, self.blocks * self.block - codes.shape[1])])
            return self._side_by_side(padded, codes.dtype)
        words = np.ascontiguousarray(codes).view("<u4")
        if self.bits == 4:  # Two exchanges take the nibbles 0 1 2 3 4 5 6 7 to 0 4 1 5 2 6 3 7.
            for shift, mask in ((8, 0x0000FF00), (4, 0x00F000F0)):
                moved = (words ^ words >> shift) & mask
                words = words ^ moved ^ moved << shift
        return self._side_by_side(words, words.dtype)

    def _side_by_side(self, items: Array, dtype: np.dtype[np.generic]) -> Array:
        """Takes [rows, blocks * n] to the bytes of [panels, blocks, n, 16]."""
        items = np.pad(items, [(0, -len(items) % PANEL), (0, 0)])
        grouped = items.reshape(-1, PANEL, self.blocks, items.shape[1] // self.blocks).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(grouped, dtype).reshape(len(grouped), self.blocks, -1).view(U8)

    # Each offset counts items of the part's own type, from the start of the matrix.

    def scale_offset(self, panel: Dim, lane: Dim, block: Dim) -> Dim:
        return (panel * self.blocks + block) * (self.record_bytes // self.scale_bytes) + lane

    def zero_offset(self, panel: Dim, lane: Dim, block: Dim) -> Dim:
        start = PANEL * self.scale_bytes // self.zero_bytes
        return (panel * self.blocks + block) * (self.record_bytes // self.zero_bytes) + start + lane

    def code_offset(self, panel: Dim, lane: Dim, block: Dim, k: Dim) -> Dim:
        """Returns the offset of the byte, or the float, that holds element `k` of a block."""
        if self.bits > 8:
            return ((panel * self.blocks + block) * self.block + k) * PANEL + lane
        start = (panel * self.blocks + block) * self.record_bytes + PANEL * (self.scale_bytes + self.zero_bytes)
        return start + (k // (32 // self.bits) * PANEL + lane) * 4 + k % 4
