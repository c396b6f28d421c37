"""Files of version 1, which every later release must open. Never regenerate or edit them.

The artifacts are model.onnx on board.toml, with `dense` on the gpu and `softmax` on portable kernels. answer.npz has an
input and ONNX Runtime's output. test/runtime/version1.inta has every kind of step, and test/pipeline/version1.pipeline
every statement.
"""

import json
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from kit.browser import needs_chromium, visit
from kit.commands import succeed
from kit.needs import needs_library

import intarsia
from intarsia.tools.driver import tuning

FILES = Path(__file__).with_name("version1")
ARCHITECTURES = ("x86_64", "aarch64")
HERE = platform.machine().replace("arm64", "aarch64")


@pytest.mark.parametrize("denied", ["gpu", pytest.param("dsp", marks=needs_library("OpenCL", "ocl-icd-libopencl1"))])
def test_the_artifact_gives_its_answer_with_and_without_its_device(tmp_path, denied):
    (tmp_path / "denylist").write_text(denied)
    with (
        np.load(FILES / "answer.npz") as answer,
        intarsia.load(FILES / f"{HERE}.inta", denylist=tmp_path / "denylist") as session,
    ):
        np.testing.assert_allclose(session.run({"x": answer["x"]})["y"], answer["y"], rtol=1e-4)
        assert len(session.last_run.fallbacks) == (denied == "gpu")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_its_report_is_read_on_any_machine(architecture):
    assert "pinned to portable" in succeed("inspect", FILES / f"{architecture}.inta", "--all")
    assert json.loads(succeed("inspect", FILES / f"{architecture}.inta", "--json"))["macs"] == 8 * 8 * 8 * 27 + 8 * 10


@needs_chromium
def test_its_report_makes_a_page(tmp_path):
    succeed("inspect", FILES / f"{HERE}.inta", "--html", tmp_path / "m.html", "--measure")
    seen = visit(tmp_path / "m.html", 'seen.backends = texts("#regions td:nth-child(2)");')
    assert seen["backends"] == ["cpu", "gpu", "portable"]


def test_the_system_file_describes_its_board():
    artifact = intarsia.compile(FILES / "model.onnx", system=FILES / "board.toml", place={"dense": "gpu"})
    (region,) = (region for region in artifact.report()["regions"] if region["backend"] == "gpu")
    assert artifact.report()["system"] == "board" and 300 + 2 * 20 < region["latency_us"] < 400


def test_the_tuning_file_is_read_and_its_entries_are_kept(tmp_path):
    stored = json.loads((FILES / "tuning.json").read_text())["schedules"]
    path = shutil.copy(FILES / "tuning.json", tmp_path)
    elsewhere = next(each for each in ARCHITECTURES if each != HERE)  # so that nothing is measured
    intarsia.compile(FILES / "model.onnx", tune=path, target=f"{elsewhere}-linux-gnu", emit="lower")
    assert tuning._read(Path(path)).schedules == stored != {}
