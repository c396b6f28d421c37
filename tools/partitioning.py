"""The partition phase: a graph for each plan that is asked for, with its regions outlined."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Tag
from intarsia.passes.base import Pass
from intarsia.passes.outline import graphs
from intarsia.passes.placement import tags
from intarsia.passes.placement.problem import Goal
from intarsia.passes.placement.solvers import Partitioner
from intarsia.passes.placement.units import Granularity
from intarsia.support.errors import OptionError
from intarsia.support.units import time_text
from intarsia.tools.configuration import Configuration
from intarsia.tools.options import Options

OBJECTIVE = Tag[Goal]("objective")
WITHOUT = Tag[tuple[str, ...]]("without")
"""On a graph: the devices that its plan does without."""


@dataclass(frozen=True)
class Partition(Pass):
    """Tags each op with a backend and a region. The options are those of `intarsia compile`."""

    name = "partition"

    backends: tuple[str, ...] = ()
    partitioner: Partitioner = "cost"
    granularity: Granularity = "operator"
    place: tuple[str, ...] = ()
    backend_options: tuple[str, ...] = ()
    system: str | None = None
    objective: tuple[str, ...] = ()
    plan_without: tuple[str, ...] = ()

    def run(self, root: Operation) -> None:
        configuration = Configuration(Options.of({name: value or None for name, value in vars(self).items()}))
        configuration.check()
        partition(root, configuration)


def partition(module: Operation, configuration: Configuration) -> None:
    """Adds a graph for each further objective and absence, unless it comes out as an earlier one did."""
    absences = [(), *(tuple(names.split("+")) for names in configuration.options.plan_without or ())]
    variants = list(itertools.product(absences, configuration.goals))
    for graph in graphs(module):
        seen, last = set(), graph
        for plan, (absent, goal) in zip([graph, *(graph.clone() for _ in variants[1:])], variants):
            OBJECTIVE.set(plan, goal)
            WITHOUT.set(plan, absent or None)
            place(plan, configuration)
            outcome = tuple(map(tags.BACKEND.get, plan.walk()))
            if plan is not graph and outcome not in seen:
                words = [goal] * (goal != configuration.goals[0]) + ["without", *absent] * bool(absent)
                plan.symbol = "_".join([graph.symbol, *words])
                module.regions[0].block.insert_op_after(plan, last)
                last = plan
            seen.add(outcome)
        _check_limit(graph, configuration)


def place(graph: nn.Graph, configuration: Configuration) -> None:
    configuration.placer(OBJECTIVE.get(graph) or configuration.goals[0], WITHOUT.get(graph) or ()).run(graph)


def _check_limit(graph: nn.Graph, configuration: Configuration) -> None:
    latency, _ = tags.PREDICTED.get(graph) or (0, 0)
    if latency > configuration.latency_limit_us * (1 + 1e-5):  # the tag is rounded
        raise OptionError(
            f"No plan was found within {time_text(configuration.latency_limit_us)}: the nearest is predicted to take "
            f"{time_text(latency)} on the system '{configuration.system.name}'. Raise the limit, or add a backend."
        )
