"""Applies each remedy that a report can print, and checks that it does what the report said."""

import numpy as np
import pytest
from kit.devices import Toy, board, device
from kit.needs import needs_module
from kit.onnx_models import feed_for, model_of
from kit.tflite_files import Net, weighted

import intarsia
from intarsia.passes.backend import QUANTIZE
from intarsia.tools.reports import report_text

FAST = board(**{name: device(speed=50) for name in ("toy", "gpu", "dsp", "npu", "remote")})


def layers(batch=1, element="float"):
    graph = f"""({element}[{batch}, 8, 16, 16] x) => ({element}[{batch}, 8, 16, 16] y) {{
        [first] a = Conv<pads = [1, 1, 1, 1]>(x, w)
        [second] y = Conv<pads = [1, 1, 1, 1]>(a, w)
    }}"""
    weights = np.random.default_rng(0).normal(0, 0.1, (8, 8, 3, 3))
    return model_of(graph, w=weights.astype("float32" if element == "float" else "float64"))


def report_of(model, backend, **options):
    return intarsia.compile(model, backends=[backend, "cpu"], **{"system": FAST, "fallback": False} | options).report()


def assert_cured(before, after, remedy):
    """The ops that the remedy was printed for are no longer declined for that reason."""
    declined = [entry for entry in before["declined"] if remedy in entry["remedy"]]
    assert declined, before["declined"]
    assert remedy in " ".join(report_text.explanation(before, in_full=True).split())
    backend, names = declined[0]["backend"], {entry["name"] for entry in declined}
    assert names <= {op["name"] for op in after["ops"] if op["backend"] == backend}


@pytest.mark.parametrize("backend", ["dsp", pytest.param("npu", marks=needs_module("ethosu", "ethos-u-vela"))])
def test_quantizing_brings_a_float_model_to_an_integer_device(backend):
    model = layers()
    before = report_of(model, backend)
    after = report_of(model, backend, quantize="int8", calibration=[feed_for(model)], quantize_io="int8")
    assert before["advice"][0]["remedy"] == QUANTIZE
    assert_cured(before, after, QUANTIZE)


def test_quantizing_is_not_advised_for_a_model_that_is_quantized(tmp_path):
    net = Net()
    x = net.input("int8", (1, 8, 8, 4))
    *operands, to = weighted(net, x, (4, 3, 3, 4))
    y = net.op("CONV_2D", [x, *operands], to, "Conv2D", keep=False, strideH=1, strideW=1)
    net.op("SQRT", [net.op("DEQUANTIZE", [y], "float32", keep=False)])
    report = report_of(net.save(tmp_path), "dsp")
    assert "type" in {entry["category"] for entry in report["declined"]}
    assert "--quantize" not in report_text.explanation(report, in_full=True)


@pytest.mark.parametrize(
    ("remedy", "backend", "obstacle", "cure"),
    [
        ("list the sizes", Toy(), {"dims": {"n": range(1, 3)}}, {"dims": {"n": [2, 1]}}),
        ("remove the pin", Toy(), {"place": {"second": "cpu"}}, {}),
        ("lower toy.min_region_ops", Toy(), {"backend_options": {"toy.min_region_ops": 9}}, {}),
        ("give it more `memory`", Toy(), {"system": board(toy=device(50, memory=1000))}, {}),
        ("unset remote.private_input", "remote", {"backend_options": {"remote.private_input": True}}, {}),
        ("shorten remote.private_layers", "remote", {"backend_options": {"remote.private_layers": "first"}}, {}),
    ],
)
def test_changing_an_option_lets_the_ops_in_and_saves_what_was_said(remedy, backend, obstacle, cure):
    model = layers("n" if "dims" in obstacle else 1)
    before, after = report_of(model, backend, **obstacle), report_of(model, backend, **cure)
    assert_cured(before, after, remedy)
    (advice,) = (each for each in before["advice"] if remedy in each["remedy"])
    saved = before["predicted"]["latency_us"] - after["predicted"]["latency_us"]
    assert advice["saving_us"] == pytest.approx(saved, rel=0.05)


def test_removing_a_denial_lets_the_ops_in(tmp_path):
    (denylist := tmp_path / "deny.txt").write_text("toy conv\n")
    assert_cured(report_of(layers(), Toy(), denylist=denylist), report_of(layers(), Toy()), "remove that rule")


def test_float32_brings_a_float64_model_to_the_gpu():
    before, after = (report_of(layers(element=element), "gpu") for element in ("double", "float"))
    assert_cured(before, after, "export the model in float32")


@needs_module("ethosu", "ethos-u-vela")
def test_a_u85_takes_what_a_u55_cannot(tmp_path):
    net = Net()
    x = net.input("int8", (1, 16, 16, 4))
    *operands, to = weighted(net, x, (4, 4, 4, 4))
    net.op("CONV_2D", [x, *operands], to, "Conv2D", strideH=4, strideW=4)
    before, after = (
        report_of(net.save(tmp_path), "npu", backend_options={"npu.chip": chip}, partitioner="priority")
        for chip in ("u55-128", "u85-256")
    )
    assert_cured(before, after, "npu.chip=u85-256")


def test_a_power_of_two_brings_a_resize_to_the_dsp(tmp_path):
    def report(size):
        net = Net()
        net.op("RESIZE_BILINEAR", [net.input("uint8", (1, 4, 4, 8)), [size, size]], options="ResizeBilinear")
        return report_of(net.save(tmp_path), "dsp", partitioner="priority")

    assert_cured(report(7), report(8), "scale by a power of two")
