"""The kernels in which a work item needs no tile: maps, rows and windows."""

from __future__ import annotations

from functools import partial

import numpy as np

from intarsia.codegen.gpu.elements import GpuElements
from intarsia.codegen.gpu.nests import GroupNest, ItemNest
from intarsia.codegen.gpu.source import FLOAT4, GpuSource, Launches
from intarsia.codegen.guards import guarded, within
from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops import write_stages
from intarsia.codegen.loops.arithmetic import centred
from intarsia.codegen.loops.generator import finish, result_homes, store
from intarsia.codegen.loops.products import average, biased, tap_ranges, taps
from intarsia.codegen.loops.scalars import call, convert, held
from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.stages import Stages
from intarsia.dialects.types import F32, I32


def map_kernel(kernel: gpu.Map, launches: Launches) -> None:
    source = launches.add()
    if not isinstance(kernel.stage.anchor, nn.Concat | None):
        write_stages(Stages.of(kernel.block), ItemNest(source))
    elif kernel.vector == 1:
        with source.items(tensor(kernel.outputs[0]).shape) as index:
            store(GpuElements(source), dict.fromkeys(kernel.outputs, index), result_homes(source))
    else:
        _map_quads(kernel, source)


def _map_quads(kernel: gpu.Map, source: GpuSource) -> None:
    elements, result = GpuElements(source), kernel.tensor
    with source.items((result.size // gpu.QUAD,)) as (quad,):
        offsets = [gpu.QUAD * quad + lane for lane in range(gpu.QUAD)]
        lanes = [elements.at(kernel.outputs[0], source.unravel(offset, result.shape)) for offset in offsets]
        if result.dtype == F32 and (vectors := source.viewed(source.result(0), FLOAT4)):
            source.line(f"{vectors}[{source.index(quad)}] = inta_float4({', '.join(lanes)});")
            return
        with elements.whole_words(True):
            for offset, text in zip(offsets, lanes):
                elements.store(source.result(0), offset, result.dtype, text)


def rows_kernel(kernel: gpu.Rows, launches: Launches) -> None:
    write_stages(Stages.of(kernel.block), GroupNest(launches.add(), kernel.group))


def window_kernel(kernel: gpu.Window, launches: Launches) -> None:
    window = _Window(kernel, launches.add())
    (window.along_channels if window.op.is_channels_last else window.along_pixels)()


class _Window:
    def __init__(self, kernel: gpu.Window, source: GpuSource) -> None:
        self.source, self.elements, self.stage, self.width = source, GpuElements(source), kernel.stage, kernel.width
        op = self.stage.anchor
        assert isinstance(op, nn.Conv | nn.Pool)
        self.op, self.dtype = op, F32 if op.tensor.dtype.kind == "f" else I32
        _, self.space, self.planes = op.split(tensor(op.x).shape)
        self.batches, self.pixels, self.channels = op.split(op.tensor.shape)
        self.is_max = isinstance(op, nn.Pool) and op.combine == "max"
        self.nothing = c_literal(nn.extremes(self.dtype)[0] if self.is_max else 0, self.dtype)

    def along_pixels(self) -> None:
        """Slides along a channels-first row. Neighbouring windows overlap, and each column is loaded only once."""
        source, op, window, (height, width) = self.source, self.op, self.op.window, self.pixels
        with source.items(op.join(self.batches, (height, dims.ceil_div(width, self.width)), self.channels)) as item:
            batch, (y, run), channel = op.split(item)
            totals = {run * self.width + lane: source.variable("float", self.nothing) for lane in range(self.width)}
            (first, stop), _ = tap_ranges(source, window, self.space, (y, 0))
            with source.loop(first, stop) as down:
                loaded: dict[Dim, str] = {}
                for across in range(window.kernel[1]):
                    for x, total in totals.items():
                        if (column := window.input_position(1, x, across)) not in loaded:
                            load = partial(self._seen, batch, (window.input_position(0, y, down), column), channel)
                            bounds = within((column,), self.space[1:])
                            loaded[column] = guarded(source, bounds, "float", load, self.nothing)
                        self._add(total, loaded[column], (down, across), channel)
            for x, total in totals.items():
                with source.where((x,), (width,)):
                    self._finish(total, batch, (y, x), channel)

    def along_channels(self) -> None:
        """Takes a run of channels of one channels-last pixel, loading a vector or a word of bytes for each tap."""
        source, op = self.source, self.op
        with source.items((self.batches, *self.pixels, self.channels // self.width)) as item:
            batch, place, run = op.split(item)
            channels = (run * self.width + lane for lane in range(self.width))
            totals = {channel: source.variable(held(self.dtype), self.nothing) for channel in channels}
            with taps(source, op.window, place, tap_ranges(source, op.window, self.space, place)) as (tap, seen):
                for channel, total in totals.items():
                    self._add(total, self._seen(batch, seen, channel), tap, channel)
            with self.elements.whole_words(self.width == gpu.QUAD and gpu.keeps_order(self.stage)):
                for channel, total in totals.items():
                    self._finish(total, batch, place, channel)

    def _seen(self, batch: Dim, place: Shape, channel: Dim) -> str:
        op, index = self.op, self.op.join(batch, place, channel // (self.channels // self.planes))
        is_centred = isinstance(op, nn.Conv) and self.dtype == I32
        return centred(op.x, self.elements, index) if is_centred else self.elements.at(op.x, index)

    def _add(self, total: str, x: str, tap: Shape, channel: Dim) -> None:
        op, elements = self.op, self.elements
        if isinstance(op, nn.Pool):
            return self.source.line(f"{total} = {call('max' if self.is_max else 'add', self.dtype, total, x)};")
        index, weights = (channel, *tap, 0), nn.constant_of(op.weight)
        if weights is not None and op.is_channels_last:
            weight = elements.lookup(np.moveaxis(weights, 0, -1), (*tap, 0, channel))
        else:
            weight = elements.at(op.weight, index)
        if self.dtype == F32:
            return self.source.line(f"{total} = inta_mad({x}, {weight}, {total});")
        return self.source.line(f"{total} += {x} * {centred(op.weight, elements, index, weight)};")

    def _finish(self, total: str, batch: Dim, place: Shape, channel: Dim) -> None:
        source, op = self.source, self.op
        if isinstance(op, nn.Conv):
            text = biased(op, self.elements, total, self.dtype, channel)
        elif self.is_max:
            text = convert(total, self.dtype, op.tensor.dtype)
        else:
            text = average(op, source, total, self.dtype, tap_ranges(source, op.window, self.space, place))
        finish(self.stage, self.elements, op.join(batch, place, channel), text, result_homes(source))
