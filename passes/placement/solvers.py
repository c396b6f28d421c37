"""Implements the three built-in partitioners, which choose a place for each node."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from intarsia.passes.placement.overlap import best_overlapped, can_overlap
from intarsia.passes.placement.prediction import Prediction, optimistic, predict
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Objective, PlacementNode, Problem, total
from intarsia.passes.placement.search import Search

EFFORT = 170_000
EFFORT_PER_NODE = 50
"""A search may spend `EFFORT` moves, plus this many for each node. A move takes a few microseconds."""


@dataclass(frozen=True)
class Solution:
    prediction: Prediction
    is_bounded: bool = False
    """Whether the search left possibilities out, so that the plan may not be optimal."""


def priority(problem: Problem, objective: Objective) -> Solution:
    """Puts each node on the first place that admits it and has room."""
    return Solution(predict(problem, _by_priority(problem)))


def greedy(problem: Problem, objective: Objective) -> Solution:
    """Puts each node where it costs least, given where its operands are."""
    return Solution(predict(problem, _greedily(problem, objective)))


def optimal(problem: Problem, objective: Objective) -> Solution:
    """Finds the best serial plan, and then tries to improve it by running devices concurrently."""
    if all(len(node.costs) == 1 for node in problem.nodes):
        return priority(problem, objective)
    rivals = dict.fromkeys([*priority_orders(problem), _by_priority(problem), _greedily(problem, objective)])
    hopes = sorted((objective.of(*optimistic(problem, rival)), rival) for rival in rivals)
    plans = [predict(problem, rival) for _, rival in hopes[:2]]
    effort = EFFORT + EFFORT_PER_NODE * len(problem.nodes)

    def search(aim: Objective, share: float) -> bool:
        found = Search(problem, aim, min(aim.of(plan.serial) for plan in plans), int(effort * share)).run()
        if found.assignment is not None:
            plans.append(predict(problem, found.assignment))
        return found.is_exact

    if objective.is_additive:
        is_exact = search(objective, 1)
    elif objective.goal == "throughput":
        is_exact = search(Objective("latency"), 1)
    else:  # The best plans for latency and for energy are quick to find, and set a bar that prunes most trade-offs.
        search(Objective("latency"), 0.2)
        search(Objective("energy"), 0.2)
        is_exact = search(objective, 0.6)
    best = min(plans, key=lambda plan: plan.score(objective))
    for hope, rival in hopes[2:]:
        if hope < best.score(objective):
            best = min(best, predict(problem, rival), key=lambda plan: plan.score(objective))
    if can_overlap(problem, objective):
        best, is_exact = best_overlapped(problem, objective, best, effort)
    return Solution(best, not is_exact)


SOLVERS: Mapping[str, Callable[[Problem, Objective], Solution]] = {
    "cost": optimal,
    "greedy": greedy,
    "priority": priority,
}


def priority_orders(problem: Problem) -> Iterator[Assignment]:
    """Yields the assignment that `priority` would make for each ordering of each subset of the devices."""
    kinds = [(frozenset(node.costs), node.host_is_last_resort) for node in problem.nodes]
    examples, outcomes = dict(zip(kinds, problem.nodes)), dict[tuple[tuple[int, ...], ...], None]()
    for count in range(len(problem.places)):
        for devices in itertools.permutations(range(1, len(problem.places)), count):
            for order in ((*devices[:at], HOST, *devices[at:]) for at in range(count + 1)):
                outcomes[tuple(_until_room(problem, _ranked(node, order)) for node in examples.values())] = None
    for outcome in outcomes:
        rankings = list(map(dict(zip(examples, outcome)).__getitem__, kinds))
        yield _in_order(problem, lambda _, placed: rankings[len(placed)])  # noqa: B023


def _by_priority(problem: Problem) -> Assignment:
    return _in_order(problem, lambda node, _: node.costs)


def _greedily(problem: Problem, objective: Objective) -> Assignment:
    def by_cost(node: PlacementNode, placed: list[int]) -> list[int]:
        return sorted(node.costs, key=lambda place: unlimited.of(_marginal_cost(problem, node, place, placed)))

    unlimited = Objective(objective.goal)
    return _in_order(problem, by_cost)


def _ranked(node: PlacementNode, order: tuple[int, ...]) -> list[int]:
    chosen = [place for place in order if place in node.costs and not (place == HOST and node.host_is_last_resort)]
    return chosen + sorted(node.costs)


def _until_room(problem: Problem, ranked: list[int]) -> tuple[int, ...]:
    last = next((index for index, place in enumerate(ranked) if place not in problem.tight), len(ranked))
    return tuple(ranked[: last + 1])


def _in_order(problem: Problem, ranking: Callable[[PlacementNode, list[int]], Iterable[int]]) -> Assignment:
    """Puts each node on the first place in its ranking that has room.

    Nodes with only one possible place reserve their memory first, so that they always fit.
    """
    memory, placed = problem.empty, list[int]()
    for node in problem.nodes if problem.tight else ():
        if len(node.costs) == 1:
            memory = problem.filled(memory, node, next(iter(node.costs))) or memory
    for node in problem.nodes:
        for place in ranking(node, placed):
            if (filled := memory if len(node.costs) == 1 else problem.filled(memory, node, place)) is not None:
                memory = filled
                placed.append(place)
                break
    return tuple(placed)


def _marginal_cost(problem: Problem, node: PlacementNode, place: int, placed: list[int]) -> Cost:
    """Returns a node's cost on a place, including the cost of bringing its operands there."""
    parts, joins = [node.costs[place]], place == HOST
    for index in node.reads:
        flow = problem.flows[index]
        source = HOST if flow.producer is None else placed[flow.producer]
        joins |= source == place
        if source != place:
            parts += [flow.crossing[source], flow.crossing[place]]
            parts += [node.unfused[index][place]] if index in node.unfused else []
    return total(parts if joins else [*parts, problem.places[place].launch])
