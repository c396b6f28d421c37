"""Generates one row of each kind of stage in a chain."""

from __future__ import annotations

from collections.abc import Mapping

from intarsia.codegen.cpu.depthwise import write_depthwise
from intarsia.codegen.cpu.rings import RingMemory
from intarsia.codegen.cpu.winograd_rows import PatchRing, convolve_patches
from intarsia.codegen.indexing import unravel
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import spans
from intarsia.codegen.vector.product import ProductEmitter, Runs, finish, pointer_array
from intarsia.codegen.vector.transposes import Squares
from intarsia.dialects import cpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim


def write_row(
    body: Body,
    read: RingMemory | PatchRing | None,
    written: RingMemory | None,
    scratch: Mapping[str, str],
    image: Dim,
    row: Dim,
) -> None:
    """Computes one row of a stage, which convolves the ring `read` and fills `written`."""
    if written:
        written.row(row)  # This hoists the row's address out of the loops.
    match body.kernel:
        case cpu.Conv() if isinstance(read, PatchRing):
            convolve_patches(body, body.kernel, read, image, row)
        case cpu.Conv():
            assert not isinstance(read, PatchRing)
            _convolve(body, body.kernel, read, scratch, image, row)
        case cpu.Depthwise():
            assert isinstance(read, RingMemory)
            write_depthwise(body, body.kernel, read, scratch.get("words", ""), image, row)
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
    if squares := Squares.of(body, fixed=2):
        squares.write((image, row))
        return
    start = (image, row, 0, 0)
    is_copy = ring and ring.pitch == channels and kernel.outputs[0].owner is kernel.block
    if is_copy and body.lanes(1).copy_bytes(body.output, start, kernel.outputs[0], start, width * channels):
        return
    merge = kernel.merged > 1 and not body.output.roomy
    pixels, length = (1, width * channels) if merge else (width, channels)
    with source.loop(0, pixels) as pixel:
        for position, count in spans(source, 0, length, length, kernel.lanes):
            lanes = body.lanes(count)
            place = unravel(position + lanes.lane, (width, channels)) if merge else (pixel, position + lanes.lane)
            lanes.finish((image, row, *place))


def _convolve(
    body: Body, kernel: cpu.Conv, memory: RingMemory | None, scratch: Mapping[str, str], image: Dim, row: Dim
) -> None:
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
    product = ProductEmitter.packed(body, kernel, op, matrix.reshape(1, down * inner, length, columns), runs)
    if memory:
        pointers = pointer_array(body, *memory.window_rows(op, row))
    else:
        pointer, offset = body.buffers[op.x].locate((image, row, 0, 0))
        pointers = pointer_array(body, f"{pointer} + ({source.index(offset)})")

    width = op.tensor.shape[2]
    product = product.over_rows(pointers, width, scratch)
    for panel in product.panels():
        for pixel, count in product.tiles(0, width, width):
            sums = product.multiply(panel, count, pointers, pixel * runs.row_stride)
            for offset, column, lanes, total in product.each_sum(sums, count, panel, body.is_heavy):
                finish(lanes, op, (image, row, pixel + offset, column), total, has_bias=True)
