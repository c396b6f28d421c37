"""Generates one row of a depthwise convolution, in tiles of a few pixels by a few vectors of channels."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.cpu.rings import RingMemory
from intarsia.codegen.vector import half_sums, packing
from intarsia.codegen.vector.buffers import Vector
from intarsia.codegen.vector.lanes import Body, vector_type
from intarsia.codegen.vector.nests import counted, spans, tiles
from intarsia.codegen.vector.product import finish, inner_loop, narrowed, pointer_array, spilled, sum_reach
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import I8, I32, I64, U8, Array

_REGISTER_TAPS = 7
"""A window up to this wide keeps a row of weights in registers. A wider one is taken a tap at a time."""


def write_depthwise(body: Body, kernel: cpu.Depthwise, memory: RingMemory, words: str, image: Dim, row: Dim) -> None:
    """Computes one output row. If a step takes several rows of the window, they are interleaved in `words`."""
    source, op, text = body.source, kernel.find(nn.Conv), body.source.index
    source.include(half_sums.HEADER if kernel.multiply == "f16" else "vector/include/depthwise.h")
    step, reach = cpu.MULTIPLY_STEPS[kernel.multiply], sum_reach(op)
    (_, _, width, channels), across, group = op.tensor.shape, op.window.kernel[1], kernel.vectors * kernel.lanes
    kind, in_floats = "vh" if kernel.multiply == "f16" else vector_type(step.sums), step.sums != op.tensor.dtype
    has_bias = not in_floats or reach <= 2**24
    table, pointers = _table(op, kernel, has_bias), pointer_array(body, *memory.window_rows(op, row))
    if step.depth > 1:
        pointers = _interleaved(body, kernel, memory.ring, pointers, words)
    size, register_bytes = table.itemsize, 4 * kernel.lanes
    stored, narrow = narrowed(body, kernel.multiply, table[:, 1:])
    records = np.concatenate(
        [np.ascontiguousarray(part).reshape(len(table), -1).view(U8) for part in (table[:, 0], stored)], 1
    )
    weights, channel_bytes, tap_bytes = source.constant(records), records.shape[1] // group, stored.itemsize * group
    pitch = size * memory.ring.pitch
    taps, stride, dilation = across if across <= _REGISTER_TAPS else 1, op.strides[1], op.dilations[1]

    def write_tile(pixel: Dim, pixels: int, channel: Dim, count: Dim) -> None:
        sums, vectors = source.fresh("sums"), dims.ceil_div(dims.upper(count), kernel.lanes)
        each = dims.ceil_div(vectors, step.vectors)
        first = source.define("const char *", f"(const char *){weights} + ({text(channel * channel_bytes)})")
        source.line(f"{kind} {sums}[{pixels * each}];")
        with counted(source, pixels * each) as i:
            source.line(f"{sums}[{text(i)}] = ({kind})weights_whole({first} + {text(i % each * register_bytes)});")
        with (
            counted(source, kernel.steps, unroll=kernel.steps <= 3) as line,
            counted(source, across // taps, unroll=False) as tap,
        ):
            seen = f"{pointers}[{text(line)}] + ({text((pixel * stride + tap * dilation) * pitch + size * channel)})"
            window = f"{first} + ({text(size * group + (line * across + tap) * tap_bytes)}), {tap_bytes}, {taps}"
            arguments = f"{seen}, {pitch}, {window}, {stride}, {dilation if taps > 1 else 1}"
            source.line(f"depthwise_{inner_loop(kernel.multiply, narrow)}({sums}, {pixels}, {each}, {arguments});")
        if body.is_heavy and pixels > 1:
            sums = spilled(body, kind, sums, pixels * each)
        with counted(source, pixels, unroll=not body.is_heavy) as offset, body.joined_stores():
            for vector in range(vectors):
                lanes = body.lanes(dims.minimum(count - vector * kernel.lanes, kernel.lanes))
                total = f"{sums}[{text(offset * each + vector // step.vectors)}]"
                if kernel.multiply == "f16":
                    known = half_sums.widened(total, vector % 2 == 1)
                else:
                    known = Vector(
                        f"vi_of({total})" if in_floats else total, 0, -reach, reach, total if in_floats else None
                    )
                index = (image, row, pixel + offset, channel + vector * kernel.lanes + lanes.lane)
                finish(lanes, op, index, known, has_bias)

    if kernel.order == "pixels":
        for pixel, pixels in tiles(source, 0, width, width, kernel.pixels):
            for channel, count in spans(source, 0, channels, channels, group):
                write_tile(pixel, pixels, channel, count)
        return
    for channel, count in spans(source, 0, channels, channels, group):
        for pixel, pixels in tiles(source, 0, width, width, kernel.pixels):
            write_tile(pixel, pixels, channel, count)


def _table(op: nn.Conv, kernel: cpu.Depthwise, has_bias: bool) -> Array:
    """Packs the bias, and then the weights of each step, as [groups, 1 + taps, channels of a group]."""
    matrix, operands = cpu.centred_weights(op), cpu.Operands.of(tensor(op.x), kernel.multiply)
    assert matrix is not None
    bias = nn.constant_of(op.bias) if op.bias is not None and has_bias else None
    bias = np.zeros(len(matrix), op.tensor.dtype) if bias is None else bias
    if operands.dtype.kind == "f":
        table = np.concatenate([bias[:, None], matrix[..., 0]], 1).astype(operands.dtype)
    else:
        windows = packing.padded(matrix.reshape(len(matrix), *op.window.kernel), 1, operands.per_step)
        columns = windows.reshape(len(matrix), kernel.steps, operands.per_step, -1).swapaxes(2, 3)
        words = (
            np.ascontiguousarray(columns, I8 if operands.dtype == U8 else operands.dtype)
            .view(I32)
            .reshape(len(matrix), -1)
        )
        table = np.concatenate([(bias - operands.fill * matrix.sum((1, 2), I64)).astype(I32)[:, None], words], 1)
    group = kernel.vectors * kernel.lanes
    return packing.padded(table, 0, group).reshape(-1, group, table.shape[1]).swapaxes(1, 2)


def _interleaved(body: Body, kernel: cpu.Depthwise, ring: cpu.Ring, rows: str, words: str) -> str:
    """Interleaves the input rows of each step, and returns a C array of pointers to the results."""
    op, depth = kernel.find(nn.Conv), kernel.rows_in_a_step
    length = body.source.index((op.before[1] + ring.shape[2] + op.after[1]) * ring.pitch * ring.format.dtype.itemsize)
    results = [f"{words} + {step * depth * ring.row_bytes}" for step in range(kernel.steps)]
    for step, result in enumerate(results):
        count = min(op.window.kernel[0] - step * depth, depth)
        body.source.line(f"interleave_{kernel.multiply}({result}, {rows} + {step * depth}, {count}, {length});")
    return pointer_array(body, *results)
