"""Products with a packed matrix, which a GPU reads in the same panels as the CPU, so that the file holds it once."""

from __future__ import annotations

from intarsia.codegen.gpu.elements import GpuElements
from intarsia.codegen.gpu.source import UINT4, GpuSource, inside
from intarsia.codegen.guards import guarded
from intarsia.codegen.loops.generator import finish, result_homes
from intarsia.codegen.loops.packed import Reader
from intarsia.codegen.panels import PANEL
from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.dims import Dim
from intarsia.dialects.gpu import QUAD


class Unpacker:
    """Reads four neighbouring rows of the matrix side by side, as vectors. `quad` counts rows in fours."""

    def __init__(self, op: nn.PackedMatMul, elements: GpuElements, quad: Dim) -> None:
        self.bits, self.elements, self.source, self.reader = op.bits, elements, elements.source, Reader.of(op, elements)
        self.panels, self.panel, self.lane = self.reader.panels, quad // (PANEL // QUAD), quad % (PANEL // QUAD) * QUAD
        self.codes_in_word = 32 // op.bits if op.bits <= 8 else QUAD

    def at(self, term: Dim) -> str:
        block, k = self.source.unravel(term, (self.panels.blocks, self.panels.block))
        word, code = self.source.unravel(k, (self.panels.block // self.codes_in_word, self.codes_in_word))
        return self.scaled(self.unscaled(block, word, code, self.zeros(block)), block)

    def zeros(self, block: Dim) -> str:
        if not self.panels.zero_bytes:
            return f"{2 ** (self.bits - 1)}.0f"
        return self.source.define("float4", self._lanes(2, self.panels.zero_offset(self.panel, self.lane, block)))

    def unscaled(self, block: Dim, word: Dim, code: Dim, zeros: str) -> str:
        first = self.panels.code_offset(
            self.panel, self.lane, block, word * self.codes_in_word + code * (self.bits > 8)
        )
        if self.bits > 8:
            return self._lanes(0, first)
        words = self.elements.load_wide(self.source.constant(self.reader.stored), first // UINT4.itemsize, UINT4)
        shift = self.source.index(code % 4 * 8 + code // 4 * 4)
        return f"(inta_to_float4({words} >> (uint32_t)({shift}) & {2**self.bits - 1}u) - {zeros})"

    def scaled(self, text: str, block: Dim) -> str:
        if self.bits > 8:
            return text
        return f"{text} * {self._lanes(1, self.panels.scale_offset(self.panel, self.lane, block))}"

    def _lanes(self, operand: int, first: Dim) -> str:
        return f"inta_float4({', '.join(f'(float){self.reader.load(operand, first + n)}' for n in range(QUAD))})"


def few_rows(kernel: gpu.Packed, source: GpuSource) -> None:
    """Multiplies a few rows, which is bound by memory. An item takes four matrix rows, over a share of the blocks."""
    elements, op, product, shares = GpuElements(source), kernel.multiplying, kernel.product, kernel.shares
    assert isinstance(op, nn.PackedMatMul)
    width, quads = gpu.PLAIN_GROUP // shares, dims.ceil_div(product.columns, QUAD)
    (number, row), item = source.in_groups((dims.ceil_div(quads, width), product.rows), gpu.PLAIN_GROUP)
    (share, quad), row_index = source.unravel(item, (shares, width)), source.unravel(row, op.tensor.shape[:-1])
    total, matrix = source.variable("float4", "0"), Unpacker(op, elements, number * width + quad)
    length, codes = matrix.panels.block, matrix.codes_in_word
    with (
        source.where((number * width + quad,), (quads,)),
        source.loop(share, dims.ceil_div(product.terms, length), shares) as block,
    ):
        sums, zeros = source.variable("float4", "0"), matrix.zeros(block)
        with source.loop(0, length // codes) as word:
            for code in range(codes):
                term = block * length + word * codes + code
                bounds = inside((term,), (product.terms,))
                x = guarded(source, bounds, "float", lambda: elements.at(op.x, (*row_index, term)), "0")  # noqa: B023
                source.line(f"{sums} = inta_mad4({x}, {matrix.unscaled(block, word, code, zeros)}, {sums});")
        source.line(f"{total} += {matrix.scaled(sums, block)};")
    totals = source.local_array("float4", source.group)
    source.line(f"{totals}[{source.index(item)}] = {total};")
    source.barrier()
    with source.shared_loop(item, width * QUAD) as (_, place):
        (quad, lane), column = source.unravel(place, (width, QUAD)), number * width * QUAD + place
        with source.where((column,), (product.columns,)):
            total = source.variable("float", "0")
            with source.loop(0, shares) as share:
                source.line(
                    f"{total} += inta_lane_f32({totals}[{source.index(share * width + quad)}], {source.index(lane)});"
                )
            finish(kernel.stage, elements, (*row_index, column), total, result_homes(source))
