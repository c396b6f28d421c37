"""Generates `cpu.packed_matmul`, which loops over blocks of rows, then panels of weights, then the block's tiles."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from intarsia.codegen.indexing import unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.panels import PANEL, Panels
from intarsia.codegen.vector.buffers import TensorBuffer, Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import smaller, spans
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims
from intarsia.dialects.base import tensor
from intarsia.dialects.cpu.packed import AMX_STEP
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32

_LOOKAHEAD_BYTES = 8192
"""The prefetch distance for a single row. It reaches into the next matrix, which is stored just after this one."""
_FETCHING_TILES = 8
"""This many of a block's tiles share the prefetching of the next panels."""


def generate(kernel: cpu.PackedMatMul, source: KernelSource) -> None:
    op, rows, height = kernel.anchor, kernel.rows, kernel.tile[0]
    body, panels, width = Body.of(kernel, source), Panels.of(op), kernel.tile[1] * kernel.lanes
    each, blocks = dims.ceil_div(op.rows, width), dims.ceil_div(rows, kernel.block_rows)
    tasks = begin(source, kernel, blocks * each)
    source.include("cpu/include/packed.h")
    fields = ", ".join(map(str, (*astuple(panels), kernel.row_bytes, f"PACKED_{kernel.multiply.upper()}")))
    source.line(f"const packed_format format = {{{fields}}};")
    product = _Product(body, kernel, panels, source.constant(panels.pack(op.matrix)), scratch(source, kernel))

    for block, first, last in batched(source, *tasks, each, blocks):
        columns = first * width, smaller(source, last * width, op.rows)
        if dims.lower(rows) <= 1:
            with source.block(f"if ({source.index(rows)} == 1)"):
                product.lone_row(*columns)
        if dims.upper(rows) > 1:
            with source.block("else" if dims.lower(rows) <= 1 else ""):
                # Blocks are about equal, so that threads which take whole blocks have equal work.
                tiles, parts, most = dims.ceil_div(rows, height), dims.maximum(blocks, 1), dims.upper(rows)
                top, bottom = (
                    source.let(tiles * end // parts * height, 0, most + height) for end in (block, block + 1)
                )
                product.block(top, smaller(source, bottom, rows), *columns)


@dataclass(frozen=True)
class _Product:
    body: Body
    kernel: cpu.PackedMatMul
    panels: Panels
    weights: str
    buffers: dict[str, str]

    @property
    def source(self) -> KernelSource:
        return self.body.source

    def lone_row(self, start: Dim, stop: Dim) -> None:
        """Multiplies a single row, reading the weights as one stream.

        Memory is the limit, so a second row costs nothing. 8-bit weights are more exact than 8-bit activations, so with
        them a second row carries the quantization error of the first.
        """
        refines = self.panels.bits == 8 and self.kernel.multiply not in ("f32", "i16")
        self._prepare(0, 0, refines)
        if refines:
            self.source.line(f"round_row(format, {self._row(1)}, (float *){self.buffers['floats']}, 0);")
        with self.source.loop(start, stop, PANEL) as column:
            first = self._first_panel(column)
            ahead = f"(uintptr_t){first} + {_LOOKAHEAD_BYTES}"
            totals = self._multiply(1 + refines, PANEL, 0, first, ahead, self.panels.record_bytes)
            self._finish(0, column, PANEL, *(f"{totals} + {PANEL * part}" for part in range(1 + refines)))

    def block(self, top: Dim, bottom: Dim, start: Dim, stop: Dim) -> None:
        if least := self.kernel.amx_from:
            with self.source.block(f"if ({self.source.index(self.kernel.rows)} >= {least} && has_amx(frame))"):
                self._on_amx(top, bottom, start, stop)
        with self.source.block("else" if least else ""):
            self._in_registers(top, bottom, start, stop)

    def _on_amx(self, top: Dim, bottom: Dim, start: Dim, stop: Dim) -> None:
        """Multiplies a block on AMX. The last tile's spare rows are uninitialized, and their results are not read."""
        source, rows, floats, unpacked = self.source, *(self.buffers[name] for name in ("rows", "floats", "unpacked"))
        source.include("cpu/include/packed_amx.h")
        with source.loop(top, bottom) as row:
            self._pull(row, floats)
            source.line(f"narrow_row(format, {rows}, {source.index(row - top)}, (float *){floats});")
        source.line("tile_shapes before;")
        source.line("begin_amx(&before);")
        with source.loop(start, stop, AMX_STEP) as column:
            source.line(f"unpack_panels(format, {unpacked}, {self._first_panel(column)});")
            with source.loop(top, bottom, AMX_STEP) as row:
                count, x = smaller(source, bottom - row, AMX_STEP), source.index((row - top) * 2 * self.kernel.depth)
                source.line(f"_Alignas(64) float {(totals := source.fresh('totals'))}[{AMX_STEP**2}];")
                source.line(f"multiply_tiles(format, {totals}, {source.index(count)}, {rows} + ({x}), {unpacked});")
                with source.loop(0, count) as offset:
                    self._finish(row + offset, column, AMX_STEP, f"{totals} + ({source.index(offset * AMX_STEP)})")
        source.line("end_amx(&before);")

    def _in_registers(self, top: Dim, bottom: Dim, start: Dim, stop: Dim) -> None:
        """Multiplies a block in vector registers. The last tile's spare rows repeat the last real one."""
        source, (height, vectors) = self.source, self.kernel.tile
        width = vectors * self.kernel.lanes
        with source.loop(0, source.let(dims.ceil_div(bottom - top, height) * height, 0)) as slot:
            self._prepare(source.let(dims.minimum(top + slot, bottom - 1), 0), slot)
        pace = dims.ceil_div(self.panels.record_bytes * width // PANEL, 64 * _FETCHING_TILES) * 64
        with source.loop(start, stop, width) as column:
            first = self._first_panel(column)
            with source.loop(top, bottom, height) as row:
                turn = dims.minimum((row - top) // height, _FETCHING_TILES)
                distance = self.panels.panel_bytes * width // PANEL + turn * self.panels.blocks * pace
                ahead = f"(uintptr_t){first} + ({source.index(distance)})"
                totals = self._multiply(height, width, row - top, first, ahead, pace)
                with source.loop(0, smaller(source, bottom - row, height)) as offset:
                    self._finish(row + offset, column, width, f"{totals} + ({source.index(offset * width)})")

    def _row(self, slot: Dim) -> str:
        return f"{self.buffers['rows']} + ({self.source.index(slot * self.kernel.row_bytes)})"

    def _first_panel(self, column: Dim) -> str:
        offset = self.source.index(column // PANEL * self.panels.panel_bytes)
        return self.source.define("const char *", f"(const char *){self.weights} + ({offset})")

    def _prepare(self, row: Dim, slot: Dim, keeps_rest: bool = False) -> None:
        """Copies a row into a slot of the block, and quantizes it if the multiplier takes integers.

        With `keeps_rest`, the quantization error is left in the `floats` buffer.
        """
        self._pull(row, floats := self.buffers.get("floats") or self.source.define("char *", self._row(slot)))
        if "floats" in self.buffers:
            self.source.line(f"round_row(format, {self._row(slot)}, (float *){floats}, {keeps_rest:d});")

    def _pull(self, row: Dim, floats: str) -> None:
        """Computes a row through the ops that were fused before the product, and pads it with zeros."""
        source, x = self.source, self.kernel.anchor.x
        *leading, depth = tensor(x).shape
        line, place = TensorBuffer.matrix(floats, 0, F32, cpu.Operands(F32)), source.unravel(row, leading)
        for position, count in spans(source, 0, depth, depth, self.kernel.lanes):
            lanes = self.body.lanes(count)
            lanes.store(line, (0, position + lanes.lane), lanes.at(x, (*place, position + lanes.lane)))
        if padding := self.kernel.depth - depth:
            source.line(f"fill_words((float *){floats} + {depth}, 0, {padding});")

    def _multiply(self, height: int, width: int, slot: Dim, first: str, ahead: str, pace: int) -> str:
        self.source.line(f"float {(totals := self.source.fresh('totals'))}[{height * width}];")
        shape = f"{height}, {width // self.kernel.lanes}"
        self.source.line(f"multiply_packed(format, {totals}, {shape}, {self._row(slot)}, {first}, {ahead}, {pace});")
        return totals

    def _finish(self, row: Dim, column: Dim, width: int, *parts: str) -> None:
        """Runs the epilogue on one row of a tile, whose values are the sum of the float arrays at `parts`."""
        source, op, step = self.source, self.kernel.anchor, self.kernel.lanes
        count = width if op.rows % width == 0 else smaller(source, op.rows - column, width)
        with source.loop(0, count, step) as offset:
            lanes = self.body.lanes(step if op.rows % step == 0 else smaller(source, count - offset, step))
            total = " + ".join(f"load_float32({part} + ({source.index(offset)}), LANES)" for part in parts)
            lanes.finish((*unravel(row, op.tensor.shape[:-1]), column + offset + lanes.lane), op.value, Vector(total))
