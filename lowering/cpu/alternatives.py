"""Lists a kernel's alternative schedules, for `--tune` to measure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from intarsia.dialects import cpu, nn
from intarsia.dialects.kernel import computed
from intarsia.lowering.cpu import schedules
from intarsia.lowering.cpu.depthwise import depthwise_stage
from intarsia.lowering.cpu.kernels import dissolve, wrap
from intarsia.lowering.vector.machine import Machine
from intarsia.lowering.vector.memory import allot_memory
from intarsia.lowering.vector.schedules import Schedule

Choice: TypeAlias = tuple[Schedule, ...]
"""A schedule for each stage of a chain, or one for any other kernel."""

_TILES = 3
_NEAR = 1.5
"""A schedule that is predicted to take over this many times the best one's cycles is not measured."""


def choices(kernel: cpu.Vectorized, machine: Machine) -> list[Choice]:
    """Lists the schedules to try, the default first. A chain keeps its stages and their number formats."""
    machines = [replace(machine, runner_up=rank) for rank in range(_TILES)]
    if isinstance(kernel, cpu.Chain):
        found = [tuple(_restaged(stage, each) for stage in kernel.stages) for each in machines]
    elif isinstance(kernel, cpu.MatMul | cpu.Winograd | cpu.Winograd1d | cpu.Sparse):
        group = computed(kernel)
        ranked = [sorted(schedules.products(group, each), key=lambda s: s.cycles) for each in machines]
        best = ranked[0][0]
        near = (schedule for each in ranked for schedule in each if schedule.cycles <= _NEAR * best.cycles)
        found = [(schedule,) for schedule in (*near, *_reblocked(best))]
    else:
        return []
    return list({describe(choice): choice for choice in found}.values())


def describe(choice: Choice) -> str:
    def settings(schedule: Schedule) -> Iterator[str]:
        for name, value in sorted(schedule.parameters.items()):
            yield f"{name}={'x'.join(map(str, value)) if isinstance(value, tuple) else value}"

    return "; ".join(" ".join([schedule.kind.name, *settings(schedule)]) for schedule in choice)


def adopt(kernel: cpu.Vectorized, choice: Choice, machine: Machine) -> None:
    if isinstance(kernel, cpu.Chain):
        for stage, schedule in zip(kernel.stages, choice, strict=True):
            for name, value in schedule.parameters.items():
                setattr(stage, name, value)
    else:
        allot_memory(wrap(dissolve(kernel), machine, *choice))


def _restaged(stage: cpu.Vectorized, machine: Machine) -> Schedule:
    group = computed(stage)
    if isinstance(stage, cpu.Conv):
        direct = schedules.direct(stage.find(nn.Conv), group, machine)
        own = {"multiply": stage.multiply, "amx": stage.amx, "winograd": stage.winograd}
        return next(each for each in direct if all(each.parameters.get(name, False) == own[name] for name in own))
    if isinstance(stage, cpu.Depthwise):
        return depthwise_stage(stage.find(nn.Conv), group, machine)
    return Schedule(cpu.Map, 0)


def _reblocked(schedule: Schedule) -> Iterator[Schedule]:
    height, rows = schedule.parameters["tile"][0], schedule.parameters["block_rows"]
    for other in (max(rows // height // 2, 1) * height, 2 * rows):
        yield replace(schedule, parameters={**schedule.parameters, "block_rows": other})
