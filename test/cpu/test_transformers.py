"""Nothing is left to move or select between a transformer's products."""

import numpy as np
import pytest
from kit.numerics import check

from intarsia.dialects import nn


def attended(c, x, guards_masked_rows):
    """This is how PyTorch exports attention to ONNX."""
    packed = c.matmul(x, c.mul(c.weights((48, 144)), 0.1))
    q, k, v = (c.transpose(c.reshape(c.slice(packed, 2, 48 * i, 48), (2, 35, 2, 24)), (0, 2, 1, 3)) for i in range(3))
    keeps = c.given(np.stack([np.arange(35) < 20, np.arange(35) < 0 if guards_masked_rows else np.arange(35) < 1]))
    scores = c.select(c.reshape(keeps, (2, 1, 1, 35)), c.mul(c.matmul(q, c.move_axis(k, -1, -2)), 0.2), -np.inf)
    weights = c.emit(nn.Softmax(scores, 3))
    if guards_masked_rows:
        weights = c.select(c.equal(weights, weights), weights, 0)
    return c.reshape(c.transpose(c.matmul(weights, v), (0, 2, 1, 3)), (2, 35, 48))


def masked_rows(c):
    c.expect(c.matmul(attended(c, c.input((2, 35, 48)), True), c.weights((48, 16))), 64)


def scaled_by_its_range(c):
    """Dynamic quantization reads the heads twice, in an order that does not matter to its range."""
    y = attended(c, c.input((2, 35, 48)), False)
    c.expect(c.matmul(c.div(y, c.reduce(y, "max", [0, 1, 2])), c.weights((48, 16))), 64)


@pytest.mark.parametrize("suite", [masked_rows, scaled_by_its_range])
def test_attention_reads_and_writes_through_every_transpose(suite):
    kernels = [kernel for region in check(suite, backends=["cpu"]).report()["regions"] for kernel in region["kernels"]]
    maps = [kernel["ops"] for kernel in kernels if kernel["kind"] == "cpu.map" and kernel["tensor_bytes"] > 4096]
    assert not maps and not any("transpose" in kernel["ops"] for kernel in kernels if kernel["kind"] == "cpu.matmul")
