"""Strips give the same bits, and `max_ram` is met or refused with the least that can be."""

import random
import re

import numpy as np
import pytest
from kit.graphs import module_of, random_array

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, Quant, Tensor
from intarsia.passes.strips.strip_layers import EXTRA_MACS, StripLayers

QUANT = Quant.of(0.1, -5)


def conv(b, x, outputs, kernel=1, **window):
    shape = (outputs, kernel, kernel, tensor(x).shape[-1] // window.get("groups", 1))
    weights = b.constant(random_array(np.random.default_rng(outputs), shape, I8), quant=Quant.of(0.01))
    sums = b.emit(nn.Conv(x, weights, None, "nhwc", **window))
    return integer.rescale_conv(b, sums, x, weights, Tensor((), I8, Quant.of(0.1 * np.prod(shape[1:]) ** 0.5, -5)))


def random_chain(rng, b, x):
    x = conv(b, x, 12)
    for _ in range(rng.randint(2, 4)):
        window = {
            "strides": (rng.choice([1, 1, 2]), 1),
            "before": (rng.randint(0, 2), 1),
            "after": (rng.randint(0, 2), 1),
        }
        match rng.choice(["conv", "pool", "residual", "concat"]):
            case "conv":
                x = conv(b, x, 12, 3, dilations=(rng.randint(1, 2), 1), **window)
            case "pool":
                x = b.emit(nn.Pool(x, rng.choice(["max", "average"]), "nhwc", (3, 3), **window))
            case "residual":
                x = integer.add(b, x, conv(b, x, 12, 3, before=(1, 1), after=(1, 1)), Tensor((), I8, QUANT))
            case "concat":
                x = conv(b, b.concat([x, b.clamp(x, 0)], 3), 12)
    return conv(b, x, 1)


@pytest.mark.parametrize("seed", range(20))
def test_strips_give_the_same_bits(seed):
    rng = random.Random(seed)
    module = module_of(lambda b, x: random_chain(rng, b, x), x=Tensor((1, rng.randint(70, 90), 4, 1), I8, QUANT))
    graph = module.body.block.first_op
    inputs = {"x": random_array(np.random.default_rng(seed), tensor(graph.block.args[0]).shape, I8)}
    expected = evaluate(graph, inputs)["y0"]
    StripLayers(budget=3500).run(module)
    module.verify()
    assert EXTRA_MACS.get(graph) is not None
    assert np.array_equal(evaluate(graph, inputs)["y0"], expected)


def bottleneck():
    def build(b, x):
        return conv(b, conv(b, conv(b, x, 48), 48, 3, groups=48, before=(1, 1), after=(1, 1)), 4)

    return module_of(build, x=Tensor((1, 24, 24, 4), I8, QUANT))


def test_max_ram_is_met_with_the_same_bits():
    module, inputs = bottleneck(), {"x": random_array(np.random.default_rng(0), (1, 24, 24, 4), I8)}
    artifact = intarsia.compile(module, max_ram="16KiB")
    memory = artifact.report()["memory"]
    assert memory["arena_bytes"] + 2 * 24 * 24 * 4 == memory["ram_bytes"] <= 16 * 1024
    assert memory["extra_macs"] > 0
    expected = evaluate(module.body.block.first_op, inputs)["y0"]
    assert np.array_equal(intarsia.load(bytes(artifact)).run(inputs)["y0"], expected)


def test_the_least_that_a_refusal_names_can_be_reached():
    with pytest.raises(intarsia.Error, match=r"which works on int8\[1, \d+, 24, 48\]") as refusal:
        intarsia.compile(bottleneck(), max_ram="4KiB", emit="c")
    least = int(re.search(r"reaches is (\d+) bytes", str(refusal.value))[1])
    assert intarsia.compile(bottleneck(), max_ram=least, emit="c").report()["memory"]["ram_bytes"] == least
