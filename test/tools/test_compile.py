"""The compile driver, `jit` and the commands, on a model whose answer NumPy knows."""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from kit.commands import invoke
from onnx import TensorProto, helper, numpy_helper

import intarsia
from intarsia.tools.driver import phases as driver
from intarsia.tools.driver.options import PHASES

WEIGHT = np.random.default_rng(0).standard_normal((64, 48), np.float32)
NAME = "in/put:0=é"


def save_model(path, weight=WEIGHT, **options):
    nodes = [
        helper.make_node("MatMul", [NAME, "w"], ["h"], "dense\x1b[2J"),
        helper.make_node("Relu", ["h"], ["file"], "act"),
    ]
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", w])] for n, w in ((NAME, 64), ("file", 48))]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(weight, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    return path


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_model(tmp_path / "model.onnx")


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 64), np.float32)


def assert_right(session, count=1, weight=WEIGHT):
    np.testing.assert_allclose(session.run({NAME: rows(count)})["file"], np.maximum(rows(count) @ weight, 0), atol=1e-4)


@pytest.mark.parametrize("phase", PHASES)
def test_resuming_from_any_phase_gives_the_same_bytes(model, phase):
    options = {"backends": "gpu,cpu", "system": "phone", "place": {"act": "gpu"}, "objective": "energy"}
    options |= {"backend_options": {"gpu.fp16": True}, "plan_without": "gpu"}
    intarsia.compile(model, emit=phase, verify_each=True, **options).save("stopped.mlir")
    assert bytes(intarsia.compile("stopped.mlir")) == bytes(intarsia.compile(model, **options))


def test_an_edit_to_the_ir_is_followed(model):
    assert invoke("compile", model, "--emit", "partition").exit_code == 0
    path = model.with_name("model.partition.mlir")
    path.write_text(path.read_text().replace('backend = "cpu"', 'backend = "portable"'))
    artifact = intarsia.compile(path)
    assert (artifact.report()["regions"], artifact.report()["host_ops"]) == ([], ["matmul", "clamp"])
    assert_right(intarsia.load(bytes(artifact)))
    for late in ({"backends": "gpu"}, {"emit": "optimize"}):
        with pytest.raises(intarsia.Error, match="past"):
            intarsia.compile(path, **late)


def test_a_range_is_one_plan_and_a_list_is_several_over_one_copy_of_the_weights(model):
    ranged = intarsia.load(bytes(intarsia.compile(model, dims={"batch": "1..9"})))
    for count in (1, 2, 9):
        assert_right(ranged, count)
    listed = intarsia.compile(model, dims={"batch": [1, 8]}, backends="portable")
    assert [plan["inputs"][NAME] for plan in listed.report()["other_plans"]] == ["float32[8, 64]"]
    assert listed.report()["weight_bytes"] == WEIGHT.nbytes
    session = intarsia.load(bytes(listed))
    assert_right(session, 1)
    assert_right(session, 8)
    for refusing, count in ((ranged, 10), (session, 2)):
        with pytest.raises(intarsia.Error):
            assert_right(refusing, count)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cpu"}, "Did you mean 'backends'"),
        ({"backends": "gpo"}, "Did you mean 'gpu'"),
        ({"backends": []}, "list of names"),
        ({"backends": [3]}, "list of names"),
        ({"partitioner": "costs"}, "Did you mean 'cost'"),
        ({"objective": "latency,enrgy"}, "Did you mean 'energy'"),
        ({"latency_limit": "20"}, "not a time"),
        ({"place": "gpu"}, "NAME=VALUE"),
        ({"place": {"act": 1}}, "name of a backend"),
        ({"fallback": "no"}, "True or False"),
        ({"system": 3}, "preset's name"),
        ({"plan_without": "gpu"}, "no device here"),
        ({"backend_options": {"fp16": True}}, "names no backend"),
        ({"backend_options": {"gpu.fp16": True}}, "not in use"),
        ({"backends": "gpu", "backend_options": {"gpu.fp15": True}}, "Did you mean 'fp16'"),
        ({"backends": "gpu", "backend_options": {"gpu.fp16": "maybe"}}, "true or false"),
    ],
)
def test_a_wrong_option_gets_a_sentence(model, options, message):
    with pytest.raises(intarsia.Error, match=message):
        intarsia.compile(model, **options)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    made = []
    monkeypatch.setattr("intarsia.tools.driver.jit.cache_folder", lambda name: tmp_path / name)
    monkeypatch.setattr(driver, "compile", lambda *a, real=driver.compile, **k: made.append(k) or real(*a, **k))
    return made


def test_jit_compiles_each_shape_once_and_keeps_it_on_disk(model, compilations):
    for _ in range(2):
        session = intarsia.jit(model, threads=2, backends="portable")
        for count in (1, 8, 1):
            assert_right(session, count)
    assert len(compilations) == 2
    for cached in model.with_name("jit").iterdir():
        cached.write_bytes(cached.read_bytes()[:-1])
    assert_right(intarsia.jit(model, backends="portable"))
    assert_right(intarsia.jit(model))
    assert len(compilations) == 4


@pytest.mark.parametrize("saving", [{}, {"save_as_external_data": True, "location": "weights.bin"}])
def test_jit_sees_new_weights(tmp_path, compilations, saving):
    for weight in (WEIGHT, -WEIGHT):
        (tmp_path / "weights.bin").unlink(missing_ok=True)
        assert_right(intarsia.jit(save_model(tmp_path / "model.onnx", weight, **saving)), weight=weight)


def test_the_commands_work_together(model):
    compiled = invoke("compile", model, "--shape", f"{NAME}=2,64", "--place", "dense*=portable")
    assert "Wrote model.inta" in compiled.stdout and "portable" in compiled.stdout
    np.save("x.npy", rows(2))
    np.savez("all.npz", **{NAME: rows(2)})
    for given in (f"{NAME}=x.npy", "x.npy", "all.npz"):
        assert invoke("run", "model.inta", "--input", given, "-o", "out.npz").stdout == "file: float32[2, 48]\n"
        np.testing.assert_allclose(np.load("out.npz")["file"], np.maximum(rows(2) @ WEIGHT, 0), atol=1e-4)
    explained = invoke("inspect", "model.inta").stdout
    assert "matmul 'dense\\x1b[2J'" in explained and "pinned to portable" in explained
    report = json.loads(invoke("inspect", "model.inta", "--json").stdout)
    assert report == intarsia.compile(model, shapes={NAME: "2x64"}, place={"dense*": "portable"}).report()
    assert report["macs"] == 2 * WEIGHT.size
    assert json.loads(invoke("bench", "model.inta", "--runs", "7", "--json").stdout)["runs"] == 7


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["compil"], 2, "Did you mean 'compile'"),
        (["compile", "model.onnx", "--shape", "1x64"], 2, "NAME=1x3x224x224"),
        (["compile", "absent.onnx"], 1, "absent.onnx"),
        (["compile", "model.onnx", "-o", "model.onnx"], 1, "destroy an input"),
        (["compile", "model.onnx", "-o", "nowhere/model.inta"], 1, "folder that exists"),
        (["inspect", "model.onnx"], 1, "artifact"),
        (["run", "model.inta"], 1, "missing"),
        (["run", "model.inta", "-i", "model.onnx"], 1, "numpy.save"),
        (["run", "model.inta", "-i", "x=absent.npy"], 1, "No such file"),
    ],
)
def test_a_mistake_gets_a_sentence_and_a_status(model, arguments, status, message):
    if "model.inta" in arguments:
        intarsia.compile(model).save("model.inta")
    result = invoke(*arguments)
    assert (result.exit_code, message in result.stderr) == (status, True), result.stderr


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(model, request):
    os.mkfifo("slow.toml")  # reading it blocks, as long work would
    ours, theirs = pty.openpty()
    environment = os.environ | {"PYTHONPATH": str(request.config.rootpath / "src")}
    restore = (
        "import signal, runpy; signal.signal(2, signal.default_int_handler); runpy.run_module('intarsia.tools.cli')"
    )
    command = [sys.executable, "-c", restore, "compile", model, "--system", "slow.toml"]
    process, shown = subprocess.Popen(command, stderr=theirs, env=environment), bytearray()

    def wait_for(text):
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown.extend(os.read(ours, 200))

    try:
        wait_for(b"0/6")
        process.send_signal(signal.SIGINT)
        wait_for(b"Interrupted.")
        process.wait(60)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert (process.returncode, b"Traceback" in shown) == (130, False)
    assert sorted(path.name for path in model.parent.iterdir()) == ["model.onnx", "slow.toml"]


def test_running_and_inspecting_load_no_compiler(model, request):
    intarsia.compile(model).save("model.inta")
    script = """
import sys
from intarsia.tools.cli import main
for command in ("inspect", "bench --runs 1"):
    main([*command.split(), "model.inta"], standalone_mode=False)
sys.exit(" ".join({"xdsl", "onnx"} & sys.modules.keys()) or None)
"""
    environment = os.environ | {"PYTHONPATH": str(request.config.rootpath / "src")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
