"""The C library as an application builds it, with the examples of docs/runtime.md."""

import platform
import re
import subprocess

import pytest
from kit.artifacts import TESTS, X, Y, call, offloaded, plan, serialized

from intarsia.runtime import sources
from intarsia.runtime.hal import LibraryDriver
from intarsia.runtime.session import load
from intarsia.support.errors import LoadError

MANUAL = TESTS.parents[1] / "docs" / "runtime.md"


def example(language, containing):
    [text] = [code for code in re.findall(f"```{language}\n(.*?)```", MANUAL.read_text(), re.S) if containing in code]
    return text


def cc(*arguments, text=None):
    command = ["cc", *sources.FLAGS, "-Werror", "-fPIC", "-I", sources.INCLUDE, *arguments]
    subprocess.run(command, input=text, text=True, check=True)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libintarsia.so"
    cc("-shared", *sources.c_sources(), "-o", path, "-lpthread")
    return path


def test_the_core_with_the_cpu_driver_is_under_40_kb(library):
    sections = dict(re.findall(r"^(\.\S+) +(\d+)", subprocess.check_output(["size", "-A", library], text=True), re.M))
    print(sections[".text"], "bytes of code and", sections[".rodata"], "of constants on", platform.machine())
    assert int(sections[".text"]) + int(sections[".rodata"]) < 40_000


def test_the_c_example(library, tmp_path):
    (tmp_path / "model.inta").write_bytes(serialized(plan([call("scale", [X], [Y])])))
    cc("-xc", "-", "-xnone", library, "-o", tmp_path / "app", text=example("c", "int main"))
    assert subprocess.check_output([tmp_path / "app"], cwd=tmp_path) == b"4\n7\n10\n"


def test_the_example_drivers(tmp_path):
    artifact, path = serialized(plan(offloaded("echo"))), tmp_path / "libecho.so"
    cc("-shared", "-Wno-unused-parameter", "-xc", "-", "-o", path, text=example("c", "inta_echo_driver"))
    python = {}
    exec(example("python", "class Echo"), python)
    for driver in (LibraryDriver("echo", path), python["Echo"]()):
        assert load(artifact, fallback=False, drivers=[driver]).run({"x": [5, 6]})["y"].tolist() == [5, 6]
    with pytest.raises(LoadError, match="inta_other_driver"):
        LibraryDriver("other", path)
