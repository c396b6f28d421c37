"""The npu backend, with the real Vela and Arm's TOSA reference model."""

import json
import logging
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from kit import npu_layers, numerics, sweeps
from kit.graphs import module_of, random_array
from kit.needs import needs_module
from kit.tflite_cases import window
from kit.tflite_files import ACTIVATION, Net, Type, assert_same, weighted

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, Quant, Tensor
from intarsia.lowering.npu import admission
from intarsia.support import tosa_tools
from intarsia.tools.cli import extract

pytestmark = [
    needs_module("ethosu", "ethos-u-vela"),
    pytest.mark.skipif(not tosa_tools.reference_model(), reason=tosa_tools.MISSING),
]
BACKENDS = {"backends": ["npu", "portable"], "fallback": False}
ON_NPU = BACKENDS | {"partitioner": "priority"}
IMAGE = Tensor((1, 9, 9, 4), I8, Quant.of(0.1, 3))


def classifier(dtype):
    net = Net()

    def layer(kind, options, x, shape, axis=0, **more):
        *weights, to = weighted(net, x, shape, axis)
        return net.op(kind, [x, *weights], to, options, keep=False, **more)

    x = layer("CONV_2D", "Conv2D", net.input(dtype, (1, 16, 16, 3)), (8, 3, 3, 3), **window((2, 2)))
    y = layer("DEPTHWISE_CONV_2D", "DepthwiseConv2D", x, (1, 3, 3, 8), 3, **window(activation=ACTIVATION.RELU6))
    y = net.op("ADD", [x, y], net.type(dtype, 8), "Add", keep=False)
    y = net.op("AVERAGE_POOL_2D", [y], None, "Pool2D", keep=False, **window((2, 2), filterHeight=3, filterWidth=3))
    y = layer("FULLY_CONNECTED", "FullyConnected", y, (10, 128))
    net.outputs = [y, net.op("SOFTMAX", [y], Type(dtype, 1 / 256, -128 * (dtype == "int8")), "Softmax", beta=1.0)]
    return net


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    net = classifier("int8")
    return net, intarsia.compile(net.save(tmp_path_factory.mktemp("npu")), **ON_NPU | {"fallback": True})


@pytest.mark.parametrize(("dtype", "chip"), [("int8", "u55-128"), ("int8", "u65-256"), ("uint8", "u85-256")])
def test_a_whole_model_has_the_bits_of_litert(dtype, chip, tmp_path, caplog):
    net = classifier(dtype)
    artifact = intarsia.compile(net.save(tmp_path), backend_options={"npu.chip": chip}, **ON_NPU)
    (region,) = artifact.report()["regions"]
    assert (region["backend"], region["details"]["chip"], artifact.report()["host_ops"]) == ("npu", chip, [])
    with caplog.at_level(logging.WARNING, "intarsia"):
        assert_same(intarsia.load(bytes(artifact), fallback=False).run(net.feed), *net.expected())
    assert "Simulating" in caplog.text


@pytest.mark.parametrize("chip", ["u85-256", "u55-64"])
def test_what_is_admitted_compiles_and_is_exact(chip):
    report = numerics.check(npu_layers.suite(range(65)), backend_options={"npu.chip": chip}, **BACKENDS).report()
    assert not [entry for entry in report["declined"] if "Vela" in entry["reason"]]
    kinds = {kind for region in report["regions"] if region["backend"] == "npu" for kind in region["ops"]}
    assert kinds >= {"conv", "matmul", "pool", "add", "mul", "reduce", "fixed_softmax", "table"}
    assert any("Ethos-U55" in entry["reason"] for entry in report["declined"]) == (chip == "u55-64")


def test_sums_that_were_widened_on_the_host():
    def suite(c):
        c.expect(c.reduce(c.cast(c.input((5, 7), "uint8"), np.dtype("int32")), "sum", [1]))

    assert numerics.check(suite, **BACKENDS).report()["regions"][0]["ops"] == ["reduce"]


def test_a_region_without_inputs():
    def suite(c):
        c.input((1,))
        c.expect(c.broadcast(c.weights((1, 80), I8, IMAGE.quant), (90, 80)))

    assert numerics.check(suite, **BACKENDS).report()["regions"][0]["backend"] == "npu"


def test_the_shared_suite():
    regions = numerics.check(sweeps.integer_layers, **BACKENDS).report()["regions"]
    assert any(region["backend"] == "npu" for region in regions)


def strided(b, x):
    weight = b.constant(np.ones((2, 3, 3, 4), I8), quant=Quant.of(0.01))
    return integer.rescale_conv(b, b.emit(nn.Conv(x, weight, None, "nhwc", (4, 4))), x, weight, IMAGE)


@pytest.mark.parametrize(
    ("build", "chip", "reason"),
    [
        (strided, "u55-128", "on an Ethos-U55, a stride is at most 3, not 4"),
        (lambda b, x: b.emit(nn.Resize(x, "nhwc", (18, 18), "bilinear", "half_pixel")), "u85-256", "as float32 does"),
        (lambda b, x: b.emit(nn.Dequantize(x, Tensor(IMAGE.shape, "float32"))), "u85-256", "float32 values"),
        (lambda b, x: b.add(b.cast(x, I8), 100), "u85-256", "may wrap around"),
    ],
)
def test_reasons(build, chip, reason):
    *_, last, _ = module_of(build, x=IMAGE).body.block.first_op.block.ops
    op = last.x.owner if isinstance(last, nn.Rescale) else last
    assert reason in admission.decline(op, chip).text


def test_a_region_that_vela_refuses_goes_elsewhere_with_its_reason(monkeypatch):
    monkeypatch.delitem(admission._SMALL_CHIPS, nn.Resize)
    module = module_of(lambda b, x: b.emit(nn.Resize(x, "nhwc", (27, 27), "nearest", "half_pixel")), x=IMAGE)
    artifact = intarsia.compile(module, backend_options={"npu.chip": "u55-128"}, **ON_NPU)
    (declined,) = artifact.report()["declined"]
    assert "Vela did not compile" in declined["reason"] and "could not run on NPU" in declined["reason"]
    feed = {"x": random_array(np.random.default_rng(0), IMAGE.shape, I8)}
    assert_same(intarsia.load(bytes(artifact)).run(feed), evaluate(module.body.block.first_op, feed))


def test_the_cost_is_velas_estimate(compiled, tmp_path):
    net, artifact = compiled
    small = intarsia.compile(net.save(tmp_path), backend_options={"npu.chip": "u55-32"}, **ON_NPU)
    (fast,), (slow,) = artifact.report()["regions"], small.report()["regions"]
    assert (
        0 < fast["details"]["estimated_us"] < slow["details"]["estimated_us"]
        and fast["details"]["estimated_sram_bytes"]
    )
    gap = slow["details"]["estimated_us"] - fast["details"]["estimated_us"]
    assert slow["latency_us"] - fast["latency_us"] == pytest.approx(gap, abs=0.5)


def test_lowered_ir_resumes_to_the_same_region(compiled, tmp_path):
    net, artifact = compiled
    intarsia.compile(net.save(tmp_path), emit="lower", **ON_NPU).save(tmp_path / "lowered.mlir")
    resumed = intarsia.compile(tmp_path / "lowered.mlir")
    assert resumed.report()["regions"][0]["details"] == artifact.report()["regions"][0]["details"]


def test_extract(compiled, tmp_path):
    compiled[1].save(tmp_path / "model.inta")
    assert CliRunner().invoke(extract.command, [str(tmp_path / "model.inta"), "-o", str(tmp_path)]).exit_code == 0
    folder = tmp_path / "npu0"
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (folder / "commands.bin").read_bytes()[:4] == b"COP1"
    assert (folder / "network.tosa").read_bytes()[4:8] == b"TOSA"
    assert (folder / "weights.bin").stat().st_size == manifest["weights"]["size"]
    assert [manifest[name]["region"] for name in ("weights", "scratch", "fast_scratch")] == [0, 1, 2]
    assert re.search(r"conv, reads its ifm at \d+ to \d+ of the scratch", (folder / "accesses.txt").read_text())
    assert [port["shape"] for port in manifest["inputs"]] == [[1, 16, 16, 3]]
    for port in manifest["inputs"] + manifest["outputs"]:
        assert port["memory"]["region"] == manifest["scratch"]["region"]
        assert port["memory"]["offset"] + port["memory"]["size"] <= manifest["scratch"]["size"]


def test_all_of_its_memory_is_reported(compiled):
    report = compiled[1].report()
    details, memory = report["regions"][0]["details"], report["memory"]
    assert memory["device_bytes"]["npu"] >= details["scratch_bytes"] + details["fast_scratch_bytes"]
    assert memory["ram_bytes"] > memory["arena_bytes"] + memory["device_bytes"]["npu"]


def test_a_layers_time_is_its_products(compiled):
    costs = [(op["op"].removeprefix("nn."), op["latency_us"]) for op in compiled[1].report()["ops"]]
    assert all(cost > 0 for kind, cost in costs if kind in ("conv", "matmul", "pool"))
    assert sum(cost for kind, cost in costs if kind in ("rescale", "clamp")) < 0.05 * sum(cost for _, cost in costs)


def test_a_mean_takes_the_cycles_that_vela_needs_for_the_tflite_file(tmp_path):
    net = Net()
    net.op(
        "MEAN", [net.input("int8", (1, 7, 7, 256)), net.constant(np.array([1, 2], np.int32))], None, "Reducer", (1, 256)
    )
    path = net.save(tmp_path)
    subprocess.run(
        [sys.executable, "-m", "ethosu.vela", path, "--accelerator-config=ethos-u85-256"], cwd=tmp_path, check=True
    )
    theirs = float(next(tmp_path.glob("output/*summary*.csv")).read_text().rpartition(",")[2])
    artifact = intarsia.compile(path, **ON_NPU)
    assert artifact.report()["regions"][0]["details"]["estimated_cycles"] <= 1.05 * theirs
    assert_same(intarsia.load(bytes(artifact), fallback=False).run(net.feed), *net.expected())


def test_sums_of_pixels_of_any_shape():
    def suite(c):
        for shape, axes in (
            ((1, 70, 5, 3), (1, 2)),
            ((1, 66, 65, 2), (1, 2)),
            ((3, 4, 5, 6), (1, 2)),
            ((1, 4, 5, 6), (2,)),
            ((5, 1, 7, 2), (0, 2)),
            ((4099, 2), (0,)),
            ((3, 4, 5, 2), (0, 2)),
        ):
            c.expect(integer.mean(c, c.input(shape, I8, IMAGE.quant), axes, Tensor((), I8, Quant.of(0.01, -4))))

    report = numerics.check(suite, backend_options={"npu.chip": "u55-128"}, **BACKENDS).report()
    assert not report["host_ops"]


def test_an_artifact_for_a_board_keeps_its_tosa_only_if_asked():
    module, options = module_of(strided, x=IMAGE), ON_NPU | {"target": "thumb"}
    feed = {"x": random_array(np.random.default_rng(0), IMAGE.shape, I8)}
    with pytest.raises(intarsia.Error, match=r"npu\.tosa=true"):
        intarsia.load(bytes(intarsia.compile(module, **options)), fallback=False)
    artifact = intarsia.compile(module, backend_options={"npu.tosa": "true"}, **options)
    assert_same(intarsia.load(bytes(artifact), fallback=False).run(feed), evaluate(module.body.block.first_op, feed))


def test_an_artifact_whose_blob_is_a_zip_file_still_runs(tmp_path):
    """The first release wrote it, from `strided`."""
    path, feed = (
        Path(__file__).with_name("version1.inta"),
        {"x": random_array(np.random.default_rng(0), IMAGE.shape, I8)},
    )
    expected = evaluate(module_of(strided, x=IMAGE).body.block.first_op, feed)
    assert_same(intarsia.load(path, fallback=False).run(feed), expected)
    assert CliRunner().invoke(extract.command, [str(path), "-o", str(tmp_path)]).exit_code == 0
    assert json.loads((tmp_path / "npu0" / "manifest.json").read_text())["fast_scratch"]["region"] == 2


def test_without_the_simulator_the_region_falls_back(compiled, monkeypatch):
    net, artifact = compiled
    monkeypatch.setattr(tosa_tools, "reference_model", lambda: None)
    with pytest.raises(intarsia.Error, match="pipx install tosa-tools"):
        intarsia.load(bytes(artifact), fallback=False)
    assert_same(intarsia.load(bytes(artifact)).run(net.feed), *net.expected())


def test_a_failing_simulator_is_reported(compiled):
    net, artifact = compiled
    session = intarsia.load(bytes(artifact), fallback=False, driver_options={"npu.reference_model": "false"})
    with pytest.raises(intarsia.Error, match="ended with status 1"):
        session.run(net.feed)


def test_without_vela_the_command_is_named(monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", missing)
    with pytest.raises(intarsia.Error, match=r"pip install 'intarsia\[npu\]'"):
        intarsia.compile(module_of(strided, x=IMAGE), **ON_NPU)


def test_a_boards_own_configuration(tmp_path):
    stock = metadata.distribution("ethos-u-vela").locate_file("ethosu/config_files/Arm/vela.ini").read_text()
    board = "\n[System_Config.Board]\ninherit=System_Config.Ethos_U85_SYS_DRAM_Mid\ncore_clock=1e6\n"
    (tmp_path / "board.ini").write_text(stock + board, "utf-8-sig", newline="\r\n")
    options = {"npu.config": str(tmp_path / "board.ini"), "npu.system_config": "Bord"}
    with pytest.raises(intarsia.Error, match=r"has no 'Bord'.*Board"):
        intarsia.compile(module_of(strided, x=IMAGE), backend_options=options, **ON_NPU)
    options["npu.system_config"] = "Board"
    (region,) = intarsia.compile(module_of(strided, x=IMAGE), backend_options=options, **ON_NPU).report()["regions"]
    assert region["details"]["estimated_us"] == region["details"]["estimated_cycles"]
