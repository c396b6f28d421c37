"""Schedules depthwise convolutions: as a stage of a chain, or for a small image as a kernel of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.cpu.small_depthwise import suits_small_depthwise
from intarsia.dialects.types import F32
from intarsia.lowering.cpu.halves import takes_halves
from intarsia.lowering.vector.machine import Arm64Machine, Machine, WasmMachine
from intarsia.lowering.vector.schedules import Schedule, elementwise_cycles, vectors_of

_STRIDED_CYCLES = 0.7
"""The cost of reading or writing a vector whose neighbours in memory are not next."""


def small_depthwise(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule | None:
    if machine.lanes == 4 or machine.prefers_size or op is not group[0] or not suits_small_depthwise(op):
        return None
    if _sums_halves(op, machine):
        return None
    width = dims.upper(op.tensor.shape[2])
    pixels = dims.ceil_div(width, dims.ceil_div(width, min(machine.registers - op.window.kernel[1] - 2, 14)))
    each = max(0.5, 4 / pixels) * taps_inside(op) + _STRIDED_CYCLES
    cycles = each * vectors_of(op.value, machine) + _STRIDED_CYCLES * vectors_of(op.x, machine)
    return Schedule(cpu.SmallDepthwise, cycles + elementwise_cycles(group, machine), {"pixels": pixels})


def taps_inside(op: nn.Conv) -> float:
    """Returns how many of a window's taps lie inside the image, on average over its first 64 rows and columns."""
    (_, *seen, _), (_, *made, _) = (map(dims.upper, each.shape) for each in (tensor(op.x), op.tensor))

    def along(axis: int) -> float:
        outputs, taps = range(min(made[axis], 64)), range(op.window.kernel[axis])
        places = (op.window.input_position(axis, at, tap) for at in outputs for tap in taps)
        return sum(0 <= dims.upper(place) < seen[axis] for place in places) / len(outputs)

    return along(0) * along(1)


def depthwise_stage(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
    if isinstance(machine, Arm64Machine):
        return _arm_depthwise(op, group, machine)
    if isinstance(machine, WasmMachine) and op.tensor.dtype != F32 and op.window.kernel[0] > 1:
        return _paired_depthwise(op, group, machine)
    if machine.byte_multiply == "u8_dot" and machine.lanes > 4 and _takes_dots(op) and not machine.prefers_size:
        return _dotted_depthwise(op, group, machine)
    return float_depthwise(op, group, machine)


def _takes_dots(op: nn.Conv) -> bool:
    matrix = cpu.centred_weights(op)
    return op.tensor.dtype != F32 and op.window.kernel[0] > 1 and matrix is not None and cpu.fits_int8(matrix)


def _dotted_depthwise(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
    """Schedules a depthwise layer on VNNI, where each dot product takes four rows of the window.

    A tile is two vectors wide if there are enough channels, so that one store narrows both to bytes.
    """
    (_, _, width, channels), (down, across) = map(dims.upper, op.tensor.shape), op.window.kernel
    vectors = 2 if channels > machine.lanes else 1
    most = max((machine.registers - 6) // vectors - min(across, 7) - 2, 2)
    pixels = dims.ceil_div(width, dims.ceil_div(width, min(most, 8)))
    cycles = dims.ceil_div(down, 4) * (0.5 * across + 2 * op.strides[1]) * vectors_of(op.value, machine)
    parameters = {"pixels": pixels, "vectors": vectors, "multiply": "u8_dot"}
    return Schedule(cpu.Depthwise, cycles + elementwise_cycles(group, machine), parameters)


def float_depthwise(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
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
    """Decides whether a depthwise layer sums in float16.

    Its window must be short, since it has no float32 partial sums, and its channels must fill over half of a register.
    """
    is_short = math.prod(op.window.kernel) <= cpu.LONGEST_HALF_SUM
    return is_short and dims.upper(op.tensor.shape[3]) > machine.lanes and takes_halves(op, machine)


def _paired_depthwise(op: nn.Conv, group: Sequence[Op], machine: Machine) -> Schedule:
    """Takes two rows in each 16-bit dot product. That beats floats where a multiply-add is two instructions."""
    (_, _, width, channels), (down, across) = map(dims.upper, op.tensor.shape), op.window.kernel
    cycles = dims.ceil_div(down, 2) * (0.75 * across + op.strides[1]) * vectors_of(op.value, machine)
    parameters = {"pixels": min(2, width), "vectors": 2 if channels > machine.lanes else 1, "multiply": "i16"}
    return Schedule(cpu.Depthwise, cycles + elementwise_cycles(group, machine), parameters)


def _arm_depthwise(op: nn.Conv, group: Sequence[Op], machine: Arm64Machine) -> Schedule:
    """Schedules a depthwise layer on Arm by counting instructions. Two vectors of channels share loads and stores."""
    (_, _, width, channels), (down, across) = map(dims.upper, op.tensor.shape), op.window.kernel
    joined = 2 if _sums_halves(op, machine) else 1
    vectors = 2 if channels > joined * machine.lanes else 1
    takes_dots = machine.byte_multiply == "i8_dot" and _takes_dots(op)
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
