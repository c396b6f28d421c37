"""Models that ONNX Runtime quantized, against ONNX Runtime with its optimizer off."""

import numpy as np
import onnx
import pytest
from kit.needs import needs_module
from onnx import numpy_helper

import intarsia

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[1, 4, 12, 12] x) => (float[1, 6] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    r = Relu(a)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    c = Conv<pads = [1, 1, 1, 1], group = 8>(p, w2)
    s = Sigmoid(c)
    m = Mul(c, s)
    t = Add(m, p)
    j = Concat<axis = 1>(t, p)
    g = GlobalAveragePool(j)
    f = Flatten(g)
    y = Gemm<transB = 1>(f, w3, b3)
}
"""
SHAPES = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (6, 16), "b3": (6,)}


@needs_module("onnxruntime")
@pytest.mark.parametrize(("activations", "per_channel"), [("QInt8", True), ("QUInt8", False)])
def test_qdq_becomes_integer_layers(tmp_path, activations, per_channel):
    from kit.onnx_models import oracle
    from onnxruntime import quantization

    rng, model, path = np.random.default_rng(0), onnx.parser.parse_model(MODEL), tmp_path / "qdq.onnx"
    for name, shape in SHAPES.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 4, name))
    samples = [{"x": x} for x in rng.standard_normal((8, 1, 4, 12, 12), np.float32)]

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(samples)

        def get_next(self):
            return next(self.feeds, None)

    kind = quantization.QuantType[activations]
    quantization.quantize_static(model, path, Reader(), per_channel=per_channel, activation_type=kind, weight_type=kind)
    quantized, artifact = onnx.load(path), intarsia.compile(path)

    floats = [op["op"] for op in artifact.report()["ops"] if op["type"].startswith("float")]
    assert [kind for kind in floats if kind not in ("transpose", "reshape")] == ["dequantize"]
    step = next(numpy_helper.to_array(t) for t in quantized.graph.initializer if t.name == "y_scale")
    session = intarsia.load(bytes(artifact))
    for sample in samples:
        np.testing.assert_allclose(session.run(sample)["y"], oracle(quantized, sample)["y"], atol=1.01 * step)
