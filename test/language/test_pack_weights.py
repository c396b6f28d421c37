"""`--weights` on any model, against ONNX Runtime's answer for the float model."""

import gc
import weakref

import numpy as np
import pytest
from kit.graphs import module_of
from kit.onnx_models import feed_for, model_of, oracle
from kit.targets import Firmware

import intarsia
from intarsia.dialects import evaluator, nn
from intarsia.dialects.types import F16, F32, I64, Tensor
from intarsia.passes.quantize.blocks import quantize_blocks

RNG = np.random.default_rng(0)
NETWORK = model_of(
    """(float[1,8,9,7] x, int64[5] i) => (float[] y, float[] z) {
        c = Conv<strides=[2,1], dilations=[1,2], pads=[1,0,2,1]>(x, filters, bias)
        d = Conv<group=24>(c, depthwise)
        flat = Flatten(d)
        y = Gemm<transB=1>(flat, dense)
        rows = Gather(table, i)
        z = MatMul(rows, square) }""",
    filters=(24, 8, 3, 3),
    bias=(24,),
    depthwise=(24, 1, 3, 3),
    dense=(33, 24 * 3 * 2),
    table=(40, 50),
    square=(50, 50),
)


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(("weights", "bits", "error"), [("int4", 4, 0.15), ("int8", 8, 0.012), ("float16", 16, 4e-4)])
def test_every_kind_of_layer(weights, bits, error):
    graph = intarsia.compile(NETWORK, weights=weights, emit="optimize").module.body.block.first_op
    assert [op.bits for op in graph.walk() if isinstance(op, nn.Packed)] == [bits] * 4
    assert [op.groups for op in graph.walk() if isinstance(op, nn.Conv)] == [24]
    found = evaluator.evaluate(graph, feed := feed_for(NETWORK))
    assert all(error / 4 < relative_error(found[name], y) < error for name, y in oracle(NETWORK, feed).items())


def test_verify_compares_with_the_packed_model():
    verdict = intarsia.verify(NETWORK, {"i": np.arange(5)}, weights="int4", runs=1)
    assert verdict and "agrees with the quantized model" in str(verdict)


def test_c_sources(tmp_path):
    weight, x = RNG.standard_normal((64, 32), F32), RNG.standard_normal((20, 64), F32)
    module = module_of(lambda b, x: b.matmul(x, b.constant(weight)), x=Tensor(x.shape, F32))
    (y,) = Firmware(module, [x], [x @ weight], tmp_path, weights="int8").on_host("-march=native")
    assert relative_error(y, x @ weight) < 0.012


@pytest.mark.parametrize(("weights", "bytes_each"), [(None, 4), ("int4", 1 + 2 / 128), ("float16", 2)])
def test_tied_weights_are_stored_once(weights, bytes_each):
    table, ids = RNG.standard_normal((2048, 128), F32), np.array([7])
    module = module_of(
        lambda b, ids: b.matmul(b.gather(b.constant(table), ids), b.constant(table.T.copy())), ids=Tensor((1,), I64)
    )
    artifact = intarsia.compile(module, weights=weights)
    assert artifact.report()["weight_bytes"] == table.size * bytes_each
    assert relative_error(intarsia.load(bytes(artifact)).run({"ids": ids})["y0"], table[ids] @ table.T) < 0.012


def test_packing_lets_go_of_the_floats():
    weight = RNG.standard_normal((64, 32), F32)
    module = module_of(lambda b, x: b.matmul(x, b.constant(weight)), x=Tensor((1, 64), F32))  # noqa: F821
    packed, floats = intarsia.compile(module, weights="int8", emit="optimize"), weakref.ref(weight)
    del module, weight
    gc.collect()
    assert floats() is None and "packed_matmul" in str(packed)


def test_the_search_for_scales_beats_scaling_by_the_largest_weight():
    matrix = RNG.standard_normal((64, 256), F32)
    blocks = matrix.reshape(-1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    plain = relative_error(np.rint(blocks / steps).clip(-8, 7) * steps, blocks)
    assert relative_error(quantize_blocks(matrix, 4).unpack(), matrix) < 0.97 * plain


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("size", "scales"), [(1, F16), (1e-9, F32), (1e9, F32)])
def test_weights_of_any_size_keep_their_digits(bits, size, scales):
    matrix = size * RNG.standard_normal((8, 70), F32)
    matrix[3] = 0
    packed = quantize_blocks(matrix, bits)
    assert packed.scales.dtype == scales and not packed.unpack()[3].any()
    assert relative_error(packed.unpack()[:, :70], matrix) < 2 * 2.0**-bits


def test_two_ways_to_shrink_are_one_too_many():
    with pytest.raises(intarsia.Error, match="Leave one of them out"):
        intarsia.compile(NETWORK, weights="int8", quantize="int8", calibration=[feed_for(NETWORK)])
