"""Chooses each kernel's algorithm and tile, by the cycles that the machine's model gives them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.types import F32, Array
from intarsia.lowering.cpu.blocks import even_blocks, overlapped, split_of
from intarsia.lowering.cpu.depthwise import depthwise_stage, small_depthwise
from intarsia.lowering.cpu.halves import takes_halves
from intarsia.lowering.cpu.packed import packed_product
from intarsia.lowering.cpu.planar import planar_convolutions
from intarsia.lowering.cpu.sparse import sparse_products
from intarsia.lowering.cpu.winograd import image_winograds, row_winograds
from intarsia.lowering.cpu.winograd_1d import signal_winograds
from intarsia.lowering.vector.machine import (
    AMX_SETUP_CYCLES,
    L1_BYTES,
    L2_BYTES,
    Machine,
)
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles, map_or_sweep

_LEEWAY = 0.02
"""The share by which weights may grow, when size is preferred."""
_HOPELESS_EXCESS = 0.15
_SAMPLED_WEIGHTS = 2**16
_FEW_ROWS = 4
"""A product of up to this many rows is bound by reading its weights, and so gains from narrow ones."""
_SHORTEST_SIGNAL = 16
"""A shorter signal leaves tiles unfilled, so it is convolved as a plain product over all lines together."""


def alone(group: Sequence[Op], machine: Machine) -> Schedule:
    """Schedules a group as its own kernel.

    A depthwise layer of a large image can only run in a chain, even as its only layer, so it is scheduled as a stage.
    """
    for op in group:
        match op:
            case nn.Conv() if is_depthwise(op):
                return small_depthwise(op, group, machine) or depthwise_stage(op, group, machine)
            case nn.Conv() | nn.MatMul():
                return min(products(group, machine), key=lambda schedule: schedule.cycles)
            case nn.PackedMatMul():
                return packed_product(op, group, machine)
            case nn.Attention():
                return _attention(op, machine)
    return map_or_sweep(group, machine)


def products(group: Sequence[Op], machine: Machine) -> list[Schedule]:
    """Lists a schedule for each algorithm and multiply instruction that suits a group's product."""
    anchor = next(op for op in group if isinstance(op, nn.Conv | nn.MatMul))
    algorithms = [_matmuls, *[image_winograds] * machine.winograd, planar_convolutions]
    algorithms += [signal_winograds] * (machine.winograd and not machine.prefers_size)
    algorithms += [sparse_products] * (machine.skips_zeros and not machine.prefers_size)
    return [each for algorithm in algorithms for each in algorithm(anchor, group, machine)]


def leanest(group: Sequence[Op], machine: Machine) -> Schedule | None:
    """Returns a schedule that needs almost no scratch, or None for a depthwise layer, which needs a ring."""
    anchor = next((op for op in group if isinstance(op, nn.Conv | nn.MatMul)), None)
    if anchor is None:
        return alone(group, machine)
    if isinstance(anchor, nn.Conv) and is_depthwise(anchor):
        return None
    best = min(_matmuls(anchor, group, replace(machine, has_amx=False)), key=lambda schedule: schedule.cycles)
    return Schedule(best.kind, best.cycles, {**best.parameters, "block_rows": best.parameters["tile"][0]})


def as_stage(group: Sequence[Op], machine: Machine) -> Schedule | None:
    """Schedules a group as a stage of a chain, or returns None if it cannot compute one row at a time."""
    result = group[-1].tensor
    conv = next((op for op in group if isinstance(op, nn.Conv)), None)
    if result.rank != 4 or not isinstance(result.shape[3], int) or isinstance(group[-1], nn.Concat):
        return None
    if conv is None:
        return schedule if (schedule := alone(group, machine)).kind is cpu.Map else None
    if is_depthwise(conv):
        return depthwise_stage(conv, group, machine)
    if conv.groups > 1 or not _slides_constant_weights(conv) or conv.window.kernel[0] > 255:
        return None
    if result.shape[1] == 1 and Signal.of(conv):  # A signal is one long row, which no ring should hold.
        return None
    if isinstance(group[-1], nn.Movement):  # A transpose scatters its rows, and a ring needs them in order.
        return None
    return min(direct(conv, group, machine), key=lambda schedule: schedule.cycles)


def is_depthwise(conv: nn.Conv) -> bool:
    """Checks that `cpu.depthwise` takes the op. Above 258 taps, a float cannot hold every integer sum."""
    known, kernel = _slides_constant_weights(conv), conv.window.kernel
    return conv.is_depthwise and known and len(kernel) == 2 and (conv.tensor.dtype == F32 or math.prod(kernel) <= 258)


def _slides_constant_weights(conv: nn.Conv) -> bool:
    """Checks that the weights are constant and the input is not, as a stage of a chain requires."""
    return nn.constant_of(conv.weight) is not None and nn.constant_of(conv.x) is None


def _multiplies(op: nn.Conv | nn.MatMul, machine: Machine) -> Iterator[tuple[cpu.Multiply, float]]:
    """Yields each usable multiply instruction, with the share of extra steps that it needs. The first wins a tie."""
    if op.tensor.dtype == F32:
        yield "f32", 0
        if takes_halves(op, machine):
            yield "f16", 0
        if machine.inexact_multiply == "bf16" and _takes_bfloats(op):
            yield "bf16", 0
        return
    if (matrix := cpu.centred_weights(op)) is None:
        yield "i16", 0
        return
    fits, is_small, share = cpu.fits_int8(matrix), False, 0.0
    for multiply in machine.byte_multiplies:
        if cpu.MULTIPLY_STEPS[multiply].sums_shorts or (multiply in cpu.SPLITS_WEIGHTS and not fits):
            if share > _HOPELESS_EXCESS:
                break  # A later multiply has even less room for its weights.
            share = excess_share(matrix, multiply, machine)
            if not (machine.prefers_size and share > (_LEEWAY if fits else 1)):
                is_small = True
                yield multiply, share
        elif fits and (multiply != "i8_pairs" or matrix.min() > -128):
            yield multiply, 0
    if fits or not (machine.prefers_size and is_small):
        yield "i16", 0
        if machine.has_one_multiplier and cpu.suits_crossing(op):
            yield "i16_crossed", 0


def _tilings(
    op: nn.Conv | nn.MatMul, machine: Machine, rows: int, runs: int, length: int, columns: int, streams: bool
) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yields the cycles and parameters of each way to compute a product.

    The product's depth is read as `runs` contiguous pieces, each of `length` elements.
    """
    for multiply, excess in _multiplies(op, machine):
        depth = cpu.MULTIPLY_STEPS[multiply].depth
        steps = dims.ceil_div(length, depth)
        cycles, tile = machine.best_tile(multiply, rows, runs * steps, columns, streams)
        extra = excess * cycles * (1.5 if cpu.MULTIPLY_STEPS[multiply].sums_shorts else 2.5)
        if multiply == "i16_crossed":  # Each row's own terms are summed once, and subtracted from each of its sums.
            extra += rows * (runs * steps * 0.3 + 4 + 0.4 * machine.vectors(columns))
        yield cycles + extra, {"multiply": multiply, "tile": tile}
        padded = cpu.round_up(steps, cpu.AMX_STEPS)
        is_too_large = machine.prefers_size and padded * depth > (1 + _LEEWAY) * length
        if machine.has_amx and multiply in ("u8_dot", "bf16") and rows > 1 and not is_too_large:
            parameters = {"multiply": multiply, "tile": cpu.AMX_TILE, "amx": True, "padded_steps": cpu.AMX_STEPS}
            yield machine.amx_cycles(rows, runs * padded, columns) + extra, parameters


def _takes_bfloats(op: nn.Conv | nn.MatMul) -> bool:
    """Says whether the weights are known, and stay finite when they are rounded."""
    matrix = cpu.centred_weights(op)
    return matrix is not None and bool(max(matrix.max(), -matrix.min()) < 2.0**127)


def excess_share(matrix: Array, multiply: cpu.Multiply, machine: Machine) -> float:
    """Estimates the share of the steps that have weights which do not fit. Of a large matrix, it takes a sample."""
    depth, lanes = cpu.MULTIPLY_STEPS[multiply].depth, machine.lanes
    whole = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % depth), (0, -matrix.shape[2] % lanes)])
    steps = whole.reshape(-1, depth, whole.shape[2] // lanes, lanes)[:: whole.size // _SAMPLED_WEIGHTS | 1]
    steps = np.moveaxis(steps, 1, -1)
    return float((cpu.fitting_part(steps, multiply) != steps).any((2, 3)).mean())


def _far_block_bytes(weight_bytes: int, machine: Machine) -> int:
    """Sizes a block for weights that miss the cache. Each block rereads them, so larger ones get larger blocks."""
    cache_bytes = L2_BYTES * (2 if machine.lanes == 16 else 1)  # Servers with AVX-512 have 1 MiB or more.
    return min(max(cache_bytes * 2 // 5, weight_bytes // 8), 2 * L2_BYTES)


def _has_narrow_weights(op: nn.Conv | nn.MatMul) -> bool:
    return (matrix := cpu.centred_weights(op)) is not None and cpu.narrowest(matrix) != F32


def _matmuls(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    signal, x = Signal.of(op), tensor(op.x)
    if signal and dims.upper(signal.problem.rows) < _SHORTEST_SIGNAL:
        signal = None
    problem = signal.problem if signal else cpu.problem_of(op)
    batches, rows, depth, columns = map(dims.upper, (problem.batches, problem.rows, problem.depth, problem.columns))
    taps = int(np.prod(op.window.kernel)) if isinstance(op, nn.Conv) else 1
    slides = isinstance(op, nn.Conv) and not cpu.is_pointwise(op)
    gathered = rows * taps * (1.5 * machine.vectors(depth // taps) + 4)
    sliding = signal
    for cycles, parameters in _tilings(op, machine, rows, 1, depth, columns, False):
        multiply, tile, is_on_amx = parameters["multiply"], parameters["tile"], "amx" in parameters
        signal = None if is_on_amx or multiply in cpu.NEVER_SLIDES else sliding
        operands = cpu.Operands.of(x, multiply)
        steps = dims.upper(operands.steps(depth))
        weight_bytes = depth * columns * min(x.dtype.itemsize, operands.dtype.itemsize)
        if multiply == "f32" and rows <= _FEW_ROWS and machine.lanes > 4 and _has_narrow_weights(op):
            weight_bytes, parameters["narrow_weights"] = weight_bytes // 2, True
        gathering = gathered * (signal.stride / taps if signal else 1) if slides or multiply != "f32" else 0
        split = (
            split_of(rows, tile, cycles, weight_bytes) if batches == 1 and columns > tile[1] * machine.lanes else "rows"
        )
        cycles = batches * (overlapped(cycles, weight_bytes) + gathering) + is_on_amx * AMX_SETUP_CYCLES
        # Small weights stay in L2 from block to block, so the block's rows can be sized for L1.
        block_bytes = L1_BYTES // 2 if weight_bytes <= L2_BYTES // 4 else _far_block_bytes(weight_bytes, machine)
        block_rows = even_blocks(rows, max(operands.step_bytes * steps, min(4 * columns, 1024)), tile, block_bytes)
        parameters |= {"block_rows": block_rows, "split": split}
        if signal:  # Adjacent blocks both copy their windows' overlap, so a block is several times that.
            pitch = signal.stride * signal.pitch(operands)
            block_bytes = max(block_bytes, min(4 * dims.upper(signal.reach(1)) * pitch, L2_BYTES // 2))
            parameters |= {"slides": True, "block_rows": even_blocks(rows, pitch, tile, block_bytes)}
        yield Schedule(cpu.MatMul, cycles + elementwise_cycles(group, machine), parameters)


def direct(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    x, (images, height, width, columns) = tensor(op.x), map(dims.upper, op.tensor.shape)
    (down, across), channels = op.window.kernel, dims.upper(x.shape[-1])
    has_few = cpu.has_few_channels(channels, machine.lanes)
    joined = op.dilations[1] == 1 and (has_few or channels % machine.lanes == 0)
    runs, length = (down, across * channels) if joined else (down * across, channels)
    all_bytes = tensor(op.weight).max_bytes
    for cycles, parameters in _tilings(op, machine, width, runs, length, columns, all_bytes > L1_BYTES // 2):
        multiply, is_on_amx = parameters["multiply"], "amx" in parameters
        if multiply == "bf16" and (has_few or length % (2 * parameters.get("padded_steps", 1))):
            continue  # A step would reach past its run, to what may be NaN.
        weight_bytes = all_bytes // (2 if multiply in ("f16", "bf16") else 1)
        waiting = overlapped(cycles, weight_bytes) - cycles  # The first row waits for the weights.
        cycles = images * height * (cycles + 30) + waiting + is_on_amx * AMX_SETUP_CYCLES
        yield Schedule(cpu.Conv, cycles + elementwise_cycles(group, machine), parameters)
    if machine.winograd and not machine.prefers_size:
        yield from row_winograds(op, group, machine)


def _attention(op: nn.Attention, machine: Machine) -> Schedule:
    *heads, queries, width = map(dims.upper, op.tensor.shape)
    length, depth = map(dims.upper, tensor(op.key).shape[-2:])
    cycles, tile = machine.best_tile("f32", queries, length, width, False)
    rows = max(L1_BYTES // 2 // (4 * length) // tile[0], 2) * tile[0]
    cycles *= np.prod(heads) * (1 + depth / width)
    return Schedule(cpu.Attention, float(cycles), {"tile": tile, "block_rows": rows})
