"""`cpu.micro`: one pixel and four output channels at a time, with the loop generator's scalar epilogue."""

from __future__ import annotations

from functools import partial

import numpy as np

from intarsia.codegen.indexing import ravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.loops import Elements, Nest
from intarsia.codegen.loops.generator import finish
from intarsia.codegen.loops.nest import Produced
from intarsia.codegen.loops.products import biased, tap_ranges, taps
from intarsia.codegen.loops.scalars import call
from intarsia.codegen.vector.packing import padded
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.stages import Stages
from intarsia.dialects.types import I8, I32, I64


class _Fours(Nest):
    max_strip = cpu.Micro.channels


def generate(kernel: cpu.Micro, source: KernelSource) -> None:
    (stage,), nest = Stages.of(kernel.block).stages, _Fours(Elements(source), is_parallel=False)
    assert isinstance(stage.anchor, nn.Conv | nn.MatMul)
    source.include("loops/scalars.h")
    source.include("micro/include/direct.h")
    for index, text in _sums(stage.anchor, nest):
        with source.block():
            finish(stage, nest.elements, index, text, {kernel.outputs[0]: [source.result(0)]})


def _sums(op: nn.Conv | nn.MatMul, nest: Nest) -> Produced:
    source, x, matrix = nest.source, tensor(op.x), cpu.centred_weights(op)
    assert matrix is not None
    is_depthwise = isinstance(op, nn.Conv) and op.groups > 1
    rows = matrix.swapaxes(1, 2).reshape(-1, matrix.shape[1])  # There is one row for each output channel.
    weights = source.constant((rows.T if is_depthwise else padded(rows, 0, nest.max_strip)).astype(I8))

    # Without padding every weight is used every time, so the zero point's share is known now.
    is_padded = isinstance(op, nn.Conv) and any(op.before + op.after)
    bias = np.zeros(len(rows), I32) if op.bias is None else nn.constant_of(op.bias)
    folded = None if is_padded or bias is None else (bias - x.zero * rows.sum(1, I64)).astype(I32)
    kind = f"{int(x.dtype == I8)}, {x.zero if folded is None else 0}"

    def activations(index: Shape) -> str:
        return f"(const int8_t *){source.pointer(op.x)} + ({source.index(ravel(index, x.shape))}), {kind}"

    with nest.strips(op.tensor.shape, op.tensor.rank - 1, rows.shape[1]) as strip:
        sums, (*outer, output) = strip.accumulators(I32, "0"), strip.first

        def dot(index: Shape, start: Dim, length: Dim) -> None:
            first = f"{weights} + ({source.index(output * rows.shape[1] + start)}), {rows.shape[1]}"
            source.line(f"micro_dot({sums}, {strip.width}, {activations(index)}, {first}, {source.index(length)});")

        if isinstance(op, nn.MatMul):
            dot((*outer, 0), 0, rows.shape[1])
        else:
            window, channels = op.window, x.shape[-1]
            position = tuple(outer[1:])
            *ranges, (first, stop) = tap_ranges(source, window, x.shape[1:-1], position)
            column = partial(window.input_position, len(ranges), position[-1])
            with taps(source, window, position, ranges) as (tap, place):
                dilation, count = window.dilations[-1], dims.maximum(stop - first, 0)
                row, start = (outer[0], *place), ravel((*tap, first), window.kernel)
                if is_depthwise:
                    seen = activations((*row, column(first), output))
                    source.line(
                        f"micro_taps({sums}, {seen}, {channels * dilation}, "
                        f"{weights} + ({source.index(start * channels + output)}), {channels}, {source.index(count)});"
                    )
                elif dilation == 1:
                    dot((*row, column(first), 0), start * channels, count * channels)
                else:
                    with source.loop(0, count) as step:
                        dot((*row, column(first + step), 0), (start + step) * channels, channels)

        with strip.lanes(sums) as (index, total):
            if folded is None:
                yield index, biased(op, nest.elements, total, I32, index[-1])
            else:
                yield index, call("add", I32, total, nest.elements.lookup(folded, index[-1:]))
