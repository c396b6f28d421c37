"""`dsp.depthwise`: for each row of the result, interleaves the rows that it reads, then slides along them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from intarsia.codegen.dsp.layers import Sums
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.nests import counted, spans
from intarsia.codegen.vector.tasks import scratch
from intarsia.dialects import dsp
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import I8, I16, I32, Array

_UNROLLED_STEPS = 10


def generate(kernel: dsp.Depthwise, source: KernelSource) -> None:
    sums, words, text = Sums.begin(kernel, source), scratch(source, kernel)["words"], source.index
    layer, window = sums.layer, sums.layer.window
    (images, height, width, channels), weights = layer.result_shape, _words(layer)
    steps, taps, _ = weights.shape
    # Each row of the table repeats for one more vector, so that lanes may begin at any channel.
    table = np.concatenate([sums.initial[None], weights.reshape(-1, channels)])
    pitch = channels + dsp.LANES
    pointer, unroll = source.constant(table[:, np.arange(pitch) % channels]), steps * taps <= _UNROLLED_STEPS

    with source.loops((images, height)) as (image, row):
        with source.loop(0, steps) as step:
            to = f"{words} + {text(4 * step * kernel.row_words)}"
            _interleave(kernel, sums, to, image, row, step)
        for read, written, channel, count in _vectors(source, width, channels, window.strides[1]):
            total = source.variable("vi", f"load_int32({pointer} + {text(channel)}, LANES)")
            with counted(source, steps, unroll) as step, counted(source, taps, unroll) as tap:
                place = step * kernel.row_words + read + tap * window.dilations[1] * channels
                seen = f"load_int32((const int32_t *){words} + {text(place)}, LANES)"
                weight = f"load_int32({pointer} + {text((1 + step * taps + tap) * pitch + channel)}, LANES)"
                source.line(f"{total} = vi_dot_{kernel.multiply}({total}, {seen}, {weight});")
            sums.finish(sums.body.lanes(count), (image * height + row) * width * channels + written, total)


def _words(layer: dsp.Layer) -> Array:
    """Packs the weights as [steps down the window, taps across it, channels], with a step's rows in one word."""
    channels, window = len(layer.weights), layer.window
    weights = packing.padded(layer.weights.reshape(channels, *window.kernel), 1, layer.per_step)
    parts = weights.reshape(channels, -1, layer.per_step, window.kernel[1]).transpose(1, 3, 0, 2)
    return np.ascontiguousarray(parts, I16 if layer.multiply == "i16" else I8).view(I32)[..., 0]


def _interleave(kernel: dsp.Depthwise, sums: Sums, to: str, image: Dim, row: Dim, step: Dim) -> None:
    source, layer, window = sums.body.source, sums.layer, sums.layer.window
    taps = (step * layer.per_step + part for part in range(min(layer.per_step, window.kernel[0])))
    lines = (window.input_position(0, row, tap) for tap in taps)
    rows = ", ".join(sums.row(image, (line,), layer.shape[2] * layer.shape[3]) for line in lines)
    start = -window.before[1] * layer.shape[-1]
    source.line(f"interleave({sums.format}, {to}, (const sample_row[4]){{{rows}}}, {start}, {kernel.row_words});")


def _vectors(source: KernelSource, width: int, channels: int, stride: int) -> Iterator[tuple[Dim, Dim, Dim, Dim]]:
    """Yields, for each vector of a row, its read offset, write offset, first lane's channel and number of lanes."""
    if stride == 1 and channels % dsp.LANES:
        for position, count in spans(source, 0, width * channels, width * channels, dsp.LANES):
            yield position, position, source.named(position % channels, channels), count
        return
    for channel, count in spans(source, 0, channels, channels, dsp.LANES):
        with counted(source, width, unroll=False) as pixel:
            yield pixel * stride * channels + channel, pixel * channels + channel, channel, count
