"""Checks the models that ONNX Runtime's quantizer and transformer optimizer write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from kit.graphs import random_array
from kit.onnx_models import assert_same, check, feed_for, imported, model_of, oracle
from onnxruntime import quantization

import intarsia
from intarsia.dialects import evaluator, nn
from intarsia.dialects.base import tensor

RNG = np.random.default_rng(0)
BERT = """(int32[2,5] ids, int32[2,5] segment, float[2,2,2,3,4] past) => (float[] y, float[] z, float[] present) {
    [embed] e, lengths = com.microsoft.EmbedLayerNormalization(ids, segment, words, places, kinds, g, beta, m)
    [encode] y = com.microsoft.Attention<num_heads=2>(e, w, b, lengths)
    [decode] z, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(e, w, b, bounds, past) }"""
BERT_WEIGHTS = {"words": (3, 8), "places": (9, 8), "kinds": (3, 8), "g": (8,), "beta": (8,), "w": (8, 24), "b": (24,)}
BERT_WEIGHTS |= {"m": np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), "bounds": np.int32([8, 7, 2, 0])}


def quantized(model, folder, **options):
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(model, folder / "int8.onnx", extra_options=extra, reduce_range=True, **options)
    return onnx.load(folder / "int8.onnx")


def operators(model):
    return {node.op_type for node in model.graph.node}


def has_only_integer_products(graph):
    return {tensor(op.x).dtype.itemsize for op in graph.walk() if isinstance(op, nn.MatMul)} == {1}


@pytest.mark.parametrize(("per_channel", "stored"), [(False, "QUInt8"), (True, "QInt8")])
def test_a_dynamically_quantized_lstm(per_channel, stored, tmp_path):
    graph = """(float[6,1,4] x, float[2,1,3] h) => (float[] y, float[] last, float[] cell) {
        [lstm] y, last, cell = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, lengths, h, h, p) }"""
    model = model_of(graph, w=(2, 12, 4), r=(2, 12, 3), b=(2, 24), p=(2, 9), lengths=np.int32([6]))
    model = quantized(model, tmp_path, per_channel=per_channel, weight_type=quantization.QuantType[stored])
    assert operators(model) == {"DynamicQuantizeLSTM"}
    assert has_only_integer_products(check(model))
    if per_channel:
        assert_same(intarsia.load(bytes(intarsia.compile(model))).run(feed_for(model)), oracle(model, feed_for(model)))


def test_attention_takes_a_cache_and_starts():
    check(model_of(BERT, **BERT_WEIGHTS))


def test_a_dynamically_quantized_bert_layer(tmp_path):
    model = quantized(model_of(BERT, **BERT_WEIGHTS), tmp_path)
    assert {"QEmbedLayerNormalization", "QAttention"} <= operators(model)
    assert has_only_integer_products(check(model))


def test_quantized_operators_with_channels_last():
    graph = """(uint8[2,7,6,4] q, bool[2,7,6,4] c) => (uint8[] conv, uint8[] most, uint8[] mean, uint8[] chosen) {
        conv = com.microsoft.QLinearConv<channels_last=1, pads=[1,0,1,1]>(q, s, z, w, s, z, t, u, b)
        most = com.microsoft.NhwcMaxPool<kernel_shape=[2,3], strides=[2,1]>(q)
        mean = com.microsoft.QLinearAveragePool<channels_last=1, kernel_shape=[3,3]>(q, s, z, s, u)
        chosen = com.microsoft.QLinearWhere(c, q, s, z, q, t, u, t, z) }"""
    scales = {"s": np.float32(0.0213), "z": np.uint8(121), "t": np.float32(0.3), "u": np.uint8(100)}
    check(model_of(graph, w=random_array(RNG, (3, 4, 3, 3), "uint8"), b=np.int32([-900, 5, 3000]), **scales))


@pytest.mark.parametrize("levels", [0, 1])
def test_bitsandbytes_weights(levels):
    node = f"com.microsoft.MatMulBnb4<K=40, N=5, block_size=16, quant_type={levels}>(x, w, s)"
    check(model_of(f"(float[3,40] x) => (float[] y) {{ y = {node} }}", w=random_array(RNG, (100,), "uint8"), s=(13,)))


FIRST, LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"


@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        ("BiasAdd(x, c, x)", "y = Sum(x, c, x)"),
        ("BiasSplitGelu(x, c)", "s = Add(x, c) l, r = Split<axis=3, num_outputs=2>(s) g = Gelu(r) y = Mul(l, g)"),
        ("GemmFastGelu(x, m, c)", 'p = MatMul(x, m) s = Add(p, c) y = Gelu<approximate="tanh">(s)'),
        ("NhwcConv<strides=[2,1]>(x, w)", f"f = {FIRST}(x) k = {FIRST}(w) r = Conv<strides=[2,1]>(f, k) y = {LAST}(r)"),
        (
            "SkipGroupNorm<groups=2, activation=1>(x, c, d, x, d)",
            f"""s = Sum(x, x, d) f = {FIRST}(s) n = GroupNormalization<num_groups=2>(f, c, d) l = {LAST}(n)
                g = Sigmoid(l) y = Mul(l, g)""",
        ),
    ],
)
def test_fusions_that_onnx_runtime_has_only_for_gpus(fused, plain):
    fused, plain = (
        model_of(f"(float[2,5,3,4] x) => (float[] y) {{ {nodes} }}", c=(4,), d=(4,), m=(4, 4), w=(6, 2, 2, 4))
        for nodes in (f"y = com.microsoft.{fused}", plain)
    )
    assert_same(evaluator.evaluate(imported(fused), feed_for(plain)), oracle(plain, feed_for(plain)))


@pytest.mark.parametrize("both_ways", [0, 1])
def test_relative_positions_fall_in_the_buckets_of_t5(both_ways):
    torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")
    from transformers.models.t5.modeling_t5 import T5Attention

    node = f"com.microsoft.RelativePositionBias<max_distance=128, is_bidirectional={both_ways}>(table, n, n)"
    model = model_of(f"(float[32,2] table) => (float[] y) {{ y = {node} }}", n=np.array(150))
    feed, places = feed_for(model), torch.arange(150)
    buckets = T5Attention._relative_position_bucket(places - places[:, None], both_ways, 32, 128).numpy()
    assert_same(evaluator.evaluate(imported(model), feed), {"y": feed["table"].T[None, :, buckets]})
