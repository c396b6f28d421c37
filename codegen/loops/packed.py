"""Plain loops for the ops on a packed matrix. They multiply in float32, and never round their operand."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from intarsia.codegen.panels import PANEL, Panels
from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import Array

if TYPE_CHECKING:
    from intarsia.codegen.loops.elements import Elements
    from intarsia.codegen.loops.nest import Nest, Produced


@dataclass(frozen=True)
class Reader:
    op: nn.Packed
    elements: Elements
    panels: Panels
    stored: Array

    @staticmethod
    def of(op: nn.Packed, elements: Elements) -> Reader:
        panels = Panels.of(op)
        return Reader(op, elements, panels, panels.pack(op.matrix))

    def load(self, operand: int, offset: Dim) -> str:
        dtype = tensor(self.op.weights[operand]).dtype
        return self.elements.load(self.elements.source.constant(self.stored.view(dtype)), offset, dtype)

    def unscaled(self, panel: Dim, lane: Dim, block: Dim, k: Dim) -> str:
        """Returns C for an element of the matrix, before its block's scale is applied."""
        code = self.load(0, self.panels.code_offset(panel, lane, block, k))
        if self.op.bits > 8:
            return code
        if self.op.bits == 4:
            code = f"({code} >> ({self.elements.source.index(k // 4 % 2 * 4)}) & 15)"
        if self.panels.zero_bytes:
            return f"((float){code} - {self.load(2, self.panels.zero_offset(panel, lane, block))})"
        return f"(float)({code} - {2 ** (self.op.bits - 1)})"

    def scaled(self, text: str, panel: Dim, lane: Dim, block: Dim) -> str:
        return text if self.op.bits > 8 else f"{text} * {self.load(1, self.panels.scale_offset(panel, lane, block))}"


def gather(op: nn.PackedGather, elements: Elements, index: Shape) -> str:
    reader, row = Reader.of(op, elements), elements.position(op, op.x, index[:-1], op.rows)
    place = (row // PANEL, row % PANEL, index[-1] // reader.panels.block)
    return f"({reader.scaled(reader.unscaled(*place, index[-1] % reader.panels.block), *place)})"


def matmul(op: nn.PackedMatMul, nest: Nest) -> Produced:
    source, reader, shape = nest.source, Reader.of(op, nest.elements), op.tensor.shape
    depth, length, axis = tensor(op.x).shape[-1], reader.panels.block, len(shape) - 1
    with nest.over(nest.in_strips(shape, axis, PANEL), depth * PANEL) as (*row, panel):
        strip = nest.strip(shape, (*row, panel), axis, PANEL)
        totals = strip.accumulators(op.tensor.dtype, "0")
        with source.loop(0, dims.ceil_div(depth, length)) as block:
            sums = strip.accumulators(op.tensor.dtype, "0")
            with source.loop(0, source.let(dims.minimum(length, depth - block * length))) as k:
                x = nest.elements.at(op.x, (*row, block * length + k))
                with source.loop(0, PANEL) as lane:
                    source.line(f"{sums}[{source.index(lane)}] += {x} * {reader.unscaled(panel, lane, block, k)};")
            with source.loop(0, PANEL) as lane:
                scaled = reader.scaled(f"{sums}[{source.index(lane)}]", panel, lane, block)
                source.line(f"{totals}[{source.index(lane)}] += {scaled};")
        with strip.lanes(totals) as (index, total):
            yield index, total
