"""`intarsia runtime`. test_targets.py runs its runners."""

import platform

import numpy as np
import pytest
from click.testing import CliRunner
from kit.graphs import module_of
from kit.needs import needs_program
from kit.targets import run, through_runner

import intarsia
from intarsia.dialects.types import F32, Tensor
from intarsia.tools.cli import main
from intarsia.tools.runtime_package.manifest import FILE_NAME, Manifest


def doubling(**options):
    return intarsia.compile(module_of(lambda b, x: b.add(x, x), x=Tensor((2, 3), F32)), **options)


@needs_program("cmake", "cmake")
def test_cmake_builds_a_package_of_sources(tmp_path):
    """Android's is built by the application's toolchain, for which this machine's stands in."""
    arguments = ["runtime", "--target", f"{platform.machine()}-linux-android", "-o", str(tmp_path / "package")]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    project = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nfind_package(Intarsia REQUIRED)\n"
    (tmp_path / "CMakeLists.txt").write_text(project)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'package'}", folder=tmp_path)
    run("cmake", "--build", "build", "--target", "intarsia-run", folder=tmp_path)
    assert "aligned_alloc" not in run("nm", "-Du", tmp_path / "build" / "intarsia-run")  # API 24 lacks it.
    runner, x = [tmp_path / "build" / "intarsia-run"], np.arange(6, dtype=F32).reshape(2, 3)
    assert through_runner(runner, doubling(), [x], 1, tmp_path)[0].tolist() == (2 * x).tolist()
    for wrong, complaint in ((x.astype(np.int32), "must hold float32"), (x.reshape(3, 2), "shape")):
        with pytest.raises(AssertionError, match=complaint):
            through_runner(runner, doubling(), [wrong], 1, tmp_path)


@pytest.mark.parametrize(
    ("options", "build", "verdict"),
    [
        ({"target": "aarch64"}, "aarch64-linux-gnu", "fits the runtime"),
        ({"target": "aarch64", "cpu": "cortex-a76"}, "aarch64-linux-gnu", "needs dotprod"),
        ({"target": "aarch64", "cpu": "cortex-a76,cortex-a53"}, "aarch64-linux-gnu", "fits the runtime"),
        ({"target": "riscv64"}, "aarch64-linux-gnu", "code is for riscv64"),
        ({"target": "aarch64", "place": {"add": "gpu"}}, "aarch64-linux-gnu", "needs the driver gpu"),
        ({"target": "wasm32", "cpu": "mvp"}, "wasm32-wasi", "not linked in"),
    ],
)
def test_checking_an_artifact_against_a_build(options, build, verdict, tmp_path):
    (tmp_path / FILE_NAME).write_text(Manifest(build, ["neon"], ["cpu"], []).text())
    doubling(**options).save(tmp_path / "model.inta")
    result = CliRunner().invoke(main, ["runtime", "--check", str(tmp_path / "model.inta"), "--build", str(tmp_path)])
    assert verdict in result.output
    assert result.exit_code == (verdict != "fits the runtime")
