"""Generates `cpu.planar`, a convolution for few output channels, whose lanes run along the image's width.

The image is cut into vertical strips. Each input row of a strip is transposed into one plane for each channel, and each
tile of sums is transposed back into pixels.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from intarsia.codegen.guards import guard, within
from intarsia.codegen.indexing import ravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector.buffers import Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import counted, larger, smaller, spans
from intarsia.codegen.vector.product import finish, spilled
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.cpu.planar import plane_pitch
from intarsia.dialects.dims import Dim

_READ_PARAMETERS = {"planes": "float *", "pitch": "inta_index", "pixels": "const float *", "count": "inta_index"}
_FINISH_PARAMETERS = {"pixels": "float *", "sums": "const vf *", "vectors": "int"}


def generate(kernel: cpu.Planar, source: KernelSource) -> None:
    op, body = kernel.find(nn.Conv), Body.of(kernel, source)
    images, height, width, _ = op.tensor.shape
    strips = dims.ceil_div(width, kernel.strip)
    tasks, ring = begin(source, kernel, images * strips * height), scratch(source, kernel)["ring"]
    source.include("cpu/include/planar.h")
    for batch, top, bottom in batched(source, *tasks, height, images * strips):
        image, number = source.unravel(batch, (images, strips))
        _Strip(body, kernel, op, ring, image, number * kernel.strip).write(top, bottom)


@dataclass(frozen=True)
class _Strip:
    body: Body
    kernel: cpu.Planar
    op: nn.Conv
    ring: str
    image: Dim
    left: Dim
    """The strip's first output column."""

    @property
    def pitch(self) -> int:
        return plane_pitch(self.op, self.kernel.strip, self.kernel.lanes)

    def write(self, top: Dim, bottom: Dim) -> None:
        source, op, kernel, (_, height, width, _) = self.body.source, self.op, self.kernel, tensor(self.op.x).shape
        start = self.left - op.before[1]
        stop = start + kernel.strip + op.window.spans[1] - 1
        # Every row of a strip has the same padding, so it is written once.
        with source.block(f"if ({source.index(start)} < 0 || {source.index(stop)} > {source.index(width)})"):
            source.line(f"fill_words({self.ring}, 0, {kernel.buffers()['ring'] // 4});")
        inside = larger(source, start, 0), smaller(source, stop, width)
        right = smaller(source, self.left + kernel.strip, op.tensor.shape[2])
        made = source.variable("inta_index", source.index(dims.maximum(op.window.input_position(0, top, 0), 0)), "made")
        with source.loop(top, bottom) as row:
            needed = dims.minimum(op.window.input_position(0, row, 0) + op.window.spans[0], height)
            with source.block(f"for (; {made} < {source.index(needed)}; {made}++)"):
                self._read(source.local(made, 0, dims.upper(height) - 1), start, *inside)
            with source.loop(self.left, right, kernel.vectors * kernel.lanes) as pixel:
                self._finish(self._sum(row, pixel), row, pixel, right)

    def _planes(self, row: Dim) -> str:
        source, size = self.body.source, tensor(self.op.weight).static_shape[-1] * self.pitch
        slot = f"(size_t)({source.index(row)}) % {self.op.window.spans[0]}"
        return source.define("float *", f"(float *){self.ring} + {slot} * {size}", "planes")

    def _read(self, row: Dim, origin: Dim, first: Dim, last: Dim) -> None:
        """Transposes the pixels from `first` up to `last` into the ring, whose planes begin at pixel `origin`."""
        source, x = self.body.source, tensor(self.op.x)
        turn = _specialized(source, "pixels_to_planes", x.shape[-1], _READ_PARAMETERS)
        pixels = f"{source.pointer(self.op.x)} + ({source.index(ravel((self.image, row, first, 0), x.shape))})"
        planes = f"{self._planes(row)} + ({source.index(first - origin)})"
        source.line(f"{turn}({planes}, {self.pitch}, {pixels}, {source.index(last - first)});")

    def _sum(self, row: Dim, pixel: Dim) -> str:
        """Accumulates one tile, and returns its array, which holds the vectors of each output channel in turn."""
        source, op, vectors = self.body.source, self.op, self.kernel.vectors
        weight, bias = nn.constant_of(op.weight), None if op.bias is None else nn.constant_of(op.bias)
        assert weight is not None
        (outputs, down, across, channels), sums = weight.shape, source.fresh("sums")
        weights = source.constant(np.ascontiguousarray(weight.transpose(1, 3, 2, 0)))
        source.line(f"vf {sums}[{outputs * vectors}];")
        with counted(source, outputs * vectors) as i:
            first = "0" if bias is None else f"{source.constant(bias)}[{source.index(i // vectors)}]"
            source.line(f"{sums}[{source.index(i)}] = vf_splat({first});")
        with counted(source, down, unroll=False) as tap:
            seen = op.window.input_position(0, row, tap)
            with guard(source, *within([seen], tensor(op.x).shape[1:2])):
                planes = f"{self._planes(seen)} + ({source.index(pixel - self.left)}), {channels}, {self.pitch}"
                taps = f"{weights} + ({source.index(tap * (weight.size // down))}), {across}, {op.dilations[1]}"
                source.line(f"sum_planes({sums}, {outputs}, {vectors}, {planes}, {taps});")
        return spilled(self.body, "vf", sums, outputs * vectors)

    def _finish(self, sums: str, row: Dim, start: Dim, stop: Dim) -> None:
        """Transposes a tile into the result's order before the epilogue, so that the epilogue's vectors are full."""
        source, kernel, outputs = self.body.source, self.kernel, tensor(self.op.weight).static_shape[0]
        tile, pixels = kernel.vectors * kernel.lanes, source.fresh("pixels")
        turn = _specialized(source, "sums_to_pixels", outputs, _FINISH_PARAMETERS)
        source.line(f"float {pixels}[{tile * outputs} + LANES];")
        source.line(f"{turn}({pixels}, {sums}, {kernel.vectors});")
        length = source.let(dims.minimum(stop - start, tile), 1) * outputs
        for position, count in spans(source, 0, length, length, kernel.lanes):
            lanes = self.body.lanes(count)
            place = position + lanes.lane
            total = Vector(f"load_float32({pixels} + ({source.index(position)}), LANES)")
            finish(lanes, self.op, (self.image, row, start + place // outputs, place % outputs), total, has_bias=True)


def _specialized(source: KernelSource, function: str, channels: Dim, parameters: Mapping[str, str]) -> str:
    """Specializes a transpose for a channel count, and returns its name. Kernels share it, as it compiles slowly."""
    name, declared = f"{function}_{channels}", ", ".join(f"{kind} {each}" for each, kind in parameters.items())
    call = f"{function}({', '.join(parameters)}, {channels});"
    source.shared[name] = f"__attribute__((noinline)) static void {name}({declared}) {{ {call} }}\n"
    return name
