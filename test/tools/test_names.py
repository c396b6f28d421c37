"""Names from a model stay text: in IR, C, OpenCL, files, the terminal and the page."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from kit.browser import needs_chromium, visit
from kit.commands import succeed
from kit.needs import needs_library
from kit.onnx_models import assert_same, feed_for, model_of, oracle

import intarsia

NODES = ["</script><script>problems.push(1)</script><!--", "*/ #error /* \\", "../../up:0 'a' \"b\" 名前 $data %s"]
INPUT, OUTPUT = "../in */:0", "../</script>é"


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Saved two folders down, so that a name which became a path would show."""
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    model = model_of("(float[2,8] x, int64[2] i) => (float[] y) { a = MatMul(x, w) b = Gather(a, i) y = Softmax(b) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, dtype="f")[::-1], "w"))
    for node, name in zip(model.graph.node, NODES):
        node.name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = INPUT
    model.graph.output[0].name = model.graph.node[-1].output[0] = OUTPUT
    onnx.save(model, "m.onnx")
    yield model
    assert [path.name for path in (*tmp_path.iterdir(), *folder.parent.iterdir())] == ["a", "b"]


@pytest.mark.parametrize(
    "backends", ["cpu", "portable", pytest.param("gpu", marks=needs_library("OpenCL", "ocl-icd-libopencl1"))]
)
def test_they_compile_and_run(model, backends):
    succeed("compile", "m.onnx", "--backends", backends, "--partitioner", "priority", "--emit", "plan")
    succeed("compile", "m.plan.mlir", "-o", "m.inta")
    feed = feed_for(model) | {"i": np.array([1, 0])}
    np.save("x.npy", feed[INPUT])
    np.save("i.npy", feed["i"])
    succeed("run", "m.inta", "-i", f"{INPUT}=x.npy", "-i", "i=i.npy", "-o", "y.npz", "--no-fallback")
    assert_same(dict(np.load("y.npz")), oracle(model, feed))
    assert [op["name"] for op in json.loads(succeed("inspect", "m.inta", "--json"))["ops"]] == NODES


def test_they_need_no_utf8_locale(model):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "INTARSIA_CACHE": "cache"}
    commands = ["compile m.onnx --emit plan", "compile m.plan.mlir -o m.inta", "compile m.onnx --emit c -o c"]
    commands += ["compile m.onnx --backends gpu --partitioner priority -o g.inta", "inspect m.inta --html m.html"]
    commands += ["inspect m.inta", "inspect m.inta --json"]
    script = f"from intarsia.tools.cli import main\nfor each in {commands}: main(each.split(), standalone_mode=False)"
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    done = subprocess.run([sys.executable, *strict, "-c", script], env=os.environ | ascii_only, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    assert not re.search(rb"intarsia/\S*: EncodingWarning", done.stderr)
    assert intarsia.load("m.inta").outputs[0].name == OUTPUT


def test_their_c_builds_without_a_warning(model):
    succeed("compile", "m.onnx", "--emit", "c", "-o", "c")
    sources = list(Path("c").glob("*.c"))
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", *sources], check=True)


@needs_chromium
def test_the_page_shows_them(model):
    succeed("compile", "m.onnx", "-o", "<b>.inta")
    succeed("inspect", "<b>.inta", "--html", "m.html")
    script = """
        seen.rows = texts(".op .name");
        seen.details = all(".op").map((row) => (row.click(), texts("aside h3")[0]));
        seen.top = texts("h1, #summary").join();
    """
    seen = visit(Path("m.html").resolve(), script)
    assert seen["rows"] == seen["details"] == NODES
    assert all(name in seen["top"] for name in ("<b>.inta", INPUT, OUTPUT))
