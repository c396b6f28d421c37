"""Checks the cases that ONNX's own operator tests leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from kit.graphs import random_array
from kit.onnx_models import check, imported, kinds, model_of

import intarsia

RNG = np.random.default_rng(0)
IMAGE = "(float[2,4,7,6] x) => (float[] y)"


def integers(dtype, *shape):
    return random_array(RNG, shape, dtype)


@pytest.mark.parametrize(
    ("node", "constants"),
    [
        ("Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,0,2,1]>(x, w, b)", {"w": (6, 2, 3, 2), "b": (6,)}),
        ('Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', {"w": (3, 4, 2, 3)}),
        ("ConvTranspose<group=2, strides=[2,3], pads=[1,0,0,2]>(x, w, b)", {"w": (4, 3, 3, 4), "b": (6,)}),
        ("ConvTranspose<strides=[3,2], dilations=[2,1], output_padding=[2,1]>(x, w)", {"w": (4, 40, 3, 1)}),
        ('ConvTranspose<strides=[2,2], auto_pad="SAME_LOWER">(x, w)', {"w": (4, 2, 3, 3)}),
        ("AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)", {}),
        ("AveragePool<kernel_shape=[2,4], strides=[2,3], ceil_mode=1, count_include_pad=1>(x)", {}),
        ("MaxPool<kernel_shape=[2,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)", {}),
        ('Einsum<equation="...ij,...kj,k->...i">(x, x, w)', {"w": (7,)}),
        ("MeanVarianceNormalization(x)", {}),
        ("GatherND<batch_dims=1>(x, i)", {"i": np.array([[[3, -1]], [[0, 2]]])}),
        ('ScatterND<reduction="add">(x, i, u)', {"i": np.array([[1, -1], [1, 3], [0, 0]]), "u": (3, 7, 6)}),
        ("ScatterElements<axis=-2>(x, i, u)", {"i": np.array([[[[6, -2], [0, 1]]]]), "u": (1, 1, 2, 2)}),
        ('com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 0.6]>(x, w)', {"w": (3, 4, 2, 3)}),
        ("com.microsoft.Gelu(x)", {}),
        ("com.microsoft.BiasGelu(x, b)", {"b": (6,)}),
        ("com.microsoft.FastGelu(x, b)", {"b": (6,)}),
        ("com.microsoft.QuickGelu(x)", {}),
        ("com.microsoft.FusedMatMul<alpha=0.5, transA=1, transB=1>(x, w)", {"w": (3, 7)}),
        ("com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x)", {}),
    ],
)
def test_layers(node, constants):
    check(model_of(f"{IMAGE} {{ y = {node} }}", **constants))


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<scales=[1.0,1.0,2.0,1.5]>(x)"),
        (7, 'Upsample<mode="linear", scales=[1.0,1.0,2.0,2.0]>(x)'),
        (10, "Resize(x, halve)"),
        (9, "Slice<starts=[1,-3], ends=[100,-1], axes=[1,3]>(x)"),
        (9, "Pad<pads=[0,0,1,-2,0,0,2,1], value=1.5>(x)"),
        (9, "Clip<min=-0.5>(x)"),
        (11, "Softmax<axis=2>(x)"),
        (11, "LogSoftmax(x)"),
        (11, "ReduceSum<axes=[-1,1], keepdims=0>(x)"),
        (11, "Unsqueeze<axes=[0,-1]>(x)"),
    ],
)
def test_older_opsets(opset, node):
    check(model_of(f"{IMAGE} {{ y = {node} }}", opset, halve=np.float32([1, 1, 0.6, 0.5])))


@pytest.mark.parametrize(("transposed", "addend"), [(0, (5,)), (1, (3, 1)), (0, ()), (1, (1, 5))])
def test_gemm(transposed, addend):
    alpha = 1.0 + transposed
    graph = (
        f"(float[3,3] x) => (float[] y) {{ y = Gemm<transA={transposed}, transB=1, alpha={alpha}, beta=0.5>(x, w, c) }}"
    )
    check(model_of(graph, w=(5, 3), c=addend))


@pytest.mark.parametrize("scales", [(2, 2), (0.6, 1.7), (0.2, 0.5)])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize_by_scales(scales, coordinates):
    modes = ['mode="linear"', 'mode="cubic"', 'nearest_mode="floor"', 'nearest_mode="ceil"', 'mode="nearest"']
    nodes = [
        f'y{i} = Resize<{m}, coordinate_transformation_mode="{coordinates}">(x, "", s)' for i, m in enumerate(modes)
    ]
    outputs = ", ".join(f"float[] y{i}" for i in range(len(modes)))
    check(model_of(f"(float[1,2,7,6] x) => ({outputs}) {{ {' '.join(nodes)} }}", s=np.float32([1, 1, *scales])))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_usual_resize_is_one_op(mode):
    model = model_of(f'{IMAGE} {{ y = Resize<mode="{mode}">(x, "", s) }}', s=np.float32([1, 1, 2, 2]))
    assert kinds(check(model)) == {"resize"}


@pytest.mark.parametrize(("steps", "direction"), [(2, "bidirectional"), (7, "reverse"), (7, "bidirectional")])
@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, "clip=0.7"),
        ("LSTM", 4, "input_forget=1"),
        ("GRU", 3, "linear_before_reset=1"),
        ("GRU", 3, "clip=1.0"),
    ],
)
def test_recurrent_layers(steps, direction, operator, gates, attributes):
    ways, rows = 1 + (direction == "bidirectional"), 3 * gates
    node = f'{operator}<hidden_size=3, direction="{direction}", {attributes}>(x, w, r, b, lengths, h)'
    graph = f"(float[{steps},2,4] x, float[{ways},2,3] h) => (float[] y, float[] last) {{ y, last = {node} }}"
    weights = {"w": (ways, rows, 4), "r": (ways, rows, 3), "b": (ways, 2 * rows)}
    assert ("loop" in kinds(check(model_of(graph, lengths=np.int32([steps, 1]), **weights)))) == (steps == 7)


def test_a_recurrent_layer_takes_its_own_activations():
    node = (
        'GRU<hidden_size=3, activations=["HardSigmoid","LeakyRelu"], activation_alpha=[0.3,0.1], activation_beta=[0.4]>'
    )
    check(model_of(f"(float[3,2,4] x) => (float[] y) {{ y = {node}(x, w, r) }}", w=(1, 9, 4), r=(1, 9, 3)))


def test_fused_gemm():
    node = 'com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.3>(x, w, c)'
    check(model_of(f"(float[3,4] x) => (float[] y) {{ y = {node} }}", w=(5, 4), c=(5,)))


def test_skip_layer_norms():
    graph = """(float[2,3,8] x, float[2,3,8] s) => (float[] y, float[] total, float[] z) {
        y, "", "", total = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, s, g, beta, b)
        z = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, s, g) }"""
    check(model_of(graph, g=(8,), beta=(8,), b=(8,)))


@pytest.mark.parametrize(("mask", "causal"), [("lengths", 0), ("m", 0), ("m", 1), ('""', 1)])
def test_an_optimized_bert_layer(mask, causal):
    graph = f"""(int32[2,5] ids, int32[2,5] segment) => (float[] y) {{
        e, lengths = com.microsoft.EmbedLayerNormalization(ids, segment, words, places, words, g, beta, m)
        y = com.microsoft.Attention<num_heads=2, unidirectional={causal}>(e, w, b, {mask}) }}"""
    weights = {"words": (3, 8), "places": (9, 8), "g": (8,), "beta": (8,), "w": (8, 24), "b": (24,)}
    check(model_of(graph, m=np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]), **weights))


SCALES = {"s": np.float32(0.02), "z": np.uint8(121), "t": np.float32(0.3), "u": np.uint8(100)}
SCALES |= {"fine": np.float32(1 / 256), "nought": np.uint8(0)}
WEIGHTS = {
    "w": integers("uint8", 3, 4, 3, 3),
    "m": integers("uint8", 6, 3),
    "ws": np.float32([0.01, 0.02, 0.015]),
    "wz": np.uint8([128, 128, 128]),
    "mz": np.uint8([120, 128, 131]),
    "b": np.int32([-900, 5, 3000]),
}


@pytest.mark.parametrize(
    "node",
    [
        "QLinearConv<pads=[1,1,1,1]>(q, s, z, w, ws, wz, t, u, b)",
        "QLinearMatMul(q, s, z, m, ws, mz, t, u)",
        "com.microsoft.QLinearAdd(q, s, z, q, t, u, t, z)",
        "com.microsoft.QLinearConcat<axis=1>(t, u, q, s, z, q, t, u)",
        "com.microsoft.QLinearSigmoid(q, s, z, s, u)",
        "com.microsoft.QLinearSoftmax<opset=13, axis=1>(q, s, z, fine, nought)",
        "com.microsoft.QLinearLeakyRelu<alpha=0.13>(q, s, z, s, u)",
        "com.microsoft.QLinearAveragePool<kernel_shape=[3,3]>(q, s, z, s, u)",
        "com.microsoft.QLinearMul(q, s, z, q, s, u, t, z)",
        "com.microsoft.QLinearGlobalAveragePool<channels_last=0>(q, s, z, s, u)",
    ],
)
def test_quantized_operators_give_the_same_integers(node):
    graph = f"(float[2,4,7,6] x) => (uint8[] y) {{ q = QuantizeLinear(x, s, z) y = {node} }}"
    check(model_of(graph, **SCALES, **WEIGHTS), seeds=range(3))


def test_quantized_gemm():
    graph = "(uint8[4,6] q) => (uint8[] y) { y = com.microsoft.QGemm(q, s, z, m, ws, mz, b, t, u) }"
    check(model_of(graph, **SCALES, **WEIGHTS))


@pytest.mark.parametrize("node", ["MatMulInteger(q, m, zero, mz)", "ConvInteger<pads=[1,0,2,1]>(q, w, zero, z)"])
def test_a_dynamic_zero_point_keeps_the_product_in_8_bits(node):
    graph = f"(float[2,4,7,6] x) => (int32[] y) {{ q, scale, zero = DynamicQuantizeLinear(x) y = {node} }}"
    (product,) = (op for op in check(model_of(graph, **SCALES, **WEIGHTS)).walk() if op.kind in ("matmul", "conv"))
    assert [operand.type.data.dtype.itemsize for operand in product.operands] == [1, 1]


def test_dynamically_quantized_fusion():
    graph = "(float[4,6] x) => (float[] y) { y = com.microsoft.DynamicQuantizeMatMul(x, m, ws, mz, ws) }"
    check(model_of(graph, **WEIGHTS))


def test_qdq_becomes_quantized_types():
    graph = f"""{IMAGE} {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
        f = DequantizeLinear<axis=0>(w, ws, wz) y = Conv(d, f) }}"""
    assert kinds(check(model_of(graph, **SCALES, **WEIGHTS))) == {"quantize", "dequantize", "transpose", "conv"}


def test_four_bit_activations_saturate():
    graph = f"{IMAGE} <int4 z = {{1}}> {{ q = QuantizeLinear(x, t, z) y = DequantizeLinear(q, t, z) }}"
    check(model_of(graph, t=np.float32(0.1)))


def test_half_precision_weights_are_widened_once():
    model = model_of(f"{IMAGE} {{ f = Cast<to=1>(w) y = MatMul(x, f) }}", w=random_array(RNG, (6, 900), "float16"))
    assert kinds(check(model)) == {"matmul"}


def test_slices_follow_python():
    ends = (-100, -7, -2, 0, 3, 6, 100)
    cases = np.array(list(itertools.product(ends, ends, (1, 3, -1, -2))))
    nodes = " ".join(f"y{i} = Slice(x, s{i}, e{i}, axis, d{i})" for i in range(len(cases)))
    constants = {f"{name}{i}": case[[j]] for i, case in enumerate(cases) for j, name in enumerate("sed")}
    outputs = ", ".join(f"float[] y{i}" for i in range(len(cases)))
    check(model_of(f"(float[6] x) => ({outputs}) {{ {nodes} }}", axis=np.array([0]), **constants))


def test_functions_take_attributes_and_name_their_ops():
    graph = f"""{IMAGE} {{ [outer] y = local.Leak<slope=0.3>(x) }}
        <domain: "local", opset_import: ["": 21]>
        Leak<slope>(a) => (b) {{ [inner] b = LeakyRelu<alpha: float = @slope>(a) }}"""
    assert {op.source for op in check(model_of(graph)).block.ops} == {"outer/inner", ""}


def test_nodes_may_be_out_of_order():
    check(model_of(f"{IMAGE} {{ y = Relu(a) a = Neg(x) }}"))


def test_sequences_leave_no_trace():
    graph = f"""{IMAGE} {{ a = SplitToSequence<axis=1, keepdims=0>(x) e = SequenceAt(a, one) b = SequenceErase(a, one)
        c = SequenceInsert(b, e) y = ConcatFromSequence<axis=-1, new_axis=1>(c) }}"""
    assert kinds(check(model_of(graph, one=np.array(1)))) == {"slice", "reshape", "concat"}


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        ("Relu<slope=1.0>(x)", r"'y' \(Relu\) is not supported: it has the attribute `slope`"),
        ('Pad<mode="mirror">(x, p)', "its `mode` is 'mirror'"),
        ("Reshape(x, n)", "its `shape` is computed from data"),
        ("Add(x, w)", r"'y' \(Add\) is invalid: the shapes .* do not broadcast"),
        ("Cast<to=8>(x)", "it needs tensors of string"),
        ("Relu(nothing)", "reads 'nothing', which nothing in it defines"),
        ("Relu(y)", "depends on its own result"),
    ],
)
def test_refusals_name_the_node_and_the_cause(node, complaint):
    model = model_of(f"(float[4] x, int64[2] n) => (float[] y) {{ y = {node} }}", p=np.array([1, 1]), w=(3,))
    with pytest.raises(intarsia.Error, match=complaint):
        imported(model)


def test_one_message_lists_every_missing_operator():
    graph = """(float[4] x, bool c) => (float[] y) { a = acme.Warp(x) b = acme.Warp(a) d = StringSplit(b)
        y = If(c) <then_branch = t () => (float[] t) { t = acme.Fold(d) },
                   else_branch = e () => (float[] e) { e = Relu(d) }> }"""
    with pytest.raises(intarsia.Error, match=r"(?s)3 operators.*StringSplit.*acme.Fold.*Warp \(node 'a' and 1 more"):
        imported(model_of(graph))


def test_the_retired_image_operators():
    graph = f"""{IMAGE} {{ s = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0,4.0]>(x) c = Crop<border=[1,2,0,1]>(s)
        m = MeanVarianceNormalization<across_channels=1>(c) a = Affine<alpha=0.5, beta=1.0>(m) k = Scale<scale=3.0>(a)
        t = ScaledTanh<alpha=2.0, beta=0.3>(k) y = ParametricSoftplus<alpha=0.5, beta=2.0>(t) }}"""
    check(model_of(graph, 7))
