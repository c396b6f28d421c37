"""Generates `cpu.matmul`, which loops over blocks of rows, then panels of weights, then the block's tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from intarsia.codegen.guards import Inequality, guard, unproved, within
from intarsia.codegen.indexing import broadcast, ravel, unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import amx
from intarsia.codegen.vector.buffers import TensorBuffer, Vector
from intarsia.codegen.vector.lanes import Body, Lanes, splat
from intarsia.codegen.vector.nests import smaller, spans, tiles
from intarsia.codegen.vector.product import ProductEmitter, Runs, WeightPanels, finish, pointer_array
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32

CACHED_WEIGHT_BYTES = 16 * 1024
"""Weights up to this size arrive soon enough without a prefetch."""


def generate(kernel: cpu.MatMul, source: KernelSource) -> None:
    with amx.tiles_of(source, kernel):
        (_slide if kernel.slides else _multiply)(kernel, source)


def _multiply(kernel: cpu.MatMul, source: KernelSource) -> None:
    body, op, buffers = Body.of(kernel, source), kernel.anchor, scratch(source, kernel)
    problem, height = cpu.problem_of(op), kernel.tile[0]
    steps = kernel.format.steps(problem.depth)
    runs, matrix = Runs(steps, kernel.row_bytes), cpu.centred_weights(op)
    if matrix is None:
        product = ProductEmitter(body, kernel, WeightPanels(buffers["weights"], problem.columns, steps), runs)
    else:
        product = ProductEmitter.packed(body, kernel, op, matrix[:, None], runs)
    pointers = pointer_array(body, source.pointer(op.x) if kernel.reads_in_place else buffers["rows"])

    for batch, rows, columns in shares(source, kernel, problem):
        if matrix is None:
            pack_weights(product, lambda lanes, k, n: lanes.at(op.weight, _weight_index(op, batch, k, n)), *columns)  # noqa: B023
        with source.loop(*rows, kernel.block_rows) as top:
            bottom = smaller(source, top + kernel.block_rows, rows[1])
            origin = top
            if kernel.reads_in_place:
                origin = -_first_row(op, batch)
            else:
                with source.loop(top, bottom) as row:
                    _gather_row(body, kernel, buffers["rows"], batch, row, row - top)
            product = product.over_rows(pointers, bottom - top, buffers)
            for panel in product.panels(*columns, batch=0 if matrix is None else batch):
                for row, count in product.tiles(top, bottom, problem.rows):
                    far = matrix is not None and matrix.nbytes > CACHED_WEIGHT_BYTES
                    turn = ((row - top) // height, turns(kernel, problem) if far else 0)
                    sums = product.multiply(panel, count, pointers, (row - origin) * runs.row_stride, turn=turn)
                    for offset, column, lanes, total in product.each_sum(sums, count, panel, body.is_heavy):
                        index = result_index(op, batch, row + offset, column)
                        finish(lanes, op, index, total, has_bias=matrix is not None)


def _slide(kernel: cpu.MatMul, source: KernelSource) -> None:
    """Generates a convolution along one axis, without im2col.

    A block's stretch of the signal is copied once. Each tap then reads it in place, one dilation after the last tap.
    """
    body, op, buffer = Body.of(kernel, source), kernel.find(nn.Conv), scratch(source, kernel)["rows"]
    signal, matrix, height = Signal.of(op), cpu.centred_weights(op), kernel.tile[0]
    assert signal is not None and matrix is not None
    x, operands, problem, pitch = tensor(op.x), kernel.format, signal.problem, signal.pitch(kernel.format)
    if signal.dilation == 1 and signal.channels % operands.per_step == 0:
        runs = Runs(operands.steps(problem.depth), signal.stride * pitch)
    else:
        runs = Runs(operands.steps(signal.channels), signal.stride * pitch, 1, signal.taps, signal.dilation * pitch)
    product = ProductEmitter.packed(body, kernel, op, matrix.reshape(op.groups, runs.inner, -1, matrix.shape[-1]), runs)
    pointers = pointer_array(body, buffer)
    stretch = TensorBuffer.matrix(buffer, pitch // operands.dtype.itemsize, x.dtype, operands)

    for batch, rows, columns in shares(source, kernel, problem):
        line, group = source.unravel(batch, (problem.batches // op.groups, op.groups))
        with source.loop(*rows, kernel.block_rows) as top:
            bottom = smaller(source, top + kernel.block_rows, rows[1])
            with source.loop(0, source.let(signal.reach(bottom - top))) as slot:
                seen = top * signal.stride - signal.before + slot
                inside = unproved(within([seen], [x.shape[signal.axis]])) if any(op.before + op.after) else []
                first = signal.index(x.shape, line, seen, group * signal.channels)
                copy_or_pad(body, op, stretch, (slot, 0), first, signal.channels, inside)
            for panel in product.panels(*columns, batch=group):
                for row, count in tiles(source, top, bottom, problem.rows, height):
                    turn = (
                        (row - top) // height,
                        turns(kernel, problem) if matrix.nbytes > CACHED_WEIGHT_BYTES else 0,
                    )
                    sums = product.multiply(panel, count, pointers, (row - top) * runs.row_stride, turn=turn)
                    for offset, column, lanes, total in product.each_sum(sums, count, panel, body.is_heavy):
                        index = signal.index(op.tensor.shape, line, row + offset, group * problem.columns + column)
                        finish(lanes, op, index, total, has_bias=True)


def shares(
    source: KernelSource, kernel: cpu.MatMul | cpu.Winograd | cpu.Sparse, problem: cpu.ProductShape
) -> Iterator[tuple[Dim, tuple[Dim, Dim], tuple[Dim, Dim]]]:
    """Starts the kernel, and yields each batch with the ranges of rows and columns that this thread computes."""
    by_rows = kernel.split == "rows"
    total, unit = (problem.rows, kernel.tile[0]) if by_rows else (problem.columns, kernel.panel)
    each = dims.ceil_div(total, unit)
    for batch, first, last in batched(source, *begin(source, kernel, problem.batches * each), each, problem.batches):
        share = (first * unit, total if last == each else smaller(source, last * unit, total))
        yield (batch, share, (0, problem.columns)) if by_rows else (batch, (0, problem.rows), share)


def turns(kernel: cpu.MatMul | cpu.Winograd, problem: cpu.ProductShape) -> int:
    """Counts the consecutive tiles that use one panel. If threads split the rows, it assumes two threads."""
    rows = dims.upper(problem.rows) // (2 if kernel.parallel and kernel.split == "rows" else 1)
    return (min(rows, kernel.block_rows) + kernel.amx * (kernel.tile[0] - 1)) // kernel.tile[0]


def pack_weights(
    product: ProductEmitter, element: Callable[[Lanes, Dim, Dim], Vector], start: Dim = 0, stop: Dim | None = None
) -> None:
    """Packs float weights at run time. `element(lanes, depth, column)` supplies them."""
    body, weights, width = product.body, product.weights, product.kernel.lanes
    for panel in product.panels(start, stop):
        packed = TensorBuffer.matrix(weights.pointer, panel.vectors * width, F32, cpu.Operands(F32), roomy=True)
        with body.source.loop(0, weights.steps) as depth:
            for vector in range(panel.vectors):
                lanes = body.lanes(smaller(body.source, panel.width - vector * width, width))
                place = (depth, panel.column * weights.steps + vector * width + lanes.lane)
                with guard(body.source, (1, lanes.count)):
                    lanes.store(packed, place, element(lanes, depth, panel.column + vector * width + lanes.lane))


def _gather_row(body: Body, kernel: cpu.MatMul, pointer: str, batch: Dim, row: Dim, slot: Dim) -> None:
    """Copies the activations of one row of the product into the block (im2col).

    It applies the ops that were fused before the product, and converts to the multiplier's format.
    """
    source, op, operands = body.source, kernel.anchor, kernel.format
    x, depth = tensor(op.x), cpu.problem_of(op).depth
    rows = TensorBuffer.matrix(pointer, kernel.row_bytes // operands.dtype.itemsize, x.dtype, operands)
    if kernel.multiply == "bf16":  # The weights' zero padding must not be multiplied by a NaN.
        for position, count in spans(
            source, 0, spare := -depth % (2 * (cpu.AMX_STEPS if kernel.amx else 1)), spare, kernel.lanes
        ):
            lanes = body.lanes(count)
            lanes.store(rows, (slot, depth + position + lanes.lane), splat(0, F32))

    if isinstance(op, nn.MatMul):
        copy_or_pad(body, op, rows, (slot, 0), broadcast(result_index(op, batch, row, 0), x.shape), depth)
        return
    channels, window = tensor(op.weight).shape[-1], op.window
    if cpu.is_pointwise(op):
        copy_or_pad(body, op, rows, (slot, 0), (*unravel(row, x.shape[:-1]), batch * channels), channels)
        return
    image, *place = source.unravel(row, op.tensor.shape[:-1])
    with source.loops(window.kernel) as tap:
        seen, start = window.input_index(place, tap), ravel(tap, window.kernel) * channels
        inside = unproved(within(seen, x.shape[1:-1])) if any(window.before + window.after) else []
        copy_or_pad(body, op, rows, (slot, start), (image, *seen, batch * channels), channels, inside)


def copy_or_pad(
    body: Body,
    op: nn.Conv | nn.MatMul,
    to: TensorBuffer,
    place: Shape,
    first: Shape,
    length: Dim,
    inside: Sequence[Inequality] = (),
) -> None:
    """Copies `length` consecutive elements of `op.x` from index `first`, or writes padding unless `inside` holds."""
    source, x = body.source, tensor(op.x)

    def copy(element: Callable[[Lanes, Dim], Vector]) -> None:
        for position, count in spans(source, 0, length, length, body.kernel.lanes):
            lanes = body.lanes(count)
            lanes.store(to, (place[0], place[1] + position + lanes.lane), element(lanes, position + lanes.lane))

    with guard(source, *inside):
        if not body.lanes(1).copy_bytes(to, place, op.x, first, length):
            copy(lambda lanes, k: lanes.at(op.x, (*first[:-1], first[-1] + k)))
    if inside:
        with source.block("else"):
            copy(lambda lanes, k: splat(x.zero, x.dtype))


def _first_row(op: nn.Conv | nn.MatMul, batch: Dim) -> Dim:
    """Returns the row of `x` at which a batch begins, allowing for broadcasting."""
    if tensor(op.weight).rank == 2 or isinstance(op, nn.Conv):
        return 0
    shape = tensor(op.x).shape[:-1]
    index = unravel(batch, op.tensor.shape[:-2])
    return ravel((*index, 0), shape)


def result_index(op: nn.Conv | nn.MatMul, batch: Dim, row: Dim, column: Dim) -> Shape:
    shape, problem = op.tensor.shape, cpu.problem_of(op)
    if isinstance(op, nn.Conv):
        return (*unravel(row, shape[:-1]), batch * problem.columns + column)
    if tensor(op.weight).rank == 2:
        return (*unravel(row, shape[:-1]), column)
    return (*unravel(batch, shape[:-2]), row, column)


def _weight_index(op: nn.Conv | nn.MatMul, batch: Dim, depth: Dim, column: Dim) -> Shape:
    shape = tensor(op.weight).shape
    if isinstance(op, nn.Conv):
        return (batch * cpu.problem_of(op).columns + column, *unravel(depth, shape[1:]))
    return (*(unravel(batch, op.tensor.shape[:-2]) if len(shape) > 2 else ()), depth, column)
