"""Defines Winograd convolution for long signals, whose convolutions are most of a vocoder's work."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import require
from intarsia.dialects.cpu.kernels import CACHE_LINE, Tiled, round_up
from intarsia.dialects.cpu.row_patches import MOST_TAPS, PATCH
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32


@dataclass(frozen=True)
class Patches:
    """Cuts a signal into patches of four outputs, spaced by the dilation. A patch is one row of a product.

    A window of over five taps is cut into pieces of four. Piece n reads the transformed input of the patch n further
    on, so no input is transformed twice.
    """

    signal: Signal

    @staticmethod
    def of(op: nn.Conv | nn.MatMul) -> Patches | None:
        signal, weight = Signal.of(op), nn.constant_of(op.weight)
        if signal is None or weight is None or signal.stride != 1 or signal.taps < 2:
            return None
        is_dense = isinstance(op, nn.Conv) and op.groups == 1 and op.tensor.dtype == F32
        return Patches(signal) if is_dense and np.isfinite(weight).all() else None

    @property
    def piece(self) -> int:
        """The taps in one piece of the window."""
        return self.signal.taps if self.signal.taps <= MOST_TAPS else PATCH

    @property
    def pieces(self) -> int:
        return dims.ceil_div(self.signal.taps, self.piece)

    @property
    def planes(self) -> int:
        """The number of inputs of a patch, which is also the number of multiplications for each piece."""
        return PATCH + self.piece - 1

    @property
    def rows(self) -> Dim:
        """The number of patches in one line."""
        return dims.ceil_div(self.signal.problem.rows, PATCH * self.signal.dilation) * self.signal.dilation

    @property
    def overlap(self) -> int:
        """The patches beyond a block that its later pieces read."""
        return (self.pieces - 1) * self.signal.dilation

    def start(self, row: Dim) -> Dim:
        """Returns a patch's first position."""
        return row + (PATCH - 1) * self.signal.dilation * (row // self.signal.dilation)

    def reach(self, rows: Dim) -> Dim:
        """Returns the input positions that this many patches read, if they start and end at multiples of the
        dilation."""
        return PATCH * (rows + self.overlap) + (self.piece - 1) * self.signal.dilation

    def unit(self, tile_rows: int) -> int:
        """Returns the fewest patches that fill whole tiles, and whose outputs have no gaps."""
        return math.lcm(tile_rows, self.signal.dilation)


class Winograd1d(Tiled):
    """Computes a 1-D convolution with `taps` + 3 multiplications for four outputs, instead of `taps` each."""

    name = "cpu.winograd_1d"
    anchors = (nn.Conv,)
    slides: ClassVar[bool] = True
    block_rows: int = 1
    """The patches that are transformed at once, before they are rounded up to whole units."""

    @property
    def patches(self) -> Patches:
        patches = Patches.of(self.find(nn.Conv))
        require(patches, "it takes a dense float convolution of stride 1, along one axis")
        assert patches is not None
        return patches

    def layout(self, patches: Patches) -> tuple[int, int, int, int]:
        """Returns the patches in a block, then the floats in one position, a plane of inputs and a plane of sums.

        A plane is an odd number of cache lines, which spreads the planes over the cache's sets.
        """
        rows, line = round_up(self.block_rows, patches.unit(self.tile[0])), CACHE_LINE // 4
        position = round_up(patches.signal.channels, self.lanes)
        inputs, sums = (
            round_up(size, line) | line for size in ((rows + patches.overlap) * position, rows * self.panel)
        )
        return rows, position, inputs, sums

    def buffers(self) -> Mapping[str, int]:
        rows, position, inputs, sums = self.layout(patches := self.patches)
        stretch = dims.upper(patches.reach(rows)) * position
        return {"stretch": 4 * stretch, "inputs": 4 * patches.planes * inputs, "sums": 4 * patches.planes * sums}

    def check(self) -> None:
        super().check()
        require(self.patches and self.multiply == "f32" and self.block_rows > 0, "it multiplies blocks of float32")
