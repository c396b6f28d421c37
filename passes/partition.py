"""Implements the partition phase, which tags a graph with a placement and adds a copy for each further plan."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Op, ops
from intarsia.passes.backend import CPU
from intarsia.passes.base import Pass, blocks
from intarsia.passes.outline import graphs
from intarsia.passes.placement import system as systems
from intarsia.passes.placement import tags
from intarsia.passes.placement.problem import Goal
from intarsia.passes.placement.request import Request
from intarsia.passes.placement.rules import Pin
from intarsia.passes.placement.units import Granularity, is_control
from intarsia.support.errors import OptionError
from intarsia.support.settings import pairs
from intarsia.support.units import time_text


@dataclass(frozen=True)
class Partition(Pass):
    """Tags each op with a backend and a region. The options are those of `intarsia compile`."""

    name = "partition"

    backends: tuple[str, ...] = ()
    partitioner: str = "cost"
    granularity: Granularity = "operator"
    place: tuple[str, ...] = ()
    backend_options: tuple[str, ...] = ()
    system: str | None = None
    objective: tuple[Goal, ...] = ()
    plan_without: tuple[str, ...] = ()
    split_layers: bool = True

    def run(self, root: Operation) -> None:
        system = systems.load(self.system or systems.DEFAULT)
        request = Request(
            system=system,
            backends=self.backends or (tuple(system.devices) if self.system else (CPU,)),
            backend_options=pairs("backend_options", self.backend_options),
            pins=[Pin(*pair) for pair in pairs("place", self.place).items()],
            partitioner=self.partitioner,
            granularity=self.granularity,
            split_layers=self.split_layers,
            goals=self.objective or ("latency",),
            plan_without=self.plan_without,
        )
        request.check()
        partition(root, request)


def partition(module: Operation, request: Request) -> None:
    """Places each graph. Each further objective or absent device adds a copy, unless its placement repeats another."""
    model = [op for graph in graphs(module) for op in _placeable(graph)] if request.pins else []
    for pin in request.pins:  # It need match in only one entry point.
        pin.require_a_match(model)
    variants = list(itertools.product(request.absences, request.goals))
    for graph in graphs(module):
        seen, last = set(), graph
        for plan, (absent, goal) in zip([graph, *(graph.clone() for _ in variants[1:])], variants):
            tags.OBJECTIVE.set(plan, goal)
            tags.WITHOUT.set(plan, absent or None)
            placer = request.placer(goal, absent)
            (placer.run_splitting if request.split_layers else placer.run)(plan)
            outcome = tuple(map(tags.BACKEND.get, plan.walk()))
            if plan is not graph and outcome not in seen:
                words = [goal] * (goal != request.goals[0]) + ["without", *absent] * bool(absent)
                plan.symbol = "_".join([graph.symbol, *words])
                module.regions[0].block.insert_op_after(plan, last)
                last = plan
            seen.add(outcome)
        _check_limit(graph, request)


def _placeable(graph: nn.Graph) -> list[Op]:
    members = (op for block in blocks(graph) for op in ops(block))
    return [op for op in members if not (is_control(op) or isinstance(op, nn.Constant | nn.Yield))]


def place(graph: nn.Graph, request: Request) -> None:
    """Places one plan again, for the objective and the absent devices that its tags name."""
    request.placer(tags.OBJECTIVE.get(graph) or request.goals[0], tags.WITHOUT.get(graph) or ()).run(graph)


def _check_limit(graph: nn.Graph, request: Request) -> None:
    latency, _ = tags.PREDICTED.get(graph) or (0, 0)
    if latency > request.latency_limit_us * (1 + 1e-5):  # The tag is rounded.
        raise OptionError(
            f"No plan was found within {time_text(request.latency_limit_us)}: the nearest is predicted to take "
            f"{time_text(latency)} on the system '{request.system.name}'. Raise the limit, or add a backend."
        )
