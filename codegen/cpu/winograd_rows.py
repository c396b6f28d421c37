"""Generates a chain's convolution that uses Winograd along its rows.

Each input row is transformed once, when it is made, into a second ring. The window's rows are then summed directly.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from intarsia.codegen.cpu.rings import RingMemory
from intarsia.codegen.cpu.toom_cook import mixed, transforms
from intarsia.codegen.guards import guard
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.buffers import Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import counted, spans, tiles
from intarsia.codegen.vector.product import Panel, ProductEmitter, Runs, WeightPanels, finish, pointer_array
from intarsia.dialects import cpu
from intarsia.dialects.cpu.row_patches import PATCH, RowPatches
from intarsia.dialects.dims import Dim


@dataclass(frozen=True)
class PatchRing:
    """The ring at `pointer`, which holds the transform of each row of `pixels` as [planes, patches, channels]."""

    pixels: RingMemory
    patches: RowPatches
    pointer: str

    @property
    def plane_floats(self) -> int:
        return self.patches.plane_floats(self.pixels.lanes)

    def row(self, row: Dim, may_be_outside: bool = False) -> str:
        pixels = self.pixels
        offset = f"({pixels.slot(row, may_be_outside)}) * {self.patches.row_bytes(pixels.lanes)}"
        return pixels.source.define("float *", f"(float *)({self.pointer} + {offset})")

    def pad(self) -> None:
        """Writes the row that stands for those above and below the image."""
        size = self.patches.row_bytes(self.pixels.lanes)
        self.pixels.source.line(f"fill_words({self.pointer} + {self.pixels.ring.rows * size}, 0, {size // 4});")

    def spread(self, row: Dim) -> None:
        """Applies the input transform to a row. What a vector writes past its channels, the next one overwrites."""
        source, patches, ring, width = self.pixels.source, self.patches, self.pixels.ring, self.pixels.lanes
        seen, planes, depth = self.pixels.row(row), self.row(row), patches.depths[0]
        phases, length = (1, depth) if ring.pitch == patches.channels else (patches.stride, patches.channels)
        with source.loop(0, patches.count) as patch, source.loop(0, phases) as phase:
            first = ring.left - patches.conv.before[1] + PATCH * patches.stride * patch + phase
            with source.loop(0, length, width) as channel:
                places = ((first + i * patches.stride) * ring.pitch + channel for i in range(len(patches.depths)))
                vectors = [Vector(f"load_float32({seen} + ({source.index(place)}), LANES)") for place in places]
                for plane, text in enumerate(mixed(source, transforms(patches.taps)[0], vectors)):
                    place = plane * self.plane_floats + patch * depth + phase * length + channel
                    source.line(f"store_float32({planes} + ({source.index(place)}), {text}, LANES);")


def convolve_patches(body: Body, kernel: cpu.Conv, ring: PatchRing, image: Dim, row: Dim) -> None:
    source, patches, op = body.source, ring.patches, ring.patches.conv
    product, down = _product(body, kernel, patches), op.window.kernel[0]
    seen = [ring.row(op.window.input_position(0, row, tap), may_be_outside=True) for tap in range(down)]
    pointers = pointer_array(body, *seen)
    for panel in product.panels():
        for first, count in tiles(source, 0, patches.count, patches.count, kernel.tile[0]):
            sums, done = source.fresh("planes"), 0
            source.line(f"vf {sums}[{len(patches.depths)}][{count * panel.vectors}];")
            for depth, alike in groupby(patches.depths):
                planes, shallower = len(list(alike)), replace(product, runs=replace(product.runs, steps=depth))
                with counted(source, planes, unroll=False) as number:
                    plane = done + number
                    start = 4 * plane * ring.plane_floats + first * product.runs.row_stride
                    tile = shallower.multiply(panel, count, pointers, start, plane * down * patches.depths[0])
                    with counted(source, count * panel.vectors) as i:
                        source.line(f"{sums}[{source.index(plane)}][{source.index(i)}] = {tile}[{source.index(i)}];")
                done += planes
            with counted(source, count, unroll=False) as patch:
                _combine(body, patches, panel, (sums, patch), (image, row, PATCH * (first + patch)))


def _product(body: Body, kernel: cpu.Conv, patches: RowPatches) -> ProductEmitter:
    matrix, (down, across) = cpu.centred_weights(patches.conv), patches.conv.window.kernel
    assert matrix is not None
    columns, depth = matrix.shape[-1], patches.depths[0]
    taps = packing.padded(matrix.reshape(down, across, -1), 1, patches.stride).reshape(down, patches.taps, -1)
    planes = (transforms(patches.taps)[1] @ taps).astype(matrix.dtype).reshape(down, -1, depth, columns)
    used = np.concatenate([planes[:, i, :each].reshape(-1, columns) for i, each in enumerate(patches.depths)])
    steps = packing.as_steps(used[None, None], 1, kernel.lanes)
    pointer = f"(const char *){body.source.constant(packing.as_panels(steps, kernel.tile[1]))}"
    return ProductEmitter(body, kernel, WeightPanels(pointer, columns, len(used)), Runs(depth, 4 * depth, down))


def _combine(body: Body, patches: RowPatches, panel: Panel, sums: tuple[str, Dim], place: tuple[Dim, ...]) -> None:
    """Applies the output transform to patch `sums[1]` of a tile, whose first pixel is at `place`."""
    source, op, (planes, patch), (*line, first) = body.source, patches.conv, sums, place
    for column, count in spans(source, 0, panel.width, panel.width, body.kernel.lanes):
        lanes, outputs = body.lanes(count), source.fresh("outputs")
        at = source.index(patch * panel.vectors + column // body.kernel.lanes)
        totals = [Vector(f"{planes}[{plane}][{at}]") for plane in range(len(patches.depths))]
        source.line(f"const vf {outputs}[] = {{{', '.join(mixed(source, transforms(patches.taps)[2], totals))}}};")
        with counted(source, PATCH, unroll=not body.is_heavy) as i:
            index = (*line, first + i, panel.column + column + lanes.lane)
            with guard(source, *[(first + i + 1, op.tensor.shape[2])] * (op.tensor.shape[2] % PATCH != 0)):
                finish(lanes, op, index, Vector(f"{outputs}[{source.index(i)}]"), has_bias=False)
