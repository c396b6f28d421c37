"""The vector kernels, compiled as users get them and run on two threads, against the evaluator."""

import pytest
from kit.networks import NETWORKS
from kit.numerics import check
from kit.sweeps import SUITES

VECTORIZED = {
    "integer_arithmetic": "add sub mul max min and xor less",
    "float_arithmetic": "add sub mul div max min select less",
    "casts": "cast",
    "functions": "exp tanh erf sigmoid gelu log sin cos atan pow",
    "broadcasts": "add",
    "movement": "transpose slice concat pad",
    "reductions": "reduce softmax layer_norm",
    "orderings": "arg_reduce",
    "convolutions": "conv",
    "products": "matmul attention",
    "images": "pool resize",
    "integer_images": "pool resize",
    "conversions": "quantize dequantize rescale",
    "integer_layers": "conv matmul rescale",
    "variable_shapes": "conv matmul",
}
"""Maps each suite to kinds of op that must reach a vector kernel, as portable ones would give right answers too."""


@pytest.mark.parametrize("suite", SUITES + NETWORKS)
def test_numerics(suite):
    report = check(suite, backends=["cpu"]).report()
    kernels = [kernel for region in report["regions"] for kernel in region["kernels"] if kernel["kind"] != "cpu.loops"]
    assert {op for kernel in kernels for op in kernel["ops"]} >= set(VECTORIZED.get(suite.__name__, "").split())
    assert kernels or suite.__name__ == "empty_tensors"
    if suite in NETWORKS:
        assert sum(region["macs"] for region in report["regions"]) == report["macs"] > 0
