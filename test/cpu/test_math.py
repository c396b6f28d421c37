"""The errors that docs/cpu.md states for the vector functions."""

import numpy as np
from kit.graphs import module_of

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.types import F32, Tensor

RELATIVE = {nn.Exp: 3e-7, nn.Sigmoid: 4e-7, nn.Tanh: 4e-7, nn.Erf: 7e-7}


def test_errors_against_doubles():
    sizes = np.concatenate([np.linspace(0, 12, 60_001), np.geomspace(1e-30, 87, 20_000)])
    x = np.concatenate([sizes, -sizes]).astype(F32)
    ops = []

    def build(b, value):
        ops.extend([*(kind(value) for kind in RELATIVE), nn.Gelu(value), nn.Gelu(value, "tanh")])
        return [b.emit(op) for op in ops]

    module = module_of(build, x=Tensor(x.shape, F32))
    exact = [op.evaluate(x.astype(np.float64)) for op in ops]
    *results, gelu, gelu_tanh = intarsia.load(bytes(intarsia.compile(module))).run({"x": x}).values()
    for result, wanted, error in zip(results, exact, RELATIVE.values()):
        np.testing.assert_allclose(result, wanted, rtol=error)
    for result, wanted in zip((gelu, gelu_tanh), exact[-2:]):
        assert (np.abs(result - wanted) <= 4e-7 * np.abs(x)).all()
