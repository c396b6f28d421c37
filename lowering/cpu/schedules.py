"""Chooses each kernel's algorithm and tile, by the cycles that the machine's model gives them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.types import F16, F32, I64, Array
from intarsia.lowering.cpu.packed import packed_product
from intarsia.lowering.cpu.planar import planar_convolutions
from intarsia.lowering.cpu.winograd_1d import signal_winograds
from intarsia.lowering.vector.machine import FAR_BYTES_PER_CYCLE, L1_BYTES, L2_BYTES, Arm64Machine, Machine, WasmMachine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles, map_or_sweep, vectors_of

_SMALL_WEIGHT_BYTES = 32 * 1024
"""Integer weights grow 3.6 times for Winograd. A model is quantized to be small, so only these may."""
_LEAST_HALF_WEIGHT = 2.0**-10
"""If a typical channel has no larger weight, much of it would fall among float16's subnormals, below 2**-14."""
_SHORTEST_SIGNAL = 16
"""Shorter lines than this leave tiles unfilled, so their convolution takes the rows of all lines together."""


def alone(group: Sequence[Op], machine: Machine) -> Schedule:
    """For a group that is a kernel by itself, or that can only be a stage of a chain."""
    for op in group:
        match op:
            case nn.Conv() if is_depthwise(op):
                return _depthwise(op, group, machine)
            case nn.Conv() | nn.MatMul():
                return min(products(group, machine), key=lambda schedule: schedule.cycles)
            case nn.PackedMatMul():
                return packed_product(op, group, machine)
            case nn.Attention():
                return _attention(op, machine)
    return map_or_sweep(group, machine)


def products(group: Sequence[Op], machine: Machine) -> list[Schedule]:
    """Each algorithm and way to multiply for a group's convolution or matrix product."""
    product = next(op for op in group if isinstance(op, nn.Conv | nn.MatMul))
    algorithms = (_matmuls, _winograds, signal_winograds, planar_convolutions)
    return [each for algorithm in algorithms for each in algorithm(product, group, machine)]


def leanest(group: Sequence[Op], machine: Machine) -> Schedule | None:
    """One that needs next to no scratch: a product gathers one tile's rows at a time. A depthwise layer has none."""
    product = next((op for op in group if isinstance(op, nn.Conv | nn.MatMul)), None)
    if product is None:
        return alone(group, machine)
    if isinstance(product, nn.Conv) and is_depthwise(product):
        return None
    best = min(_matmuls(product, group, machine), key=lambda schedule: schedule.cycles)
    return Schedule(best.kind, best.cycles, {**best.parameters, "block_rows": best.parameters["tile"][0]})


def as_stage(group: Sequence[Op], machine: Machine) -> Schedule | None:
    """For a group that makes one row at a time in a chain, if it can."""
    result = group[-1].tensor
    conv = next((op for op in group if isinstance(op, nn.Conv)), None)
    if result.rank != 4 or not isinstance(result.shape[3], int) or isinstance(group[-1], nn.Concat):
        return None
    if conv is None or is_depthwise(conv):
        schedule = alone(group, machine)
        return schedule if schedule.kind in (cpu.Map, cpu.Depthwise) else None
    if conv.groups > 1 or not _slides_constant_weights(conv) or conv.window.kernel[0] > 255:
        return None
    if result.shape[1] == 1 and Signal.of(conv):  # A signal is one long row, which no ring should hold.
        return None
    if isinstance(group[-1], nn.Movement):  # its rows go where a transpose puts them, and not in order
        return None
    return min(direct(conv, group, machine), key=lambda schedule: schedule.cycles)


def is_depthwise(conv: nn.Conv) -> bool:
    """Whether `cpu.depthwise` takes it: above 258 taps, a float cannot hold every integer sum."""
    known, kernel = _slides_constant_weights(conv), conv.window.kernel
    return conv.is_depthwise and known and len(kernel) == 2 and (conv.tensor.dtype == F32 or math.prod(kernel) <= 258)


def _slides_constant_weights(conv: nn.Conv) -> bool:
    """A stage packs its weights at compile time, and takes its rows from an operand."""
    return nn.constant_of(conv.weight) is not None and nn.constant_of(conv.x) is None


def _multiplies(op: nn.Conv | nn.MatMul, machine: Machine) -> Iterator[tuple[cpu.Multiply, float]]:
    """Each way to multiply, with the factor by which split weights add to its steps."""
    if op.tensor.dtype == F32:
        yield "f32", 1
        if _takes_halves(op, machine):
            yield "f16", 1
        return
    yield "i16", 1
    matrix = cpu.centred_weights(op)
    if matrix is None or not cpu.fits_int8(matrix):
        return
    for multiply in machine.byte_multiplies:
        if multiply == "u8_pairs":
            yield multiply, 1 + 1.5 * _excess_share(matrix, machine)
        elif multiply != "i8_pairs" or matrix.min() > -128:
            yield multiply, 1


def _takes_halves(op: nn.Conv | nn.MatMul, machine: Machine) -> bool:
    """Says whether float16 was asked for, and the weights and biases are within its range."""
    if machine.inexact_multiply != "f16" or op.tensor.dtype != F32 or (matrix := cpu.centred_weights(op)) is None:
        return False
    bias, limits = None if op.bias is None else nn.constant_of(op.bias), np.finfo(F16)
    largest = np.maximum(matrix.max(1), -matrix.min(1))
    is_too_large = not largest.max() <= limits.max or (bias is not None and not np.abs(bias).max() <= limits.max)
    return not is_too_large and bool(np.median(largest) >= _LEAST_HALF_WEIGHT)


def _excess_share(matrix: Array, machine: Machine) -> float:
    matrix = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 4), (0, -matrix.shape[2] % machine.lanes)])
    excess = cpu.pair_excess(matrix[:, ::2], matrix[:, 1::2])
    return float(excess.reshape(-1, 2, matrix.shape[2] // machine.lanes, machine.lanes).any((1, 3)).mean())


def _blocks(rows: int, row_bytes: int, tile: tuple[int, int], block_bytes: int) -> int:
    """The rows of a block. Blocks are even, and no larger than `block_bytes`."""
    tiles = dims.ceil_div(rows, tile[0])
    blocks = dims.ceil_div(tiles, max(block_bytes // (row_bytes * tile[0]), 1))
    return dims.ceil_div(tiles, blocks) * tile[0]


def _far_block_bytes(weight_bytes: int) -> int:
    """Each block reads all the weights again, so the more there are, the more a block may outgrow the cache."""
    return min(max(L2_BYTES * 2 // 5, weight_bytes // 8), 2 * L2_BYTES)


def _split(rows: int, tile: tuple[int, int], cycles: float, weight_bytes: int) -> str:
    """A thread that keeps to its rows finds them in its own cache, layer after layer, but reads every weight."""
    tiles = dims.ceil_div(rows, tile[0])
    is_even = rows / 2 >= 0.9 * (rows - tiles // 2 * tile[0])
    return "rows" if is_even and cycles / 2 >= weight_bytes / FAR_BYTES_PER_CYCLE else "columns"


def _matmuls(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    signal, x = Signal.of(op), tensor(op.x)
    if signal and dims.upper(signal.problem.rows) < _SHORTEST_SIGNAL:
        signal = None
    problem = signal.problem if signal else cpu.problem_of(op)
    batches, rows, depth, columns = map(dims.upper, (problem.batches, problem.rows, problem.depth, problem.columns))
    taps = int(np.prod(op.window.kernel)) if isinstance(op, nn.Conv) else 1
    slides = isinstance(op, nn.Conv) and not cpu.is_pointwise(op)
    gathered = rows * taps * (1.5 * machine.vectors(depth // taps) + 4) * (signal.stride / taps if signal else 1)
    for multiply, factor in _multiplies(op, machine):
        operands = cpu.Operands.of(x, multiply)
        steps = dims.upper(operands.steps(depth))
        weight_bytes = depth * columns * min(x.dtype.itemsize, operands.dtype.itemsize)
        gathering = gathered if slides or multiply != "f32" else 0
        cycles, tile = machine.best_tile(multiply, rows, steps, columns, False)
        split = (
            _split(rows, tile, cycles, weight_bytes) if batches == 1 and columns > tile[1] * machine.lanes else "rows"
        )
        cycles = batches * (max(cycles * factor, weight_bytes / FAR_BYTES_PER_CYCLE) + gathering)
        # Few weights stay in the cache from block to block, and the block's rows can then stay in the first.
        block_bytes = L1_BYTES // 2 if weight_bytes <= L2_BYTES // 4 else _far_block_bytes(weight_bytes)
        block_rows = _blocks(rows, max(operands.step_bytes * steps, min(4 * columns, 1024)), tile, block_bytes)
        parameters = {"multiply": multiply, "tile": tile, "block_rows": block_rows, "split": split}
        if signal:  # Neighbouring blocks both gather the overlap of their windows, so a block is several times that.
            pitch = signal.stride * signal.pitch(operands)
            block_bytes = max(block_bytes, min(4 * dims.upper(signal.reach(1)) * pitch, L2_BYTES // 2))
            parameters |= {"slides": True, "block_rows": _blocks(rows, pitch, tile, block_bytes)}
        yield Schedule(cpu.MatMul, cycles + elementwise_cycles(group, machine), parameters)


def _winograds(op: nn.Conv | nn.MatMul, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    if not isinstance(op, nn.Conv) or not cpu.suits_winograd(op):
        return
    x, (images, height, width, columns) = tensor(op.x), map(dims.upper, op.tensor.shape)
    channels, matrix = dims.upper(x.shape[-1]), cpu.centred_weights(op)
    assert matrix is not None
    multiply: cpu.Multiply = "f32" if x.dtype == F32 else "i16"
    if x.dtype != F32 and (matrix.size > _SMALL_WEIGHT_BYTES or 4 * 255 * np.abs(matrix).sum(1, I64).max() >= 2**31):
        return
    if x.dtype == F32 and not np.isfinite(matrix).all():
        return
    operands = cpu.Operands.of(x, multiply)
    for patch in (2, 4) if x.dtype == F32 else (2,):
        planes, rows = (patch + 2) ** 2, images * dims.ceil_div(height, patch) * dims.ceil_div(width, patch)
        steps = dims.upper(operands.steps(channels))
        cycles, tile = machine.best_tile(multiply, rows, steps, columns, False)
        weight_bytes = planes * steps * 4 * columns
        transforms = rows * planes * (3.5 * machine.vectors(channels) + 3.5 * machine.vectors(columns))
        cycles = max(planes * cycles, weight_bytes / FAR_BYTES_PER_CYCLE) + transforms
        block_bytes = L2_BYTES // 8 if weight_bytes <= L2_BYTES // 2 else max(L2_BYTES // 2, weight_bytes // 2)
        row_bytes = planes * 4 * (steps + tile[1] * machine.lanes)
        block_rows, split = _blocks(rows, row_bytes, tile, block_bytes), _split(rows, tile, cycles, weight_bytes)
        parameters = {"multiply": multiply, "tile": tile, "patch": patch, "block_rows": block_rows, "split": split}
        yield Schedule(cpu.Winograd, cycles + elementwise_cycles(group, machine), parameters)


def direct(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Iterator[Schedule]:
    x, (images, height, width, columns) = tensor(op.x), map(dims.upper, op.tensor.shape)
    (down, across), channels = op.window.kernel, dims.upper(x.shape[-1])
    joined = op.dilations[1] == 1 and (cpu.has_few_channels(channels, machine.lanes) or channels % machine.lanes == 0)
    runs, length = (down, across * channels) if joined else (down * across, channels)
    for multiply, factor in _multiplies(op, machine):
        weight_bytes = tensor(op.weight).max_bytes // cpu.MULTIPLY_STEPS[multiply].vectors
        steps = runs * dims.upper(cpu.Operands.of(x, multiply).steps(length))
        cycles, tile = machine.best_tile(multiply, width, steps, columns, weight_bytes > L1_BYTES // 2)
        waiting = max(weight_bytes / FAR_BYTES_PER_CYCLE - cycles, 0)  # for the first row's weights
        cycles = images * height * (cycles * factor + 30) + waiting
        yield Schedule(cpu.Conv, cycles + elementwise_cycles(group, machine), {"multiply": multiply, "tile": tile})


def _depthwise(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
    if isinstance(machine, Arm64Machine):
        return _arm_depthwise(op, group, machine)
    if isinstance(machine, WasmMachine) and op.tensor.dtype != F32 and op.window.kernel[0] > 1:
        return _paired_depthwise(op, group, machine)
    width, kernel = dims.upper(op.tensor.shape[2]), op.window.kernel
    most = min(machine.registers - min(kernel[1], 7) - 2, 12 if machine.lanes > 4 else 6)

    def cycles(pixels: int) -> float:
        tiles = [pixels] * (width // pixels) + [width % pixels] * (width % pixels > 0)
        return sum(max(0.5 * count, 3) * kernel[0] * kernel[1] + 4 for count in tiles) * (1 + 0.01 * len(set(tiles)))

    pixels = sorted(range(1, min(most, width) + 1), key=cycles)[: machine.runner_up + 1][-1]
    total = cycles(pixels) * vectors_of(op.value, machine) / width + elementwise_cycles(group, machine)
    if _sums_halves(op, machine):
        return Schedule(cpu.Depthwise, total, {"pixels": pixels, "vectors": 2, "multiply": "f16"})
    return Schedule(cpu.Depthwise, total, {"pixels": pixels})


def _sums_halves(op: nn.Conv, machine: Machine) -> bool:
    """A depthwise layer has no wide sums, and needs the channels to fill more than half of a register."""
    is_short = math.prod(op.window.kernel) <= cpu.LONGEST_HALF_SUM
    return is_short and dims.upper(op.tensor.shape[3]) > machine.lanes and _takes_halves(op, machine)


def _paired_depthwise(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
    """Takes two rows in each 16-bit dot product. That beats floats where a multiply-add is two instructions."""
    (_, _, width, channels), (down, across) = map(dims.upper, op.tensor.shape), op.window.kernel
    cycles = dims.ceil_div(down, 2) * (0.75 * across + op.strides[1]) * vectors_of(op.value, machine)
    parameters = {"pixels": min(2, width), "vectors": 2 if channels > machine.lanes else 1, "multiply": "i16"}
    return Schedule(cpu.Depthwise, cycles + elementwise_cycles(group, machine), parameters)


def _arm_depthwise(op: nn.Conv, group: Sequence[Op], machine: Arm64Machine) -> Schedule:
    """Counts instructions. Two vectors of channels share their loads and stores."""
    (_, _, width, channels), (down, across) = map(dims.upper, op.tensor.shape), op.window.kernel
    joined = 2 if _sums_halves(op, machine) else 1
    matrix, vectors = cpu.centred_weights(op), 2 if channels > joined * machine.lanes else 1
    assert matrix is not None
    takes_dots = op.tensor.dtype != F32 and machine.byte_multiply == "i8_dot" and cpu.fits_int8(matrix) and down > 1
    steps = dims.ceil_div(down, 4) if takes_dots else down
    constants = steps * across + (1 if op.tensor.dtype == F32 else 4)

    def schedule(pixels: int) -> Schedule:
        resident = (constants + pixels + 2) * vectors <= machine.registers
        tiles = [pixels] * (width // pixels) + [width % pixels] * (width % pixels > 0)
        loads = sum(steps * ((count - 1) * op.strides[1] + across) for count in tiles)
        loads += constants * (1 if resident else len(tiles))
        each = width * steps * (across + takes_dots * op.strides[1]) + (loads + 4 * len(tiles)) / vectors
        cycles = each / 2 * (1 + 0.01 * len(set(tiles))) * vectors_of(op.value, machine) / joined / width
        parameters = {
            "pixels": pixels,
            "vectors": joined * vectors,
            "multiply": "i8_dot" if takes_dots else "f16" if joined > 1 else "f32",
            "order": "channels" if resident else "pixels",
        }
        return Schedule(cpu.Depthwise, cycles + elementwise_cycles(group, machine), parameters)

    most = min((machine.registers - 2) // vectors - min(across, 7) - 2, 8, width)
    return sorted(map(schedule, range(1, most + 1)), key=lambda each: each.cycles)[: machine.runner_up + 1][-1]


def _attention(op: nn.Attention, machine: Machine) -> Schedule:
    *heads, queries, width = map(dims.upper, op.tensor.shape)
    length, depth = map(dims.upper, tensor(op.key).shape[-2:])
    cycles, tile = machine.best_tile("f32", queries, length, width, False)
    rows = max(L1_BYTES // 2 // (4 * length) // tile[0], 2) * tile[0]
    cycles *= np.prod(heads) * (1 + depth / width)
    return Schedule(cpu.Attention, float(cycles), {"tile": tile, "block_rows": rows})
