"""Generates `cpu.micro_product`: the C that feeds pixels to a layer's inner loop, and runs its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from intarsia.codegen.indexing import ravel, unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_type
from intarsia.codegen.loops import Elements
from intarsia.codegen.loops.generator import finish
from intarsia.codegen.loops.scalars import call
from intarsia.codegen.micro import dsp, floats, helium, words
from intarsia.codegen.micro.routine import Job, Routine
from intarsia.codegen.micro.windows import Image
from intarsia.dialects import cpu, dims
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32, I64

_Writer = Callable[[Job], Routine]
_ROUTINES: Mapping[tuple[cpu.Extension, bool], tuple[_Writer, _Writer]] = {
    ("dsp", False): (dsp.product, dsp.depthwise),
    ("mve", False): (helium.product, helium.depthwise),
    ("dsp", True): (partial(floats.product, kind=floats.Scalars), partial(floats.depthwise, kind=floats.Scalars)),
    ("mve", True): (partial(floats.product, kind=floats.Vectors), partial(floats.depthwise, kind=floats.Vectors)),
}
"""The dense and the depthwise loop, by the extension and by whether the activations are floats."""


def generate(kernel: cpu.MicroProduct, source: KernelSource) -> None:
    plan = kernel.plan
    writer = _LayerWriter(source, plan, Image.of(plan.layer, source))
    if plan.is_depthwise:
        writer.depthwise()
    elif plan.gathers:
        writer.gathered()
    else:
        writer.pointwise()


@dataclass(frozen=True)
class _LayerWriter:
    source: KernelSource
    plan: cpu.MicroPlan
    image: Image

    @property
    def layer(self) -> cpu.MicroLayer:
        return self.plan.layer

    @property
    def pixels(self) -> Dim:
        return dims.product(self.image.positions)

    @property
    def x_bytes(self) -> int:
        return tensor(self.layer.x).dtype.itemsize

    @property
    def out_step(self) -> int:
        return self.plan.channels * self.layer.stored.itemsize

    def pointwise(self) -> None:
        source, x = self.source, self.source.pointer(self.layer.x)
        step = self.plan.pixels if self.plan.is_staged else max(dims.upper(self.pixels), 1)
        with source.loop(0, self.pixels, step) as first:
            count = step if self.pixels % step == 0 else source.let(dims.minimum(self.pixels - first, step), 1)
            self._multiply(f"(const uint8_t *)({x} + ({source.index(first * self.plan.depth)}))", first, count)

    def gathered(self) -> None:
        """Copies windows into patches, and multiplies them whenever the scratch is full."""
        source, plan = self.source, self.plan
        filled = source.variable("inta_index", "0", "i") if plan.pixels > 1 else "0"
        with source.loops(self.image.positions) as (image, *position):
            pixel = ravel((image, *position), self.image.positions)
            patch = source.define("uint8_t *", f"{self._scratch('patches')} + {filled} * {plan.depth * self.x_bytes}")
            self._gather(patch, image, tuple(position))
            if plan.pixels == 1:
                self._multiply(patch, pixel, 1)
                return
            with source.block(f"if (++{filled} == {plan.pixels} || {source.index(self.pixels - pixel)} == 1)"):
                count = source.local(filled, 1, plan.pixels)
                self._multiply(self._scratch("patches"), source.let(pixel + 1 - count, 0), count)
                source.line(f"{filled} = 0;")

    def depthwise(self) -> None:
        """Processes interior pixels in runs, with one constant list of taps. Each border pixel gets its own list."""
        source, plan, image = self.source, self.plan, self.image
        *outer, width = image.positions
        with source.loops(outer) as (number, row):
            column, count = source.fresh("i"), source.fresh("i")
            with source.block(f"for (inta_index {column} = 0, {count}; {column} < {width}; {column} += {count})"):
                position = (row, source.local(column, 0, dims.upper(width) - 1))
                corner, longest = image.corner(number, position), plan.pixels if plan.is_staged else dims.upper(width)
                taps = source.variable("const int32_t *", source.constant(image.tap_offsets()))
                source.line(f"{count} = inta_min({image.inner(1).stop} - {column}, {longest});")
                if image.is_padded:
                    with source.block(f"if (!({image.is_inner(position)}))"):
                        listed = f"(int32_t *)({self._scratch('taps')})"
                        padding = source.constant(image.padding(image.pixel_bytes))
                        outside = f"(int32_t)((uintptr_t){padding} - {corner})"
                        source.line(f"micro_list_taps({listed}, {outside}, {image.overhang(position)});")
                        source.line(f"{taps} = {listed}, {count} = 1;")
                first = ravel((number, *position), image.positions)
                self._slide(corner, taps, first, source.local(count, 1, longest))

    def _gather(self, patch: str, number: Dim, position: dims.Shape) -> None:
        source, image = self.source, self.image
        source.include("micro/include/routine.h")
        corner, (height, width) = image.corner(number, position), image.window.kernel
        run = width if image.window.dilations[1] == 1 else 1
        with source.block(f"if ({image.is_inner(position)})"), source.loops((height, width // run)) as (down, across):
            rows, columns = image.window.dilations
            target = source.index((down * width + across) * image.pixel_bytes)
            offset = source.index((down * rows * image.space[1] + across * columns) * image.pixel_bytes)
            size = run * image.pixel_bytes
            source.line(f"micro_copy({patch} + {target}, (const void *)({corner} + {offset}), {size});")
        if image.is_padded:
            source.line(f"else micro_gather({patch}, {corner}, {image.overhang(position)});")

    def _multiply(self, rows: str, first: Dim, count: Dim) -> None:
        plan = self.plan
        layer = self.layer.for_channels(np.minimum(np.arange(plan.channels), len(self.layer.weights) - 1))
        weights = np.pad(layer.weights, [(0, 0), (0, plan.depth - layer.weights.shape[1])])
        extra = self._scratch("widened") if plan.offsets["staged"] > plan.offsets["widened"] else "NULL"
        for number, part in enumerate(plan.parts):
            piece = replace(layer, weights=weights[:, part.start : part.stop])
            routine = self._writers[0](Job(piece, plan.depth * self.x_bytes, self.out_step, plan.tile.pixels))
            out = self._out(first, number * plan.pixels * self.out_step)
            routine.call(self.source, f"{rows} + {part.start * self.x_bytes}", out, self.source.index(count), extra)
        self._finish(first, count)

    def _slide(self, corner: str, taps: str, first: Dim, count: Dim) -> None:
        """Runs the depthwise loop on some pixels.

        Leftover channels get one more tile, which overlaps the one before.
        """
        total, tile = self.plan.channels, self.plan.tile.channels
        x_step = self.image.window.strides[1] * self.image.pixel_bytes
        for span in (range(total - total % tile), *[range(total - tile, total)] * (total % tile > 0)):
            routine = self._writers[1](Job(self.layer.for_channels(np.array(span)), x_step, self.out_step))
            x = f"(const void *)({corner} + {span.start * self.x_bytes})"
            out = self._out(first, span.start * self.layer.stored.itemsize)
            routine.call(self.source, x, out, self.source.index(count), taps)
        self._finish(first, count)

    def _finish(self, first: Dim, count: Dim) -> None:
        source, layer, channels = self.source, self.layer, len(self.layer.weights)
        if not self.plan.is_staged:
            return
        kind, epilogue = f"{c_type(layer.stored)} *", layer.epilogue
        staged = source.define(kind, f"({kind})({self._scratch('staged')})")
        if layer.stored == F32 or layer.has_wide_sums or cpu.Words.of(epilogue) is None:
            with source.loops((count, channels)) as (pixel, channel):
                self._finish_element(staged, first, pixel, channel)
        elif channels == self.plan.channels and not words.has_rows(epilogue):
            words.write_run(source, epilogue, {layer.value: staged}, first * channels, count * channels)
        else:
            with source.loop(0, count) as pixel:
                given = {layer.value: f"{staged} + {source.index(pixel * self.plan.channels)}"}
                words.write_run(source, epilogue, given, (first + pixel) * channels, channels)

    def _finish_element(self, staged: str, first: Dim, pixel: Dim, channel: Dim) -> None:
        source, layer, plan, elements = self.source, self.layer, self.plan, Elements(self.source)
        places = ((part * plan.pixels + pixel) * plan.channels + channel for part in range(len(plan.parts)))
        parts = [f"{staged}[{source.index(place)}]" for place in places]
        text = elements.lookup(layer.bias, (channel,)) if layer.has_wide_sums else parts.pop()
        for part in parts:
            text = call("add", I64, text, part)
        flat = source.let(first + pixel, 0, dims.upper(self.pixels) - 1)
        index = (*unravel(flat, layer.op.tensor.shape[:-1]), channel)
        finish(layer.rest, elements, index, text, {source.kernel.outputs[0]: [source.result(0)]})

    @property
    def _writers(self) -> tuple[_Writer, _Writer]:
        return _ROUTINES[self.plan.extension, tensor(self.layer.x).dtype == F32]

    def _scratch(self, name: str) -> str:
        return f"(uint8_t *)scratch + {self.plan.offsets[name]}"

    def _out(self, first: Dim, offset: int) -> str:
        if self.plan.is_staged:
            return f"{self._scratch('staged')} + {offset}"
        return f"(uint8_t *){self.source.result(0)} + ({self.source.index(first * self.out_step + offset)})"
