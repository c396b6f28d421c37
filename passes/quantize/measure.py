"""Runs a graph on calibration samples, to measure its ranges, each layer's error, and its outputs' error."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.types import F32, F64, Array
from intarsia.passes.quantize.biases import ChannelMeans
from intarsia.passes.quantize.plan import QuantizationPlan, keeps_scale
from intarsia.passes.quantize.ranges import COUNTED_AT_FIRST, COUNTED_LATER, Histogram
from intarsia.passes.quantize.report import OutputReport
from intarsia.passes.quantize.runs import Runner, each, work
from intarsia.passes.quantize.samples import Sample
from intarsia.passes.quantize.stored import rounded

KEPT_SAMPLES = 32
"""Errors are measured on at most this many calibration samples, drawn evenly from all."""
_LAYER_WORK, _OUTPUT_WORK = 4 * 10**9, 16 * 10**9
"""A large model is measured on fewer samples, to keep its layers and its outputs within these multiply-adds."""


@dataclass
class SignalAndNoise:
    signal: float = 0.0
    noise: float = 0.0

    def add(self, exact: Array, rough: Array) -> None:
        if not ((finite := np.isfinite(exact)).all() and np.isfinite(rough).all()):
            exact, rough = exact[finite], np.nan_to_num(rough[finite])
        signal = exact.astype(F64).ravel()
        noise = rough.ravel() - signal
        self.signal += float(signal @ signal)
        self.noise += float(noise @ noise)

    @property
    def relative(self) -> float:
        """The error's root mean square, relative to that of the exact values."""
        return math.sqrt(self.noise / self.signal) if self.signal else float(self.noise > 0)


@dataclass
class Observations:
    histograms: dict[Value, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    means: dict[Op, ChannelMeans] = field(default_factory=lambda: defaultdict(ChannelMeans))
    count: int = 0
    kept: list[Sample] = field(default_factory=list)
    _rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, sample: Sample, run: _Observer) -> None:
        for value, histogram in run.histograms.items():
            self.histograms[value].merge(histogram)
        for op, means in run.means.items():
            self.means[op].merge(means)
        slot = self.count if self.count < KEPT_SAMPLES else self._rng.integers(self.count + 1)  # Reservoir sampling.
        if slot < KEPT_SAMPLES:
            self.kept[slot : slot + 1] = [sample]
        self.count += 1

    def drawn(self, count: int) -> list[Sample]:
        """Returns up to `count` samples, spread evenly over those that are kept."""
        return [
            self.kept[index]
            for index in np.unique(np.linspace(0, len(self.kept) - 1, min(count, KEPT_SAMPLES), dtype=int))
        ]


@dataclass
class _Observer(Evaluator):
    """Evaluates one run, and records its histograms and channel means."""

    counted: int = 1
    histograms: dict[Value, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    means: dict[Op, ChannelMeans] = field(default_factory=lambda: defaultdict(ChannelMeans))

    def run(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        self._note(block.args, arguments)
        return super().run(block, arguments)

    def step(self, op: Op, arrays: list[Array]) -> list[Array]:
        results = super().step(op, arrays)
        if not isinstance(op, nn.Constant):
            self._note(op.results, results)
        if isinstance(op, nn.Conv | nn.MatMul) and nn.constant_of(op.weight) is not None:
            self.means[op].add(op, arrays[0])
        return results

    def _note(self, values: Iterable[Value], arrays: Iterable[Array]) -> None:
        for value, array in zip(values, arrays):
            if array.dtype == F32:
                self.histograms[value].add(array, 0 if _is_only_clamped(value) else self.counted)


def _is_only_clamped(value: Value) -> bool:
    """Checks for a layer's result that only an activation function reads. It is never stored, so it needs no range."""
    users = [use.operation for use in value.uses]
    return isinstance(value.owner, nn.Conv | nn.MatMul) and len(users) == 1 and isinstance(users[0], nn.Clamp)


def observe(graph: nn.Graph, samples: Iterable[Sample]) -> Observations:
    seen, runner = Observations(), Runner(graph)

    def watch(index: int, sample: Sample) -> tuple[Sample, _Observer]:
        runner(sample, observer := _Observer(counted=max(COUNTED_AT_FIRST >> index, COUNTED_LATER)))
        return sample, observer

    for watched in each(graph, samples, "Calibrating", watch):
        seen.add(*watched)
    return seen


def layer_errors(graph: nn.Graph, plan: QuantizationPlan, seen: Observations) -> Mapping[Op, float]:
    """Measures the error that each layer makes by itself, from exact inputs. A layer is known by its first op."""
    first: dict[Op, Op] = {}
    for op in plan.ops:
        inner = (value.owner for value in op.operands if value not in plan.types and isinstance(value.owner, Op))
        first[op] = next((first[earlier] for earlier in inner if earlier in first), op)
    constants = {
        (op, value): rounded(array, plan.operand_type(op, value))
        for op in plan.ops
        for value in op.operands
        if (array := nn.constant_of(value)) is not None
    }
    runner = Runner(graph)

    class Comparer(Evaluator):
        def __init__(self) -> None:
            super().__init__()
            self.unstored: dict[Value, Array] = {}
            self.differences: dict[Op, SignalAndNoise] = defaultdict(SignalAndNoise)

        def rough(self, op: Op, value: Value, exact: Array) -> Array:
            if (op, value) in constants:
                return constants[op, value]
            return self.unstored[value] if value in self.unstored else rounded(exact, plan.types.get(value))

        def step(self, op: Op, arrays: list[Array]) -> list[Array]:
            exact = super().step(op, arrays)
            if op in first and not keeps_scale(op):
                (result,) = super().step(op, [self.rough(op, *operand) for operand in zip(op.operands, arrays)])
                if op.value in plan.types:
                    self.differences[first[op]].add(exact[0], rounded(result, plan.types[op.value]))
                else:
                    self.unstored[op.value] = result
            return exact

    def measured(_: int, sample: Sample) -> dict[Op, SignalAndNoise]:
        runner(sample, comparer := Comparer())
        return comparer.differences

    totals: dict[Op, SignalAndNoise] = defaultdict(SignalAndNoise)
    for differences in each(graph, seen.drawn(max(_LAYER_WORK // work(graph), 2)), "Measuring layers", measured):
        for op, difference in differences.items():
            totals[op] = SignalAndNoise(totals[op].signal + difference.signal, totals[op].noise + difference.noise)
    return {op: total.relative for op, total in totals.items()}


@dataclass
class Agreement:
    """Compares one output over many samples. Its rows lie along its last axis that is longer than 1."""

    name: str
    difference: SignalAndNoise = field(default_factory=SignalAndNoise)
    rows: int = 0
    same: int = 0

    def add(self, x: Array, y: Array) -> None:
        if x.shape != y.shape:  # The size depends on the data.
            self.difference.add(x, np.zeros_like(x))
            return
        self.difference.add(x, y)
        if x.dtype.kind == "f":
            axes = [axis for axis, size in enumerate(x.shape) if size > 1]
            if not (x.size and axes):
                return
            x, y = x.argmax(axes[-1]), y.argmax(axes[-1])
        self.same += int(np.count_nonzero(x == y))
        self.rows += x.size

    @property
    def report(self) -> OutputReport:
        agreement = self.same / self.rows if self.rows else None
        return OutputReport(name=self.name, error=self.difference.relative, agreement=agreement)


def few_enough(graph: nn.Graph, seen: Observations) -> list[Sample]:
    """Chooses the calibration samples on which to compare outputs."""
    return seen.drawn(max(math.ceil(_OUTPUT_WORK / work(graph)), 2))


def compare(graph: nn.Graph, samples: Iterable[Sample], exact: Runner, rough: Runner) -> tuple[int, list[OutputReport]]:
    """Returns the number of runs, and how close each output came to the exact one."""
    agreements, count = [Agreement(name) for name in graph.outputs], 0
    for answers in each(graph, samples, "Comparing outputs", lambda _, sample: (exact(sample), rough(sample))):
        count += 1
        for agreement, x, y in zip(agreements, *answers):
            agreement.add(x, y)
    return count, [agreement.report for agreement in agreements]
