"""Matrix products and convolutions, tiled in local memory.

A tile holds a vector for each slot of terms and each four places. A slot is one term, or four bytes in a word.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from intarsia.codegen.gpu.elements import GpuElements
from intarsia.codegen.gpu.factors import Factor, sides_of
from intarsia.codegen.gpu.packed import Unpacker, few_rows
from intarsia.codegen.gpu.source import FLOAT4, LANES, UINT2, UINT4, GpuSource, Launches, inside
from intarsia.codegen.guards import guarded, unproved
from intarsia.codegen.indexing import ravel
from intarsia.codegen.loops.arithmetic import centred
from intarsia.codegen.loops.generator import finish, result_homes
from intarsia.codegen.loops.products import biased
from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.gpu import QUAD
from intarsia.dialects.types import F16, F32, I8, I32, I64, U8, U32, Array

_EACH_BYTE = 0x01010101
_MULTIPLY_ADDS = {"floats": "inta_mad4({}, {}, {})", "bytes": "inta_add_dots({}, {}, {})", "integers": "{} * {} + {}"}


def gemm_kernel(kernel: gpu.Gemm, launches: Launches) -> None:
    _Gemm(kernel, launches.add()).write()


def packed_kernel(kernel: gpu.Packed, launches: Launches) -> None:
    for is_few, source in launches.by_count(kernel.product.rows, kernel.few_rows):
        if is_few:
            few_rows(kernel, source)
        else:
            _Gemm(kernel, source).write()


class _Gemm:
    def __init__(self, kernel: gpu.Gemm, source: GpuSource) -> None:
        self.kernel, self.source, self.elements, self.stage = kernel, source, GpuElements(source), kernel.stage
        self.op, self.product, (rows, columns) = kernel.multiplying, kernel.product, kernel.tile
        self.is_float, self.is_bytes = self.op.tensor.dtype.kind == "f", self.product.slot > 1
        self.scalar, self.vector = ("float", "float4") if self.is_float else ("uint32_t", "uint4")
        self.steps = dims.ceil_div(self.product.terms, kernel.depth * self.product.slot)
        grid, self.item = source.in_groups(self.product.grid(kernel.tile), kernel.group)
        self.corner, self.sides = grid[-2:], sides_of(self.op, source, grid[:-2])
        self.memory, self.used = source.fresh("l"), 0
        self.left = _Tile(self, self.sides.left, rows, self.product.rows, self.corner[0])
        kind = _PackedTile if isinstance(self.op, nn.PackedMatMul) else _Tile
        self.right = kind(self, self.sides.right, columns, self.product.columns, self.corner[1])
        source.local_arrays.append((self.memory, self.vector, max(self.used, kernel.group * QUAD)))
        self.block = source.unravel(self.item, (kernel.splits, rows // QUAD, columns // QUAD))
        self.sums = [source.variable(self.vector, "0") for _ in range(QUAD)]

    def write(self) -> None:
        """Writes the main loop. Each step's loads are issued before the previous step's arithmetic, to hide latency."""
        source, steps = self.source, self.steps
        row_sums = source.variable("uint4", "0") if self.is_bytes and self.right.zero else None
        with source.loop(0, steps + 1) as step:
            with source.where((step,), (steps,)):
                self.left.fetch(step)
                self.right.fetch(step)
            with source.where((step - 1,), (steps,)):
                self._multiply(row_sums)
            source.barrier()
            with source.where((step,), (steps,)):
                self.left.keep()
                self.right.keep()
            source.barrier()
        for lane, total in zip(LANES, self.sums) if row_sums else ():
            source.line(f"{total} -= {row_sums}.{lane} * {self.right.zero % 2**32}u;")
        self._finish()

    def _multiply(self, row_sums: str | None) -> None:
        """Accumulates one step. Floats are always summed in float32. Integers are unsigned, so that they may wrap."""
        source, kernel, (split, row, column) = self.source, self.kernel, self.block
        form = _MULTIPLY_ADDS["floats" if self.is_float else "bytes" if self.is_bytes else "integers"]
        with source.loop(0, kernel.depth // kernel.splits) as turn:
            left = source.define(self.vector, self.left.read(turn * kernel.splits + split, row))
            right = source.define(self.vector, self.right.read(turn * kernel.splits + split, column))
            for lane, total in zip(LANES, self.sums):
                source.line(f"{total} = {form.format(f'{left}.{lane}', right, total)};")
            if row_sums:
                source.line(f"{row_sums} = inta_add_dots({_EACH_BYTE}u, {left}, {row_sums});")

    def _finish(self) -> None:
        """Adds up the splits' partial sums in local memory, and runs the epilogue in the order of the result."""
        source, kernel, (split, row, column) = self.source, self.kernel, self.block
        shape = (kernel.tile[0], kernel.tile[1] // QUAD)
        for line, total in enumerate(self.sums):
            quad = ravel((split, row * QUAD + line, column), (kernel.splits, *shape))
            source.line(f"{self.memory}[{source.index(quad)}] = {total};")
        source.barrier()
        with source.shared_loop(self.item, dims.product(shape)) as (_, number):
            total, (down, across) = source.variable(self.vector, "0"), source.unravel(number, shape)
            with source.loop(0, kernel.splits) as share:
                source.line(f"{total} += {self.memory}[{source.index(share * dims.product(shape) + number)}];")
            with self.elements.whole_words(self._stores_whole_quads()), source.loop(0, QUAD) as lane:
                place = (self.corner[0] * kernel.tile[0] + down, self.corner[1] * kernel.tile[1] + across * QUAD + lane)
                with source.where(place, (self.product.rows, self.product.columns)):
                    self._finish_one(
                        f"inta_lane_{'f' if self.is_float else 'u'}32({total}, {source.index(lane)})", *place
                    )

    def _stores_whole_quads(self) -> bool:
        op = self.op
        has_adjacent_columns = not isinstance(op, nn.Conv) or op.is_channels_last == gpu.has_pixel_rows(op)
        return has_adjacent_columns and self.product.columns % QUAD == 0 and gpu.keeps_order(self.stage)

    def _finish_one(self, total: str, row: Dim, column: Dim) -> None:
        index, channel = self.sides.result(row, column)
        if self.is_bytes and self.left.zero:
            corrections = (-self.left.zero * self.right.column_sums()).astype(U32)
            total = f"({total} + {self.elements.lookup(corrections, (self.sides.right.matrix, column))})"
        if not isinstance(self.op, nn.PackedMatMul):
            total, dtype = (total, F32) if self.is_float else (f"(int32_t){total}", I32)
            total = biased(self.op, self.elements, total, dtype, channel)
        finish(self.stage, self.elements, index, total, result_homes(self.source))


class _Tile:
    """One operand's tile in local memory: `depth` slots of `extent` places. It is staged through registers."""

    def __init__(self, gemm: _Gemm, factor: Factor, extent: int, places: Dim, number: Dim) -> None:
        self.gemm, self.factor, self.extent, self.places, self.number = gemm, factor, extent, places, number
        source, self.of, self.shape = gemm.source, tensor(factor.value), (gemm.kernel.depth, extent // QUAD)
        self.stride = extent // QUAD + 1  # The padding puts a place's terms in different banks.
        self.is_half = gemm.kernel.half and factor.weights is not None
        self.zero = int(self.of.zeros.flat[0]) - 128 * (self.of.dtype == U8) if gemm.is_bytes else 0
        """The zero point, once unsigned bytes have been made signed."""
        kind, length = "inta_narrow4" if self.is_half else gemm.vector, gemm.kernel.depth * self.stride
        self.array, self.start = (source.local_array(kind, length), 0) if self.is_half else (gemm.memory, gemm.used)
        gemm.used += 0 if self.is_half else length
        self.count, self.registers = self.shape[0] * self.shape[1], source.fresh()
        source.line(f"{kind} {self.registers}[{dims.ceil_div(self.count, source.group)}];")

    def fetch(self, step: Dim) -> None:
        source = self.gemm.source
        with source.shared_loop(self.gemm.item, self.count) as (turn, number):
            source.line(f"{self.registers}[{source.index(turn)}] = {self._load(step, number)};")

    def keep(self) -> None:
        source = self.gemm.source
        with source.shared_loop(self.gemm.item, self.count) as (turn, number):
            source.line(f"{self._home(*self._vector_of(number))} = {self.registers}[{source.index(turn)}];")

    def read(self, slot: Dim, quad: Dim) -> str:
        return f"inta_widen({self._home(slot, quad)})" if self.is_half else self._home(slot, quad)

    def column_sums(self) -> Array:
        """Sums a constant's bytes, less their zero point, by matrix and place. Padding counts, as it is multiplied."""
        return np.asarray((self._padded().astype(I64) - self.zero).sum(1))

    def _home(self, slot: Dim, quad: Dim) -> str:
        return f"{self.array}[{self.gemm.source.index(self.start + slot * self.stride + quad)}]"

    def _vector_of(self, number: Dim) -> Shape:
        """Maps an item's number to a slot and a quad, so that neighbouring items' loads coalesce."""
        order = -1 if self.factor.has_adjacent_terms and self.factor.weights is None else 1
        return self.gemm.source.unravel(number, self.shape[::order])[::order]

    def _load(self, step: Dim, number: Dim) -> str:
        gemm, source = self.gemm, self.gemm.source
        if self.factor.weights is not None:
            tiles = self._tiles()
            vectors = source.viewed(
                source.constant(tiles), UINT2 if self.is_half else FLOAT4 if gemm.is_float else UINT4
            )
            offset = ravel((self.factor.matrix, self.number, step), tiles.shape[:3]) * self.count + number
            return f"{'inta_narrow' * self.is_half}({vectors}[{source.index(offset)}])"
        slot, quad = self._vector_of(number)
        slot, places = (
            step * gemm.kernel.depth + slot,
            [self.number * self.extent + QUAD * quad + n for n in range(QUAD)],
        )
        if gemm.is_bytes:
            words = (
                self._four([(QUAD * slot + n, place) for n in range(QUAD)], "uint32_t", self._word) for place in places
            )
            return f"inta_uint4({', '.join(words)})"
        return self._four(
            [(slot, place) for place in places], gemm.vector, lambda x: f"inta_{gemm.vector}({', '.join(x)})"
        )

    def _four(self, spots: Sequence[tuple[Dim, Dim]], kind: str, combine: Callable[[Sequence[str]], str]) -> str:
        """Loads the elements at four pairs of a term and a place. One guard serves them all, where it can."""
        gemm, source, located = self.gemm, self.gemm.source, [self.factor.locate(*spot) for spot in spots]
        limits = (gemm.product.terms, self.places)
        tests = [unproved(inside(spot, limits) + bounds) for spot, (_, bounds) in zip(spots, located)]
        loads = [partial(self._element, index) for index, _ in located]
        padding = f"({self.of.zeros.flat[0]})" if gemm.is_bytes else "0"
        if all(each == tests[0] for each in tests):
            return guarded(
                source, tests[0], kind, lambda: combine([load() for load in loads]), combine([padding] * QUAD)
            )
        return combine([guarded(source, each, gemm.scalar, load, padding) for each, load in zip(tests, loads)])

    def _element(self, index: Shape) -> str:
        gemm, value = self.gemm, self.factor.value
        is_centred = self.of.dtype.itemsize == 1 and not gemm.is_bytes
        return centred(value, gemm.elements, index) if is_centred else gemm.elements.at(value, index)

    def _word(self, texts: Sequence[str]) -> str:
        word = self.gemm.elements.word(texts, self.of.dtype)
        return f"({word} ^ {128 * _EACH_BYTE}u)" if self.of.dtype == U8 else word

    def _padded(self) -> Array:
        gemm, weights = self.gemm, self.factor.weights
        assert weights is not None
        if gemm.is_bytes:
            weights = (weights ^ 128 if weights.dtype == U8 else weights).view(I8)
        elif not gemm.is_float:
            zeros = self.of.zeros.reshape(len(weights), 1, -1) if self.of.zeros.size > 1 else self.of.zeros.flat[0]
            weights = weights.astype(I32) - np.asarray(zeros, I32)
        _, terms, places = weights.shape
        return np.pad(
            weights, ((0, 0), (0, -terms % (gemm.kernel.depth * gemm.product.slot)), (0, -places % self.extent))
        )

    def _tiles(self) -> Array:
        """Packs constant weights as whole tiles, in the order in which a work group reads them."""
        gemm, padded = self.gemm, self._padded()
        shape = (len(padded), -1, gemm.kernel.depth, gemm.product.slot, padded.shape[2] // self.extent, self.extent)
        dtype = F16 if self.is_half else F32 if gemm.is_float else padded.dtype
        return np.ascontiguousarray(padded.reshape(shape).transpose(0, 4, 1, 2, 5, 3), dtype)


class _PackedTile(_Tile):
    """A tile of a packed matrix, which is dequantized on its way to local memory, once for all the tile's rows."""

    def _load(self, step: Dim, number: Dim) -> str:
        gemm, (slot, quad) = self.gemm, self._vector_of(number)
        assert isinstance(gemm.op, nn.PackedMatMul)
        term, first = step * gemm.kernel.depth + slot, self.number * self.shape[1] + quad
        bounds = inside((term, first), (gemm.product.terms, dims.ceil_div(self.places, QUAD)))
        return guarded(gemm.source, bounds, "float4", partial(Unpacker(gemm.op, gemm.elements, first).at, term), "0")
