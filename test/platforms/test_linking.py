"""`intarsia runtime --link`, for places where memory may not be made executable, and Apple's packages."""

import re
import sys

import pytest
from kit import shipped
from kit.commands import invoke, succeed
from kit.graphs import module_of
from kit.targets import run

import intarsia
from intarsia.dialects.types import F32, Tensor
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents
from intarsia.support import llvm

_DENY_EXECUTION = """
import ctypes, os, sys
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
    sys.exit("This test needs Linux 6.3 or later.")
os.execv(sys.argv[1], sys.argv[1:])
"""


def doubling(path, **options):
    intarsia.compile(module_of(lambda b, x: b.add(x, x), x=Tensor((2, 3), F32)), **options).save(path)
    return path


def test_linked_code_runs_where_no_other_can(tmp_path):
    (model := tmp_path / "model.inta").write_bytes(shipped.compiled())
    other = doubling(tmp_path / "other.inta")
    assert "fits" in succeed("runtime", "--link", model, "--check", model, "-o", tmp_path)
    runner = [sys.executable, "-S", "-c", _DENY_EXECUTION, tmp_path / "bin" / "intarsia-run"]
    for entry in shipped.INPUTS:
        shipped.through_runner(runner, entry, tmp_path, model)
    with pytest.raises(AssertionError, match=r"not linked in.*intarsia runtime --link"):
        run(*runner, other)
    assert "not linked in" in invoke("runtime", "--check", other, "--build", tmp_path).output


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--target aarch64-ios", "Give each artifact to --link"),
        ("--target riscv64 --link MODEL", "Compile with --target riscv64-linux-gnu"),
        ("--target thumb --link MODEL", "Leave out --link"),
        ("--target x86_64-windows-gnu --backends dsp", "cannot run on x86_64-windows-gnu"),
        ("--target web --java", "There is no Java"),
    ],
)
def test_a_build_that_could_not_work_is_refused(arguments, complaint, tmp_path):
    model = doubling(tmp_path / "model.inta", target="aarch64")
    words = [model if word == "MODEL" else word for word in arguments.split()]
    assert complaint in invoke("runtime", *words, "-o", tmp_path / "runtime").output
    assert not (tmp_path / "runtime").exists()


def test_the_swift_packages_c_compiles_for_ios(tmp_path):
    """There are no iOS headers here, so those of macOS stand in."""
    model = doubling(tmp_path / "model.inta", target="aarch64-ios")
    succeed("runtime", "--target", "aarch64-ios", "--backends", "remote", "--link", model, "-o", tmp_path)
    macros = re.findall(r'\.define\("(\w+)", to: "(.*?)"\)', (tmp_path / "Package.swift").read_text())
    assert dict(macros) == {"INTA_DRIVERS": "DRIVER(remote)", "INTA_LINKED": "1"}
    flags = ["-target", "arm64-apple-ios14", f"-isystem{llvm.LIBC_HEADERS / 'any-darwin-any'}", "-Werror"]
    flags += [*sources.FLAGS, "-O0", *(f"-D{name}={value}" for name, value in macros)]
    units = [path for path in (tmp_path / "src").rglob("*.c") if path.parent.name != "runner"]
    llvm.clang(*flags, "-c", *units, folder=tmp_path)
    (image,) = (bytes(blob.data) for blob in Contents(model).blobs())
    assert image in (tmp_path / "linked.o").read_bytes()

    header = (tmp_path / "include" / "intarsia.h").read_text()
    swift = "".join(path.read_text() for path in (tmp_path / "swift").iterdir())
    assert not {name for name in re.findall(r"\b(?:inta|INTA)_\w+", swift) if not re.search(rf"\b{name}\b", header)}
