"""Chooses a backend and a region for each op of a graph, and tags it with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Op, ops
from intarsia.passes.backend import PORTABLE, Backend, Reason
from intarsia.passes.fuse import Fuse
from intarsia.passes.placement import custom, tags
from intarsia.passes.placement.admission import Admission, BackendVerdict
from intarsia.passes.placement.custom import Tagger
from intarsia.passes.placement.explanations import Explainer
from intarsia.passes.placement.prices import Prices, described, overhead
from intarsia.passes.placement.problem import HOST, Cost, Objective, Problem, total
from intarsia.passes.placement.regions import all_regions
from intarsia.passes.placement.solvers import SOLVERS, Solution
from intarsia.passes.placement.splitting import best_splits, comparable_pairs
from intarsia.passes.placement.survey import Survey, weight_bytes
from intarsia.passes.placement.system import System
from intarsia.passes.placement.trips import trip_count
from intarsia.passes.placement.units import Granularity, Unit, is_control, units_of
from intarsia.passes.rewriting import replace
from intarsia.support.errors import OptionError

LEAST_SPLIT_GAIN = 0.15
"""Splitting layers costs code and energy, and relies on accurate costs, so it must save this share of a run."""


@dataclass(frozen=True)
class Placer:
    admission: Admission
    system: System
    partitioner: str | Tagger = "cost"
    objective: Objective = field(default_factory=Objective)
    granularity: Granularity = "operator"
    has_fallbacks: bool = True

    def run(self, graph: nn.Graph) -> None:
        placing = _Placing(self, self._prices)
        around = overhead(self.system, runs=1, tensors=len(graph.inputs + graph.outputs))
        predicted, host_alone = (cost + around for cost in placing.block(graph.block))
        self.admission.check_pins(placing.verdicts)
        tags.PREDICTED.set(graph, _figures(predicted))
        tags.HOST_ALONE.set(graph, _figures(host_alone) if host_alone != predicted else None)
        tags.ADVICE.set(graph, placing.advice or None)
        tags.BOUNDED.set(graph, placing.is_bounded or None)
        tags.PERIOD.set(graph, _rounded(placing.period_us) if self.objective.goal == "throughput" else None)

    def run_splitting(self, graph: nn.Graph) -> None:
        """Places a graph, and shares its heavy layers between two processors if that is clearly faster."""
        trial = self._with_layers_split(graph)
        self.run(graph)
        if trial is None:
            return
        self.run(trial)
        (whole_us, _), (split_us, _) = (tags.PREDICTED.get(each) or (0, 0) for each in (graph, trial))
        if split_us < whole_us * (1 - LEAST_SPLIT_GAIN):
            tags.HOST_ALONE.set(trial, tags.HOST_ALONE.get(graph) or tags.PREDICTED.get(graph))
            graph.body.erase_block(graph.block, safe_erase=False)
            graph.body.add_block(trial.body.detach_block(0))
            graph.attributes = trial.attributes

    def _with_layers_split(self, graph: nn.Graph) -> nn.Graph | None:
        """Returns a copy of the graph with its heavy layers split, or None if that would gain too little.

        Only devices that the system describes take part, since a guessed speed cannot size the shares.
        """
        known = {each.name: described(self.system, each.name) for each in self.admission.backends if each.is_device}
        devices = [name for name, device in known.items() if device and device.concurrent]
        if not devices or self.partitioner != "cost" or self.objective.goal != "latency":
            return None
        trial = graph.clone()
        units = units_of(trial.block, self.granularity, self.admission.native)
        survey = Survey.of(units, self.admission, self._prices, {})
        if not (
            pairs := comparable_pairs(survey, [HOST, *map(survey.place_of.__getitem__, devices)], LEAST_SPLIT_GAIN)
        ):
            return None
        splits, gain = best_splits(trial.block, survey, pairs)
        if gain < LEAST_SPLIT_GAIN:
            return None
        for split in splits:
            split.apply()
        Fuse().run(trial)
        tags.SPLITS.set(trial, len(splits))
        return trial

    @property
    def _prices(self) -> list[Prices]:
        return [Prices.of(backend, self.system) for backend in self.admission.backends]


@dataclass
class _Placing:
    """Places a graph's blocks one by one. Inner blocks go first, and so have the first claim on device memory."""

    placer: Placer
    prices: Sequence[Prices]
    verdicts: list[tuple[Unit, BackendVerdict]] = field(default_factory=list)
    taken: Counter[str] = field(default_factory=Counter)
    is_bounded: bool = False
    advice: tuple[tags.Advice, ...] = ()
    period_us: float = 0.0
    """This and `advice` end up describing the outermost block, which is solved last."""

    def block(self, block: Block) -> tuple[Cost, Cost]:
        """Places a block, and returns its predicted cost and its cost with no device."""
        inner = {op: self._control(op) for op in ops(block) if op.regions and is_control(op)}
        units = units_of(block, self.placer.granularity, self.placer.admission.native)
        survey = Survey.of(units, self.placer.admission, self.prices, {op: cost for op, (cost, _) in inner.items()})
        self.verdicts += zip(units, survey.verdicts)
        problem, solution, regions = self._solve(survey)
        self.is_bounded |= solution.is_bounded
        assignment, predicted = solution.prediction.assignment, solution.prediction.cost
        host_alone, self.period_us = predicted, solution.prediction.period_us
        if survey.devices:
            host_alone = total(
                inner[u.root][1] if u.root in inner else survey.host_cost(n) for n, u in enumerate(units)
            )
        explainer = Explainer(survey, problem, solution.prediction, self.placer.objective)
        self.advice = tuple((text, name, count, _rounded(us)) for text, name, count, us in explainer.advice())
        backends = [survey.backend_of(node, place) for node, place in enumerate(assignment)]
        for number, region in enumerate(regions):
            for node in region:
                self._tag(node, backends[node], number, explainer)
        for verdict, name in zip(survey.verdicts, backends):
            for op in verdict.rewrites.get(name or "", ()):
                _rewrite(op, survey.prices[name or ""].backend)
        names = [backends[region[0]] for region in regions]
        calls = overhead(self.placer.system, calls=sum(name not in (None, *survey.devices) for name in names))
        return predicted + calls, host_alone + calls

    def _control(self, op: Op) -> tuple[Cost, Cost]:
        """Places a control op's bodies, and returns its costs as `block` does.

        A loop costs all its trips, and an `if` costs its slower branch.
        """
        predicted, host_alone = max(map(self.block, _bodies(op)), key=_latency)
        trips = trip_count(op, self.placer.system.trips)
        tags.TRIPS.set(op, trips if trips > 1 else None)
        return predicted * trips, host_alone * trips

    def _solve(self, survey: Survey) -> tuple[Problem, Solution, list[list[int]]]:
        """Solves a block. If a region is below its backend's `min_region_ops`, rules that out and solves again."""
        groups, repeated = [nn.GROUP.get(unit.root) for unit in survey.units], False
        if is_custom := custom.find(partitioner := self.placer.partitioner) is not None:
            custom.follow_tags(survey, partitioner)
        solve = SOLVERS["priority" if is_custom else custom.name_of(partitioner)]
        while True:
            problem = survey.problem(self.taken, self.placer.has_fallbacks)
            solution = solve(problem, self.placer.objective)
            assignment = solution.prediction.assignment
            if problem.tight and problem.memory_of(assignment) is None:
                raise OptionError(
                    "The pinned ops, or the tagged ones, do not fit their device's memory. Give it fewer."
                )
            backends = [survey.backend_of(node, place) for node, place in enumerate(assignment)]
            regions = all_regions(problem, solution.prediction, backends, groups)
            if not sum(_refuse_if_small(survey, region, backends[region[0]]) for region in regions):
                bounded = solution.is_bounded or (repeated and self.placer.partitioner == "cost")
                return problem, Solution(solution.prediction, bounded), regions
            repeated = True

    def _tag(self, node: int, name: str | None, region: int, explainer: Explainer) -> None:
        survey, unit = explainer.survey, explainer.survey.units[node]
        for op in unit.ops:
            tags.REGION.set(op, region)
        if name is None:
            return
        backend = survey.prices[name].backend
        self.taken[name] += weight_bytes(unit) if backend.is_device else 0
        explanations: dict[Op, list[tags.Explanation]] = {}
        for op, (other, category, text, remedy, lost) in explainer.explain(node, name):
            explanations.setdefault(op, []).append((other, category, text, remedy, _rounded(lost)))
        for op in unit.ops:
            tags.BACKEND.set(op, name)
            tags.DRIVER.set(op, backend.space if backend.is_device else None)
            tags.COST.set(op, _figures(survey.compute(op, name)))
            tags.DECLINED.set(op, tuple(explanations.get(op, ())) or None)


def _refuse_if_small(survey: Survey, region: list[int], name: str | None) -> bool:
    """Makes a backend decline a region below its `min_region_ops`, unless one of its ops has no other backend."""
    if name is None or name == PORTABLE:
        return False
    size, least = sum(len(survey.units[node].ops) for node in region), survey.prices[name].backend.min_region_ops
    if size >= least or any(len(survey.verdicts[node].admitting) == 1 for node in region):
        return False
    text = f"its region would have {size} of the {least} ops that one needs"
    for node in region:
        survey.verdicts[node].refuse(name, Reason("not worth the transfer", text, f"lower {name}.min_region_ops"))
    return True


def _rewrite(op: Op, backend: Backend) -> None:
    """Applies a backend's rewrite to an op. The new ops inherit its tags, but only the last one carries its cost."""
    assert isinstance(op, nn.NnOp)
    previous = op.prev_op
    value = backend.rewrite(op, nn.Builder.before(op))
    assert value is not None, f"{backend.name} rewrote a copy of {op.name}, and not the op"
    made = op.prev_op
    marks = dict(op.attributes)
    while made is not None and made is not previous:
        if not isinstance(made, nn.Constant):
            made.attributes = {key: mark for key, mark in marks.items() if key != nn.GROUP.key}
            marks.pop(tags.COST.key, None)
        made = made.prev_op
    replace(op, value if value in op.operands else nn.standing_for(value, op.kind))


def _bodies(op: Op) -> list[Block]:
    return [region.block for region in op.regions]


def _latency(costs: tuple[Cost, Cost]) -> float:
    return costs[0].latency_us


def _figures(cost: Cost) -> tuple[float, float]:
    return _rounded(cost.latency_us), _rounded(cost.energy_uj)


def _rounded(figure: float) -> float:
    return float(f"{figure:.6g}")
