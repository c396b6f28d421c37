"""A float multiply-add stands in for a rescale only where every possible sum gives the same bits."""

import numpy as np
import pytest
from kit.numerics import check

from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector.float_rescale import as_line, as_unfused_line
from intarsia.dialects import nn
from intarsia.dialects.base import new_block
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, I32, U8, Quant, Tensor
from intarsia.lowering.processors import host_target
from intarsia.lowering.vector.machine import Machine

REACH = 150_000


def rescale(multipliers, shifts, rounding, zero):
    shape = (2 * REACH + 1, len(shifts))
    (sums,) = new_block([Tensor(shape, I32)]).args
    return nn.Rescale(sums, Tensor(shape, I8, Quant.of(1, zero)), multipliers, shifts, rounding, 1)


def line_of(op):
    ends = np.full(len(op.shifts), REACH)
    return as_line(op, (-ends, ends), -128 - op.result.zero, 127 - op.result.zero)


@pytest.mark.parametrize(("rounding", "zero"), [("double", -128), ("single", -128), ("single", 9)])
def test_a_line_gives_the_same_bits_for_every_sum(rounding, zero):
    rng, sums, found = np.random.default_rng(0), np.arange(-REACH, REACH + 1)[:, None], 0
    factors = [(int(rng.integers(2**30, 2**31)), shift) for shift in range(29, 45)] + [
        (2**30, 36),
        (0, 31),
        (2**30, 62),
    ]
    for multiplier, shift in factors:
        op = rescale([multiplier], [shift], rounding, zero)
        if line := line_of(op):
            fused = (sums * line[0].astype(np.float64) + line[1]).astype(np.float32)
            assert np.array_equal(np.floor(np.clip(fused, 0, 255)) - 128, op.evaluate(sums))
            found += 1
    assert found >= 12


@pytest.mark.parametrize(("rounding", "zero"), [("double", -128), ("single", 9)])
def test_an_unfused_line_gives_the_same_bits_for_every_sum(rounding, zero):
    rng, sums, found = np.random.default_rng(0), np.arange(-REACH, REACH + 1)[:, None], 0
    ends = np.array([REACH])
    for multiplier, shift in [*((int(rng.integers(2**30, 2**31)), shift) for shift in range(30, 44)), (2**30, 36)]:
        op = rescale([multiplier], [shift], rounding, zero)
        if line := as_unfused_line(op, (-ends, ends), -128 - zero, 127 - zero):
            rounded = np.rint((sums - line[0]).astype(np.float32) * line[1] + line[2])
            assert np.array_equal(np.clip(rounded - 1, -128, 127), op.evaluate(sums))
            found += 1
    assert found >= 12


def test_no_line_rounds_twice_on_both_sides_of_zero():
    assert line_of(rescale([1234567891], [36], "double", 0)) is None


def test_no_line_is_given_where_floats_are_too_coarse():
    op, ends = rescale([1234567891], [52], "single", -128), np.array([2**31 - 1])
    assert as_line(op, (-ends, ends), 0, 255) is None


@pytest.fixture
def kernels(monkeypatch):
    """Collects the C of each kernel that is generated."""
    texts, original = [], KernelSource.statements
    monkeypatch.setattr(KernelSource, "statements", lambda *given: texts.append(original(*given)) or texts[-1])
    return texts


needs_fma = pytest.mark.skipif(not Machine.of(host_target()).fused, reason="needs a fused multiply-add")


@needs_fma
def test_a_layer_rescales_in_floats(kernels):
    def layer(c):
        x, weight = c.input((9, 40), I8, Quant.of(0.05, -3)), c.weights((40, 24), I8, Quant.of(0.01, 0))
        sums = c.emit(nn.MatMul(x, weight, None))
        c.expect(nn.Rescale(sums, Tensor((9, 24), I8, Quant.of(1, -128)), [1234567891], [39], "double"))

    check(layer, backends=["cpu"])
    assert ["vf_fma(" in text and "rescale" not in text for text in kernels] == [True]


@needs_fma
def test_every_pair_of_a_quantized_addition(kernels):
    def additions(c):
        rng, every = np.random.default_rng(0), np.indices((256, 256)).astype(np.uint8)
        for number, scales in enumerate([*rng.uniform(0.01, 0.1, (10, 3)), (1, 1, 2), (0.5, 0.25, 1)]):
            dtype = U8 if number % 3 == 0 else I8
            x, y, to = (Quant.of(scale, rng.integers(0, 256) + np.iinfo(dtype).min) for scale in scales)
            operands = (c.given(values.view(dtype), quant) for values, quant in zip(every, (x, y)))
            total = (integer.sub if number % 2 else integer.add)(c, *operands, Tensor((), dtype, to))
            c.expect(integer.clamp(c, total, 0) if number % 4 == 0 else total)

    check(additions, backends=["cpu"])
    assert sum("vf_fma(" in text for text in kernels) >= 8, "Most of the twelve have a plane."
