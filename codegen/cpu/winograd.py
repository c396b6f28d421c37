"""Generates `cpu.winograd`, for 3x3 convolutions.

For each block of patches, `_spread` applies the input transform, which gives a plane for each element of a patch. Each
plane is multiplied by its own transformed weights, and `_gather` applies the output transform.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from intarsia.codegen.cpu.matmul import shares, turns
from intarsia.codegen.guards import guard, within
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.buffers import TensorBuffer, Vector
from intarsia.codegen.vector.lanes import Body, Lanes, vector_type
from intarsia.codegen.vector.nests import counted, smaller, spans, tiles
from intarsia.codegen.vector.product import (
    Panel,
    ProductEmitter,
    Runs,
    WeightPanels,
    finish,
    inner_loop,
    narrowed,
    pointer_array,
    sum_reach,
)
from intarsia.codegen.vector.tasks import scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32, I16, Array

_WEIGHT_TRANSFORMS: Mapping[int, Array] = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
_FILTER_FACTORS: Mapping[int, Array] = {2: np.array([2, 1, 1, 2]) / 2, 4: np.array([6, -4, -4, 1, 1, 24]) / 24}
"""The factor that `filters_NAME` in winograd.h leaves out of each row of the weight transform."""
_INTEGER_SHIFT = 2
"""Integer weights are multiplied by 4 so that their transform is exact, and the sums are divided by 4 again."""


def generate(kernel: cpu.Winograd, source: KernelSource) -> None:
    source.include("cpu/include/winograd.h")
    body, op, buffers = Body.of(kernel, source), kernel.find(nn.Conv), scratch(source, kernel)
    grid, columns = cpu.patch_grid(op, kernel.patch), op.tensor.shape[-1]
    problem = cpu.ProductShape(1, dims.product(grid), tensor(op.x).shape[-1], columns)
    product = _product(body, kernel, op)
    pointers = pointer_array(body, buffers["patches"])
    sums = TensorBuffer.matrix(
        buffers["sums"], kernel.pitches[1] // 4, op.tensor.dtype, cpu.Operands(op.tensor.dtype), roomy=True
    )

    for _, rows, column_range in shares(source, kernel, problem):
        with source.loop(*rows, kernel.block_rows) as top:
            bottom = smaller(source, top + kernel.block_rows, rows[1])
            with source.loop(top, bottom) as row:
                _spread(body, kernel, buffers["patches"], source.unravel(row, grid), row - top)
            for panel in product.panels(*column_range):
                block = _Block(product, kernel, problem, panel, top, bottom, pointers, sums)
                if kernel.filter_steps:
                    block.transform_and_multiply(buffers)
                else:
                    block.multiply()
                with source.loop(top, bottom) as row:
                    _gather(product, kernel, sums, panel, source.unravel(row, grid), row - top)


@dataclass(frozen=True)
class _Filters:
    """Some steps of a panel's 3×3 filters, from step `first` on. `factors` has one number for each plane."""

    taps: str
    first: Dim
    steps: Dim
    step_bytes: int
    factors: str

    def fetch(self, source: KernelSource, turn: Dim, turns: int) -> tuple[str, int]:
        """Returns what pass `turn` of `turns` prefetches of the next filters: an address, and the bytes for each
        step."""
        pace = dims.ceil_div(self.step_bytes, turns)
        return f"(uintptr_t){self.taps} + ({source.index(self.steps * (self.step_bytes + turn * pace))})", pace


@dataclass(frozen=True)
class _Block:
    """The product of a block of patches with one panel, in every plane."""

    product: ProductEmitter
    kernel: cpu.Winograd
    problem: cpu.ProductShape
    panel: Panel
    top: Dim
    bottom: Dim
    pointers: str
    sums: TensorBuffer

    def multiply(self) -> None:
        product = self.product
        for plane, row, count, start in self._tiles():
            turn = (row // self.kernel.tile[0], turns(self.kernel, self.problem))
            tile = product.multiply(self.panel, count, self.pointers, start, plane * product.runs.steps, turn)
            for lanes, place, total in self._each_sum(tile, plane, row, count):
                lanes.store(self.sums, place, total)

    def transform_and_multiply(self, buffers: Mapping[str, str]) -> None:
        """Transforms and multiplies a few steps of the filters at a time, while it prefetches the next ones."""
        kernel, stored, source, steps = self.kernel, self.product.weights, self.source, self.product.runs.steps
        each, scale = _FILTER_FACTORS[kernel.patch], 1 if self.product.kind == "vf" else 2**_INTEGER_SHIFT
        factors = source.constant((np.outer(each, each) * scale).astype(self.sums.holds))
        column_bytes = 9 * (4 if stored.narrow is None else self.product.step.depth * stored.narrow.itemsize)
        step_bytes = column_bytes * self.panel.vectors * kernel.lanes
        source.line(f"fill_words({buffers['sums']}, 0, {each.size**2 * kernel.pitches[1] // 4});")
        with source.loop(0, steps, most := kernel.filter_steps) as done:
            offset = source.index(self.panel.column * steps * column_bytes + done * step_bytes)
            taps = source.define("const char *", f"{stored.pointer} + ({offset})")
            filters = _Filters(
                taps, done, smaller(source, steps - done, most) if steps % most else most, step_bytes, factors
            )
            (self._in_registers if kernel.in_registers else self._through_scratch)(filters, buffers)

    def _in_registers(self, filters: _Filters, buffers: Mapping[str, str]) -> None:
        source, kernel, stride = self.source, self.kernel, self.product.runs.row_stride
        for row, count in tiles(source, self.top, self.bottom, self.problem.rows, kernel.tile[0]):
            slot = row - self.top
            patches = f"{buffers['patches']} + ({source.index(slot * stride + 4 * filters.first)})"
            sums = f"{buffers['sums']} + ({source.index(slot * 4 * kernel.panel)})"
            tile = f"{count}, {patches}, {kernel.pitches[0]}, {stride}, {sums}, {kernel.pitches[1]}, {filters.factors}"
            ahead, pace = filters.fetch(source, slot // kernel.tile[0] * 6, 6 * self._tiles_in_a_block)
            source.line(
                f"in_registers_{inner_loop('f32', self.product.weights.narrow)}((patch_tile){{{tile}}}, "
                f"{filters.taps}, {source.index(filters.steps)}, {ahead}, {pace});"
            )

    def _through_scratch(self, filters: _Filters, buffers: Mapping[str, str]) -> None:
        source, kernel, panel, kind = self.source, self.kernel, self.panel, self.product.kind
        pitch, each = kernel.filter_steps + 1, self._tiles_in_a_block
        source.line(
            f"filters_{inner_loop(kernel.multiply, self.product.weights.narrow)}({kernel.patch}, {buffers['filters']}, "
            f"{4 * pitch * panel.vectors * kernel.lanes}, {filters.taps}, {source.index(filters.steps)}, "
            f"{panel.vectors});"
        )
        weights, runs = WeightPanels(buffers["filters"], self.problem.columns, 0), self.product.runs
        product = replace(self.product, weights=weights, runs=replace(runs, steps=filters.steps))
        for plane, row, rows, start in self._tiles():
            fetch = filters.fetch(source, plane * each + row // kernel.tile[0], (kernel.patch + 2) ** 2 * each)
            tile = product.multiply(panel, rows, self.pointers, start + 4 * filters.first, plane * pitch, fetch=fetch)
            factor = source.define(kind, f"{kind}_splat({filters.factors}[{source.index(plane)}])")
            for lanes, place, part in self._each_sum(tile, plane, row, rows):
                total = f"{kind}_add({lanes.load(self.sums, place).text}, {kind}_mul({part.text}, {factor}))"
                lanes.store(self.sums, place, Vector(total))

    @property
    def source(self) -> KernelSource:
        return self.product.body.source

    @property
    def _tiles_in_a_block(self) -> int:
        return dims.ceil_div(min(self.kernel.block_rows, dims.upper(self.problem.rows)), self.kernel.tile[0])

    def _tiles(self) -> Iterator[tuple[Dim, Dim, int, Dim]]:
        """Loops over the planes and their tiles. Gives the plane, the first row, the height and the offset."""
        source, kernel = self.source, self.kernel
        with counted(source, (kernel.patch + 2) ** 2, unroll=False) as plane:
            for row, count in tiles(source, self.top, self.bottom, self.problem.rows, kernel.tile[0]):
                yield (
                    plane,
                    row - self.top,
                    count,
                    plane * kernel.pitches[0] + (row - self.top) * self.product.runs.row_stride,
                )

    def _each_sum(self, tile: str, plane: Dim, row: Dim, count: int) -> Iterator[tuple[Lanes, Shape, Vector]]:
        for offset, column, lanes, total in self.product.each_sum(tile, count, self.panel):
            yield lanes, (plane, (row + offset) * self.kernel.panel + column - self.panel.column), total


def _product(body: Body, kernel: cpu.Winograd, op: nn.Conv) -> ProductEmitter:
    matrix, x = cpu.centred_weights(op), tensor(op.x)
    assert matrix is not None
    operands, transform = cpu.Operands.of(x, kernel.multiply), _WEIGHT_TRANSFORMS[kernel.patch]
    if kernel.filter_steps:  # The nine taps of each step lie together.
        steps = packing.as_steps(matrix.reshape(1, 9, -1, matrix.shape[-1]), operands.per_step, kernel.lanes)
        steps = steps.reshape(9, -1, *steps.shape[2:]).swapaxes(0, 1).reshape(steps.shape)
    else:
        planes = np.kron(transform, transform).astype(F32) @ matrix.reshape(9, -1).astype(F32, copy=False)
        planes = planes.reshape(1, len(planes), -1, matrix.shape[-1])
        if x.dtype != F32:
            planes = (planes * 2**_INTEGER_SHIFT).astype(I16)
        steps = packing.as_steps(planes, operands.per_step, kernel.lanes)
    panels, narrow = narrowed(body, kernel.multiply, packing.as_panels(steps, kernel.tile[1]))
    pointer = f"(const char *){body.source.constant(panels)}"
    weights = WeightPanels(pointer, matrix.shape[-1], steps.shape[1], narrow, reach=sum_reach(op))
    row_bytes = cpu.round_up(x.shape[-1], kernel.lanes) * operands.dtype.itemsize
    return ProductEmitter(body, kernel, weights, Runs(operands.steps(x.shape[-1]), row_bytes))


def _corner(source: KernelSource, kernel: cpu.Winograd, place: Sequence[Dim]) -> list[Dim]:
    """Returns the first output of the patch at this place in the grid."""
    return [
        position * kernel.patch if step == 1 else source.let(position + (kernel.patch - 1) * step * (position // step))
        for position, step in zip(place, kernel.find(nn.Conv).dilations)
    ]


def _spread(body: Body, kernel: cpu.Winograd, pointer: str, patch: Shape, slot: Dim) -> None:
    source, op, size = body.source, kernel.find(nn.Conv), kernel.patch + 2
    x, (image, *place) = tensor(op.x), patch
    kind, operands, channels = vector_type(x.dtype), cpu.Operands.of(x, kernel.multiply), x.shape[-1]
    planes = TensorBuffer.matrix(pointer, kernel.pitches[0] // operands.dtype.itemsize, x.dtype, operands, roomy=True)
    top, left = (start - before for start, before in zip(_corner(source, kernel, place), op.before))
    for channel, count in spans(source, 0, channels, channels, kernel.lanes):
        lanes, seen = body.lanes(count), source.fresh("seen")
        source.line(f"{kind} {seen}[{size * size}];")
        with counted(source, size) as column:
            for row in range(size):
                element = f"{seen}[{source.index(row * size + column)}]"
                source.line(f"{element} = {kind}_splat(0);")
                pixel = (top + row * op.dilations[0], left + column * op.dilations[1])
                with guard(source, *within(pixel, x.shape[1:3])):
                    vector = lanes.at(op.x, (image, *pixel, channel + lanes.lane))
                    source.line(f"{element} = {vector.less(operands.shift)};")
            source.line(f"{kind}_spread_{kernel.patch}({seen} + {source.index(column)}, {size});")
        with counted(source, size) as line:
            source.line(f"{kind}_spread_{kernel.patch}({seen} + {source.index(line * size)}, 1);")
            with counted(source, size) as column:
                plane, start = line * size + column, slot * cpu.round_up(channels, kernel.lanes) + channel
                lanes.store(
                    planes, (plane, start + lanes.lane), Vector(f"{seen}[{source.index(plane)}]", operands.shift)
                )


def _gather(
    product: ProductEmitter, kernel: cpu.Winograd, sums: TensorBuffer, panel: Panel, patch: Shape, slot: Dim
) -> None:
    body, op, kind, size = product.body, kernel.find(nn.Conv), product.kind, kernel.patch + 2
    source, (image, *place), reach = body.source, patch, product.weights.reach
    top, left = _corner(source, kernel, place)
    has_bias = kind == "vf" and op.bias is not None and nn.constant_of(op.bias) is not None
    for column, count in spans(source, 0, panel.width, panel.width, kernel.lanes):
        lanes, totals = body.lanes(count), source.fresh("totals")
        channel = panel.column + column + lanes.lane
        source.line(f"{kind} {totals}[{size * size}];")
        with counted(source, size) as across:
            with counted(source, size) as down:
                total = lanes.load(sums, (down * size + across, slot * kernel.panel + column + lanes.lane))
                source.line(f"{totals}[{source.index(down * size + across)}] = {total.text};")
            source.line(f"{kind}_gather_{kernel.patch}({totals} + {source.index(across)}, {size});")
        with counted(source, kernel.patch, unroll=not body.is_heavy) as down:
            if op.bias is not None and has_bias:  # Every output of a line adds the line's second element once.
                source.line(f"{totals}[{source.index(down * size + 1)}] += {lanes.at(op.bias, (channel,)).text};")
            source.line(f"{kind}_gather_{kernel.patch}({totals} + {source.index(down * size)}, 1);")
            with counted(source, kernel.patch) as across:
                pixel = (top + down * op.dilations[0], left + across * op.dilations[1])
                with guard(source, *within(pixel, op.tensor.shape[1:3])):
                    text = f"{totals}[{source.index(down * size + across)}]"
                    total = Vector(text if kind == "vf" else f"({text} >> {_INTEGER_SHIFT})", 0, -reach, reach)
                    finish(lanes, op, (image, *pixel, channel), total, has_bias)
