"""The Windows runtime, under wine."""

import platform
import shutil
from pathlib import Path

import pytest
from kit import shipped
from kit.commands import succeed
from kit.graphs import module_of
from kit.needs import needs_program
from kit.signing import needs_openssl
from kit.targets import run

import intarsia
from intarsia.dialects.types import F32, Tensor
from intarsia.runtime import sources
from intarsia.support import llvm

TARGET = "x86_64-windows-gnu"
# Wine runs x86-64 programs only on an x86-64 machine. Elsewhere there is nothing to install, and nothing to test.
__test__ = platform.machine() == "x86_64"
pytestmark = [needs_program("wine", "wine"), needs_openssl]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    succeed("runtime", "--target", TARGET, "--backends", ",".join(sources.c_drivers("windows")), "-o", folder)
    shipped.write_artifacts(folder, TARGET)
    return folder


@pytest.fixture(scope="module")
def wine(request):
    """Wine's own folder is slow to make, so it is kept. The overrides stop it from offering downloads and menus."""
    settings = {
        "WINEPREFIX": str(request.config.cache.mkdir("wine")),
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
        "WINEDEBUG": "-all",
        "LC_ALL": "C.UTF-8",
    }
    return ["env", *(f"{name}={value}" for name, value in settings.items()), "wine"]


@pytest.mark.parametrize("entry", shipped.INPUTS)
def test_the_runner_is_right_on_two_threads(entry, wine, folder):
    shutil.copy(folder / "signed.inta", folder / "模型 é.inta")
    shipped.through_runner([*wine, "bin/intarsia-run.exe", "--threads", 2], entry, folder, "模型 é.inta")


def test_an_artifact_for_linux_is_refused(wine, folder):
    (folder / "linux.inta").write_bytes(shipped.compiled())
    with pytest.raises(AssertionError, match="code is for x86_64, and this machine is x86_64-windows"):
        run(*wine, "bin/intarsia-run.exe", "linux.inta", folder=folder)


def test_an_application_of_the_dll(wine, folder):
    square = module_of(lambda b, x: b.mul(x, x), x=Tensor((1,), F32))
    intarsia.compile(square, target=TARGET, place={"mul": "gpu"}).save(folder / "device.inta")
    (folder / "app.pack").write_bytes(b"pack" + (signed := (folder / "signed.inta").read_bytes()))
    source = Path(__file__).with_name("windows.c")
    llvm.zig(
        "cc",
        "-target",
        TARGET,
        "-Os",
        "-s",
        "-Iinclude",
        source,
        "lib/intarsia.lib",
        "-o",
        "bin/app.exe",
        folder=folder,
    )
    assert run(*wine, "bin/app.exe", 4, len(signed), folder=folder).strip() == shipped.METADATA["version"]
