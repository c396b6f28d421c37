"""Predicts the regions that an assignment forms, and the latency and energy of running them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from intarsia.passes.placement.graphs import contracted, largest_regions, topological
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Objective, Problem, total

SLACK = 1 - 1e-9
"""A lower bound is scaled by this, so that rounding in a different order of summation cannot lift it over the cost."""
LEAST_OVERLAP = 0.02
"""Overlap cuts the host's regions into pieces, so it is used only if it saves this share of a run."""
RETURN_PENALTY = 0.05
"""A run that returns to a device may wait behind another run's region, so each return lengthens a stream's period."""


@dataclass(frozen=True)
class Prediction:
    assignment: Assignment
    steps: list[list[int]]
    """The nodes of each step, in execution order. A step is a device's region, or one node on the host."""
    serial: Cost
    """The cost if only one step runs at a time."""
    cost: Cost
    """The cost with devices running concurrently with the host, if that saves enough, and otherwise `serial`."""
    period_us: float
    """The time between results in a stream of runs: the busiest processor's time in one run, and the waits."""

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
    returns = max((places.count(place) - 1 for place in set(places) if place), default=0)
    period = _period(problem, busy) * (1 + RETURN_PENALTY * returns)
    if any(places):
        eager = _eager_order(sources, order, places, costs)
        if (latency := _makespan(problem, eager, sources, places, costs)) < serial.latency_us * (1 - LEAST_OVERLAP):
            steps = [groups[index] for index in eager]
            return Prediction(assignment, steps, serial, Cost(latency, serial.energy_uj), period)
    return Prediction(assignment, [groups[index] for index in order], serial, serial, period)


def optimistic(problem: Problem, assignment: Assignment) -> tuple[Cost, float]:
    """Returns lower bounds on the cost and the period that `predict` would find, in much less time.

    A run takes at least its critical path, and at least the work of its busiest place. The assignment may be partial,
    in which case each unplaced node counts at its cheapest.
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
    """Returns the busiest processor's time. A device that is not concurrent blocks the host, and adds to its time."""
    blocking = sum(time for time, place in zip(busy[1:], problem.places[1:]) if not place.concurrent)
    return max(busy[HOST] + blocking, *busy)


def _costs(problem: Problem, groups: list[list[int]], places: list[int]) -> list[Cost]:
    """Returns each group's cost: its compute and lost fusion, and on a device also its launch and transfers."""
    group_of = {node: index for index, group in enumerate(groups) for node in group}
    parts = [[problem.places[place].launch] if place else [] for place in places]
    # This maps each flow that leaves its region to the places that take it. A device's regions come in order.
    takers = {index: {HOST} for index, flow in enumerate(problem.flows) if flow.is_output}
    for index, (group, place) in enumerate(zip(groups, places)):
        imported: dict[int, bool] = {}  # This says of each flow whether the place has it already.
        for node in (problem.nodes[member] for member in group):
            parts[index].append(node.costs[place])
            for flow in node.reads:
                source = group_of.get(problem.flows[flow].producer)  # type: ignore[arg-type]
                if source == index or (place == HOST and (source is None or places[source] == HOST)):
                    continue
                imported[flow] = place in takers.get(flow, ()) or (source is not None and places[source] == place)
                if flow in node.unfused:
                    parts[index].append(node.unfused[flow][place])
        for flow, is_there in sorted(imported.items()):
            takers.setdefault(flow, set()).add(place)
            parts[index] += [problem.flows[flow].at_edge(place, is_there)] if place else []
    for flow, readers in sorted(takers.items()):
        if (producer := problem.flows[flow].producer) is not None and (place := places[group_of[producer]]):
            is_unneeded = readers == {place} and not problem.places[place].has_fallbacks
            parts[group_of[producer]].append(problem.flows[flow].at_edge(place, is_unneeded))
    return list(map(total, parts))


def _eager_order(sources: list[set[int]], order: list[int], places: list[int], costs: list[Cost]) -> list[int]:
    """Orders the steps so that devices start as soon as they can, and the host waits only when it has nothing to do."""
    # For each step, this is the least host time from its start until a device can be given more work.
    lead_time = [math.inf] * len(places)
    for index in reversed(order):
        lead_time[index] = lead_time[index] + costs[index].latency_us if places[index] == HOST else 0
        for source in sources[index]:
            lead_time[source] = min(lead_time[source], lead_time[index])

    def urgency(index: int) -> tuple[bool, bool, float]:
        return any(places[source] for source in sources[index]), places[index] == HOST, lead_time[index]

    return topological(sources, urgency)


def _makespan(
    problem: Problem, order: list[int], sources: list[set[int]], places: list[int], costs: list[Cost]
) -> float:
    """Simulates the schedule and returns its length. The host waits for each step's operands, then runs or submits
    it."""
    free, done = [0.0] * len(problem.places), [0.0] * len(places)
    for index in order:
        place = places[index]
        free[HOST] = max([free[HOST], *(done[source] for source in sources[index])])
        free[place] = done[index] = max(free[HOST], free[place]) + costs[index].latency_us
        if not problem.places[place].concurrent:
            free[HOST] = done[index]
    return max(free)
