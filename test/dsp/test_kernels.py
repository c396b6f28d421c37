"""The HVX kernels, under qemu, against the evaluator and LiteRT."""

import numpy as np
import pytest
from kit import sweeps
from kit.needs import needs_program
from kit.numerics import check
from kit.tflite_cases import net_of
from kit.tflite_files import assert_same

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, I16, I32, U8, U16, Quant, Tensor

pytestmark = needs_program("qemu-hexagon", "qemu-user")
SAME = {"before": (1, 1), "after": (1, 1)}


def signal(before=0, after=0, stride=1, dilation=1, groups=1):
    return {"strides": (stride,), "dilations": (dilation,), "before": (before,), "after": (after,), "groups": groups}


def layer(c, dtype, shape, weights, window):
    """8-bit layers end in a rescale for each channel. 16-bit ones give their sums, which wrap."""
    x = c.input(shape, dtype, Quant.of(0.1, np.iinfo(dtype).min + 77))
    bias = c.constant(np.arange(weights[0]) * 97 - 900, I32)
    if dtype.itemsize == 2:
        taps = c.constant(np.random.default_rng(0).integers(-32767, 32768, weights), I32)
        return c.expect(nn.Conv(integer.centred(c, x), taps, bias, "nhwc", **window))
    quant = Quant.of(0.02, 120) if dtype == U8 else Quant.of(np.linspace(0.01, 0.02, weights[0]), 0, 0)
    weight = c.weights(weights, dtype, quant)
    sums = c.emit(nn.Conv(x, weight, bias, "nhwc", **window))
    to = Tensor((), dtype, Quant.of(0.2 * np.prod(weights[1:]) ** 0.5, tensor(x).zero + 50))
    return c.expect(integer.rescale_conv(c, sums, x, weight, to))


def wide_layers(c):
    """Sizes around 32 lanes, 128 bytes, a panel and a block."""
    layer(c, I8, (1, 3, 5, 129), (161, 3, 3, 129), SAME)
    layer(c, I8, (2, 5, 4, 127), (128, 1, 1, 127), {})
    layer(c, I8, (1, 9, 9, 1025), (160, 1, 1, 1025), {})
    layer(c, U8, (1, 4, 6, 65), (96, 2, 2, 65), {"dilations": (2, 2), "before": (3, 3)})
    ones = (1, 1, 1)
    volume = {"strides": ones, "dilations": ones, "before": ones, "after": ones}
    layer(c, I8, (1, 2, 3, 4, 5), (7, 2, 3, 2, 5), volume)
    layer(c, I8, (1, 3, 4, 40), (40, 3, 3, 1), SAME | {"groups": 40})
    layer(c, I8, (2, 7, 6, 128), (128, 5, 5, 1), {"groups": 128, "strides": (2, 2), "before": (2, 2), "after": (3, 2)})
    layer(c, U8, (1, 4, 43, 3), (3, 3, 4, 1), SAME | {"groups": 3, "dilations": (1, 2)})
    layer(c, I16, (1, 4, 5, 33), (33, 3, 3, 1), SAME | {"groups": 33, "strides": (1, 2)})


def filters(c):
    layer(c, I8, (2, 301, 1), (1, 31, 1), signal(30))
    layer(c, U8, (1, 200, 1), (3, 9, 1), signal(4, 4, stride=3))
    layer(c, I8, (1, 100, 3), (3, 5, 1), signal(8, dilation=2, groups=3))
    layer(c, I8, (1, 400, 2), (5, 3, 2), signal(300, dilation=150))
    layer(c, I8, (1, 20, 48), (48, 7, 1), signal(3, 3, groups=48))
    layer(c, I16, (1, 333, 1), (1, 64, 1), signal(200, 200))
    layer(c, U16, (1, 150, 3), (6, 11, 1), signal(10, stride=2, groups=3))
    layer(c, I16, (1, 400, 1), (66, 64, 1), signal(stride=32))


def resizes(c):
    for dtype, shape, size, mode in (
        (I8, (1, 30, 300, 3), (22, 224), "bilinear_q10"),
        (U8, (2, 9, 200, 4), (4, 41), "bilinear_q10"),
        (I8, (1, 3, 700, 1), (5, 40), "bilinear_q10"),
        (U8, (1, 4, 150, 1), (9, 33), "nearest"),
        (I8, (1, 4, 5, 40), (7, 9), "bilinear_q10"),
        (U8, (1, 6, 23, 3), (12, 92), "bilinear"),
    ):
        c.expect(nn.Resize(c.input(shape, dtype, Quant.of(0.1, 5)), "nhwc", size, mode, "half_pixel"))
    c.expect(nn.Resize(c.weights((1, 4, 4, 3), I8), "nhwc", (40, 50), "bilinear_q10", "align_corners"))


def reductions(c):
    for shape, axes, combine in (((3, 70), (1,), "max"), ((5, 4, 45), (0, 1), "min"), ((2, 1100), (1,), "sum")):
        c.expect(nn.Reduce(c.input(shape, I32 if combine == "sum" else I8), combine, axes))


def arithmetic(c):
    sweeps._arithmetic(c, (I8, U16, I32))


def declined(artifact):
    return [each for each in artifact.report()["declined"] if each["backend"] == "dsp"]


@pytest.mark.parametrize("suite", [wide_layers, filters, resizes, reductions, arithmetic, sweeps.integer_layers])
def test_it_takes_every_op_and_gives_the_same_bits(suite):
    assert declined(check(suite, backends=["dsp", "portable"])) == []


@pytest.mark.parametrize("suite", [sweeps.integer_images, sweeps.conversions, sweeps.movement])
def test_its_part_of_the_shared_suites(suite):
    assert "dsp" in {region["backend"] for region in check(suite, backends=["dsp", "portable"]).report()["regions"]}


def test_16_bit_convolutions_have_the_bits_of_litert(tmp_path):
    net = net_of(["convolutions-int16"])
    artifact = intarsia.compile(net.save(tmp_path), backends=["dsp", "portable"], partitioner="priority")
    assert declined(artifact) == []
    assert_same(intarsia.load(bytes(artifact), fallback=False).run(net.feed), *net.expected([net.feed]))
