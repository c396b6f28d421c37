"""Generates the register tile that every dense kernel is built on: rows of activations times a panel of weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import astuple, dataclass, replace

import numpy as np

from intarsia.codegen.vector import amx, half_sums, packing
from intarsia.codegen.vector.buffers import WORD, Vector
from intarsia.codegen.vector.lanes import Body, Lanes, vector_type
from intarsia.codegen.vector.nests import counted, smaller, spans, tiles
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F16, F32, I32, I64, Array, DType


@dataclass(frozen=True)
class Runs:
    """The layout of one row of activations: `outer` × `inner` contiguous runs of `steps` steps. Strides are in bytes.

    Each outer run has a pointer of its own, as the rows of a ring do.
    """

    steps: Dim
    row_stride: Dim
    outer: int = 1
    inner: int = 1
    inner_stride: int = 0

    def places(self, padded_steps: int, step_bytes: int) -> Array:
        """Returns where each step reads its activations, encoded as `excess_NAME` expects."""
        outer, inner, step = np.indices((self.outer, self.inner, cpu.round_up(self.steps, padded_steps))).reshape(3, -1)
        return np.asarray((inner * self.inner_stride + step_bytes * step) << 8 | outer)


@dataclass(frozen=True)
class WeightPanels:
    """Packed weights at a byte pointer, as panels that are `steps` steps deep."""

    pointer: str
    columns: Dim
    steps: Dim
    narrow: DType | None = None
    """The type that the weights are stored in, if it is narrower than the one that is multiplied."""
    bias: str | None = None
    excess: tuple[str, ...] | None = None
    reach: int = WORD.max
    """A bound on the magnitude of the integer accumulators."""


@dataclass(frozen=True)
class Panel:
    """The `width` columns from `column` on that one tile covers, in `vectors` vectors."""

    batch: Dim
    column: Dim
    width: Dim
    vectors: int


@dataclass(frozen=True)
class ProductEmitter:
    """Emits the tiles of one product: `panels` loops over its columns, and `multiply` accumulates each tile."""

    body: Body
    kernel: cpu.Tiled
    weights: WeightPanels
    runs: Runs
    row_terms: str | None = None
    """For `i16_crossed`, an array of what the rows add to their sums. `over_rows` fills it."""

    @staticmethod
    def packed(body: Body, kernel: cpu.Tiled, op: nn.Conv | nn.MatMul, matrix: Array, runs: Runs) -> ProductEmitter:
        """Packs constant weights. `matrix` is [batches, runs, length, columns], with its zero points subtracted."""
        source, x = body.source, tensor(op.x)
        operands = cpu.Operands.of(x, kernel.multiply)
        batches, columns = len(matrix), matrix.shape[-1]
        bias = None if op.bias is None else nn.constant_of(op.bias)
        bias = np.zeros((batches, columns), op.tensor.dtype) if bias is None else bias.reshape(batches, columns)
        step = cpu.MULTIPLY_STEPS[kernel.multiply]
        joined = step.vectors
        whole_runs = packing.padded(matrix, 2, operands.per_step * kernel.padded_steps)
        steps, excess = packing.as_steps(whole_runs, operands.per_step, joined * kernel.lanes), None
        if kernel.multiply == "bf16":
            source.include("vector/include/bfloats.h")
            steps = packing.as_bfloats(steps)
        if kernel.multiply == "f16":
            source.include(half_sums.HEADER)
            steps, bias = steps.astype(F16), bias.astype(F16 if steps.shape[1] <= cpu.LONGEST_HALF_SUM else F32)
        if kernel.multiply == "i16_crossed":
            bias = bias - packing.crossed_terms(steps)[:, :columns]
        if x.dtype != F32:
            bias = (bias - operands.fill * matrix.sum((1, 2), I64)).astype(I32)
        if step.sums_shorts or (kernel.multiply in cpu.SPLITS_WEIGHTS and not cpu.fits_int8(steps)):
            places = runs.places(kernel.padded_steps, operands.step_bytes)
            steps, excess = packing.split_excess(steps, places, kernel.multiply)
        if step.in_halves:
            steps = packing.in_halves(steps)
        panels, narrow = narrowed(body, kernel.multiply, packing.as_panels(steps, kernel.tile[1] // joined))
        weights = WeightPanels(
            f"(const char *){source.constant(panels)}",
            columns,
            steps.shape[1],
            narrow=narrow,
            bias=source.constant(packing.padded(bias, 1, joined * kernel.lanes)) if bias.any() else None,
            excess=None if excess is None else tuple(map(source.constant, astuple(excess))),
            reach=sum_reach(op),
        )
        return ProductEmitter(body, kernel, weights, runs)

    @property
    def step(self) -> cpu.MultiplyStep:
        return cpu.MULTIPLY_STEPS[self.kernel.multiply]

    @property
    def sums_halves(self) -> bool:
        """Whether the product is shallow enough to accumulate wholly in float16, bias included."""
        return self.kernel.multiply == "f16" and dims.upper(self.weights.steps) <= cpu.LONGEST_HALF_SUM

    @property
    def kind(self) -> str:
        return "vh" if self.sums_halves else vector_type(self.step.sums)

    def registers(self, panel: Panel) -> int:
        """Counts the registers of weights in one step."""
        return dims.ceil_div(panel.vectors, self.step.vectors)

    def over_rows(self, pointers: str, rows: Dim, scratch: Mapping[str, str]) -> ProductEmitter:
        """Does what has to be done once for the `rows` rows at `pointers`, before any panel passes over them."""
        if self.kernel.multiply != "i16_crossed":
            return self
        source, runs = self.body.source, self.runs
        terms = source.define("int32_t *", f"(int32_t *){scratch['row_terms']}")
        with source.loop(0, rows) as row:
            total = source.variable("vi", "{0}")
            with counted(source, runs.outer, unroll=False) as outer, counted(source, runs.inner, unroll=False) as inner:
                offset = source.index(row * runs.row_stride + inner * runs.inner_stride)
                run = f"{pointers}[{source.index(outer)}] + ({offset})"
                source.line(f"{total} = add_crossed_terms({total}, {run}, {source.index(runs.steps)});")
            source.line(f"{terms}[{source.index(row)}] = vi_add_across({total})[0];")
        return replace(self, row_terms=terms)

    def panels(self, start: Dim = 0, stop: Dim | None = None, batch: Dim = 0) -> Iterator[Panel]:
        """Loops over the panels from column `start` up to `stop`."""
        columns = self.weights.columns
        for column, width in spans(
            self.body.source, start, columns if stop is None else stop, columns, self.kernel.panel
        ):
            vectors = dims.ceil_div(width, self.kernel.lanes) if isinstance(width, int) else self.kernel.tile[1]
            yield Panel(batch, column, width, vectors)

    def tiles(self, start: Dim, stop: Dim, total: Dim) -> Iterator[tuple[Dim, Dim]]:
        """Loops over the tiles of these rows. AMX's sums go to memory, so one copy of the code serves any height."""
        source, height = self.body.source, self.kernel.tile[0]
        if not self.kernel.amx:
            yield from tiles(source, start, stop, total, height)
            return
        with source.loop(start, stop, height) as row:
            yield row, height if total % height == 0 else smaller(source, stop - row, height)

    def multiply(
        self,
        panel: Panel,
        rows: Dim,
        pointers: str,
        start: Dim,
        skip: Dim = 0,
        turn: tuple[Dim, int] = (0, 0),
        fetch: tuple[str, int] = ("0", 0),
    ) -> str:
        """Accumulates one tile, and returns the name of its array.

        The tile's first row is `start` bytes after each of the `pointers`, and the panel's first `skip` steps are left
        out. It is tile `turn[0]` of the `turn[1]` that use these weights, and prefetches its share of the next ones.
        Without a `turn`, it prefetches from the address `fetch[0]`, at `fetch[1]` bytes a step.
        """
        source, weights, runs, lanes = self.body.source, self.weights, self.runs, self.kernel.lanes
        text, width = source.index, self.step.vectors * lanes
        place = panel.batch * dims.ceil_div(weights.columns, width) * width + panel.column
        registers, run_steps = self.registers(panel), runs.steps + -runs.steps % self.kernel.padded_steps
        column_bytes = self.step.depth * (self.step.activations if weights.narrow is None else weights.narrow).itemsize
        step_bytes = registers * width * column_bytes

        def operands(step: Dim, steps: Dim) -> tuple[str, str, int]:
            """Gives the address of a step's weights, the address to fetch during `steps` steps, and the pace."""
            offset = text(place * weights.steps * column_bytes + step * step_bytes)
            first = source.define("const char *", f"{weights.pointer} + ({offset})")
            if turn[1] <= 1:
                return first, *fetch
            pace = dims.ceil_div(step_bytes, turn[1])
            return first, f"(uintptr_t){first} + ({text(steps * (step_bytes + turn[0] * pace))})", pace

        if self.kernel.amx:
            bias = f"(const char *)({weights.bias} + ({text(place)}))" if weights.bias else "NULL"
            first, ahead, pace = operands(0, weights.steps)
            where = (runs.outer, runs.inner, start, runs.inner_stride, runs.row_stride)
            fields = [text(rows), pointers, *map(text, where), first, bias, text(run_steps), ahead, str(pace)]
            sums = amx.multiply(source, self.kind, panel.vectors, fields)
        else:
            assert isinstance(rows, int)
            held_rows = cpu.round_up(rows, self.step.rows)
            sums = self._biases(panel, held_rows, place)
            if self.row_terms:
                terms = f"{self.row_terms} + ({text(start // runs.row_stride)})"
                source.line(f"subtract_row_terms({sums}, {rows}, {panel.vectors}, {terms});")
            pairing = [f"pair_rows({sums}, {held_rows}, {panel.vectors});"] * (self.step.rows > 1)
            for line in pairing:
                source.line(line)
            for into, outer, inner, done, count in self._stretches(sums, rows, panel):
                first, ahead, pace = operands(skip + (outer * runs.inner + inner) * run_steps + done, run_steps)
                offset = start + inner * runs.inner_stride + done * self.step.depth * self.step.activations.itemsize
                source.line(
                    f"multiply_{inner_loop(self.kernel.multiply, weights.narrow)}({into}, {rows}, {registers}, "
                    f"{pointers}[{text(outer)}] + ({text(offset)}), {text(runs.row_stride)}, "
                    f"{first}, {text(count)}, {ahead}, {pace});"
                )
            for line in pairing:
                source.line(line)
        if weights.excess:
            excess_spans, places, excess = weights.excess
            height = 16 if self.kernel.amx else dims.upper(rows)
            with source.loop(0, rows, height) as top, counted(source, panel.vectors, not self.kernel.amx) as vector:
                source.line(
                    f"excess_{self.kernel.multiply}({sums} + {text(top * panel.vectors + vector)}, {height}, "
                    f"{panel.vectors}, {pointers}, {runs.outer}, {text(start + top * runs.row_stride)}, "
                    f"{text(runs.row_stride)}, "
                    f"{excess_spans} + ({text(place // lanes + vector)}), {places}, (const char *){excess});"
                )
        return sums

    def _biases(self, panel: Panel, rows: int, place: Dim) -> str:
        """Defines a tile's accumulators, initialized to the biases from column `place` on."""
        source, sums = self.body.source, self.body.source.fresh("sums")
        each, width = panel.vectors, self.kernel.lanes
        if self.sums_halves:
            each, width = self.registers(panel), 2 * width
        source.line(f"{self.kind} {sums}[{rows * each}];")
        with counted(source, rows * each) as i:
            address = f"(const char *)({self.weights.bias} + ({source.index(place + i % each * width)}))"
            bias = f"({self.kind})weights_whole({address})" if self.weights.bias else f"{self.kind}_splat(0)"
            source.line(f"{sums}[{source.index(i)}] = {bias};")
        return sums

    def _stretches(self, sums: str, rows: int, panel: Panel) -> Iterator[tuple[str, Dim, Dim, Dim, Dim]]:
        """Loops over the runs. Yields the accumulators, the outer and inner run, the first step and the step count.

        A deep float16 product gets partial sums for each outer run, or part of a run, which are added in float32.
        """
        source, runs, longest = self.body.source, self.runs, cpu.LONGEST_HALF_SUM
        is_deep = self.kernel.multiply == "f16" and not self.sums_halves
        partial = half_sums.partial_sums(source, sums, rows, panel.vectors) if is_deep else nullcontext(sums)
        with counted(source, runs.outer, unroll=False) as outer:
            if not is_deep or runs.inner * dims.upper(runs.steps) <= longest:
                with partial as into, counted(source, runs.inner, unroll=False) as inner:
                    yield into, outer, inner, 0, runs.steps
                return
            length = dims.upper(runs.steps)
            even = cpu.round_up(dims.ceil_div(length, dims.ceil_div(length, longest)), 8)
            with counted(source, runs.inner, unroll=False) as inner:
                for done, count in spans(source, 0, length, length, even):
                    with half_sums.partial_sums(source, sums, rows, panel.vectors) as into:
                        yield into, outer, inner, done, count

    def each_sum(
        self, sums: str, rows: Dim, panel: Panel, heavy: bool = False
    ) -> Iterator[tuple[Dim, Dim, Lanes, Vector]]:
        """Yields each accumulator of a tile, as its row in the tile, each lane's column, the lanes and the vector."""
        source, width = self.body.source, self.kernel.lanes
        each = self.registers(panel) if self.sums_halves else panel.vectors
        if (
            heavy and dims.upper(rows) > 1 and not self.kernel.amx
        ):  # An array that a loop indexes cannot stay in registers, so it is copied.
            sums = spilled(self.body, self.kind, sums, dims.upper(rows) * each)
        with counted(source, rows, unroll=not (heavy or self.kernel.amx)) as row, self.body.joined_stores():
            for vector in range(panel.vectors):
                lanes = self.body.lanes(smaller(source, panel.width - vector * width, width))
                if self.sums_halves:
                    total = half_sums.widened(f"{sums}[{source.index(row * each + vector // 2)}]", vector % 2 == 1)
                else:
                    reach = self.weights.reach
                    total = Vector(f"{sums}[{source.index(row * each + vector)}]", 0, -reach, reach)
                yield row, panel.column + vector * width + lanes.lane, lanes, total


def narrowed(body: Body, multiply: cpu.Multiply, weights: Array) -> tuple[Array, DType | None]:
    """Gives weights as they are to be stored, and their type if an inner loop has to widen it."""
    if multiply == "f32" and body.kernel.narrow_weights:
        body.source.include("vector/include/narrow_weights.h")
        weights = weights.astype(cpu.narrowest(weights), copy=False)
    return weights, weights.dtype if weights.itemsize < cpu.MULTIPLY_STEPS[multiply].activations.itemsize else None


def inner_loop(multiply: cpu.Multiply, narrow: DType | None) -> str:
    """Returns the suffix of the C function for this multiply instruction and this type of stored weights."""
    return multiply if narrow is None else f"{multiply}_from_{narrow.name}"


def pointer_array(body: Body, *pointers: str) -> str:
    """Defines a C array of byte pointers, one for each outer run, and returns its name."""
    name = body.source.fresh("runs")
    body.source.line(f"const char *const {name}[] = {{{', '.join(f'(const char *)({p})' for p in pointers)}}};")
    return name


def spilled(body: Body, kind: str, sums: str, count: int) -> str:
    """Copies accumulators to an array that a loop may index, so that the originals can stay in registers."""
    name = body.source.fresh("spilled")
    body.source.line(f"{kind} {name}[{count}];")
    body.source.line(f"UNROLL for (int i = 0; i < {count}; i++) {name}[i] = {sums}[i];")
    return name


def sum_reach(op: nn.Conv | nn.MatMul) -> int:
    """Bounds the magnitude of the op's integer accumulators, bias included."""
    bounds = cpu.sum_bounds(op)
    return WORD.max if bounds is None else int(max(-bounds[0].min(), bounds[1].max()))


def finish(lanes: Lanes, op: nn.Conv | nn.MatMul, index: Shape, total: Vector, has_bias: bool) -> None:
    """Runs the epilogue on one accumulator. `has_bias` says whether a constant bias was already added to it."""
    if op.bias is not None and not (has_bias and nn.constant_of(op.bias) is not None):
        kind, bias = "vf" if op.tensor.dtype == F32 else "vi", lanes.at(op.bias, index[-1:])
        total = Vector(f"{kind}_add({total.text}, {bias.less()})", 0, total.low, total.high)
    lanes.finish(index, op.value, total if total.high < WORD.max else replace(total, low=WORD.min))
