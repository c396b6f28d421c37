"""One row of each kind of stage in a chain."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.cpu.rings import RingMemory
from intarsia.codegen.indexing import unravel
from intarsia.codegen.vector import packing
from intarsia.codegen.vector.buffers import Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import counted, spans, tiles
from intarsia.codegen.vector.product import Product, Runs, finish, pointer_array, spilled, sum_reach
from intarsia.dialects import cpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32

_REGISTER_TAPS = 7
"""A longer row of depthwise weights is taken one tap at a time."""


def write_row(body: Body, read: RingMemory | None, written: RingMemory | None, image: Dim, row: Dim) -> None:
    """`read` is the ring that the stage convolves, and `written` the one that it fills."""
    if written:
        written.row(row)  # worked out here, once for the row
    match body.kernel:
        case cpu.Conv():
            _convolve(body, body.kernel, read, image, row)
        case cpu.Depthwise():
            assert read is not None
            _depthwise(body, body.kernel, read, image, row)
        case cpu.Map():
            _map(body, body.kernel, written.ring if written else None, image, row)


def _map(body: Body, kernel: cpu.Map, ring: cpu.Ring | None, image: Dim, row: Dim) -> None:
    source, (_, _, width, channels) = body.source, kernel.tensor.shape
    if ring and ring.planar:
        with source.loop(0, channels) as channel:
            for column, count in spans(source, 0, width, width, kernel.lanes):
                lanes = body.lanes(count)
                lanes.finish((image, row, column + lanes.lane, channel))
        return
    merge = kernel.merged > 1 and not body.output.roomy
    pixels, length = (1, width * channels) if merge else (width, channels)
    with source.loop(0, pixels) as pixel:
        for position, count in spans(source, 0, length, length, kernel.lanes):
            lanes = body.lanes(count)
            place = unravel(position + lanes.lane, (width, channels)) if merge else (pixel, position + lanes.lane)
            lanes.finish((image, row, *place))


def _window_rows(body: Body, op: nn.Conv, memory: RingMemory, row: Dim) -> str:
    """An array of pointers to where each row of the window begins for the first pixel."""
    ring, left = memory.ring, op.before[1]
    seen = (op.window.input_position(0, row, tap) for tap in range(op.window.kernel[0]))
    start = (ring.left - left) * (1 if ring.planar else ring.pitch)
    return pointer_array(body, *(f"{memory.row(line, may_be_outside=True)} + {start}" for line in seen))


def _convolve(body: Body, kernel: cpu.Conv, memory: RingMemory | None, image: Dim, row: Dim) -> None:
    source, op = body.source, kernel.find(nn.Conv)
    operands, matrix = cpu.Operands.of(tensor(op.x), kernel.multiply), cpu.centred_weights(op)
    assert matrix is not None
    (down, across), channels, size = op.window.kernel, tensor(op.weight).static_shape[-1], operands.dtype.itemsize
    matrix, pitch = matrix.reshape(down, across, channels, -1), memory.ring.pitch if memory else channels
    pixel_stride, inner_stride = pitch, pitch * op.dilations[1]
    if memory and memory.ring.planar:
        matrix, pixel_stride, inner_stride = matrix.swapaxes(1, 2), 1, pitch
    elif pitch == channels and op.dilations[1] == 1:
        matrix = matrix.reshape(down, 1, across * channels, -1)
    _, inner, length, columns = matrix.shape
    runs = Runs(operands.steps(length), pixel_stride * op.strides[1] * size, down, inner, inner_stride * size)
    product = Product.packed(body, kernel, op, matrix.reshape(1, down * inner, length, columns), runs)
    if memory:
        pointers = _window_rows(body, op, memory, row)
    else:
        pointer, offset = body.buffers[op.x].locate((image, row, 0, 0))
        pointers = pointer_array(body, f"{pointer} + ({source.index(offset)})")

    width = op.tensor.shape[2]
    for panel in product.panels():
        for pixel, count in tiles(source, 0, width, width, kernel.tile[0]):
            sums = product.multiply(panel, count, pointers, pixel * runs.row_stride)
            for offset, column, lanes, total in product.each_sum(sums, count, panel, body.is_heavy):
                finish(lanes, op, (image, row, pixel + offset, column), total, has_bias=True)


def _depthwise(body: Body, kernel: cpu.Depthwise, memory: RingMemory, image: Dim, row: Dim) -> None:
    source, op, text = body.source, kernel.find(nn.Conv), body.source.index
    matrix, (down, across), (_, _, width, channels) = cpu.centred_weights(op), op.window.kernel, op.tensor.shape
    assert matrix is not None
    bias = None if op.bias is None else nn.constant_of(op.bias)
    bias = np.zeros(len(matrix), op.tensor.dtype) if bias is None else bias
    reach = sum_reach(op)
    has_bias = matrix.dtype == F32 or reach <= 2**24
    # For each vector of channels: its bias, then its taps.
    table = np.concatenate([(bias if has_bias else 0 * bias)[:, None], matrix[..., 0]], 1).astype(F32)
    table = packing.padded(table, 0, kernel.lanes).reshape(-1, kernel.lanes, 1 + down * across).swapaxes(1, 2)
    weights, pointers, pitch = source.constant(table), _window_rows(body, op, memory, row), memory.ring.pitch
    taps, stride, dilation = across if across <= _REGISTER_TAPS else 1, op.strides[1], op.dilations[1]

    for pixel, pixels in tiles(source, 0, width, width, kernel.pixels):
        for channel, count in spans(source, 0, channels, channels, kernel.lanes):
            sums, lanes = source.fresh("sums"), body.lanes(count)
            first = source.define("const float *", f"{weights} + ({text(channel * (1 + down * across))})")
            source.line(f"vf {sums}[{pixels}];")
            source.line(f"UNROLL for (int i = 0; i < {pixels}; i++) {sums}[i] = load_float32({first}, LANES);")
            with counted(source, down, unroll=down <= 3) as line, counted(source, across // taps, unroll=False) as tap:
                start = text((pixel * stride + tap * dilation) * pitch + channel)
                seen = f"(const float *){pointers}[{text(line)}] + ({start}), {pitch}"
                window = f"{taps}, {stride}, {dilation if taps > 1 else 1}"
                skipped = text((1 + line * across + tap) * kernel.lanes)
                source.line(f"multiply_depthwise({sums}, {pixels}, {seen}, {first} + ({skipped}), {window});")
            if body.is_heavy and pixels > 1:
                sums = spilled(body, "vf", sums, pixels)
            with counted(source, pixels, unroll=not body.is_heavy) as offset:
                total = f"{sums}[{text(offset)}]"
                vector = Vector(total) if matrix.dtype == F32 else Vector(f"vi_of({total})", 0, -reach, reach, total)
                finish(lanes, op, (image, row, pixel + offset, channel + lanes.lane), vector, has_bias)
