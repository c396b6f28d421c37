import shlex

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import numpy_helper

import intarsia
from intarsia.passes.quantize import runs
from intarsia.passes.quantize.report import summary
from intarsia.tools.cli import main
from intarsia.tools.driver import quantization

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[rows, 6] x) => (float[rows, 6] y) {
    [first] a = MatMul(x, w)
    r = Relu(a)
    [second] y = MatMul(r, w)
}
"""
DATA, WEIGHTS = (np.random.default_rng(rows).standard_normal((rows, 6), np.float32) for rows in (64, 6))
EXPECTED = np.maximum(DATA @ WEIGHTS, 0) @ WEIGHTS


@pytest.fixture
def model(tmp_path):
    proto = onnx.parser.parse_model(MODEL)
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def is_close(y, rows):
    return 0 < np.linalg.norm(y - EXPECTED[:rows]) < 0.04 * np.linalg.norm(EXPECTED[:rows])


def test_one_command_quantizes_and_a_resumed_compilation_keeps_its_report(model, tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    flags = ["--quantize", "int8", "--calibration", tmp_path / "data.npy", "--keep-float", "second", "--dim", "rows=8"]
    for arguments in (
        [model, *flags, "--percentile", "100", "--emit", "optimize", "-o", tmp_path / "model.mlir"],
        [tmp_path / "model.mlir", "-o", tmp_path / "model.inta"],
    ):
        result = CliRunner().invoke(main, ["compile", *map(str, arguments)])
        assert result.exit_code == 0, result.output
    assert "Quantized 1 of 2 layers to int8, from 8 samples." in result.output
    assert "In float: second (--keep-float names it)" in result.output
    assert is_close(intarsia.load(tmp_path / "model.inta").run({"x": DATA[:8]})["y"], 8)


def test_listed_sizes_with_integer_inputs_and_outputs(model):
    options = {"quantize": "int8", "calibration": iter([DATA]), "quantize_io": "uint8"}
    artifact = intarsia.compile(model, dims={"rows": [4, 16]}, **options)
    session = intarsia.load(bytes(artifact))
    (x,), (y,) = session.inputs, session.outputs
    assert [report["samples"] for report in artifact.report()["quantization"]] == [16, 4]
    for rows in (4, 16):
        stored = np.clip(np.rint(DATA[:rows] / x.scale) + x.zero_point, 0, 255).astype(np.uint8)
        assert is_close((session.run({"x": stored})["y"].astype(int) - y.zero_point) * y.scale, rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": None}, "Add --quantize int8"),
        ({"quantize": "int4"}, "int8"),
        ({"calibration": None}, "Give their path to --calibration"),
        ({"ranges": "minmax"}, "min-max"),
        ({"percentile": 0.9999}, "above 50"),
        ({"percentile": 99, "ranges": "min-max"}, "no effect"),
        ({"keep_worst": -1}, "a number of layers"),
        ({"emit": "import"}, "part of `optimize`"),
    ],
)
def test_a_wrong_option_is_refused(model, options, message):
    with pytest.raises(intarsia.Error, match=message):
        intarsia.compile(model, **{"quantize": "int8", "calibration": DATA} | options)


def test_a_validation_set_shows_what_calibration_hides(model, tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    np.save(tmp_path / "louder.npy", 4 * DATA[:24])
    flags = ["--quantize", "int8", "--calibration", tmp_path / "data.npy", "--validation", tmp_path / "louder.npy"]
    arguments = [model, *flags, "--dim", "rows=8", "-o", tmp_path / "model.inta"]
    result = CliRunner().invoke(main, ["compile", *map(str, arguments)])
    session = intarsia.load(tmp_path / "model.inta")
    got = np.concatenate([session.run({"x": rows})["y"] for rows in np.split(4 * DATA[:24], 3)])
    error = np.linalg.norm(got - 4 * EXPECTED[:24]) / np.linalg.norm(4 * EXPECTED[:24])
    assert error > 0.2 and f"On 3 validation samples, y is {error:.1%} from float" in result.output
    with pytest.raises(intarsia.Error, match="The validation data holds no sample"):
        intarsia.compile(model, quantize="int8", calibration=[DATA], validation=[], dims={"rows": 8})


def test_a_printed_name_can_be_pasted_into_keep_float(model):
    proto, options = onnx.load(model), {"quantize": "int8", "calibration": [DATA], "dims": {"rows": 8}}
    proto.graph.node[0].name = name = "/encoder/stages.0/layers[12]/shortcut/convolution/Conv;model/dense 1/BiasAdd"
    (report,) = quantization.recorded(intarsia.compile(proto, emit="optimize", **options).module)
    assert name in shlex.split("\n".join(summary(report)))
    (report,) = quantization.recorded(intarsia.compile(proto, emit="optimize", keep_float=[name], **options).module)
    assert report["layers"][0]["float_because"] == "--keep-float names it"


def test_threads_change_nothing(model, monkeypatch):
    def quantized():
        return str(intarsia.compile(model, quantize="int8", calibration=[DATA], dims={"rows": 4}, emit="optimize"))

    alone = quantized()
    monkeypatch.setattr(runs, "_WORTH_THREADS", 0)
    assert quantized() == alone
