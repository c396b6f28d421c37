"""Gathers, top-k, transposes and float16 layers: right, and on the vector kernels."""

import platform

import numpy as np
import pytest
from kit.graphs import module_of
from kit.numerics import check

import intarsia
from intarsia.dialects import dims, nn
from intarsia.dialects.types import BOOL, F16, F32, I8, I32, I64, U8, Tensor


def gathers(c):
    rng = np.random.default_rng(0)
    for dtype, index_type, axis, count in ((F32, I64, 0, 5), (F32, I32, 1, 37), (I8, I64, 1, 16), (F16, I8, 1, 19)):
        x, indices = c.input((21, 21), dtype), rng.integers(-21, 21, count).astype(index_type)
        c.expect(c.gather(x, c.given(indices), axis), steps=0)
        c.expect(c.gather(x, c.constant(indices), axis), steps=0)
    rows = c.given(rng.integers(0, 9, (3, 7)))
    c.expect(c.add(c.gather(c.weights((9, 3)), rows), c.input((3, 7, 3))))
    for dtype in (I64, I8):
        wrapped = c.emit(nn.WrapIndex(c.given(rng.integers(-21, 21, (2, 19)).astype(dtype)), 21))
        c.expect(c.gather(c.input((42, 1), I32), c.add(c.cast(wrapped, I32), c.constant([[0], [21]], I32))))
    c.expect(c.gather(c.input((21, 3)), c.expect(nn.WrapIndex(c.given(rng.integers(-21, 21, 7)), 21))))
    columns, flat = c.given(rng.integers(-6, 6, 35)), c.apply(nn.Neg, c.input((24,)))
    c.expect(c.add(*(c.gather(c.reshape(x, (4, 6)), columns, 1) for x in (flat, c.input((2, 12))))))
    c.expect(c.cast(c.given(rng.integers(-(2**40), 2**40, 23)), I32))


def repeating_pads(c):
    length = dims.symbol("n", 1, 50)
    c.runs = [dict.fromkeys(dims.symbols(length), n) for n in (1, 2, 37)]
    for mode, dtype in (("reflect", F32), ("edge", I8), ("symmetric", F32), ("wrap", F16)):
        c.expect(nn.Pad(c.input((3, length, 20), dtype), (1, 3, 0), (4, 2, 0), mode), steps=0)
        c.expect(nn.Pad(c.input((2, length), dtype), (1, 3), (0, 18), mode), steps=0)
    c.expect(nn.Pad(c.input((5, 9, 3)), (0, 2, 0), (0, 2, 1), "reflect"), steps=0)


def rankings(c):
    rng = np.random.default_rng(0)
    ties = rng.integers(-9, 10, (3, 1001)).astype(F32)
    ties[0, [5, 900]], ties[1, ::7], ties[2, ::3] = np.nan, -0.0, -np.inf
    extremes = rng.choice(np.array([-(2**31), 2**31 - 1], I32), (2, 40))
    for x, k in (
        (ties[:, :37], 9),
        (extremes[:, :13], 13),
        (ties, 300),
        (ties, 1001),
        (np.arange(500, dtype=F32), 17),
        (extremes, 35),
        (ties.astype(F16), 1),
    ):
        for largest in (True, False):
            c.expect(nn.TopK(c.given(x), k, largest))


def transposes(c):
    for shape, dtype in (((2, 7, 7, 40), F32), ((1, 3, 16, 16), U8), ((1, 2, 17, 9), BOOL), ((1, 1, 33, 18), F16)):
        c.expect(c.transpose(c.input(shape, dtype), (0, 3, 1, 2)), steps=0)
        c.expect(c.transpose(c.input(shape, dtype), (0, 3, 2, 1)), steps=0)
    turned = c.transpose(c.apply(nn.Tanh, c.input((2, 20, 5, 6))), (0, 2, 3, 1))
    c.expect(c.mul(c.add(turned, c.input((2, 5, 6, 20))), c.weights((1, 1, 1, 20))))
    c.expect(nn.Conv(c.input((1, 20, 6, 19)), c.weights((8, 3, 3, 20)), None, "nchw", strides=(2, 2)), 64)
    length = dims.symbol("n", 1, 50)
    c.expect(c.transpose(c.input((length, 24)), (1, 0)), steps=0)
    c.runs = [dict.fromkeys(dims.symbols(length), n) for n in (3, 37)]


def half_layers(c):
    x = c.emit(nn.Conv(c.input((1, 4, 9, 9), F16), c.weights((20, 3, 3, 4), F16), c.weights((20,), F16), "nchw"))
    joined = c.concat([c.clamp(x, 0), c.input((1, 2, 7, 7), F16)], 1)
    c.expect(c.matmul(c.reduce(joined, "mean", (2, 3), keep=False), c.weights((22, 5), F16)))
    c.expect(c.less(c.mul(c.given(np.full(9, 1 + 2**-10, F16)), 1 - 2**-10), 1))  # The product rounds up to 1.


@pytest.mark.parametrize("cpu", ["native", "x86-64"] if platform.machine() == "x86_64" else ["native"])
@pytest.mark.parametrize("suite", [gathers, repeating_pads, rankings, transposes, half_layers])
def test_on_vector_kernels(suite, cpu):
    regions = check(suite, backends=["cpu"], cpu=cpu).report()["regions"]
    assert {region["backend"] for region in regions} == {"cpu"}
    assert "cpu.loops" not in {kernel["kind"] for region in regions for kernel in region["kernels"]}


@pytest.mark.parametrize("axis", [0, 1])
def test_an_index_out_of_range_fails_the_run(axis):
    module = module_of(lambda b, x, at: [b.gather(x, at, axis)], x=Tensor((20, 20), F32), at=Tensor((19,), I64))
    session, x = intarsia.load(bytes(intarsia.compile(module, backends=["cpu"]))), np.zeros((20, 20), F32)
    for wrong in (20, -21, 2**32, -(2**32)):
        with pytest.raises(intarsia.Error, match="out of range"):
            session.run({"x": x, "at": np.array([0] * 18 + [wrong])})


def test_powers_that_a_float_holds_are_exact():
    x, y = (grid.ravel().astype(F32) for grid in np.meshgrid(np.arange(-15, 16), np.arange(7)))
    module = module_of(lambda b, x, y: [b.apply(nn.Pow, x, y)], x=Tensor(x.shape, F32), y=Tensor(y.shape, F32))
    (powers,) = intarsia.load(bytes(intarsia.compile(module, backends=["cpu"]))).run({"x": x, "y": y}).values()
    np.testing.assert_array_equal(powers, x.astype(I64) ** y.astype(I64))
