"""Layers that two processors share, and streams that they run in stages."""

import numpy as np
import pytest
from kit.devices import Toy, ToyDriver, board, device
from kit.onnx_models import feed_for, model_of, oracle
from kit.tflite_files import Net, assert_same, weighted

import intarsia
from intarsia.tools.reports import report_text

EQUALS = board(toy=device(launch_us=5))


def weights(*shape):
    return np.random.default_rng(len(shape)).normal(0, 0.2, shape).astype(np.float32)


def residual_stage():
    graph = """(float[1, 8, 31, 12] x) => (float[1, 8, 16, 6] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        b = Relu(a)
        c = Conv<pads = [2, 2, 2, 2], dilations = [2, 2]>(b, w)
        d = Add(c, x)
        y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(d, w)
    }"""
    return model_of(graph, w=weights(8, 8, 3, 3))


def one_row():
    graph = """(float[1, 200] x, float[1, 256] skip) => (float[1, 256] y) {
        a = Gemm(x, w, bias)
        b = Add(a, skip)
        y = Mul(b, scale)
    }"""
    return model_of(graph, w=weights(200, 256), bias=weights(256), scale=weights(1, 256))


def shared(model, system=EQUALS, **options):
    return intarsia.compile(model, backends=[Toy(), "cpu"], system=system, **options)


def run(artifact, feed):
    return intarsia.load(bytes(artifact), drivers=[ToyDriver()], fallback=False).run(feed)


def device_share(report):
    return report["coverage"][0]["macs"] / report["macs"]


@pytest.mark.parametrize("build", [residual_stage, one_row])
@pytest.mark.parametrize(("speed", "share"), [(1, 0.5), (2, 0.67)])
def test_layers_are_shared_in_proportion_to_speed(build, speed, share, caplog):
    model = build()
    artifact, feed = shared(model, board(toy=device(speed, launch_us=1))), feed_for(model)
    report = artifact.report()
    assert report["splits"] >= 1
    assert "of the work" not in caplog.text
    assert device_share(report) == pytest.approx(share, abs=0.07)
    assert report["predicted"]["latency_us"] < 0.85 * report["host_alone"]["latency_us"] / speed
    assert "--no-split-layers" in report_text.summary(report)
    np.testing.assert_allclose(run(artifact, feed)["y"], oracle(model, feed)["y"], atol=1e-4)


def test_each_of_several_splits_overlaps():
    """The host must cut the device's strip before it computes its own, though both lead to a later submission."""
    layers = " ".join(f"x{n + 1} = Conv<pads = [1, 1, 1, 1]>(x{n}, w)" for n in range(6))
    model = model_of(f"(float[1, 8, 32, 32] x0) => (float[1, 8, 32, 32] x6) {{ {layers} }}", w=weights(8, 8, 3, 3))
    report = shared(model).report()
    assert report["splits"] > 1
    assert report["predicted"]["latency_us"] < 0.6 * report["host_alone"]["latency_us"]


@pytest.mark.parametrize(("rows", "channels"), [(24, 8), (1, 64)])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_integer_model_keeps_its_bits(rows, channels, dtype, tmp_path):
    """With one row, the layers can only be split by channels, each of which has a scale of its own in int8."""
    net = Net()
    x = y = net.input(dtype, (1, rows, 9, channels))
    for _ in range(2):
        *operands, to = weighted(net, y, (channels, 3, 3, channels))
        y = net.op("CONV_2D", [y, *operands], to, "Conv2D", keep=False, strideH=1, strideW=1)
    net.op("ADD", [y, x], net.type(dtype, 10), "Add")
    artifact = shared(net.save(tmp_path))
    assert artifact.report()["splits"] >= 1
    assert device_share(artifact.report()) == pytest.approx(0.5, abs=0.05)
    assert_same(run(artifact, net.feed), net.expected()[0])


@pytest.mark.parametrize(
    "options",
    [
        {"split_layers": False},
        {"objective": "energy"},
        {"place": {"conv": "cpu"}},
        {"system": board(toy=device(speed=20))},
        {"system": board(toy=device(concurrent=False))},
        {"system": board(toy=device(link_gb_s=0.005))},
        {"system": board()},
    ],
)
def test_layers_stay_whole(options):
    ir = shared(residual_stage(), emit="partition", **options)
    assert str(ir).count("nn.conv(") == 3


def test_a_throughput_plan_balances_its_stages_and_streams_rightly():
    model = residual_stage()
    artifact = shared(model, objective="throughput")
    report, feeds = artifact.report(), [feed_for(model, seed) for seed in range(4)]
    assert "splits" not in report
    assert report["period_us"] < 0.6 * report["host_alone"]["latency_us"]
    assert "A stream of runs gives a result every" in report_text.summary(report)
    with intarsia.load(bytes(artifact), drivers=[ToyDriver()], fallback=False) as session:
        for feed, outputs in zip(feeds, session.stream(feeds), strict=True):
            np.testing.assert_allclose(outputs["y"], oracle(model, feed)["y"], atol=1e-4)
