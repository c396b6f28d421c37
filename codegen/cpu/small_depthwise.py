"""Generates `cpu.small_depthwise`. Which taps of a row lie in the padding is known here, so they get no code."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.guards import guard, within
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.buffers import Vector
from intarsia.codegen.vector.lanes import Body, Lanes
from intarsia.codegen.vector.nests import counted, smaller, spans
from intarsia.codegen.vector.product import finish
from intarsia.codegen.vector.tasks import batched, begin
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape


def generate(kernel: cpu.SmallDepthwise, source: KernelSource) -> None:
    body, op = Body.of(kernel, source), kernel.find(nn.Conv)
    images, height, width, channels = op.tensor.shape
    assert isinstance(width, int)
    table, vectors = _table(op, kernel.lanes), dims.ceil_div(channels, kernel.lanes)
    weights = source.constant(table)
    for image, first, last in batched(source, *begin(source, kernel, images * vectors), vectors, images):
        stop = channels if last == vectors else smaller(source, last * kernel.lanes, channels)
        for channel, count in spans(source, first * kernel.lanes, stop, channels, kernel.lanes):
            own = source.define("const float *", f"{weights} + ({source.index(channel * table.shape[1])})")
            with counted(source, height, unroll=False) as row:
                for start in range(0, width, kernel.pixels):
                    pixels = range(start, min(start + kernel.pixels, width))
                    with source.block():
                        _write_tile(body.lanes(count), op, own, (image, row), pixels, channel)


def _table(op: nn.Conv, lanes: int) -> np.ndarray:
    """Packs a constant bias, and then each tap, as [vectors, 1 + taps, lanes]."""
    matrix = cpu.centred_weights(op)
    assert matrix is not None
    bias = None if op.bias is None else nn.constant_of(op.bias)
    table = np.concatenate([np.zeros_like(matrix[:, 0]) if bias is None else bias[:, None], matrix[..., 0]], 1)
    return packing.padded(table, 0, lanes).reshape(-1, lanes, table.shape[1]).swapaxes(1, 2)


def _write_tile(lanes: Lanes, op: nn.Conv, weights: str, line: Shape, pixels: range, channel: Dim) -> None:
    source, (image, row), x, (down, across) = lanes.source, line, tensor(op.x), op.window.kernel

    def weight(number: Dim) -> str:
        return f"load_float32({weights} + ({source.index(number * lanes.width)}), LANES)"

    sums = {pixel: source.variable("vf", weight(0)) for pixel in pixels}
    taps = [(op.window.input_position(1, pixel, tap), pixel, tap) for pixel in pixels for tap in range(across)]
    with counted(source, down, unroll=False) as tap_row:
        seen_row = op.window.input_position(0, row, tap_row)
        with guard(source, *within([seen_row], x.shape[1:2])):
            window = [source.define("vf", weight(1 + tap_row * across + tap)) for tap in range(across)]
            for column, pixel, tap in sorted(
                each for each in taps if 0 <= dims.upper(each[0]) < dims.upper(x.shape[2])
            ):
                seen = lanes.at(op.x, (image, seen_row, column, channel + lanes.lane)).text
                source.line(f"{sums[pixel]} = vf_fma({seen}, {window[tap]}, {sums[pixel]});")
                source.line(f"KEEP({sums[pixel]});")
    for pixel, total in sums.items():
        finish(lanes, op, (image, row, pixel, channel + lanes.lane), Vector(total), has_bias=True)
