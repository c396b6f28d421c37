"""The loop generator's C, as gcc compiles it, under the address and undefined-behaviour sanitizers."""

import subprocess

import numpy as np
import pytest
from kit.launching import check_kernels
from kit.needs import needs_program
from kit.numerics import build
from kit.sweeps import SUITES

from intarsia.backends.portable import GENERATORS
from intarsia.dialects import dims, nn
from intarsia.dialects.base import ops, tensor
from intarsia.dialects.stages import Stages
from intarsia.dialects.types import F32, I32
from intarsia.lowering.portable import lower_block, portable_kernel

pytestmark = needs_program("gcc", "gcc")

GCC = ("gcc", "-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-ffp-contract=off")


def gcc(*arguments, folder):
    subprocess.run([*GCC, *arguments], cwd=folder, check=True)


def grouped_with_their_operands(block):
    """A suite joins cheap results only to save kernels, so a concatenation takes the ops that feed it."""
    for op in ops(block):
        if isinstance(op, nn.Concat):
            parts = [v.owner for v in op.parts if isinstance(v.owner, nn.Elementwise) and v.has_one_use()]
            portable_kernel([*parts, op])


@pytest.mark.parametrize("suite", SUITES)
def test_every_op(suite, tmp_path):
    cases, _ = build(suite)
    grouped_with_their_operands(cases.block)
    lower_block(cases.block)
    check_kernels(cases, tmp_path, GENERATORS, gcc)


def test_bodies_that_no_fusion_would_make(tmp_path):
    def moved_after_an_anchor(c):
        y = c.transpose(c.reshape(c.matmul(c.input((6, 5)), c.weights((5, 12))), (2, 3, 4, 3)), (2, 0, 3, 1))
        return [c.add(y, c.input((4, 1, 3, 3)))]

    def moved_before_an_anchor(c):
        x = c.concat([c.input((1, 4, 5, 2)), c.reshape(c.transpose(c.input((10, 6)), (1, 0)), (1, 4, 5, 3))], 3)
        x = c.emit(nn.Pad(c.apply(nn.Neg, x), (0, 1, 1, 0), (0, 0, 2, 0), fill=3))
        return [c.emit(nn.Conv(x, c.apply(nn.Abs, c.input((7, 3, 3, 5))), None, "nhwc", before=(1, 1)))]

    def read_twice_after_an_anchor(c):
        y = c.emit(nn.Softmax(c.input((5, 5)), 1))
        return [c.add(y, c.transpose(y, (1, 0)))]

    def several_anchors_and_shapes(c):
        x = c.input((4, 9))
        centred = c.sub(x, mean := c.reduce(x, "mean", [1]))
        best = c.emit(nn.TopK(centred, 2))
        return [mean, c.gather(centred, best, 1), c.cast(best, F32)]

    def a_size_that_it_sets(c):
        kept = c.emit(nn.Truncate(c.input((9,)), c.given(np.array(4, I32)), 0, dims.symbol("kept", 0, 9)))
        return [c.reduce(kept, "mean", [0]), c.mul(kept, kept)]

    def suite(c):
        for body in bodies:
            start = len(c.block.ops)
            for result in body(c):
                c.expect(result, steps=32)
            members.append([op for op in ops(c.block)[start:] if not isinstance(op, nn.Constant)])

    bodies = moved_after_an_anchor, moved_before_an_anchor, read_twice_after_an_anchor, several_anchors_and_shapes
    bodies, members = (*bodies, a_size_that_it_sets), []
    cases, _ = build(suite)
    kernels = list(map(portable_kernel, members))
    assert [Stages.of(kernel.block).is_parallel for kernel in kernels] == [True, True, False, False, False]
    assert kernels[2].scratch == tensor(kernels[2].results[0]).max_bytes
    check_kernels(cases, tmp_path, GENERATORS, gcc)


def random_step(c, rng, x):
    shape = tensor(x).shape
    axis = int(rng.integers(len(shape)))
    size, step, amounts = shape[axis], int(rng.choice([-2, -1, 2, 3])), rng.integers(0, 3, (2, len(shape))).tolist()
    return rng.choice(
        [
            lambda: c.transpose(x, rng.permutation(len(shape))),
            lambda: c.reshape(x, [shape[i] for i in rng.permutation(len(shape))]),
            lambda: c.reshape(x, (1, *shape[2:], shape[0] * shape[1])),
            lambda: c.slice(x, axis, size - 1 if step < 0 else 0, dims.ceil_div(size, abs(step)), step),
            lambda: c.concat([x, c.input((*shape[:axis], 2, *shape[axis + 1 :]))][:: int(np.sign(step))], axis),
            lambda: c.emit(nn.Pad(x, *amounts, str(rng.choice(["constant", "edge", "reflect", "symmetric", "wrap"])))),
            lambda: c.gather(x, c.given(np.array([-1, 0, -1])), axis),
            lambda: c.add(x, c.input([1 if i == axis else each for i, each in enumerate(shape)])),
            lambda: c.reduce(x, "max", [axis]),
            lambda: c.emit(nn.Pool(x, "max", "nhwc", (3,), (abs(step),), (1,), (1,), (1,))),
        ]
    )()


def test_random_bodies(tmp_path):
    n, rng, members = dims.symbol("n", 1, 6), np.random.default_rng(0), []

    def suite(c):
        c.runs = [dict.fromkeys(dims.symbols(n), size) for size in (1, 2, 5)]
        c.input((n,))
        for _ in range(30):
            start, x = len(c.block.ops), c.input([rng.choice([1, 2, 3, 4, 6, n]) for _ in range(3)])
            for _ in range(4):
                x = random_step(c, rng, x)
            c.expect(nn.Neg(x), steps=0)
            members.append([op for op in ops(c.block)[start:] if not isinstance(op, nn.Constant)])

    cases, _ = build(suite)
    for body in members:
        portable_kernel(body)
    check_kernels(cases, tmp_path, GENERATORS, gcc)
