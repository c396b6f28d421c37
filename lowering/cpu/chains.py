"""Cuts the sequence of kernels into chains, by dynamic programming on their predicted cycles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Block

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.kernel import computed
from intarsia.lowering.cpu import schedules
from intarsia.lowering.cpu.absorb import will_be_absorbed
from intarsia.lowering.cpu.kernels import copier, dissolve, wrap
from intarsia.lowering.vector.machine import L2_BYTES, LAUNCH_CYCLES, PARALLEL_CYCLES, Machine
from intarsia.lowering.vector.schedules import Schedule, vectors_of

_MAX_STAGES = 8
_FOOTPRINT_BYTES = L2_BYTES * 5 // 8
"""The budget for a chain's rings and weights. The rest of L2 is for the rows that pass through."""


@dataclass(frozen=True)
class _Layer:
    kernel: cpu.Vectorized
    alone: Schedule
    staged: Schedule | None


def form_chains(block: Block, machine: Machine) -> None:
    layers = [_layer(op, machine) for op in ops(block) if isinstance(op, cpu.Vectorized)]
    # Each prefix has its cycles, its last piece's start, and whether that piece is a chain.
    best: list[tuple[float, int, bool]] = [(0.0, 0, False)]
    for end, layer in enumerate(layers, 1):
        choices, boundary = [], LAUNCH_CYCLES + _round_trip_cycles(layer.kernel.value)
        if layer.alone.kind is not cpu.Depthwise:
            own = layer.alone.cycles + (0 if will_be_absorbed(layer.kernel) else boundary)
            choices.append((best[-1][0] + own, end - 1, False))
        for start in range(end - 1, max(end - _MAX_STAGES, 0) - 1, -1):
            if layers[start].staged is None:
                break
            if (cycles := _chain_cycles(layers[start:end], machine)) is not None:
                choices.append((best[start][0] + cycles + boundary, start, True))
        best.append(min(choices))
    end = len(layers)
    while end:
        _, start, is_chain = best[end]
        if is_chain:
            _chain(layers[start:end], machine)
        end = start


def _layer(kernel: cpu.Vectorized, machine: Machine) -> _Layer:
    group = computed(kernel)
    return _Layer(kernel, schedules.alone(group, machine), schedules.as_stage(group, machine))


def _round_trip_cycles(value: Value) -> float:
    """Estimates the cache misses of writing a whole tensor and reading it back, in cycles."""
    size = tensor(value).max_bytes
    return size / (8 if size > L2_BYTES // 3 else 48)


def _chain_cycles(layers: Sequence[_Layer], machine: Machine) -> float | None:
    staged = {layer.kernel: layer.staged for layer in layers if layer.staged}
    multiplies = {kernel: schedule.parameters.get("multiply", "f32") for kernel, schedule in staged.items()}
    convs = [kernel.find(nn.Conv) for kernel in staged if not isinstance(kernel, cpu.Map)]
    if not convs or (rings := cpu.rings_of(multiplies)) is None:
        return None
    fetched = [cpu.convolved(kernel) for kernel in staged if cpu.needs_ring(kernel, multiplies[kernel])]
    footprint = sum(ring.bytes for ring in rings.values()) + sum(tensor(conv.weight).max_bytes for conv in convs)
    if footprint > _FOOTPRINT_BYTES and not (len(layers) == 1 and isinstance(layers[0].kernel, cpu.Depthwise)):
        return None
    cycles = sum(schedule.cycles for schedule in staged.values())
    cycles += sum(1.5 * vectors_of(value, machine) for value in fetched if value and value not in rings)
    return cycles + _repeated_cycles(staged, rings)


def _repeated_cycles(staged: Mapping[cpu.Vectorized, Schedule], rings: Mapping[Value, cpu.Ring]) -> float:
    """Estimates the cost of the rows that two threads' bands both compute, averaged over one thread and two."""
    return sum(
        schedule.cycles * 0.5 * max(ring.lead + ring.lag - ring.pace, 0) / dims.upper(ring.shape[1])
        for kernel, schedule in staged.items()
        if (ring := rings.get(kernel.value))
    )


def _chain(layers: Sequence[_Layer], machine: Machine) -> None:
    stages: list[Op] = []
    for layer in layers:
        stage = wrap(dissolve(layer.kernel), machine, layer.staged)
        stage.parallel = False
        source = cpu.convolved(stage)
        if source and cpu.needs_ring(stage, getattr(stage, "multiply", "f32")) and source.owner not in stages:
            stages.append(_fetch(source, stage, machine))
        stages.append(stage)
    cycles = sum(layer.staged.cycles for layer in layers if layer.staged)
    chain = cpu.Chain.around(stages, lanes=machine.lanes, fused=machine.fused, parallel=cycles >= PARALLEL_CYCLES)
    chain.source = next(stage.source for stage in stages if not isinstance(stage, cpu.Map))


def _fetch(source: Value, stage: cpu.Vectorized, machine: Machine) -> cpu.Vectorized:
    """Adds a stage that copies the input of `stage`'s convolution into a ring."""
    nn.Builder.before(stage).insert(fetch := copier(source, machine))
    index = stage.inputs.index(source)
    stage.operands[index] = fetch.value
    # The epilogue reads other rows of `source`, so only the convolution uses the ring.
    if cpu.rings_of(dict.fromkeys((fetch, stage), "f32")) is None:
        stage.operands = [*stage.operands, fetch.value]
        stage.operands[index] = source
        stage.find(nn.Conv).x = stage.block.insert_arg(source.type, len(stage.block.args))
    return fetch
