"""Runs the suites of kit/sweeps.py on any backend, against the evaluator.

@pytest.mark.parametrize("suite", SUITES)
def test_numerics(suite):
    assert check(suite, backends=["cpu"]).report()["regions"]
"""

from dataclasses import dataclass

import numpy as np
from kit.graphs import random_array
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

import intarsia
from intarsia.dialects import dims, nn, text
from intarsia.dialects.base import new_block, tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import Tensor

STEPS = 8
"""How many of its type's last places a float may be off by, unless its case says otherwise."""


@dataclass(frozen=True)
class Expectation:
    value: object
    label: str
    steps: float
    floor: float | None


class Cases(nn.Builder):
    """Many small cases in one graph, each with inputs of its own, so that one compilation tests them all."""

    def __init__(self):
        super().__init__(new_block())
        self.makers, self.expectations, self.runs = [], [], [{}]

    def input(self, shape, dtype="float32", quant=None, make=None):
        """Random values, or `make(rng, shape)`."""
        of = Tensor(tuple(shape), dtype, quant)
        self.makers.append(make or (lambda rng, sizes: random_array(rng, sizes, dtype)))
        return self.block.insert_arg(TensorType(of), len(self.block.args))

    def given(self, array, quant=None):
        return self.input(array.shape, array.dtype, quant, lambda *_: array)

    def weights(self, shape, dtype="float32", quant=None):
        rng = np.random.default_rng(len(self.block.ops))
        return self.constant(random_array(rng, shape, dtype), quant=quant)

    def expect(self, result, steps=STEPS, floor=None):
        """Errors are relative to each element or `floor`, whichever is larger; by default to the largest element."""
        value = self.emit(result) if isinstance(result, nn.NnOp) else result
        operands = ", ".join(str(tensor(operand)) for operand in value.owner.operands)
        self.expectations.append(Expectation(value, f"{text.to_text(value.owner)[:300]} of {operands}", steps, floor))
        return value

    def module(self):
        self.insert(nn.Yield(tuple(expectation.value for expectation in self.expectations)))
        names = [tuple(f"{letter}{i}" for i in range(len(each))) for letter, each in self._sides()]
        return ModuleOp([nn.Graph("main", Region(self.block), *names)])

    def _sides(self):
        return ("x", self.makers), ("y", self.expectations)

    def inputs(self, sizes):
        rng, inputs = np.random.default_rng(0), {}
        for number, (value, make) in enumerate(zip(self.block.args, self.makers)):
            shape = tuple(dims.substitute(dim, sizes) for dim in tensor(value).shape)
            inputs[f"x{number}"] = np.asarray(make(rng, shape), tensor(value).dtype)
        return inputs

    def compare(self, actual, expected, slack=1):
        """Fails with every case that is wrong. `slack` multiplies the error that a float may have."""
        faults = [
            f"{expectation.label}\n  {fault}"
            for number, expectation in enumerate(self.expectations)
            if (fault := difference(actual[f"y{number}"], expected[f"y{number}"], expectation, slack))
        ]
        assert not faults, f"{len(faults)} of {len(self.expectations)} are wrong:\n" + "\n".join(faults[:20])


def difference(actual, expected, expectation, slack):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    right = actual == expected
    if expected.dtype.kind == "f":
        limits, finite = np.finfo(expected.dtype), np.isfinite(expected)
        size = np.abs(np.where(finite, expected, 0).astype(np.float64))
        floor = size.max(initial=0) if expectation.floor is None else expectation.floor
        allowed = expectation.steps * slack * float(limits.eps) * np.maximum(size, max(floor, float(limits.tiny)))
        with np.errstate(all="ignore"):
            close = np.abs(actual.astype(np.float64) - expected) <= allowed
        right = right | (finite & close) | (np.isnan(actual) & np.isnan(expected))
    if right.all():
        return None
    where = tuple(int(i) for i in np.argwhere(~right)[0])
    return f"{np.sum(~right)} of {right.size} differ; at {where}, got {actual[where]!r}, not {expected[where]!r}"


def build(suite):
    cases = Cases()
    suite(cases)
    return cases, cases.module()


def check(suite, slack=1, threads=2, **options):
    """Compiles a suite with the options of `intarsia.compile`, checks every result, and gives the artifact."""
    cases, module = build(suite)
    runs = [cases.inputs(sizes) for sizes in cases.runs]
    expected = [evaluate(module.body.block.first_op, inputs) for inputs in runs]
    artifact = intarsia.compile(module, partitioner="priority", **options)
    session = intarsia.load(bytes(artifact), threads=threads, fallback=False)
    for inputs, outputs in zip(runs, expected):
        cases.compare(session.run(inputs), outputs, slack)
    return artifact
