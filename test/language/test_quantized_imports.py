"""Weights that a model has quantized in blocks stay packed, and give their framework's answers."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from kit.onnx_models import assert_same, check, feed_for, model_of, oracle
from kit.tflite_files import Net, Type

import intarsia
from intarsia import importers
from intarsia.dialects import evaluator, nn
from intarsia.dialects.base import tensor

RNG = np.random.default_rng(0)
ROWS = 48


def random_bytes(*shape):
    return RNG.integers(0, 256, shape, "uint8")


def scales(*shape, dtype="float32"):
    return RNG.uniform(-0.1, 0.1, shape).astype(dtype)


def nibbles(name, code, *shape):
    low = -8 if code == onnx.TensorProto.INT4 else 0
    return onnx.helper.make_tensor(name, code, shape, RNG.integers(low, low + 16, shape).ravel())


def optimized(model, **options):
    return intarsia.compile(model, emit="optimize", **options).module.body.block.first_op


def packed_ops(graph):
    """Describes each op on packed weights, and makes sure that no matrix was widened."""
    constants = [op.tensor for op in graph.walk() if isinstance(op, nn.Constant)]
    assert not [of for of in constants if of.dtype.kind == "f" and of.size > 8 * ROWS]
    assert not [op for op in graph.walk() if isinstance(op, nn.PackedGather) and tensor(op.x).size >= ROWS]
    return [(op.kind, op.bits, getattr(op, "may_round", None)) for op in graph.walk() if isinstance(op, nn.Packed)]


def check_packed(model, *expected):
    graph, feed = optimized(model), feed_for(model)
    assert packed_ops(graph) == list(expected)
    assert_same(evaluator.evaluate(graph, feed), oracle(model, feed))


def n_bits(bits=4, block=32, depth=96, operands="", attributes="", **constants):
    node = f"com.microsoft.MatMulNBits<K={depth}, N={ROWS}, bits={bits}, block_size={block}{attributes}>"
    blocks = -(-depth // block)
    weights = {"w": random_bytes(ROWS, blocks, block * bits // 8), "s": scales(ROWS, blocks)}
    graph = f"(float[2,3,{depth}] x) => (float[] y) {{ y = {node}(x, w, s{operands}) }}"
    return model_of(graph, **weights, **constants)


@pytest.mark.parametrize(
    ("model", "bits"),
    [
        (n_bits(), 4),
        (n_bits(depth=70, operands=', z, "", b', z=random_bytes(ROWS, 2), b=(ROWS,)), 4),
        (n_bits(block=128, operands=", z", z=RNG.uniform(0, 15, (ROWS, 1)).astype("float32")), 4),
        (n_bits(8, 16, operands=", z", z=random_bytes(ROWS, 6)), 8),
        (n_bits(2), 4),
        (n_bits(operands=', "", g', g=RNG.permutation(96).astype("int32") // 32), 4),
    ],
    ids=["plain", "ragged", "float zeros", "8 bits", "2 bits", "reordered"],
)
def test_matmul_n_bits(model, bits):
    check_packed(model, ("packed_matmul", bits, False))


def test_groups_of_unequal_size_are_widened():
    check(n_bits(operands=', "", g', g=RNG.integers(0, 3, 96, "int32")))


def test_activations_are_rounded_only_on_request():
    assert packed_ops(optimized(n_bits(attributes=", accuracy_level=4"))) == [("packed_matmul", 4, True)]
    assert packed_ops(optimized(n_bits(), weights="int8")) == [("packed_matmul", 4, True)]
    assert packed_ops(optimized(n_bits(), weights="float16")) == [("packed_matmul", 4, False)]


def test_scales_that_do_not_fit_are_refused():
    model = n_bits()
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(scales(ROWS, 2), "s"))
    with pytest.raises(intarsia.Error, match=r"need \[48, 3\] scales"):
        importers.load(model)


def gathering(attributes, operands, *tensors, **constants):
    node = f"com.microsoft.GatherBlockQuantized<block_size=16{attributes}>(w, i, s{operands})"
    model = model_of(f"(int64[2,3] i) => (float[] y) {{ y = {node} }}", **constants)
    model.graph.initializer.extend(tensors)
    return model


@pytest.mark.parametrize(
    ("model", "bits"),
    [
        (gathering("", "", nibbles("w", onnx.TensorProto.INT4, ROWS, 40), s=scales(ROWS, 3)), 4),
        (gathering("", "", nibbles("w", onnx.TensorProto.UINT4, ROWS, 48), s=scales(ROWS, 3)), 4),
        (gathering("", "", w=random_bytes(ROWS, 24), s=scales(ROWS, 3)), 4),
        (gathering("", ", z", w=random_bytes(ROWS, 24), s=scales(ROWS, 3), z=random_bytes(ROWS, 2)), 4),
        (gathering(", bits=8", "", w=random_bytes(ROWS, 48), s=scales(ROWS, 3)), 8),
    ],
    ids=["int4", "uint4", "bytes", "bytes with zeros", "8 bits"],
)
def test_gather_block_quantized(model, bits):
    check_packed(model, ("packed_gather", bits, None))


def test_gathering_across_the_blocks():
    parts = (nibbles(name, onnx.TensorProto.INT4, *shape) for name, shape in {"w": (2, 20, 5), "z": (2, 2, 5)}.items())
    check(gathering(", gather_axis=2", ", z", *parts, s=scales(2, 2, 5)))


@pytest.mark.parametrize(
    ("axis", "product"), [(0, "MatMul(x, f)"), (1, "Gemm<transB=1>(x, f)")], ids=["MatMul", "Gemm"]
)
def test_dequantize_linear_in_blocks(axis, product):
    body = f"f = DequantizeLinear<axis={axis}, block_size=32>(w, s, z)  y = {product}"
    order = 1 if axis else -1
    model = model_of(f"(float[3,80] x) => (float[] y) {{ {body} }}", s=scales(*(ROWS, 3)[::order]))
    shapes = {"w": (ROWS, 80)[::order], "z": (ROWS, 3)[::order]}
    model.graph.initializer.extend(nibbles(name, onnx.TensorProto.UINT4, *shape) for name, shape in shapes.items())
    check_packed(model, ("packed_matmul", 4, False))


def blockwise(net, **fields):
    """Adds an int4 matrix in blocks of 32, and gives it with the floats that it stands for."""
    steps, gains = RNG.integers(-8, 8, (ROWS, 96)), np.abs(scales(ROWS, 3, dtype="float16"))
    weight = net.constant((steps[:, ::2] & 15 | steps[:, 1::2] << 4).astype("uint8"), Type("int4"), steps.shape)
    details = schema.BlockwiseQuantizationT(scales=net.constant(gains).index, zeroPoints=-1, blockSize=32, **fields)
    net.tensors[weight.index].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    return weight, steps * gains.astype(float).repeat(32, 1)


def test_tflite_blockwise_int4(tmp_path):
    net = Net()
    weight, floats = blockwise(net)
    rows = net.op("EMBEDDING_LOOKUP", [net.input("int32", values=[3, 0, 47]), weight], "float32", shape=(3, 96))
    net.op("FULLY_CONNECTED", [rows, weight, np.ones(ROWS, "float32")], options="FullyConnected", shape=(3, ROWS))
    graph = optimized(net.save(tmp_path))
    assert packed_ops(graph) == [("packed_gather", 4, None), ("packed_matmul", 4, True)]
    rows, product = evaluator.evaluate(graph, net.feed).values()
    np.testing.assert_allclose(product, floats[[3, 0, 47]] @ floats.T + 1, atol=1e-4)
    their_rows, their_product = net.expected(kernels="AUTO")[0].values()
    np.testing.assert_allclose(rows, their_rows, rtol=1e-6)
    np.testing.assert_allclose(product, their_product, atol=0.02 * np.abs(product).max())  # LiteRT rounds to 8 bits.


def test_tflite_blocks_of_several_rows_are_refused(tmp_path):
    net = Net()
    weight, _ = blockwise(net, blockShape=[2, 32])
    net.op("FULLY_CONNECTED", [net.input("float32", (1, 96)), weight, None], options="FullyConnected")
    with pytest.raises(intarsia.Error, match="span several rows"):
        importers.load(net.save(tmp_path))
