"""Generates `cpu.winograd_1d`, for convolutions along a signal.

Each block copies a stretch of the signal (`gather`), and applies the input transform (`spread`). It then multiplies
each plane by its transformed weights, and applies the output transform (`combine`).
"""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.codegen.cpu.matmul import copy_or_pad
from intarsia.codegen.cpu.toom_cook import mixed, transforms
from intarsia.codegen.guards import guard, within
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.buffers import TensorBuffer, Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import counted, smaller, spans
from intarsia.codegen.vector.product import Panel, ProductEmitter, Runs, WeightPanels, finish, pointer_array
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.cpu.row_patches import PATCH
from intarsia.dialects.cpu.winograd_1d import Patches
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32


def generate(kernel: cpu.Winograd1d, source: KernelSource) -> None:
    patches, body = kernel.patches, Body.of(kernel, source)
    (block, position, *pitches), unit = kernel.layout(patches), patches.unit(kernel.tile[0])
    lines, units = patches.signal.problem.batches, dims.ceil_div(patches.rows, unit)
    tasks, pointers = begin(source, kernel, lines * units), scratch(source, kernel)
    buffers = (
        TensorBuffer.matrix(pointer, pitch, F32, cpu.Operands(F32), roomy=True)
        for pointer, pitch in zip(pointers.values(), (position, *pitches))
    )
    blocks = _Blocks(_product(body, kernel, patches, position), kernel.find(nn.Conv), patches, position, *buffers)
    inputs, height = pointer_array(body, pointers["inputs"]), kernel.tile[0]
    for line, first, last in batched(source, *tasks, units, lines):
        with source.loop(first * unit, last * unit, block) as top:
            rows = unit * smaller(source, block // unit, last - source.let(top // unit))
            origin = PATCH * top
            blocks.gather(line, origin, rows)
            blocks.spread(rows)
            for panel in blocks.product.panels():
                with counted(source, patches.planes, unroll=False) as plane, source.loop(0, rows, height) as row:
                    blocks.multiply(panel, plane, row, inputs, 4 * plane * pitches[0], block // height)
                blocks.combine(panel, line, origin, rows)


def _product(body: Body, kernel: cpu.Winograd1d, patches: Patches, position: int) -> ProductEmitter:
    matrix, signal = cpu.centred_weights(kernel.find(nn.Conv)), patches.signal
    assert matrix is not None
    taps = packing.padded(matrix.reshape(signal.taps, -1), 0, patches.piece).reshape(patches.pieces, patches.piece, -1)
    planes = (transforms(patches.piece)[1] @ taps).astype(F32).swapaxes(0, 1)
    steps = packing.as_steps(planes.reshape(1, 1, -1, matrix.shape[-1]), 1, kernel.lanes)
    pointer = f"(const char *){body.source.constant(packing.as_panels(steps, kernel.tile[1]))}"
    runs = Runs(signal.channels, 4 * position, 1, patches.pieces, 4 * position * signal.dilation)
    return ProductEmitter(body, kernel, WeightPanels(pointer, matrix.shape[-1], steps.shape[1]), runs)


@dataclass(frozen=True)
class _Blocks:
    """Writes each phase of a block of `rows` patches, whose first output is at `origin` in its `line`."""

    product: ProductEmitter
    op: nn.Conv
    patches: Patches
    position: int
    stretch: TensorBuffer
    inputs: TensorBuffer
    sums: TensorBuffer

    @property
    def source(self) -> KernelSource:
        return self.product.body.source

    def gather(self, line: Dim, origin: Dim, rows: Dim) -> None:
        """Copies a block's stretch of the signal. Tiles are always whole, so zeros are added past the signal's end."""
        signal, shape = self.patches.signal, tensor(self.op.x).shape
        with self.source.loop(0, self.patches.reach(rows)) as slot:
            seen = origin - signal.before + slot
            first, inside = signal.index(shape, line, seen, 0), within([seen], [shape[signal.axis]])
            copy_or_pad(self.product.body, self.op, self.stretch, (slot, 0), first, signal.channels, inside)

    def spread(self, rows: Dim) -> None:
        source, patches, lanes = self.source, self.patches, self.product.body.lanes(self.product.kernel.lanes)
        with source.loop(0, rows + patches.overlap) as row:
            start = source.let(patches.start(row))
            with source.loop(0, self.position, lanes.width) as channel:
                places = (start + i * patches.signal.dilation for i in range(patches.planes))
                seen = [lanes.load(self.stretch, (place, channel + lanes.lane)) for place in places]
                for plane, text in enumerate(mixed(source, transforms(patches.piece)[0], seen)):
                    lanes.store(self.inputs, (plane, row * self.position + channel + lanes.lane), Vector(text))

    def multiply(self, panel: Panel, plane: Dim, row: Dim, pointers: str, offset: Dim, turns: int) -> None:
        product, kernel = self.product, self.product.kernel
        start, skip = offset + row * product.runs.row_stride, plane * product.runs.inner * product.runs.steps
        tile = product.multiply(panel, kernel.tile[0], pointers, start, skip, (row // kernel.tile[0], turns))
        for below, column, lanes, total in product.each_sum(tile, kernel.tile[0], panel):
            lanes.store(self.sums, (plane, (row + below) * kernel.panel + column - panel.column), total)

    def combine(self, panel: Panel, line: Dim, origin: Dim, rows: Dim) -> None:
        source, patches, kernel, signal = self.source, self.patches, self.product.kernel, self.patches.signal
        with source.loop(0, rows) as row:
            start = source.let(origin + patches.start(row))
            for column, count in spans(source, 0, panel.width, panel.width, kernel.lanes):
                lanes, outputs = self.product.body.lanes(count), source.fresh("outputs")
                place = row * kernel.panel + column + lanes.lane
                sums = [lanes.load(self.sums, (plane, place)) for plane in range(patches.planes)]
                totals = mixed(source, transforms(patches.piece)[2], sums)
                source.line(f"const vf {outputs}[] = {{{', '.join(totals)}}};")
                with counted(source, PATCH, unroll=not self.product.body.is_heavy) as i:
                    output = start + i * signal.dilation
                    with guard(source, (output + 1, signal.problem.rows)):
                        index = signal.index(self.op.tensor.shape, line, output, panel.column + column + lanes.lane)
                        finish(lanes, self.op, index, Vector(f"{outputs}[{source.index(i)}]"), has_bias=False)
