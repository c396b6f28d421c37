"""The importer of docs/extending.md and the pass of docs/passes.md, installed as another package."""

import os
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from kit import plugins
from kit.commands import invoke, succeed
from kit.onnx_models import model_of

import intarsia
from intarsia.support.plugins import Plugins

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language, holding):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
    return next(block for block in blocks if holding in block)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    entries = tomllib.loads(example("extending.md", "toml", "importers"))["project"]["entry-points"]
    entries["intarsia.importers"] |= {"gone": "absent:read", "onnx": "absent:read"}
    entries["intarsia.passes"] = {"drop-signs": "signs:DropSigns"}
    signs = example("passes.md", "python", "DropSigns").partition("\nir = ")[0]
    plugins.install(tmp_path, monkeypatch, entries, perceptron=example("extending.md", "python", "read"), signs=signs)
    monkeypatch.chdir(tmp_path)


def test_an_importer():
    rng = np.random.default_rng(0)
    x, hidden, last = (rng.standard_normal(shape, np.float32) for shape in ((3, 5), (5, 7), (7, 2)))
    np.savez("m.npz", hidden=hidden, last=last)
    succeed("compile", "m.npz", "--dim", "batch=1..4")
    y = intarsia.load("m.inta").run({"x": x})["y"]
    np.testing.assert_allclose(y, np.maximum(np.maximum(x @ hidden, 0) @ last, 0), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "contents", "sentence"),
    [
        ("m.npz", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("m.gone", "model", "Cannot load the importer of .gone files"),
        ("m.other", "model", ".npz or .mlir"),
        ("m.onnx", "model", "no ONNX graph"),
    ],
)
def test_a_file_that_no_importer_reads(name, contents, sentence):
    Path(name).write_text(contents)
    assert sentence in invoke("compile", name).stderr


def test_a_pass_in_a_pipeline_script():
    model = model_of("(float[4] x) => (float[] y) { n = Neg(x) y = Abs(n) }")
    for script, fires in (("dce", False), ("drop-signs", True)):
        ir = str(intarsia.compile(model, pipeline=intarsia.Pipeline(script), emit="optimize"))
        assert ("nn.neg" in ir) != fires


def test_a_package_that_is_installed_later_is_found(tmp_path, monkeypatch):
    (folder := tmp_path / "site").mkdir()
    os.utime(folder, (0, 0))
    monkeypatch.syspath_prepend(folder)
    theirs = Plugins("intarsia.later", "'{}'")
    assert not theirs.names()
    with monkeypatch.context() as installing:  # The search path ends as it began, so only the folder changes.
        plugins.install(folder, installing, {"intarsia.later": {"pi": "math:pi"}})
    assert theirs.names() == {"pi"}
