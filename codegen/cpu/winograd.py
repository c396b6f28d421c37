"""`cpu.winograd`: spread a block of patches over planes, multiply each plane by its weights, gather the outputs."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from intarsia.codegen.cpu.matmul import shares, turns
from intarsia.codegen.guards import guard, within
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.buffers import Buffer, Vector
from intarsia.codegen.vector.lanes import Body, vector_type
from intarsia.codegen.vector.nests import counted, smaller, spans, tiles
from intarsia.codegen.vector.product import Panel, Product, Runs, Weights, finish, pointer_array, sum_reach
from intarsia.codegen.vector.tasks import scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32, I8, I16, Array

_WEIGHT_TRANSFORMS: Mapping[int, Array] = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
_INTEGER_SHIFT = 2
"""Integer weights are multiplied by 4, which clears the halves of their transform, and the sums divided again."""


def generate(kernel: cpu.Winograd, source: KernelSource) -> None:
    source.include("cpu/include/winograd.h")
    body, op, buffers = Body.of(kernel, source), kernel.find(nn.Conv), scratch(source, kernel)
    batch, height, width, columns = op.tensor.shape
    grid = (batch, dims.ceil_div(height, kernel.patch), dims.ceil_div(width, kernel.patch))
    problem = cpu.Problem(1, dims.product(grid), tensor(op.x).shape[-1], columns)
    product = _product(body, kernel, op)
    runs, (patch_pitch, sum_pitch) = product.runs, kernel.pitches
    pointers = pointer_array(body, buffers["patches"])
    sums = Buffer.matrix(buffers["sums"], sum_pitch // 4, op.tensor.dtype, cpu.Operands(op.tensor.dtype), roomy=True)

    for _, rows, column_range in shares(source, kernel, problem):
        with source.loop(*rows, kernel.block_rows) as top:
            bottom = smaller(source, top + kernel.block_rows, rows[1])
            with source.loop(top, bottom) as row:
                _spread(body, kernel, buffers["patches"], source.unravel(row, grid), row - top)
            for panel in product.panels(*column_range):
                with counted(source, (kernel.patch + 2) ** 2, unroll=False) as plane:
                    for row, count in tiles(source, top, bottom, problem.rows, kernel.tile[0]):
                        start = plane * patch_pitch + (row - top) * runs.row_stride
                        turn = ((row - top) // kernel.tile[0], turns(kernel, problem))
                        tile = product.multiply(panel, count, pointers, start, plane * runs.steps, turn)
                        for offset, column, lanes, total in product.each_sum(tile, count, panel):
                            place = (row - top + offset) * kernel.panel + column - panel.column
                            lanes.store(sums, (plane, place), total)
                with source.loop(top, bottom) as row:
                    _gather(product, kernel, sums, panel, source.unravel(row, grid), row - top)


def _product(body: Body, kernel: cpu.Winograd, op: nn.Conv) -> Product:
    matrix, x = cpu.centred_weights(op), tensor(op.x)
    assert matrix is not None
    operands, transform = cpu.Operands.of(x, kernel.multiply), _WEIGHT_TRANSFORMS[kernel.patch]
    planes = np.kron(transform, transform).astype(F32) @ matrix.reshape(9, -1).astype(F32, copy=False)
    planes = planes.reshape(1, len(planes), -1, matrix.shape[-1])
    if x.dtype != F32:
        planes = (planes * 2**_INTEGER_SHIFT).astype(I16)
    steps = packing.as_steps(planes, operands.per_step, kernel.lanes)
    panels = packing.as_panels(steps, kernel.tile[1])
    pointer = f"(const char *){body.source.constant(panels)}"
    weights = Weights(pointer, matrix.shape[-1], steps.shape[1], narrow=panels.dtype == I8, reach=sum_reach(op))
    row_bytes = cpu.round_up(x.shape[-1], kernel.lanes) * operands.dtype.itemsize
    return Product(body, kernel, weights, Runs(operands.steps(x.shape[-1]), row_bytes))


def _spread(body: Body, kernel: cpu.Winograd, pointer: str, patch: Shape, slot: Dim) -> None:
    source, op, size = body.source, kernel.find(nn.Conv), kernel.patch + 2
    x, (image, *place) = tensor(op.x), patch
    kind, operands, channels = vector_type(x.dtype), cpu.Operands.of(x, kernel.multiply), x.shape[-1]
    planes = Buffer.matrix(pointer, kernel.pitches[0] // operands.dtype.itemsize, x.dtype, operands, roomy=True)
    top, left = (position * kernel.patch - before for position, before in zip(place, op.before))
    for channel, count in spans(source, 0, channels, channels, kernel.lanes):
        lanes, seen = body.lanes(count), source.fresh("seen")
        source.line(f"{kind} {seen}[{size * size}];")
        with counted(source, size) as column:
            for row in range(size):
                element = f"{seen}[{source.index(row * size + column)}]"
                source.line(f"{element} = {kind}_splat(0);")
                with guard(source, *within((top + row, left + column), x.shape[1:3])):
                    vector = lanes.at(op.x, (image, top + row, left + column, channel + lanes.lane))
                    source.line(f"{element} = {vector.less(operands.shift)};")
            source.line(f"{kind}_spread_{kernel.patch}({seen} + {source.index(column)}, {size});")
        with counted(source, size) as line:
            source.line(f"{kind}_spread_{kernel.patch}({seen} + {source.index(line * size)}, 1);")
            with counted(source, size) as column:
                plane, start = line * size + column, slot * cpu.round_up(channels, kernel.lanes) + channel
                lanes.store(
                    planes, (plane, start + lanes.lane), Vector(f"{seen}[{source.index(plane)}]", operands.shift)
                )


def _gather(product: Product, kernel: cpu.Winograd, sums: Buffer, panel: Panel, patch: Shape, slot: Dim) -> None:
    body, op, kind, size = product.body, kernel.find(nn.Conv), product.kind, kernel.patch + 2
    source, (image, *place), reach = body.source, patch, product.weights.reach
    for column, count in spans(source, 0, panel.width, panel.width, kernel.lanes):
        lanes, totals = body.lanes(count), source.fresh("totals")
        source.line(f"{kind} {totals}[{size * size}];")
        with counted(source, size) as across:
            with counted(source, size) as down:
                total = lanes.load(sums, (down * size + across, slot * kernel.panel + column + lanes.lane))
                source.line(f"{totals}[{source.index(down * size + across)}] = {total.text};")
            source.line(f"{kind}_gather_{kernel.patch}({totals} + {source.index(across)}, {size});")
        with counted(source, kernel.patch, unroll=not body.is_heavy) as down:
            source.line(f"{kind}_gather_{kernel.patch}({totals} + {source.index(down * size)}, 1);")
            with counted(source, kernel.patch) as across:
                pixel = (place[0] * kernel.patch + down, place[1] * kernel.patch + across)
                with guard(source, *within(pixel, op.tensor.shape[1:3])):
                    text = f"{totals}[{source.index(down * size + across)}]"
                    total = Vector(text if kind == "vf" else f"({text} >> {_INTEGER_SHIFT})", 0, -reach, reach)
                    finish(lanes, op, (image, *pixel, panel.column + column + lanes.lane), total, has_bias=False)
