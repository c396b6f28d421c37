"""examples/provider-backend, found by the entry points of its own pyproject.toml."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from kit import plugins
from kit.onnx_models import assert_same, feed_for, model_of, oracle

import intarsia
from intarsia.codegen.onnx.rules import RULES

PACKAGE = Path(__file__).parents[2] / "examples/provider-backend"
OPTIONS = {"backends": "provider,portable", "partitioner": "priority"}
EVERY_RULE = """(float[2,4,9,8] x, float[2,1,6] z) => (float[] y, float[] moved, float[] mixed, float[] wide,
    float[] doubled, float[] attended) {
    a = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2], group=2>(x, w, bias) b = Relu(a)
    most = MaxPool<kernel_shape=[2,3], pads=[1,1,0,1]>(b) mean = AveragePool<kernel_shape=[2,3], pads=[1,1,0,1]>(b)
    padded = AveragePool<kernel_shape=[2,3], pads=[1,1,0,1], count_include_pad=1>(b)
    c = Concat<axis=1>(most, mean, padded) d = GlobalAveragePool(c) e = Flatten(d) f = Gemm(e, dense, bias)
    g = LayerNormalization(f, bias) h = Gelu(g) i = Gelu<approximate="tanh">(h) y = Softmax(i)
    j = Slice(x, starts, ends, axes, steps) k = Pad(j, pads, half) l = Pad<mode="edge">(k, pads)
    moved = Transpose<perm=[3,0,2,1]>(l)
    m = Abs(z) n = Sqrt(m) o = Exp(z) p = Pow(o, n) q = Log(p) r = Neg(q) s = Sin(r) t = Cos(z) u = Max(s, t)
    v = Floor(z) r2 = Round(z) m2 = Min(v, u) s2 = Sub(m2, r2) d2 = Div(s2, o) t2 = Tanh(d2) e2 = Erf(t2)
    g2 = Sigmoid(e2) c2 = Clip(g2, , half) p2 = Mul(c2, z) mixed = Add(p2, n) wide = Expand(z, shape)
    doubled = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , twice)
    keys = Transpose<perm=[0,1,3,2]>(x) scores = MatMul(x, keys) shares = Softmax(scores) attended = MatMul(shares, x)
}"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    plugins.install(tmp_path, monkeypatch, project["entry-points"])
    monkeypatch.syspath_prepend(PACKAGE / "src")


def test_every_rule_gives_the_answer_of_the_source_model():
    integers = {"starts": [7, 1], "ends": [-99, 8], "axes": [2, 3], "steps": [-2, 3], "shape": [2, 3, 6]}
    weights = {"w": (6, 2, 3, 3), "bias": (6,), "dense": (18, 6), "half": np.float32(0.5)}
    weights["twice"] = np.float32([1, 1, 2, 2])
    model = model_of(EVERY_RULE, **weights, **integers, pads=[0, 0, 1, 0, 0, 0, 2, 1])
    artifact = intarsia.compile(model, fallback=False, **OPTIONS)
    placed = {op["op"] for op in artifact.report()["ops"] if op["backend"] == "provider"}
    # The provider takes only floats. test/remote/test_other_servers.py has the rules for integers.
    elsewhere = {"constant", "cast", "quantize", "dequantize", "rescale", "table"}
    assert placed | elsewhere == {kind.name.removeprefix("nn.") for kind in RULES}
    with intarsia.load(bytes(artifact), fallback=False) as session:
        assert_same(session.run(feed := feed_for(model)), oracle(model, feed))
        assert [device.name for device in session.devices if device.driver == "provider"] == ["CPUExecutionProvider"]


def test_what_it_declines_runs_elsewhere_and_an_absent_provider_falls_back():
    model = model_of("(float[2,3] x) => (float[] y) { a = Exp(x) b = Atan(a) c = Tanh(b) y = Softmax(c) }")
    artifact = intarsia.compile(model, backend_options={"provider.lacks": "tanh"}, **OPTIONS)
    reasons = [op["reason"] for op in artifact.report()["declined"]]
    assert reasons == ["atan is not exported", "the provider lacks tanh"]
    for name, fallbacks in (("CPUExecutionProvider", 0), ("AbsentExecutionProvider", 2)):
        with intarsia.load(bytes(artifact), driver_options={"provider.name": name}) as session:
            assert_same(session.run(feed := feed_for(model)), oracle(model, feed))
            assert [name in run.cause for run in session.last_run.fallbacks] == [True] * fallbacks
