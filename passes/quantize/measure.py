"""Runs a graph on calibration samples: for its ranges, for each layer's error, and for its answers."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm
from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.types import F32, F64, Array
from intarsia.passes.quantize.biases import ChannelMeans
from intarsia.passes.quantize.plan import Plan, keeps_scale
from intarsia.passes.quantize.ranges import Histogram
from intarsia.passes.quantize.report import OutputReport
from intarsia.passes.quantize.samples import Sample
from intarsia.passes.quantize.stored import dequantized, quantized, rounded

MEASURED_SAMPLES = 32
"""Errors are measured on at most this many samples, drawn evenly from all."""


@dataclass
class Difference:
    signal: float = 0.0
    noise: float = 0.0

    def add(self, exact: Array, rough: Array) -> None:
        finite = np.isfinite(exact)
        exact, rough = exact[finite].astype(F64), np.nan_to_num(rough[finite])
        self.signal += float(np.square(exact).sum())
        self.noise += float(np.square(rough - exact).sum())

    @property
    def relative(self) -> float:
        """The error's root mean square, as a share of the exact values'."""
        return math.sqrt(self.noise / self.signal) if self.signal else float(self.noise > 0)


@dataclass
class Observations:
    histograms: dict[Value, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    means: dict[Op, ChannelMeans] = field(default_factory=lambda: defaultdict(ChannelMeans))
    count: int = 0
    kept: list[Sample] = field(default_factory=list)
    _rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def note(self, values: Iterable[Value], arrays: Iterable[Array]) -> None:
        for value, array in zip(values, arrays):
            if array.dtype == F32:
                self.histograms[value].add(array)

    def counted(self, sample: Sample) -> Sample:
        """Reservoir sampling. What is kept is copied, since an iterable may reuse its arrays."""
        slot = self.count if self.count < MEASURED_SAMPLES else self._rng.integers(self.count + 1)
        if slot < MEASURED_SAMPLES:
            self.kept[slot : slot + 1] = [{name: array.copy() for name, array in sample.items()}]
        self.count += 1
        return sample


def answers(
    graph: nn.Graph, samples: Iterable[Sample], task: str, evaluator: Callable[[], Evaluator] = Evaluator
) -> Iterator[list[Array]]:
    """The real numbers in each run's outputs. State is carried from one sample to the next."""
    inputs = dict(zip(graph.inputs, map(tensor, graph.block.args)))
    outputs = list(map(tensor, nn.yielded(graph.block)))
    states = [np.zeros(of.static_shape, of.dtype) for of in outputs[len(graph.outputs) :]]
    for sample in tqdm(samples, task, unit=" samples", disable=None, leave=False, delay=1):
        arrays = [sample[n] if sample[n].dtype == of.dtype else quantized(sample[n], of) for n, of in inputs.items()]
        results = evaluator().run(graph.block, arrays + states)
        states = results[len(graph.outputs) :]
        yield [dequantized(y, of) if of.quant else y for y, of in zip(results[: len(graph.outputs)], outputs)]


def observe(graph: nn.Graph, samples: Iterable[Sample]) -> Observations:
    seen = Observations()

    class Observer(Evaluator):
        def run(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
            seen.note(block.args, arguments)
            return super().run(block, arguments)

        def step(self, op: Op, arrays: list[Array]) -> list[Array]:
            results = super().step(op, arrays)
            if not isinstance(op, nn.Constant):
                seen.note(op.results, results)
            if isinstance(op, nn.Conv | nn.MatMul) and nn.constant_of(op.weight) is not None:
                seen.means[op].add(op, arrays[0])
            return results

    deque(answers(graph, map(seen.counted, samples), "Calibrating", Observer), maxlen=0)
    return seen


def layer_errors(
    graph: nn.Graph, plan: Plan, samples: Sequence[Sample]
) -> tuple[Mapping[Op, float], list[list[Array]]]:
    """The error that each layer makes by itself, from exact inputs, by its first op; and the float graph's answers."""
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
    differences: dict[Op, Difference] = defaultdict(Difference)
    unstored: dict[Value, Array] = {}

    def rough(op: Op, value: Value, exact: Array) -> Array:
        if (op, value) in constants:
            return constants[op, value]
        return unstored[value] if value in unstored else rounded(exact, plan.types.get(value))

    class Comparer(Evaluator):
        def step(self, op: Op, arrays: list[Array]) -> list[Array]:
            exact = super().step(op, arrays)
            if op in first and not keeps_scale(op):
                (result,) = super().step(op, [rough(op, *operand) for operand in zip(op.operands, arrays)])
                if op.value in plan.types:
                    differences[first[op]].add(exact[0], rounded(result, plan.types[op.value]))
                else:
                    unstored[op.value] = result
            return exact

    exact = list(answers(graph, samples, "Measuring layers", Comparer))
    return {op: difference.relative for op, difference in differences.items()}, exact


def compare(name: str, exact: Sequence[Array], rough: Sequence[Array]) -> OutputReport:
    """One output over all the samples. Its rows lie along its last axis that is longer than 1."""
    difference, matches = Difference(), [np.empty(0)]
    for x, y in zip(exact, rough):
        if x.shape != y.shape:  # a size that depends on the data
            difference.add(x, np.zeros_like(x))
            continue
        difference.add(x, y)
        if x.dtype.kind != "f":
            matches.append(np.ravel(x == y))
        elif x.size and (axes := [axis for axis, size in enumerate(x.shape) if size > 1]):
            matches.append(np.ravel(x.argmax(axes[-1]) == y.argmax(axes[-1])))
    same = np.concatenate(matches)
    return OutputReport(name=name, error=difference.relative, agreement=float(same.mean()) if same.size else None)
