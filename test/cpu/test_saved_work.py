"""The float kernels that do fewer multiplications than their layers have, and the removal of unused channels."""

from dataclasses import replace

import numpy as np
import pytest
from kit import numerics
from kit.needs import needs_program
from kit.networks import WINOGRAD, Network
from kit.onnx_models import feed_for, model_of, oracle
from kit.sanitized import check_sanitized, lowered

import intarsia
from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, Quant
from intarsia.lowering.processors import host_target, target_of
from intarsia.passes.density import density_of

AVX2, AVX512 = target_of("x86_64", "haswell"), target_of("x86_64", "icelake-server")
SSE2 = replace(target_of("x86_64", "x86-64"), best_variant=AVX2)


def wide_windows(c):
    """Rows end inside a patch, windows inside a stride, and channels inside a vector."""
    net = Network(c, 0, F32)
    stem = net.conv(c.transpose(net.input(2, 3, 21, 94), (0, 2, 3, 1)), 64, (7, 7), 2)
    c.expect(c.emit(nn.Pool(stem, "max", "nhwc", (3, 3), (2, 2), (1, 1), (1, 1), (1, 1))), WINOGRAD)
    x = net.conv(net.input(1, 9, 49, 5), 21)
    c.expect(c.add(c.apply(nn.Tanh, net.conv(x, 21, (2, 5), relu=False)), x), WINOGRAD)
    c.expect(net.conv(net.input(1, 12, 150, 13), 35, (3, 8), 3, padded=False), WINOGRAD)


def rectified(c):
    """Channels take several stretches and end inside a vector. Some taps lie in the padding."""
    rows = dims.symbol("rows", 1, 40)
    c.runs = [dict.fromkeys(dims.symbols(rows), size) for size in (1, 40)]
    net = Network(c, 1, F32)
    x = c.clamp(c.matmul(net.input(rows, 20), *net.weights((20, 150), 1)), 0)
    c.expect(c.matmul(x, *net.weights((150, 187), 1)), 32)
    x = c.clamp(net.conv(net.input(2, 9, 7, 9), 70, relu=False), 0, 6)
    c.expect(net.conv(x, 96, (3, 3), 2), 32)
    c.expect(c.add(net.conv(x, 64, relu=False), net.input(2, 9, 7, 64)), 32)


def small_images(c):
    net = Network(c, 2, F32)
    for shape, window in [((2, 7, 7, 75), [(5, 5)]), ((1, 5, 15, 40), [(7, 7), 2]), ((1, 6, 4, 64), [(3, 3), 1, 2])]:
        c.expect(net.depthwise(net.input(*shape), *window), 32)


def used(cases):
    names = ("winograd" if getattr(op, "winograd", False) else op.kind for op in cases.block.walk())
    return [name for name in names if name in ("winograd", "sparse", "small_depthwise")]


SUITES = [(wide_windows, "winograd"), (rectified, "sparse"), (small_images, "small_depthwise")]


@needs_program("gcc", "gcc")
@pytest.mark.parametrize(
    ("suite", "kind", "target"),
    [*((*each, AVX2) for each in SUITES), (*SUITES[0], replace(AVX2, best_variant=AVX512)), (*SUITES[1], SSE2)],
)
def test_under_the_sanitizers(suite, kind, target, tmp_path):
    assert used(check_sanitized(suite, target, tmp_path)) == [kind] * 3


def test_on_two_threads():
    numerics.check(lambda c: [suite(c) for suite, _ in SUITES], backends=["cpu"])


def test_the_options_turn_them_off():
    assert not used(lowered(wide_windows, AVX2, winograd=False))
    assert not used(lowered(rectified, AVX2, skip_zeros=False))


def test_zeros_are_skipped_and_a_nan_is_not():
    model = model_of(
        """(float[2, 3, 64, 96] x) => (y) {
            a = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (x, stem)
            b = Relu(a)
            c = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (b)
            d = Conv <group = 64, pads = [2, 2, 2, 2]> (c, depthwise, shift)
            e = Relu(d)
            y = Conv <pads = [1, 1, 1, 1]> (e, dense)
        }""",
        stem=(64, 3, 7, 7),
        depthwise=(64, 1, 5, 5),
        shift=np.full(64, -9, F32),
        dense=(64, 64, 3, 3),
    )
    artifact, feed = intarsia.compile(model, target="x86_64", cpu="haswell"), feed_for(model)
    kernels = [kernel["kind"] for region in artifact.report()["regions"] for kernel in region["kernels"]]
    assert "cpu.sparse" in kernels and artifact.report()["size"]["winograd_bytes"] > 0
    artifact = artifact if "avx2" in host_target().features else intarsia.compile(model)
    session, want = intarsia.load(bytes(artifact)), oracle(model, feed)["y"]
    np.testing.assert_allclose(session.run(feed)["y"], want, atol=3e-5 * np.abs(want).max())
    feed["x"][1] = np.nan
    assert np.isnan(session.run(feed)["y"]).mean((1, 2, 3)).tolist() == [0, 1]


@pytest.mark.parametrize("lean", [0.002, 0, -0.003, -0.01])
def test_density_follows_the_weights(lean):
    def layers(c):
        weight = c.constant(np.random.default_rng(0).normal(lean, 1 / 24, (64, 3, 3, 64)), F32)
        x = c.clamp(c.input((1, 20, 20, 64), make=lambda rng, shape: rng.normal(0, 1.5, shape)), 0)
        c.expect(c.clamp(c.emit(nn.Conv(x, weight, None, "nhwc")), 0))

    cases, module = numerics.build(layers)
    graph = module.body.block.first_op
    measured = (evaluate(graph, cases.inputs({}))["y0"] > 0).mean()
    assert density_of(cases.block.last_op.operands[0]) == pytest.approx(measured, abs=0.08)


def test_pruning_keeps_an_integer_model_s_bits():
    def residual(c):
        net = Network(c, 3, I8)
        x = net.conv(net.input(1, 6, 6, 8), 32)
        x = net.add(net.depthwise(x, (3, 3)), x)
        stored = np.random.default_rng(0).integers(-127, 128, (10, 1, 1, 32)) * (np.arange(32) % 3 == 0)
        weight = c.constant(stored, I8, Quant.of(np.linspace(0.001, 0.003, 10), 0, 0))
        c.expect(integer.rescale_conv(c, c.emit(nn.Conv(x, weight, None, "nhwc")), x, weight, net.type()))

    optimized = intarsia.compile(numerics.build(residual)[1], emit="optimize").module
    assert [tensor(op.x).shape[-1] for op in optimized.walk() if isinstance(op, nn.Conv)] == [8, 16, 16]
    numerics.check(residual, backends=["cpu"])


@pytest.mark.parametrize(
    ("before", "channels"), [("a = Abs(x)", 8), ("a = Exp(x)", 16), ("s = Mul(x, x) a = Mul(s, s)", 16)]
)
def test_a_tiny_weight_is_kept_after_what_may_amplify(before, channels):
    weight = np.random.default_rng(0).normal(size=(16, 8)).astype(F32) * np.repeat(F32.type([1, 1e-21]), 8)[:, None]
    graph = f"(float[4, 16] x) => (y) {{ {before} b = MatMul(a, same) c = Relu(b) y = MatMul(c, weight) }}"
    model = model_of(graph, same=np.eye(16, dtype=F32), weight=weight)
    optimized = intarsia.compile(model, emit="optimize")
    assert [tensor(op.x).shape[-1] for op in optimized.module.walk() if isinstance(op, nn.MatMul)] == [16, channels]
    feed = {"x": np.tile(np.repeat(F32.type([1, 50]), 8), (4, 1))}
    got = intarsia.load(bytes(intarsia.compile(optimized))).run(feed)["y"]
    np.testing.assert_allclose(got, oracle(model, feed)["y"], 1e-5, 1e-5)
