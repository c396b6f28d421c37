import numpy as np
import pytest
from kit.graphs import module_of, random_array

from intarsia.dialects import nn
from intarsia.dialects.base import ops, tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F32, I8, U8, Quant
from intarsia.dialects.types import Tensor as T
from intarsia.passes.quantize.integer_ops import IntegerOps

SHAPE = (1, 4, 6, 6)


def real(b, x):
    return b.emit(nn.Dequantize(x, tensor(x).with_dtype(F32)))


def conv(b, x, y):
    rng = np.random.default_rng(0)
    weight = b.constant(random_array(rng, (3, 3, 3, 4), I8), quant=Quant.of([0.001, 0.002, 0.0005], 0, 0))
    return b.clamp(b.emit(nn.Conv(x, real(b, weight), b.constant([1, -1, 0.3], F32), "nchw", before=(1, 1))), 0, 6)


def prelu(b, x, y):
    slopes = b.constant(np.array([3, -20, 70, 127], I8).reshape(1, 4, 1, 1), quant=Quant.of(0.004))
    return b.select(b.less(x, 0), b.mul(x, real(b, slopes)), x)


def pool(combine, size, **options):
    return lambda b, x, y: b.emit(nn.Pool(x, combine, "nchw", (size, size), **options))


# The float ops, the scale of the result, and by how many steps the integer form may differ.
CASES = {
    "conv": (conv, 0.05, 1),
    "matmul": (lambda b, x, y: b.transpose(b.matmul(x, y), (0, 1, 3, 2)), 0.9, 1),
    "add": (lambda b, x, y: b.clamp(b.add(x, y), 0), 0.11, 1),
    "sub": (lambda b, x, y: b.sub(x, y), 0.11, 1),
    "mul": (lambda b, x, y: b.mul(x, y), 0.3, 1),
    "max": (lambda b, x, y: b.apply(nn.Max, x, y), 0.11, 1),
    "mean": (lambda b, x, y: b.reduce(x, "mean", [2, 3]), 0.01, 1),
    "sum": (lambda b, x, y: b.reduce(x, "sum", [1]), 0.2, 1),
    "max pool": (pool("max", 3, before=(1, 1)), 0.05, 0),
    "average pool": (pool("average", 3, before=(1, 1)), 0.05, 1),
    "finer average pool": (pool("average", 3, before=(1, 1), count_padding=True), 0.011, 1),
    "global pool": (pool("average", 6), 0.007, 1),
    "bilinear": (lambda b, x, y: b.emit(nn.Resize(x, "nchw", (9, 7), "bilinear", "half_pixel")), 0.05, 1),
    "concat": (lambda b, x, y: b.concat([x, y, b.constant(np.ones(SHAPE, F32))], 1), 0.05, 1),
    "softmax": (lambda b, x, y: b.emit(nn.Softmax(x, 1)), 1 / 256, 1),
    "hard swish": (lambda b, x, y: b.div(b.mul(x, b.clamp(b.add(x, 3), 0, 6)), 6), 0.03, 0),
    "prelu": (prelu, 0.04, 1),
    "leaky relu": (lambda b, x, y: b.select(b.less(x, 0), b.mul(x, 0.1), x), 0.03, 0),
}


@pytest.mark.parametrize("dtype", [I8, U8], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_integer_ops_match_the_float_ones(case, dtype):
    build, scale, tolerance = CASES[case]
    least = np.iinfo(dtype).min

    def qdq(b, x, y):
        result = build(b, real(b, x), real(b, y))
        quant = Quant.of(scale, least + (0 if case == "softmax" else 110))
        return b.emit(nn.Quantize(result, tensor(result).with_dtype(dtype, quant)))

    x, y = T(SHAPE, dtype, Quant.of(0.05, least + 120)), T(SHAPE, dtype, Quant.of(0.07, least + 135))
    (graph,) = (module := module_of(qdq, x=x, y=y)).ops
    rng = np.random.default_rng(1)
    inputs = {name: random_array(rng, SHAPE, dtype) for name in "xy"}
    expected = evaluate(graph, inputs)["y0"]
    IntegerOps().run(module)
    module.verify()
    read = [tensor(value).dtype for op in ops(graph.block) for value in op.operands]
    difference = evaluate(graph, inputs)["y0"].astype(int) - expected
    assert F32 not in read and len(np.unique(expected)) > 3
    assert np.abs(difference).max() <= tolerance and np.abs(difference).mean() < 0.2
