"""The cost model: the regions that an assignment gives, and what a run of them costs."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.passes.placement.graphs import contracted, largest_regions, topological
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Problem, total

LEAST_OVERLAP = 0.02
"""The share of a run that overlap must save, to be worth cutting the host's regions for."""


@dataclass(frozen=True)
class Prediction:
    assignment: Assignment
    steps: list[list[int]]
    """In the order of a run: each region of a device, and each node of the host."""
    serial: Cost
    """With one step at a time."""
    cost: Cost
    """With devices at work beside the host, where that pays."""

    @property
    def overlaps(self) -> bool:
        return self.cost != self.serial


def predict(problem: Problem, assignment: Assignment) -> Prediction:
    before = problem.before.__getitem__
    groups = largest_regions(range(len(assignment)), before, lambda node: assignment[node] or None)
    places = [assignment[group[0]] for group in groups]
    sources, costs = contracted(groups, before), _costs(problem, groups, places)
    serial, order = total(costs), topological(sources)
    if any(places):
        eager = _eager_order(sources, order, places)
        if (latency := _makespan(problem, eager, sources, places, costs)) < serial.latency_us * (1 - LEAST_OVERLAP):
            return Prediction(assignment, [groups[index] for index in eager], serial, Cost(latency, serial.energy_uj))
    return Prediction(assignment, [groups[index] for index in order], serial, serial)


def optimistic(problem: Problem, assignment: Assignment) -> Cost:
    """No more than `predict` gives, and much quicker: the longer of the longest path and the busiest place's work."""
    done: list[float] = []
    crossings: set[tuple[int, int]] = set()
    work: list[list[Cost]] = [[] for _ in problem.places]
    for node, place in zip(problem.nodes, assignment):
        start = 0.0
        for index in node.reads:
            if (producer := (flow := problem.flows[index]).producer) is not None:
                arrival = done[producer]
                if (source := assignment[producer]) != place:
                    arrival += flow.crossing[source].latency_us + flow.crossing[place].latency_us
                    arrival += problem.places[place].launch.latency_us
                    crossings |= {(index, source), (index, place)}
                start = max(start, arrival)
        done.append(start + node.costs[place].latency_us)
        work[place].append(node.costs[place])
    for index, place in crossings:
        work[place].append(problem.flows[index].crossing[place])
    busy = list(map(total, work))
    return Cost(max(done + [cost.latency_us for cost in busy]), total(busy).energy_uj)


def _costs(problem: Problem, groups: list[list[int]], places: list[int]) -> list[Cost]:
    """Each group's compute and lost fusion, and on a device its launch and crossings."""
    group_of = {node: index for index, group in enumerate(groups) for node in group}
    parts = [[problem.places[place].launch] if place else [] for place in places]
    exported = {index for index, flow in enumerate(problem.flows) if flow.is_output}
    for index, (group, place) in enumerate(zip(groups, places)):
        imported = set()
        for node in (problem.nodes[member] for member in group):
            parts[index].append(node.costs[place])
            for flow in node.reads:
                source = group_of.get(problem.flows[flow].producer)  # type: ignore[arg-type]
                if source == index or (place == HOST and (source is None or places[source] == HOST)):
                    continue
                imported.add(flow)
                if flow in node.unfused:
                    parts[index].append(node.unfused[flow][place])
        exported |= imported
        parts[index] += [problem.flows[flow].crossing[place] for flow in sorted(imported) if place]
    for flow in sorted(exported):
        if (producer := problem.flows[flow].producer) is not None and (place := places[group_of[producer]]):
            parts[group_of[producer]].append(problem.flows[flow].crossing[place])
    return list(map(total, parts))


def _eager_order(sources: list[set[int]], order: list[int], places: list[int]) -> list[int]:
    """Devices start as soon as they can, and the host waits for one only when it has nothing else to do."""
    feeds_device = [False] * len(places)
    for index in reversed(order):
        for source in sources[index]:
            feeds_device[source] |= feeds_device[index] or places[index] != HOST

    def urgency(index: int) -> tuple[bool, bool, bool]:
        return any(places[source] for source in sources[index]), places[index] == HOST, not feeds_device[index]

    return topological(sources, urgency)


def _makespan(
    problem: Problem, order: list[int], sources: list[set[int]], places: list[int], costs: list[Cost]
) -> float:
    """The host goes through the steps in order. It waits for a step's operands, and then runs or submits it."""
    free, done = [0.0] * len(problem.places), [0.0] * len(places)
    for index in order:
        place = places[index]
        free[HOST] = max([free[HOST], *(done[source] for source in sources[index])])
        free[place] = done[index] = max(free[HOST], free[place]) + costs[index].latency_us
        if not problem.places[place].concurrent:
            free[HOST] = done[index]
    return max(free)
