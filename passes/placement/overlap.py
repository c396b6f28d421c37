"""Improves on the best serial plan by letting devices work at the same time.

The overlapped schedule's length is not a sum over the nodes, so dynamic programming cannot find its optimum. A small
problem is solved exactly by branch and bound, and a large one is improved by moving whole branches.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from intarsia.passes.placement.prediction import Prediction, optimistic, predict
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Memory, Objective, PlacementNode, Problem

EXACT_NODES = 16
"""Branch and bound is tried on problems of up to this many nodes."""
_LEAST_GAIN = 1.02
"""A move must improve the score by this factor, so that a plan is not cut into pieces for nothing."""
_ROUNDS = 8
_MOST_MOVED_NODES = 1000
_PREDICTION_EFFORT = 4
"""A full prediction takes about this many times as long as the `optimistic` bound."""


def can_overlap(problem: Problem, objective: Objective) -> bool:
    """Checks whether running devices concurrently could change which plan is best."""
    if not any(problem.places[place].concurrent for node in problem.nodes for place in node.costs if place != HOST):
        return False
    if objective.goal == "energy" and objective.is_additive:
        return False
    return objective.goal == "throughput" or bool(_branching_spans(problem))


def best_overlapped(problem: Problem, objective: Objective, best: Prediction, effort: int) -> tuple[Prediction, bool]:
    """Returns a plan that is no worse than `best`, and whether it is known to be the optimum."""
    on_host = tuple(HOST if HOST in node.costs else place for node, place in zip(problem.nodes, best.assignment))
    for start in dict.fromkeys(_as_suggested(problem, each) for each in (best.assignment, on_host)):
        for each in dict.fromkeys([start, _with_branches_moved(problem, objective, start, effort // 2)]):
            best = min(best, predict(problem, each), key=lambda plan: plan.score(objective))
    if len(problem.nodes) > EXACT_NODES:
        return best, False
    search = _BranchAndBound(problem, objective, best, effort)
    search.extend((), problem.empty)
    return search.best, search.effort > 0


def _as_suggested(problem: Problem, assignment: Assignment) -> Assignment:
    places = zip(problem.nodes, assignment)
    suggested = tuple(place if node.suggested is None else node.suggested for node, place in places)
    return assignment if problem.memory_of(suggested) is None else suggested


@dataclass
class _BranchAndBound:
    problem: Problem
    objective: Objective
    best: Prediction
    effort: int

    def extend(self, placed: Assignment, memory: Memory) -> None:
        problem, objective = self.problem, self.objective
        self.effort -= len(problem.nodes)
        if self.effort <= 0 or objective.of(*optimistic(problem, placed)) >= self.best.score(objective):
            return
        if len(placed) == len(problem.nodes):
            self.effort -= len(placed) * _PREDICTION_EFFORT
            self.best = min(self.best, predict(problem, placed), key=lambda plan: plan.score(objective))
            return
        node = problem.nodes[len(placed)]
        for place in node.costs:
            if (filled := problem.filled(memory, node, place)) is not None:
                self.extend((*placed, place), filled)


def _with_branches_moved(problem: Problem, objective: Objective, start: Assignment, effort: int) -> Assignment:
    """Improves a plan by moving branches.

    Latency is a sum over the fork-to-join spans, so each span is improved on its own. Other goals need the whole graph.
    """
    if objective.goal != "latency":
        return _improved(problem, objective, start, effort)
    spans, assignment = _branching_spans(problem), list(start)
    # A join that is also the next fork stays where it is, since neither span sees all that moving it would do.
    shared = {span[0] for span in spans} & {span[-1] for span in spans}
    spans = _costliest(problem, spans, start)
    nodes = sum(map(len, spans))
    for span in spans:
        free = range(span.start + (span[0] in shared), span.stop - (span[-1] in shared))
        part, members = _excerpt(problem, free, assignment)
        share = effort * len(span) // nodes
        trial = assignment.copy()
        for node, place in zip(members, _improved(part, Objective(), tuple(assignment[at] for at in members), share)):
            trial[node] = place
        if not problem.tight or problem.memory_of(tuple(trial)) is not None:
            assignment = trial
    return tuple(assignment)


def _costliest(problem: Problem, spans: Sequence[range], assignment: Assignment) -> list[range]:
    """Returns the spans that take longest, in the graph's order, until they hold `_MOST_MOVED_NODES`."""
    ranked = sorted(spans, key=lambda span: -sum(problem.nodes[at].costs[assignment[at]].latency_us for at in span))
    kept = (span for span, before in zip(ranked, accumulate(map(len, ranked), initial=0)) if before < _MOST_MOVED_NODES)
    return sorted(kept, key=lambda span: span.start)


def _branching_spans(problem: Problem) -> list[range]:
    """Returns the span of nodes from each fork to its join. Any other node runs before or after a whole span."""
    count = len(problem.nodes)
    # Node -1 is a virtual source, and node `count` a virtual sink.
    edges = [(source, node) for node, sources in enumerate(problem.before) for source in sources or [-1]]
    edges += [(node, count) for node, readers in enumerate(problem.after) if not readers]
    passing = [0] * (count + 1)
    for source, node in edges:
        passing[source + 1] += 1
        passing[node] -= 1
    waists = [-1, *(node for node, edges_past in enumerate(accumulate(passing[:-1])) if not edges_past), count]
    return [
        range(max(fork, 0), min(join + 1, count))
        for fork, join in pairwise(waists)
        if any(node - 1 not in problem.before[node] for node in range(fork + 2, join))
    ]


def _excerpt(problem: Problem, span: range, assignment: Sequence[int]) -> tuple[Problem, list[int]]:
    """Returns a span as a problem of its own, and the original index of each of that problem's nodes.

    The span's neighbours are included, with a fixed place and no cost.
    """
    members = sorted({*span, *(other for node in span for other in (*problem.before[node], *problem.after[node]))})
    position = {node: at for at, node in enumerate(members)}
    flows = dict.fromkeys(flow for node in span for flow in (*problem.nodes[node].reads, *problem.made[node]))
    number = {flow: at for at, flow in enumerate(flows)}

    def renumbered(index: int) -> PlacementNode:
        node = problem.nodes[index]
        reads = [number[flow] for flow in node.reads if flow in number]
        if index not in span:
            return PlacementNode({assignment[index]: Cost()}, reads)
        return replace(node, reads=reads, unfused={number[flow]: costs for flow, costs in node.unfused.items()})

    own_flows = (problem.flows[flow] for flow in flows)
    relinked = [
        flow if flow.producer is None else replace(flow, producer=position[flow.producer]) for flow in own_flows
    ]
    return Problem(problem.places, list(map(renumbered, members)), relinked), members


def _improved(problem: Problem, objective: Objective, start: Assignment, effort: int) -> Assignment:
    """Hill-climbs in two phases: the first moves only branches, and the second moves any group.

    If the node at a fork could move in the first phase, it would follow its branches to the faster device, and leave
    the slower one waiting.
    """
    branches, others = _movable_groups(problem, max(effort // (len(problem.nodes) * len(problem.places) * 4), 8))
    if objective.goal != "throughput":  # A stream does best with few, long stages.
        start = _climb(problem, objective, start, branches, effort // 3)
    return _climb(problem, objective, start, branches + others, effort * 2 // 3)


def _climb(
    problem: Problem, objective: Objective, start: Assignment, groups: Sequence[Sequence[int]], effort: int
) -> Assignment:
    """Hill-climbs: each round moves the group that improves the score most, until no move improves it."""
    size, best = len(problem.nodes), predict(problem, start)
    for _ in range(_ROUNDS):
        bar, found = objective.of(best.cost * (1 / _LEAST_GAIN), best.period_us / _LEAST_GAIN), None
        trials = set(_moves(problem, best.assignment, groups))
        effort -= size * len(trials)
        for hope, trial in sorted((objective.of(*optimistic(problem, trial)), trial) for trial in trials):
            if hope[:2] >= bar[:2] or (found and effort <= 0):
                break
            effort -= size * _PREDICTION_EFFORT
            if (plan := predict(problem, trial)).score(objective)[:2] < bar[:2]:
                bar, found = plan.score(objective), plan
        best = found or best
        if found is None or effort <= 0:
            break
    return best.assignment


def _moves(problem: Problem, assignment: Assignment, groups: Sequence[Sequence[int]]) -> Iterator[Assignment]:
    for group in groups:
        for place in range(len(problem.places)):
            trial = list(assignment)
            for node in (node for node in group if place in problem.nodes[node].costs):
                trial[node] = place
            if (moved := tuple(trial)) != assignment and not (problem.tight and problem.memory_of(moved) is None):
                yield moved


def _movable_groups(problem: Problem, most: int) -> tuple[list[list[int]], list[list[int]]]:
    """Returns the whole branches, and the other groups that are worth moving: about `most` groups in all.

    The others are single nodes and post-dominator subtrees (a node with all that only it needs). Such a subtree can be
    the first stage of a pipelined stream.
    """
    count = len(problem.nodes)
    dominator = [count] * count  # This is each node's immediate post-dominator.
    for node in reversed(range(count)):
        meeting = set(problem.after[node]) or {count}
        while len(meeting) > 1:
            meeting.remove(first := min(meeting))
            meeting.add(dominator[first])
        (dominator[node],) = meeting
    weight, children = [0.0] * (count + 1), [list[int]() for _ in range(count + 1)]
    for node, own in enumerate(problem.nodes):
        weight[node] += min(cost.latency_us for cost in own.costs.values())
        weight[dominator[node]] += weight[node]
        children[dominator[node]].append(node)

    def subtree(root: int) -> list[int]:
        members = [root]
        for node in members:
            members += children[node]
        return members

    by_weight = sorted(range(count), key=lambda node: -weight[node])
    branch_ends = [node for node in by_weight if len(children[dominator[node]]) > 1][: most // 2]
    spread = by_weight[:: math.ceil(2 * count / most)]
    alone = [[node] for node in range(count) if children[node] and 2 * count <= most]
    return list(map(subtree, branch_ends)), [*map(subtree, spread), *alone]
