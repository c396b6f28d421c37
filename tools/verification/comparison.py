"""Decides when two answers count as the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from intarsia.dialects import host, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.host_evaluator import HostEvaluator
from intarsia.dialects.types import F16, F64, Array
from intarsia.support.errors import RunError

Arrays = Mapping[str, Array]

TOLERANCE = 5e-4
HALF_PRECISION_TOLERANCE = 1e-2
JITTER = 1e-5
"""This is well above the error of reordering a float32 sum, and well below that of any fault."""

_INEXACT = (nn.Conv, nn.MatMul, nn.PackedMatMul, nn.Attention, nn.LayerNorm, nn.Softmax, nn.Resize, nn.Accumulate)


@dataclass(frozen=True)
class Difference:
    """A mismatch in one output."""

    output: str
    largest: float
    allowed: float
    example: str

    def __str__(self) -> str:
        return f"'{self.output}' is off by {self.largest:.3g}, where {self.allowed:.3g} is allowed: {self.example}"


@dataclass(frozen=True)
class Reference:
    """Holds the evaluator's answer for a graph, which other answers are compared with.

    A float may be off by `tolerance` times its output's largest magnitude, and an integer not at all. But where a model
    rounds or compares floats that it computed, their last bits decide whole steps. So an output may also be off by
    twice what a slight jitter of those floats does to it.
    """

    graph: nn.Graph
    inputs: Arrays
    tolerance: float
    jitter: float = JITTER
    previous: Reference | None = None
    """The run whose states this one starts from."""

    @cached_property
    def outputs(self) -> Arrays:
        return dict(zip(self.graph.outputs, self._results))

    @property
    def is_valid(self) -> bool:
        """Whether the model itself can run on these inputs."""
        try:
            return bool(self._results)
        except RunError:
            return False

    @cached_property
    def _results(self) -> list[Array]:
        evaluator = HostEvaluator(regions=host.regions(self.graph.parent_op()))
        return evaluator.run(
            self.graph.block, arguments(self.graph, self.inputs, self.previous._results if self.previous else None)
        )

    def differences(self, actual: Arrays) -> list[Difference]:
        return [found for name in self.outputs if (found := self._difference(name, actual[name]))]

    def share_of_error(self, name: str, actual: Array) -> float:
        """Returns an output's largest error, as a share of its largest magnitude."""
        expected = self.outputs[name]
        if actual.shape != expected.shape:
            return np.inf
        largest = float(_errors(actual, expected).max(initial=0))
        return largest and largest / (float(np.abs(expected[np.isfinite(expected)].astype(F64)).max(initial=0)) or 1)

    def _difference(self, name: str, actual: Array) -> Difference | None:
        expected = self.outputs[name]
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            types = (f"{array.dtype}{list(array.shape)}" for array in (actual, expected))
            return Difference(name, np.inf, 0, "it is {}, not {}".format(*types))
        errors, allowed = _errors(actual, expected), 0.0
        if expected.dtype.kind == "f":
            share = max(self.tolerance, HALF_PRECISION_TOLERANCE) if expected.dtype == F16 else self.tolerance
            allowed = share * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        if (largest := float(errors.max(initial=0))) <= allowed or largest <= (
            allowed := max(allowed, self._slack(name))
        ):
            return None
        worst = np.unravel_index(errors.argmax(), errors.shape)
        where = f"at {list(map(int, worst))} it is {actual[worst]}, not {expected[worst]}"
        return Difference(name, largest, allowed, where)

    def _slack(self, name: str) -> float:
        expected = self.outputs[name]
        runs = (dict(zip(self.graph.outputs, results)) for results in self._jittered)
        moved = (_errors(run[name], expected) for run in runs if run[name].shape == expected.shape)
        return 2 * max((float(errors[np.isfinite(errors)].max(initial=0)) for errors in moved), default=0)

    @cached_property
    def _jittered(self) -> list[list[Array]]:
        earlier = self.previous._jittered if self.previous else [None, None]
        try:
            return [
                _Jittery(seed, self.jitter).run(self.graph.block, arguments(self.graph, self.inputs, results))
                for seed, results in enumerate(earlier)
            ]
        except RunError:  # The jitter moved an index out of range.
            return []


def arguments(graph: nn.Graph, inputs: Arrays, earlier: Sequence[Array] | None = None) -> list[Array]:
    """Returns a run's inputs and states. The states are the last results of the `earlier` run, or else zeros."""
    zeros = (np.zeros(of.static_shape, of.dtype) for of in map(tensor, graph.block.args[len(graph.inputs) :]))
    states = earlier[len(earlier) - graph.states :] if earlier else zeros
    return [*(np.asarray(inputs[name]) for name in graph.inputs), *states]


def _errors(actual: Array, expected: Array) -> Array:
    """Returns the absolute error of each element. NaN and the infinities must match exactly."""
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(actual.astype(F64) - expected), nan=np.inf, posinf=np.inf)
    return np.where(same, 0, gaps if expected.dtype.kind == "f" else np.maximum(gaps, 1))


class _Jittery(Evaluator):
    """Jitters the floats that another implementation may round differently."""

    def __init__(self, seed: int, jitter: float) -> None:
        super().__init__()
        self.rng, self.jitter = np.random.default_rng(seed), jitter

    def step(self, op: Op, arrays: list[Array]) -> list[Array]:
        if isinstance(op, nn.PackedMatMul) and op.may_round:
            arrays = [self._as_if_rounded(arrays[0]), *arrays[1:]]
        results = super().step(op, arrays)
        sums = isinstance(op, nn.Reduce | nn.Pool) and op.combine not in ("max", "min")
        if not (sums or isinstance(op, _INEXACT) or nn.is_transcendental(op)) or op.tensor.dtype.kind != "f":
            return results
        return [np.asarray(y * (1 + self.jitter * self.rng.uniform(-1, 1, y.shape)), y.dtype) for y in results]

    def _as_if_rounded(self, x: Array) -> Array:
        """Adds the noise of rounding to 8 bits, with a scale for every 32 elements."""
        peaks = np.maximum.reduceat(np.abs(x), range(0, x.shape[-1], 32), -1).repeat(32, -1)[..., : x.shape[-1]]
        return np.asarray(x + peaks / 127 * self.rng.uniform(-0.5, 0.5, x.shape), x.dtype)
