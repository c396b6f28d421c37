"""Tests what is particular to x86-64: AMX, VNNI's depthwise layers, bfloat16, and weights that do not fit a step."""

from dataclasses import replace

import numpy as np
import pytest
from kit import numerics
from kit.four_lanes import kernels
from kit.needs import needs_program
from kit.networks import Network
from kit.sanitized import check_sanitized

import intarsia
from intarsia.dialects import cpu, nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, U8, Quant
from intarsia.lowering.processors import host_target, target_of
from intarsia.tools.verification import verify

BFLOAT_STEPS = 2**16
"""One last place of a bfloat16, in those of a float32."""


def byte_layers(c):
    """Rows, depths and columns that end inside a tile. The weights of the uint8 layers take nine bits."""
    for dtype, rows, depth, columns in [(I8, 49, 200, 41), (U8, 16, 1100, 70)]:
        net = Network(c, rows, dtype, spreads=(50,))
        x, (weight, bias) = net.input(rows, depth), net.weights((depth, columns), 1)
        c.expect(integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, net.type(positive=dtype == U8)))
    net = Network(c, 2, I8)
    x = net.conv(net.input(1, 21, 45, 16), 48, (3, 3))
    c.expect(net.conv(net.depthwise(x, (5, 3), 2), 16, (2, 1), relu=False))
    # The largest weights on both sides of a zero point meet the largest activations.
    for zero in (0, 255):
        extremes = np.full((128, 32), zero)
        extremes[8:12] = 255 - zero
        c.expect(
            c.matmul(c.given(np.full((20, 128), 255, U8), Quant.of(1, 0)), c.constant(extremes, U8, Quant.of(1, zero)))
        )


def forms(found):
    return {(op.kind, op.multiply, getattr(op, "amx", False)) for op in found if hasattr(op, "multiply")}


def test_byte_layers_on_this_machine():
    numerics.check(byte_layers, backends=["cpu"])
    assert not any(amx for _, _, amx in forms(kernels(byte_layers, "x86_64", "icelake-server")))


@needs_program("gcc", "gcc")
def test_without_the_tiles_under_the_sanitizers(tmp_path):
    """The launcher grants no tiles, and what stands in for them reads the same memory."""
    cases = check_sanitized(byte_layers, target_of("x86_64", "sapphirerapids"), tmp_path)
    assert forms(cases.block.walk()) >= {
        ("matmul", "u8_dot", True),
        ("conv", "u8_dot", True),
        ("depthwise", "u8_dot", False),
    }


@needs_program("gcc", "gcc")
def test_a_lesser_variant_runs_what_was_laid_out_for_amx(tmp_path):
    lesser = replace(target_of("x86_64", "haswell"), best_variant=target_of("x86_64", "sapphirerapids"))
    tiled = [op for op in check_sanitized(byte_layers, lesser, tmp_path).block.walk() if isinstance(op, cpu.Tiled)]
    assert any(op.padded_steps > 1 for op in tiled) and not any(op.amx for op in tiled)


def small_and_large_weights(c):
    """Four of the small weights fit 16 bits, but for a few. The large ones fit no pair."""
    for dtype, spread in [(I8, 12), (U8, 12), (I8, 70), (U8, 70)]:
        net = Network(c, spread, dtype, spreads=(spread,))
        x, (weight, bias) = net.input(23, 100), net.weights((100, 53), 1)
        c.expect(integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, net.type(positive=dtype == U8)))
        c.expect(net.conv(net.conv(net.depthwise(net.input(1, 9, 13, 44), (3, 3)), 56), 48, (2, 2), 2))
    # Each sum of four weights is at the limit or just past it, and meets the largest activations.
    weights = np.tile([32, -32, 32, -32, 1, 0, 0, 0], (256, 4))
    weights[5, :2], weights[70, 2:4] = (33, -33), (127, -128)
    c.expect(c.matmul(c.given(np.full((20, 256), 255, U8), Quant.of(1, 0)), c.constant(weights, I8, Quant.of(1, 0))))


@needs_program("gcc", "gcc")
@pytest.mark.parametrize(("processor", "for_large_weights"), [("haswell", "i16"), ("znver2", "i16_crossed")])
def test_the_products_that_save_multiplications(processor, for_large_weights, tmp_path):
    found = forms(check_sanitized(small_and_large_weights, target_of("x86_64", processor), tmp_path).block.walk())
    assert found >= {(kind, each, False) for kind in ("matmul", "conv") for each in ("u8_quads", for_large_weights)}


def test_those_products_on_this_machine():
    numerics.check(small_and_large_weights, backends=["cpu"])


def float_layers(c):
    net = Network(c, 5, F32)
    for rows, depth, columns in [(40, 333, 70), (3, 47, 37)]:
        c.expect(c.matmul(net.input(rows, depth), *net.weights((depth, columns), 1)), BFLOAT_STEPS)
    x = net.depthwise(net.input(1, 12, 30, 64), (3, 3))
    c.expect(c.apply(nn.Sigmoid, net.conv(net.conv(x, 96), 32, (2, 2), 2, relu=False)), BFLOAT_STEPS)


@pytest.mark.parametrize(
    ("target", "is_rounded"), [(("znver4", "bfloat16"), True), (("znver4",), False), (("haswell", "bfloat16"), False)]
)
def test_bfloat16_needs_the_request_and_the_processor(target, is_rounded):
    assert (("conv", "bf16", False) in forms(kernels(float_layers, "x86_64", *target))) == is_rounded


@needs_program("gcc", "gcc")
@pytest.mark.parametrize("processor", ["znver4", "sapphirerapids"])
def test_bfloat16_under_the_sanitizers(processor, tmp_path):
    cases = check_sanitized(float_layers, target_of("x86_64", processor, "bfloat16"), tmp_path)
    assert ("matmul", "bf16", processor != "znver4") in forms(cases.block.walk())


def test_bfloat16_on_this_machine():
    cases, module = numerics.build(float_layers)
    expected = evaluate(module.body.block.first_op, inputs := cases.inputs({}))
    actual = intarsia.load(bytes(intarsia.compile(module, precision="bfloat16"))).run(inputs)
    errors = [np.abs(actual[name] - y).max() / np.abs(y).max() for name, y in expected.items()]
    is_rounded = host_target("bfloat16").precision is not None
    assert max(errors) < (1e-2 if is_rounded else 1e-5) and (errors[0] > 1e-4) == is_rounded


def test_verify_models_the_cost_of_bfloat16():
    def product(c):
        c.expect(c.matmul(c.input((8, 96)), c.weights((96, 16))))

    verdict = verify(numerics.build(product)[1], precision="bfloat16", cpu=host_target().cpu)
    assert verdict and "rounded to bfloat16, 'y0' is off by up to 0." in str(verdict)


@pytest.mark.parametrize(("largest", "kept"), [(1, 0), (1e-30, 1e-40)])
def test_subnormal_weights_are_dropped_only_where_they_cannot_matter(largest, kept):
    def product(c):
        c.expect(c.matmul(c.input((4, 2)), c.constant([[largest, 1e-40], [0, -largest]], F32)))

    (kernel,) = kernels(product, "x86_64", "haswell")
    assert np.array_equal(nn.constant_of(kernel.anchor.weight), np.array([[largest, kept], [0, -largest]], F32))


def test_a_channels_first_image_is_interleaved_for_amx():
    def stem(c):
        net = Network(c, 0, I8)
        c.expect(net.conv(c.transpose(net.input(1, 3, 64, 128), (0, 2, 3, 1)), 64, (7, 7), 2))

    for processor, is_planar in (("sapphirerapids", False), ("icelake-server", True)):
        (chain,) = (op for op in kernels(stem, "x86_64", processor) if isinstance(op, cpu.Chain))
        assert [ring.planar for ring in chain.rings.values()] == [is_planar]
    numerics.check(stem, backends=["cpu"])
