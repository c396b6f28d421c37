"""Every graph of a pass's lit file gives the same values after that pass: on ordinary inputs, and on awkward ones."""

from pathlib import Path

import numpy as np
import pytest
from kit.graphs import random_array

from intarsia.dialects import text
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.passes.outline import graphs
from intarsia.passes.registry import Registry

LIT = Path(__file__).parents[1] / "lit/passes"
AWKWARD = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1e-45, 3e38, -3e38, 41, 82]
EXACT = ("constant-fold", "cse", "fold-pad", "layout", "merge-matmuls", "simplify", "sink-reshapes")


def outputs(name, draw):
    module = text.load(LIT / f"{name}.mlir")
    for graph in graphs(module):
        rng = np.random.default_rng(0)
        feeds = [{key: draw(rng, tensor(v)) for key, v in zip(graph.inputs, graph.block.args)} for _ in range(4)]
        before = [evaluate(graph, feed) for feed in feeds]
        Registry().find(name)().run(graph)
        graph.verify()
        for feed, expected in zip(feeds, before):
            for key, actual in evaluate(graph, feed).items():
                yield actual, expected[key], f"{key} of {graph.symbol}"


@pytest.mark.parametrize("name", [*EXACT, "decompose", "fold-batch-norm", "prune-channels", "recognize"])
def test_ordinary_inputs(name):
    for actual, expected, label in outputs(name, lambda rng, of: random_array(rng, of.shape, of.dtype)):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=label, strict=True)


@pytest.mark.parametrize("name", ["cse", "fold-pad", "simplify"])
def test_nan_infinity_and_the_sign_of_zero(name):
    def draw(rng, of):
        return (
            rng.choice(AWKWARD, of.shape).astype(of.dtype)
            if of.dtype.kind == "f"
            else random_array(rng, of.shape, of.dtype)
        )

    for actual, expected, label in outputs(name, draw):
        np.testing.assert_allclose(actual, expected, 2e-7, err_msg=label, strict=True)
        np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]), label)
