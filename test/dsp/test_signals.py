"""Quantized FIR filters and STFTs, as ONNX expresses them, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from kit.needs import needs_program
from kit.onnx_models import oracle
from onnx.numpy_helper import from_array

import intarsia

pytestmark = needs_program("qemu-hexagon", "qemu-user")

MODEL = """<ir_version: 10, opset_import: ["": 21]>
signals ({t}[1,1,1000] x, {t}[1,3,200] axes) => ({t}[1,1,500] low, {t}[1,3,200] smooth, {t}[1,6,129,2] spectrum) {{
    real = DequantizeLinear(x, scale, zero)
    delayed = Pad(real, pads)
    filtered = Conv<strides = [2]>(delayed, taps)
    low = QuantizeLinear(filtered, scale, zero)

    motion = DequantizeLinear(axes, scale, zero)
    weights = DequantizeLinear<axis = 0>(stored_taps, tap_scales)
    averaged = Conv<group = 3, pads = [4, 4]>(motion, weights, bias)
    smooth = QuantizeLinear(averaged, scale, zero)

    samples = Transpose<perm = [0, 2, 1]>(real)
    bins = STFT(samples, hop, window)
    spectrum = QuantizeLinear(bins, bin_scale, zero)
}}"""


def signals(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    scale, model = 2 / (limits.max - limits.min), onnx.parser.parse_model(MODEL.format(t=dtype))
    constants = {
        "scale": np.float32(scale),
        "bin_scale": np.float32(32 * scale),
        "zero": np.array((limits.min + limits.max) // 2 + 9, dtype),
        "pads": np.array([0, 0, 62, 0, 0, 0]),
        "taps": (np.sinc(np.arange(-31, 32) / 2) * np.hamming(63) / 2).astype(np.float32).reshape(1, 1, 63),
        "stored_taps": rng.integers(-127, 128, (3, 1, 9), np.int8),
        "tap_scales": np.float32([0.001, 0.002, 0.004]),
        "bias": np.float32([0.1, -0.2, 0]),
        "hop": np.int64(128),
        "window": np.hanning(256).astype(np.float32),
    }
    model.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in constants.items())
    shapes = {"x": (1, 1, 1000), "axes": (1, 3, 200)}
    inputs = {name: rng.integers(limits.min, limits.max, shape, dtype, True) for name, shape in shapes.items()}
    inputs["x"][..., :400] = np.where(np.arange(400) % 16 < 8, limits.max, limits.min)  # the largest sums
    return model, inputs


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16"])
def test_they_run_whole_within_a_step_of_the_floats_and_with_the_bits_of_the_cpu(dtype):
    model, inputs = signals(dtype)
    expected = oracle(model, inputs).values()

    artifact = intarsia.compile(model, backends=["dsp", "cpu"], partitioner="priority")
    report = artifact.report()
    assert [region["backend"] for region in report["regions"]] == ["dsp"] and not report["host_ops"]
    outputs = intarsia.load(bytes(artifact), fallback=False).run(inputs)
    on_cpu = intarsia.load(bytes(artifact), driver_options={"dsp.emulator": "false"}).run(inputs)
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        assert len(np.unique(wanted)) > 50
        assert np.abs(actual.astype(int) - wanted).max() <= 1, name
        np.testing.assert_array_equal(actual, on_cpu[name])


def test_the_example_in_the_docs_finds_its_tone(capsys):
    page = (Path(__file__).parents[2] / "docs" / "dsp.md").read_text()
    exec(page.partition("## Signals")[2].split("```")[1].removeprefix("python"), names := {})
    assert capsys.readouterr().out == "20\n"
    assert [region["backend"] for region in names["artifact"].report()["regions"]] == ["dsp"]
