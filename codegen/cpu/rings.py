"""Addresses and pads the ring buffers that hold rows between the stages of a chain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.codegen.guards import unproved, within
from intarsia.codegen.indexing import rejoined
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal, c_type
from intarsia.codegen.vector.buffers import TensorBuffer
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I32, DType


@dataclass(frozen=True)
class RingMemory:
    source: KernelSource
    ring: cpu.Ring
    pointer: str
    lanes: int

    @property
    def element(self) -> str:
        return c_type(self.ring.format.dtype)

    def row(self, row: Dim, may_be_outside: bool = False) -> str:
        """Returns a pointer to a row's left padding. If `may_be_outside`, a row outside the image is all padding."""
        source, ring = self.source, self.ring
        key = (self.pointer, row, may_be_outside)
        if name := source.recall(key):
            return name
        address = f"({self.element} *)({self.pointer} + ({self.slot(row, may_be_outside)}) * {ring.row_bytes})"
        return source.remember(key, source.define(f"{self.element} *", address, "row"))

    def slot(self, row: Dim, may_be_outside: bool) -> str:
        source, ring = self.source, self.ring
        slot = f"(size_t)({source.index(row)}) % {ring.rows}"
        if may_be_outside and unproved(within([row], ring.shape[1:2])):
            return f"(size_t)({source.index(row)}) < (size_t)({source.index(ring.shape[1])}) ? {slot} : {ring.rows}"
        return slot

    def window_rows(self, op: nn.Conv, row: Dim) -> list[str]:
        """Returns a pointer into each row of the window, for the first pixel of the result's `row`."""
        seen = (op.window.input_position(0, row, tap) for tap in range(op.window.kernel[0]))
        start = (self.ring.left - op.before[1]) * (1 if self.ring.planar else self.ring.pitch)
        return [f"{self.row(line, may_be_outside=True)} + {start}" for line in seen]

    def buffer(self, holds: DType) -> TensorBuffer:
        ring = self.ring

        def locate(index: Shape) -> tuple[str, Dim]:
            _, row, column, channel = index
            major, minor = (channel, ring.left + column) if ring.planar else (ring.left + column, channel)
            return self.row(row), rejoined(major * ring.pitch + minor)

        return TensorBuffer(holds, ring.format, locate, roomy=not ring.planar and ring.pitch % self.lanes == 0)

    def pad(self) -> None:
        """Writes the padding, which no stage overwrites. Addresses rise, since `fill_words` may write past its end."""
        source, ring, dtype = self.source, self.ring, self.ring.format.dtype
        word = c_literal(np.full(4 // dtype.itemsize, ring.format.fill, dtype).view(I32).item(), I32)
        pixel = ring.pitch * dtype.itemsize
        whole = ring.planar or pixel % 4 != 0
        if (ring.left or ring.right) and not whole:
            with source.loop(0, ring.rows) as row:
                for start, count in ((0, ring.left), (ring.left + ring.shape[2], ring.right)):
                    offset = source.index(row * ring.row_bytes + start * pixel)
                    source.line(f"fill_words({self.pointer} + {offset}, {word}, {count * pixel // 4});")
        first = 0 if whole else ring.rows
        if isinstance(ring.shape[2], int) or not isinstance(channels := ring.shape[3], int):
            start = first * ring.row_bytes
            source.line(f"fill_words({self.pointer} + {start}, {word}, {(ring.bytes - start) // 4});")
            return
        # A row has room for the largest width. Only this run's width is filled, plus one vector that may be read.
        used = (ring.left + ring.shape[2] + ring.right) * (dtype.itemsize if ring.planar else pixel) + 4 * self.lanes
        words = dims.ceil_div(dims.minimum(used, pixel if ring.planar else ring.row_bytes), 4)
        with source.loop(first, ring.rows + 1) as row, source.loop(0, channels if ring.planar else 1) as plane:
            offset = source.index(row * ring.row_bytes + plane * pixel)
            source.line(f"fill_words({self.pointer} + {offset}, {word}, {source.index(words)});")
