"""`--prefer size`, `cpu.winograd=false`, and what the summary says of a large artifact."""

import re

import numpy as np
import pytest
from kit import numerics
from kit.needs import needs_program
from kit.networks import WINOGRAD, Network
from kit.sanitized import check_sanitized

import intarsia
from intarsia.dialects import cpu, nn
from intarsia.dialects.types import F16, F32, I8, Quant, Tensor
from intarsia.lowering.processors import target_of
from intarsia.runtime.contents import Contents
from intarsia.tools.reports.report_text import summary


def residual_block(c):
    net = Network(c, 0, F32)
    x = net.input(1, 40, 40, 96)
    c.expect(net.add(x, net.conv(net.conv(x, 96, (3, 3)), 96, (3, 3), relu=False)), WINOGRAD)


def narrow_weights(c):
    """Layers whose float weights are stored in float16, and in int8."""
    rng, x = np.random.default_rng(0), c.input((1, 12, 12, 128))
    for shape, groups in [((128, 3, 3, 128), 1), ((128, 5, 5, 1), 128), ((512, 1, 1, 128), 1)]:
        halves = c.constant(rng.normal(0, 0.03, shape).astype(F16).astype(F32))
        steps = c.constant(rng.integers(-127, 128, shape), I8, Quant.of(rng.uniform(1e-4, 1e-3, shape[0]), 0, 0))
        for weight in (halves, c.emit(nn.Dequantize(steps, Tensor(shape, F32)))):
            c.expect(nn.Conv(x, weight, c.weights(shape[:1]), "nhwc", groups=groups), WINOGRAD)


@pytest.mark.parametrize(
    ("suite", "weight_bytes"), [(residual_block, 4 * 2 * 96 * 865), (narrow_weights, 3 * 128 * (1152 + 25 + 512))]
)
def test_an_artifact_is_about_its_weights_and_its_code(suite, weight_bytes):
    artifact = numerics.check(suite, backends=["cpu"], prefer="size")
    code_bytes = sum(len(blob.data) for blob in Contents(bytes(artifact)).blobs())
    assert weight_bytes < len(bytes(artifact)) - code_bytes < 1.05 * weight_bytes
    assert "Size:" not in summary(artifact.report())


def test_the_summary_says_where_the_bytes_go():
    artifact = intarsia.compile(numerics.build(residual_block)[1], target="x86_64", cpu="haswell")
    size, text = artifact.report()["size"], summary(artifact.report())
    counted = sum(size["weight_bytes"].values()) + sum(size["code_bytes"].values())
    assert 0.99 * len(bytes(artifact)) < counted < len(bytes(artifact))
    assert re.search(r"from 64\S+ KiB of weights in the model. It holds cpu weights 2.5\d* MiB", text)
    assert re.search(r"Winograd's filters add 1.90? MiB, unless you give --prefer size.", text)


def test_direct_convolution_keeps_a_huge_pixel_to_its_windows():
    def layer(c):
        c.expect(Network(c, 0, F32).conv(c.input((1, 24, 24, 32)), 32, (3, 3), relu=False))

    def changed(**options):
        session = intarsia.load(bytes(intarsia.compile(numerics.build(layer)[1], **options)))
        x = np.random.default_rng(0).normal(size=(1, 24, 24, 32)).astype(F32)
        before = session.run({"x0": x})["y0"].copy()
        x[0, 9, 9, 0] = -3.4e38
        return np.argwhere((session.run({"x0": x})["y0"] != before).any(-1)[0]).tolist()

    windows = [[row, column] for row in (8, 9, 10) for column in (8, 9, 10)]
    assert changed(backend_options={"cpu.winograd": "false"}) == windows != changed()


def large_filters(c):
    """The channels end inside a vector, and inside the steps that are transformed at once."""
    layers = [(F32, (1, 7, 6, 150), 40), (F32, (2, 13, 14, 70), 75), (I8, (1, 12, 11, 131), 70)]
    for seed, (dtype, shape, outputs) in enumerate(layers):
        net = Network(c, seed, dtype, spreads=(70,))
        c.expect(net.conv(net.input(*shape), outputs, (3, 3)), WINOGRAD)


@needs_program("gcc", "gcc")
@pytest.mark.parametrize(
    ("processor", "forms"),
    [("haswell", {("f32", False), ("i16", False)}), ("icelake-server", {("f32", False), ("f32", True)})],
)
def test_kernels_that_transform_their_own_filters(processor, forms, tmp_path):
    cases = check_sanitized(large_filters, target_of("x86_64", processor), tmp_path, prefer="size")
    winograds = [op for op in cases.block.walk() if isinstance(op, cpu.Winograd)]
    assert all(op.filter_steps for op in winograds) and {(op.multiply, op.in_registers) for op in winograds} == forms
