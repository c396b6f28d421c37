"""Explains why an op is not on a more preferred backend, and how much time that loses."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from intarsia.dialects import nn
from intarsia.dialects.base import Op
from intarsia.passes.backend import QUANTIZE, Reason
from intarsia.passes.placement.prediction import Prediction, predict
from intarsia.passes.placement.problem import HOST, Assignment, Cost, Memory, Objective, Problem, total
from intarsia.passes.placement.survey import Survey
from intarsia.passes.placement.tags import Advice, Explanation
from intarsia.support.units import energy_text, time_text

_CAUSES = 6
"""Only this many of the commonest reasons get a what-if prediction, since each predicts the whole block again."""
_WORTH_TELLING = 0.02
"""A change is advised only if it saves this share of the block's time."""


@dataclass(frozen=True)
class Explainer:
    survey: Survey
    problem: Problem
    prediction: Prediction
    objective: Objective

    @property
    def assignment(self) -> Assignment:
        return self.prediction.assignment

    def explain(self, node: int, own: str) -> Iterator[tuple[Op, Explanation]]:
        unit = self.survey.units[node]
        for name in self.survey.prices:
            if name == own:
                return
            culprit, reason = self.survey.verdicts[node].reasons.get(name) or (None, self._passed_over(node, own, name))
            lost = 0.0 if reason.category == "not worth the transfer" else self._loss(node, own, name)
            for op in unit.ops:
                text = f"it stays with its {culprit.kind}: {reason.text}" if culprit and culprit != op else reason.text
                yield (
                    op,
                    (name, reason.category, text, self._remedy(reason), lost if op is (culprit or unit.root) else 0.0),
                )

    def advice(self) -> list[Advice]:
        """Predicts the block's latency with each remedy applied, and credits a remedy to the backend that gains
        most."""
        opened: dict[tuple[str, str], list[int]] = {}
        for node, verdict in enumerate(self.survey.verdicts):
            for name, (_, reason) in verdict.reasons.items():
                if name in self.survey.devices and (remedy := self._remedy(reason)):
                    opened.setdefault((remedy, name), []).append(node)
        now, best = self.prediction.cost.latency_us, dict[str, Advice]()
        for (remedy, name), nodes in heapq.nlargest(_CAUSES, opened.items(), lambda each: len(each[1])):
            saving = now - self._latency_if_admitted(nodes, name)
            if saving > (best[remedy][-1] if remedy in best else _WORTH_TELLING * now):
                best[remedy] = remedy, name, sum(len(self.survey.units[node].ops) for node in nodes), saving
        return sorted(best.values(), key=lambda advice: -advice[-1])

    def _remedy(self, reason: Reason) -> str:
        return "" if reason.remedy == QUANTIZE and not self._is_float_model else reason.remedy

    @cached_property
    def _is_float_model(self) -> bool:
        layers = [op for unit in self.survey.units for op in unit.ops if isinstance(op, nn.Conv | nn.MatMul)]
        return bool(layers) and all(op.tensor.dtype.kind == "f" for op in layers)

    def _passed_over(self, node: int, own: str, name: str) -> Reason:
        """Says why a backend that admits the node did not get it."""
        unit, place = self.survey.units[node], self.survey.place_of[name]
        if self.problem.filled(self._memory, self.problem.nodes[node], place) is None:
            return Reason("capacity", "other ops fill the device's memory", "give it more `memory`, or shrink weights")
        here, there = (self._amount(self.survey.unit_cost(unit, backend)) for backend in (own, name))
        text = energy_text if self.objective.goal == "energy" else time_text
        if there >= here:
            return Reason("not worth the transfer", f"it would take {text(there)}, against {text(here)} on {own}")
        detour = self._amount(self._detour(node, place)) - self._amount(self._detour(node, self.assignment[node]))
        price = f"add {text(detour)} of launches and transfers" if detour > here - there else "cost more elsewhere"
        if detour <= here - there and (self.prediction.overlaps or self.objective.goal == "throughput"):
            price = f"hold up the other ops that {name} runs meanwhile"
        return Reason("not worth the transfer", f"it would save {text(here - there)}, and {price}")

    def _loss(self, node: int, own: str, name: str) -> float:
        """Returns the microseconds that are lost because a backend declines the node.

        This is the node's share in `_blocked` if it has one, and otherwise the saving from moving this node alone.
        """
        unit = self.survey.units[node]
        here = self.survey.unit_cost(unit, own) + self._detour(node, self.assignment[node])
        there = self.survey.unit_cost(unit, name) + self._detour(node, self.survey.place_of[name])
        return self._blocked.get((node, name)) or max(here.latency_us - there.latency_us, 0.0)

    @cached_property
    def _blocked(self) -> dict[tuple[int, str], float]:
        """Maps a node and a device to the node's share of the time lost to its reason, for the commonest reasons.

        The loss includes the neighbours that the device admits but that are not worth sending without these nodes.
        """
        causes: dict[tuple[str, Reason], list[int]] = {}
        for node, verdict in enumerate(self.survey.verdicts):
            for name, (_, reason) in verdict.reasons.items():
                if name in self.survey.devices:
                    causes.setdefault((name, reason), []).append(node)
        shares: dict[tuple[int, str], float] = {}
        for (name, _), nodes in heapq.nlargest(_CAUSES, causes.items(), lambda cause: len(cause[1])):
            saving = max(self.prediction.cost.latency_us - self._latency_if_admitted(nodes, name), 0.0)
            shares |= {(node, name): saving / len(nodes) for node in nodes}
        return shares

    def _latency_if_admitted(self, admitted: list[int], name: str) -> float:
        """Predicts the latency if the backend took these nodes, and all the others that it admits."""
        place, nodes = self.survey.place_of[name], list(self.problem.nodes)
        for node in admitted:
            cost = self.survey.unit_cost(self.survey.units[node], name)
            nodes[node] = replace(nodes[node], costs={place: cost}, unfused={})
        places = list(self.problem.places)
        if self.survey.verdicts[admitted[0]].reasons[name][1].category == "capacity":
            places[place] = replace(places[place], capacity=math.inf)
        problem = replace(self.problem, nodes=nodes, places=places)
        assignment = tuple(place if place in node.costs else own for node, own in zip(nodes, self.assignment))
        return math.inf if problem.memory_of(assignment) is None else predict(problem, assignment).cost.latency_us

    def _detour(self, node: int, place: int) -> Cost:
        """Returns the cost of the transfers and launches that putting a node on `place` would cause."""
        problem, parts = self.problem, []
        sources, targets = set(), set()
        for flow in (problem.flows[index] for index in problem.nodes[node].reads):
            sources.add(source := HOST if flow.producer is None else self.assignment[flow.producer])
            parts += [flow.crossing[source], flow.crossing[place]] if source != place else []
        for index in problem.made[node]:
            flow = problem.flows[index]
            targets |= (readers := self._readers.get(index, set()) | ({HOST} if flow.is_output else set()))
            parts += [flow.crossing[at] for at in (place, *sorted(readers - {place}))] if readers - {place} else []
        # These are the regions that the node would split or start.
        launched = ((sources & targets) - {place}) | ({place} - sources - targets)
        return total([*parts, *(problem.places[at].launch for at in sorted(launched))])

    def _amount(self, cost: Cost) -> float:
        return cost.energy_uj if self.objective.goal == "energy" else cost.latency_us

    @cached_property
    def _readers(self) -> dict[int, set[int]]:
        """Maps each flow to the places that read it."""
        readers: dict[int, set[int]] = {}
        for node, place in zip(self.problem.nodes, self.assignment):
            for flow in node.reads:
                readers.setdefault(flow, set()).add(place)
        return readers

    @cached_property
    def _memory(self) -> Memory:
        return self.problem.memory_of(self.assignment) or self.problem.empty
