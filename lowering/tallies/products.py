"""Counts the steps of the product at the heart of a vector kernel, by the algorithm that was chosen for it."""

from __future__ import annotations

import math
from functools import singledispatch

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.dims import ceil_div, upper
from intarsia.dialects.kernel import computed
from intarsia.dialects.types import F32
from intarsia.lowering.cpu.depthwise import taps_inside
from intarsia.lowering.cpu.schedules import excess_share
from intarsia.lowering.cpu.sparse import nonzero_cycles
from intarsia.lowering.vector.machine import Machine
from intarsia.lowering.vector.schedules import sizes_of, vectors_of
from intarsia.passes.density import input_density
from intarsia.passes.tally import Tally

_INTEGER_PRODUCTS = {1: "byte_product", 2: "word_product"}
_USUAL_DENSITY = 0.5


@singledispatch
def count_product(kernel: cpu.Vectorized, machine: Machine, tally: Tally) -> None:
    """Adds a kernel's product and its weights to a tally.

    A kind of kernel that has no count of its own is taken to multiply one full vector in each cycle.
    """
    for op in computed(kernel):
        if isinstance(op, nn.NnOp) and op.macs != 0:
            tally.add(op.source, float_product=upper(op.macs) / machine.lanes)
            tally.weight_bytes += sum(map(_constant_bytes, op.operands))


@count_product.register
def _no_product(kernel: cpu.Map | cpu.Sweep, machine: Machine, tally: Tally) -> None:
    """These only load, compute and store vectors, which `count_vectors` counts."""


@count_product.register
def _matmul(kernel: cpu.MatMul, machine: Machine, tally: Tally) -> None:
    op, problem = kernel.anchor, cpu.problem_of(kernel.anchor)
    if kernel.slides and (signal := Signal.of(op)):
        problem = signal.problem
    batches, rows, depth, columns = map(upper, (problem.batches, problem.rows, problem.depth, problem.columns))
    step = "float_product" if op.tensor.dtype == F32 else _INTEGER_PRODUCTS[kernel.format.dtype.itemsize]
    _multiply(kernel, op, machine, tally, step, batches, rows, upper(kernel.format.steps(depth)), columns)
    if kernel.slides:
        tally.add(op.source, packing=vectors_of(op.x, machine))
    elif not kernel.reads_in_place:
        taps = math.prod(op.window.kernel) if isinstance(op, nn.Conv) else 1
        runs = batches * rows * taps
        tally.add(op.source, window_run=runs, packing=runs * machine.vectors(depth // taps))
    if kernel.packs_weights:
        tally.add(op.source, packing=batches * depth * machine.vectors(columns))
    is_narrow = kernel.narrow_weights and (weights := nn.constant_of(op.weight)) is not None and weights.dtype == F32
    halved = is_narrow or kernel.multiply in ("f16", "bf16")
    tally.weight_bytes += _constant_bytes(op.weight) // (2 if halved else 1)


@count_product.register
def _sparse(kernel: cpu.Sparse, machine: Machine, tally: Tally) -> None:
    op, problem = kernel.anchor, cpu.problem_of(kernel.anchor)
    rows, depth, vectors = upper(problem.rows), upper(problem.depth), machine.vectors(upper(problem.columns))
    panels = ceil_div(vectors, kernel.tile[1])
    nonzeros = rows * depth * (input_density(op) or _USUAL_DENSITY)
    tally.add(op.source, sparse_product=nonzeros * panels * nonzero_cycles(vectors / panels))
    tally.add(op.source, stretch=rows * panels * kernel.stretches, zero_test=rows * machine.vectors(depth))
    tally.weight_bytes += _constant_bytes(op.weight)


@count_product.register
def _direct(kernel: cpu.Conv, machine: Machine, tally: Tally) -> None:
    op = kernel.find(nn.Conv)
    (images, height, width, columns), (_, down, across, channels) = sizes_of(op.value), sizes_of(op.weight)
    lines, step = images * height, "float_convolution" if op.tensor.dtype == F32 else "integer_convolution"
    if patches := kernel.patches:
        for depth in patches.depths:
            _multiply(kernel, op, machine, tally, step, lines, patches.count, down * depth, columns)
        spread = op.strides[0] * machine.vectors(patches.count * patches.depths[0])
        combined = patches.count * machine.vectors(columns)
        tally.add(op.source, row_transform=lines * len(patches.depths) * (spread + combined))
    else:
        depth, has_few = cpu.MULTIPLY_STEPS[kernel.multiply].depth, cpu.has_few_channels(channels, machine.lanes)
        steps = down * (ceil_div(across * channels, depth) if has_few else across * ceil_div(channels, depth))
        _multiply(kernel, op, machine, tally, step, lines, width, steps, columns)
    tally.add(op.source, stage_row=lines)
    tally.weight_bytes += _constant_bytes(op.weight)


@count_product.register
def _depthwise(kernel: cpu.Depthwise, machine: Machine, tally: Tally) -> None:
    op = kernel.find(nn.Conv)
    (images, height, width, channels), vectors = sizes_of(op.value), vectors_of(op.value, machine)
    step = "float_tap" if op.tensor.dtype == F32 else "integer_tap"
    tiles = images * height * ceil_div(width, kernel.pixels) * ceil_div(machine.vectors(channels), kernel.vectors)
    tally.add(op.source, **{step: vectors * kernel.steps * op.window.kernel[1]}, tile=tiles, stage_row=images * height)
    tally.weight_bytes += _constant_bytes(op.weight)


@count_product.register
def _small_depthwise(kernel: cpu.SmallDepthwise, machine: Machine, tally: Tally) -> None:
    op = kernel.find(nn.Conv)
    width, vectors = sizes_of(op.value)[2], vectors_of(op.value, machine)
    tiles = vectors / width * ceil_div(width, kernel.pixels)
    tally.add(op.source, small_tap=vectors * taps_inside(op), window_row=tiles * op.window.kernel[0])
    tally.weight_bytes += _constant_bytes(op.weight)


@count_product.register
def _winograd(kernel: cpu.Winograd, machine: Machine, tally: Tally) -> None:
    op, planes = kernel.find(nn.Conv), (kernel.patch + 2) ** 2
    columns, channels = sizes_of(op.value)[-1], sizes_of(op.x)[-1]
    rows = upper(dims.product(cpu.patch_grid(op, kernel.patch)))
    steps = ceil_div(channels, cpu.MULTIPLY_STEPS[kernel.multiply].depth)
    passes = ceil_div(steps, kernel.filter_steps or steps)
    _multiply(kernel, op, machine, tally, "winograd_product", planes * passes, rows, ceil_div(steps, passes), columns)
    tally.add(op.source, winograd_input=planes * rows * machine.vectors(channels))
    tally.add(op.source, winograd_output=planes * rows * machine.vectors(columns))
    if kernel.filter_steps:
        blocks = ceil_div(rows, kernel.block_rows)
        tally.add(op.source, winograd_filter=planes * steps * machine.vectors(columns) * blocks)
    tally.weight_bytes += _constant_bytes(op.weight) if kernel.filter_steps else 4 * planes * steps * columns


@count_product.register
def _signal_winograd(kernel: cpu.Winograd1d, machine: Machine, tally: Tally) -> None:
    op, patches = kernel.find(nn.Conv), kernel.patches
    lines, columns, rows = map(upper, (patches.signal.problem.batches, patches.signal.problem.columns, patches.rows))
    steps, channels = patches.pieces * patches.signal.channels, patches.signal.channels
    _multiply(kernel, op, machine, tally, "float_product", lines * patches.planes, rows, steps, columns)
    tally.add(op.source, signal_transform=lines * rows * patches.planes * machine.vectors(channels + columns))
    tally.weight_bytes += 4 * patches.planes * steps * columns


@count_product.register
def _planar(kernel: cpu.Planar, machine: Machine, tally: Tally) -> None:
    op = kernel.find(nn.Conv)
    (images, height, width, outputs), (_, down, across, channels) = sizes_of(op.value), sizes_of(op.weight)
    vectors = images * height * cpu.round_up(machine.vectors(width), kernel.vectors)
    squares = op.strides[0] * machine.vectors(channels) * (channels > 1) + (outputs > 1)
    taps = vectors * down * across * channels * (outputs + 1)
    tally.add(op.source, planar_tap=taps, shuffle=vectors * squares * machine.lanes, stage_row=images * height)


@count_product.register
def _attention(kernel: cpu.Attention, machine: Machine, tally: Tally) -> None:
    op = kernel.find(nn.Attention)
    (*batches, queries, width), (length, depth) = sizes_of(op.value), sizes_of(op.key)[-2:]
    heads = math.prod(batches)
    cycles = sum(machine.best_tile("f32", queries, *sizes, False)[0] for sizes in ((depth, length), (length, width)))
    tally.add(op.source, attention=heads * cycles, softmax=heads * queries * machine.vectors(length))
    tally.add(op.source, line=heads * queries, shuffle=heads * length * machine.vectors(depth))


@count_product.register
def _cache_attention(kernel: cpu.AttendCache, machine: Machine, tally: Tally) -> None:
    op = kernel.anchor
    (batch, count, heads, _), length = sizes_of(op.query), sizes_of(op.keys)[2]
    seen = 1 - (count - 1) / (2 * length) if op.causal and count <= length else 1
    seen = min(seen, op.window / length) if op.window else seen
    step = "cache_row" if count * op.group_size <= kernel.few_queries else "cache_block"
    tally.add(op.source, **{step: seen * upper(op.macs) / machine.lanes}, line=batch * count * heads)
    tally.add(op.source, softmax=seen * batch * count * heads * machine.vectors(length))
    # Like a weight, a cache was last touched a whole run ago.
    tally.weight_bytes += round(seen * (tensor(op.keys).max_bytes + tensor(op.values).max_bytes))


@count_product.register
def _packed(kernel: cpu.PackedMatMul, machine: Machine, tally: Tally) -> None:
    op, rows = kernel.anchor, upper(kernel.rows)
    vectors = upper(op.macs) / machine.lanes
    step = "packed_float" if kernel.multiply == "f32" else "packed_4_bits" if op.bits == 4 else "packed_8_bits"
    tally.add(op.source, **{step: vectors}, unpacking=vectors / rows * ceil_div(rows, kernel.tile[0]) * (op.bits < 32))
    tally.add(op.source, **{"packing" if kernel.multiply == "f32" else "rounding": vectors_of(op.x, machine)})
    tally.weight_bytes += sum(map(_constant_bytes, op.weights))


def _multiply(
    kernel: cpu.Tiled,
    op: nn.Conv | nn.MatMul,
    machine: Machine,
    tally: Tally,
    step: str,
    products: int,
    rows: int,
    steps: int,
    columns: int,
) -> None:
    """Counts a number of equal products, each of `rows` by `columns` sums that take `steps` multiplies."""
    if kernel.amx:
        cycles = machine.amx_cycles(rows, cpu.round_up(steps, kernel.padded_steps), columns)
    else:
        cycles, _ = machine.best_tile(kernel.multiply, rows, steps, columns, False)
    tiles = products * ceil_div(rows, kernel.tile[0]) * ceil_div(columns, kernel.panel)
    tally.add(op.source, **{step: products * cycles}, tile=tiles)
    if kernel.multiply in cpu.SPLITS_WEIGHTS and (matrix := cpu.centred_weights(op)) is not None:
        tally.add(op.source, excess=products * cycles * excess_share(matrix, kernel.multiply, machine))


def _constant_bytes(value: Value) -> int:
    return tensor(value).max_bytes if isinstance(value.owner, nn.Constant) else 0
