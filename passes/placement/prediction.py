"""The cost model: the regions that an assignment gives, and what a run of them costs."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.passes.placement.graphs import contracted, largest_regions, topological
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Objective, Problem, total

SLACK = 1 - 1e-9
"""Keeps a bound a bound, though its terms are summed in another order than the cost's."""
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
    period_us: float
    """The time between results in a stream of runs, which is that of the busiest processor."""

    def score(self, objective: Objective) -> tuple[float, float, float]:
        return objective.of(self.cost, self.period_us)

    @property
    def overlaps(self) -> bool:
        return self.cost != self.serial


def predict(problem: Problem, assignment: Assignment) -> Prediction:
    before = problem.before.__getitem__
    groups = largest_regions(range(len(assignment)), before, lambda node: assignment[node] or None)
    places = [assignment[group[0]] for group in groups]
    sources, costs = contracted(groups, before), _costs(problem, groups, places)
    serial, order = total(costs), topological(sources)
    busy = [0.0] * len(problem.places)
    for place, cost in zip(places, costs):
        busy[place] += cost.latency_us
    period = _period(problem, busy)
    if any(places):
        eager = _eager_order(sources, order, places)
        if (latency := _makespan(problem, eager, sources, places, costs)) < serial.latency_us * (1 - LEAST_OVERLAP):
            steps = [groups[index] for index in eager]
            return Prediction(assignment, steps, serial, Cost(latency, serial.energy_uj), period)
    return Prediction(assignment, [groups[index] for index in order], serial, serial, period)


def optimistic(problem: Problem, assignment: Assignment) -> tuple[Cost, float]:
    """Gives a cost and a period that are no more than `predict`'s, much more quickly.

    A run takes at least its longest path, and at least its busiest place's work. The assignment may stop short, and
    the nodes after it then count at their least.
    """
    done: list[float] = []
    crossings: set[tuple[int, int]] = set()
    busy, energy = [0.0] * len(problem.places), 0.0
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
        cost = node.costs[place]
        done.append(start + cost.latency_us)
        busy[place] += cost.latency_us
        energy += cost.energy_uj
    launches = [(problem.places[place].launch, place) for place in set(assignment)]
    for cost, place in launches + [(problem.flows[index].crossing[place], place) for index, place in crossings]:
        busy[place] += cost.latency_us
        energy += cost.energy_uj
    work = sum(busy)
    for index in range(len(assignment), len(problem.nodes)):
        costs = problem.nodes[index].costs.values()
        least = min(cost.latency_us for cost in costs)
        done.append(max((done[source] for source in problem.before[index]), default=0.0) + least)
        work, energy = work + least, energy + min(cost.energy_uj for cost in costs)
    period = max(_period(problem, busy), work / len(busy))
    return Cost(max([period, *done]), energy) * SLACK, period * SLACK


def _period(problem: Problem, busy: list[float]) -> float:
    """A device that cannot work beside the host holds the host up."""
    blocking = sum(time for time, place in zip(busy[1:], problem.places[1:]) if not place.concurrent)
    return max(busy[HOST] + blocking, *busy)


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
