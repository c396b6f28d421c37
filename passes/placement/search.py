"""Finds the best assignment by dynamic programming over the states of `frontier`."""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from intarsia.passes.placement import frontier
from intarsia.passes.placement.frontier import Charges, FrontierStage, State
from intarsia.passes.placement.prediction import SLACK
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Memory, Objective, PlacementNode, Problem, total

Score: TypeAlias = tuple[float, float, float]
Trail: TypeAlias = "tuple[int, Trail] | None"

_NEW_MOVE_EFFORT = 6
"""Computing a move costs this many cached lookups. A state with many marks costs more."""


class PathLabel(NamedTuple):
    """A partial plan that reaches a state, with its cost and memory so far."""

    score: Score
    """A lower bound on the score of any complete plan that starts this way."""
    latency_us: float
    energy_uj: float
    memory: Memory
    trail: Trail


@dataclass(frozen=True)
class Found:
    assignment: Assignment | None
    """The best assignment, or None if every plan scores worse than `Search.bar`."""
    is_exact: bool


class Search:
    """Extends partial plans node by node. `bar` is the score to match, that of a plan which is already known.

    A partial plan is pruned only if its bound is worse than `bar`, if another dominates it, or if the effort runs out.
    Effort is counted in moves and not in seconds, so that a build gives the same plan on any machine.
    """

    def __init__(self, problem: Problem, objective: Objective, bar: Score, effort: int) -> None:
        self.problem, self.objective, self.bar, self.effort = problem, objective, bar, effort
        self._moves: dict[FrontierStage, dict[tuple[State, int], tuple[State, Charges]]] = {}

    def run(self) -> Found:
        problem = self.problem
        if frontier.total_width(problem) * len(problem.places) > self.effort * _NEW_MOVE_EFFORT:
            return Found(None, False)
        labels = {frontier.start(problem): [PathLabel((0, 0, 0), 0, 0, problem.empty, None)]}
        bounds, is_exact = _bounds(problem), True
        for index, (stage, flows) in enumerate(frontier.stages(problem)):
            spent, before = self.effort, sum(map(len, labels.values()))
            labels = self._step(labels, problem.nodes[index], stage, flows, bounds[index])
            # A stage may spend up to four even shares of the remaining effort, since most stages are narrow and spend
            # less.
            left = len(problem.nodes) - index
            share = self.effort / left * min(4, max(left / 8, 1))
            width = max(int(share * before / max(spent - self.effort, 1)), 1)
            if sum(map(len, labels.values())) > width:
                labels, is_exact = _best(labels, width), False
        best = min((label for each in labels.values() for label in each), key=itemgetter(0), default=None)
        return Found(best and _assignment(best.trail), is_exact)

    def _step(
        self,
        labels: dict[State, list[PathLabel]],
        node: PlacementNode,
        stage: FrontierStage,
        flows: list[int],
        rest: dict[int, Cost],
    ) -> dict[State, list[PathLabel]]:
        moves, reached = self._moves.setdefault(stage, {}), dict[State, list[PathLabel]]()
        score, filled = self.objective.score, self.problem.filled
        for place in node.costs:
            prices: dict[Charges, Cost] = {}
            later_us, later_uj = rest[place].latency_us, rest[place].energy_uj
            for state, ways in labels.items():
                if (move := moves.get((state, place))) is None:
                    move = moves[state, place] = frontier.advance(state, stage, place)
                    self.effort -= _NEW_MOVE_EFFORT + len(state.marks) // 2
                if (price := prices.get(move[1])) is None:
                    price = prices[move[1]] = self._price(node, place, move[1], flows)
                self.effort -= len(ways) + len(state.marks) // 8
                for way in ways:
                    latency, energy = way.latency_us + price.latency_us, way.energy_uj + price.energy_uj
                    hope = score((latency + later_us) * SLACK, (energy + later_uj) * SLACK)
                    if hope <= self.bar and (memory := filled(way.memory, node, place)) is not None:
                        reached.setdefault(move[0], []).append(
                            PathLabel(hope, latency, energy, memory, (place, way.trail))
                        )
        return {state: self._unbeaten(ways) if len(ways) > 1 else ways for state, ways in reached.items()}

    def _price(self, node: PlacementNode, place: int, charges: Charges, flows: list[int]) -> Cost:
        parts = [node.costs[place]]
        parts += [part.cost(self.problem.flows[flows[slot]], at) for slot, at, part in charges.crossings]
        parts += [node.unfused[flows[slot]][place] for slot in charges.cuts if flows[slot] in node.unfused]
        return total([*parts, self.problem.places[place].launch] if charges.launch else parts)

    def _unbeaten(self, ways: list[PathLabel]) -> list[PathLabel]:
        """Returns the Pareto front of one state's labels, in cost and memory."""
        additive = self.objective.is_additive
        ways.sort(
            key=(lambda way: self.objective.score(way.latency_us, way.energy_uj)) if additive else itemgetter(1, 2)
        )
        kept: list[PathLabel] = []
        least_energy: dict[Memory, float] = {}
        for way in ways:
            energy = 0 if additive else way.energy_uj
            self.effort -= len(least_energy) // 8
            if not any(uj <= energy and all(map(int.__le__, m, way.memory)) for m, uj in least_energy.items()):
                kept.append(way)
                least_energy[way.memory] = energy
        return kept


def _best(labels: dict[State, list[PathLabel]], width: int) -> dict[State, list[PathLabel]]:
    kept: dict[State, list[PathLabel]] = {}
    for state, way in heapq.nsmallest(
        width, ((s, w) for s, ways in labels.items() for w in ways), lambda e: e[1].score
    ):
        kept.setdefault(state, []).append(way)
    return kept


def _assignment(trail: Trail) -> Assignment:
    places = []
    while trail is not None:
        place, trail = trail
        places.append(place)
    return tuple(reversed(places))


def _bounds(problem: Problem) -> list[dict[int, Cost]]:
    """Returns lower bounds on the latency and on the energy of all later nodes, for each node and its place.

    They come from a relaxed problem, in which a node pays transfers only for what the node just before it produces.
    """
    bounds = [dict.fromkeys(node.costs, Cost()) for node in problem.nodes]
    for index in reversed(range(1, len(problem.nodes))):
        node = problem.nodes[index]
        fresh = [problem.flows[flow] for flow in node.reads if problem.flows[flow].producer == index - 1]
        uploads = {at: total(flow.crossing[at] for flow in fresh if at != HOST) for at in node.costs}
        onward = {place: cost + bounds[index][place] for place, cost in node.costs.items()}
        for source in bounds[index - 1]:
            latency = energy = math.inf
            for place, cost in onward.items():
                if place != source:
                    cost += uploads[place]
                latency, energy = min(latency, cost.latency_us), min(energy, cost.energy_uj)
            bounds[index - 1][source] = Cost(latency, energy)
    return bounds
