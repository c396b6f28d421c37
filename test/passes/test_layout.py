"""Random chains of movement, windows and arithmetic keep their exact values, in either layout."""

import numpy as np
import pytest
from kit.graphs import module_of

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import I32, Tensor
from intarsia.passes.fuse import groups
from intarsia.passes.layout import Layout
from intarsia.passes.simplify import Simplify
from intarsia.passes.sink_reshapes import SinkReshapes

LENGTH = dims.symbol("n", 1, 9)


def regrouped(rng, shape):
    """Another shape of the same size."""
    factors = [f for size in shape for f in {4: [2, 2], 6: [2, 3], 12: [3, 4], 24: [4, 6]}.get(size, [size])]
    if rng.random() < 0.3:
        factors = [factors[i] for i in rng.permutation(len(factors))]
    cuts = [0, *sorted(rng.integers(0, len(factors) + 1, rng.integers(1, 5))), len(factors)]
    return [dims.product(factors[start:end]) for start, end in zip(cuts, cuts[1:])]  # noqa: RUF007


def step(rng, b, values):
    x = values[-1 - min(rng.geometric(0.7) - 1, len(values) - 1)]
    shape, rank = tensor(x).shape, tensor(x).rank
    axis, peers = int(rng.integers(rank)), [v for v in values if tensor(v).shape == shape]
    peer, layout = peers[rng.integers(len(peers))], ("nchw", "nhwc")[rng.integers(2)]
    channels = shape[1] if layout == "nchw" else shape[-1]

    def integers(*size):
        return b.constant(rng.integers(-3, 4, size), I32)

    match rng.integers(15):
        case 0 | 1 | 2:
            return b.transpose(x, rng.permutation(rank))
        case 3 | 4 | 5:
            return b.reshape(x, regrouped(rng, shape))
        case 6:
            return b.sub(x, peer)
        case 7:
            return b.add(x, integers(*(s if isinstance(s, int) and rng.random() < 0.5 else 1 for s in shape)))
        case 8:
            return b.sub(x, b.reduce(x, "max", [axis]))
        case 9:
            return b.concat([x, peer], axis)
        case 10:
            return b.slice(x, axis, shape[axis] - 1, shape[axis], -1)
        case 11:
            return b.emit(nn.Pad(x, tuple(int(i == axis) for i in range(rank)), (0,) * rank, fill=1))
        case 12 if isinstance(shape[-1], int):
            return b.matmul(x, integers(shape[-1], 4))
        case 13 | 14 if rank in (3, 4) and isinstance(channels, int):
            ones = (1,) * (rank - 2)
            return b.emit(nn.Conv(x, integers(6, *(3,) * (rank - 2), channels), None, layout, *[ones] * 4))
    return b.apply(nn.Neg, x)


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_values_survive(first):
    for seed in range(first, first + 100):
        rng = np.random.default_rng(seed)
        shape = (1, 4, LENGTH if seed % 3 == 0 else 6, 3)

        def build(b, x, rng=rng):
            values = [x]
            for _ in range(10):
                values.append(step(rng, b, values))
            return values[-1], values[rng.integers(len(values))]

        module = module_of(build, x=Tensor(shape, I32))
        graph = module.body.block.first_op
        inputs = {"x": rng.integers(-99, 99, [5 if size == LENGTH else size for size in shape], I32)}
        expected = evaluate(graph, inputs)
        for rewrite in (Layout("nhwc"), SinkReshapes(), Simplify(), Layout("nchw"), Layout("nhwc")):
            rewrite.run(module)
            module.verify()
            for name, array in evaluate(graph, inputs).items():
                np.testing.assert_array_equal(array, expected[name], f"seed {seed}, after {rewrite}", strict=True)
        assert all(op.layout == "nhwc" for op in graph.walk() if isinstance(op, nn.Spatial))
        assert_runnable(graph.block, groups(graph.block))


def assert_runnable(block, found):
    """Groups in this order read only what the last op of an earlier one gave."""
    ready = {*block.args, *(op.value for op in block.ops if isinstance(op, nn.Constant))}
    for group in found:
        inside = {op.value for op in group}
        assert all(operand in ready | inside for op in group for operand in op.operands)
        assert sum(isinstance(op, nn.Conv | nn.MatMul | nn.Reduce) for op in group) <= 1
        ready.add(group[-1].value)
    assert set(nn.yielded(block)) <= ready
