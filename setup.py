"""Builds the runtime's extension; pyproject.toml has the rest.

The system's C compiler builds it, except on Windows, whose compiler lacks GNU C, and for a wheel that is to run on
other machines. There zig does. .ci/build-wheels sets these for such a wheel:

    INTARSIA_WHEEL_TARGET    one of WHEEL_TAGS
    INTARSIA_WHEEL_PYTHON    a folder that holds that machine's Python and NumPy, if it is not of this machine's kind
"""

import os
import runpy
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sources = runpy.run_path("src/intarsia/runtime/sources.py")

_GLIBC, _MACOS = (sources[name].replace(".", "_") for name in ("OLDEST_GLIBC", "OLDEST_MACOS"))
WHEEL_TAGS = {
    "x86_64-linux-gnu": f"manylinux_{_GLIBC}_x86_64",
    "aarch64-linux-gnu": f"manylinux_{_GLIBC}_aarch64",
    "x86_64-macos": f"macosx_{_MACOS}_x86_64",
    "aarch64-macos": f"macosx_{_MACOS}_arm64",
    "x86_64-windows-gnu": "win_amd64",
    "aarch64-windows-gnu": "win_arm64",
}
THIS_WINDOWS = {"win-amd64": "x86_64-windows-gnu", "win-arm64": "aarch64-windows-gnu"}.get(sysconfig.get_platform())
TARGET = os.environ.get("INTARSIA_WHEEL_TARGET") or THIS_WINDOWS
SYSTEM = TARGET.split("-")[1] if TARGET else sources["HOST_SYSTEM"]


def python_folders() -> tuple[list[Path], Path]:
    """Returns the folders of the target's Python and NumPy headers, and the one where its Python is installed."""
    if not (prefix := os.environ.get("INTARSIA_WHEEL_PYTHON")):
        return [Path(sysconfig.get_path("include")), Path(numpy.get_include())], Path(sys.base_prefix)
    python, numpy_config = (next(Path(prefix).rglob(name)) for name in ("Python.h", "numpyconfig.h"))
    return [python.parent, numpy_config.parents[1]], Path(prefix)


class BuildWithZig(build_ext):
    def get_ext_filename(self, name: str) -> str:
        return str(Path(*name.split("."))) + (".pyd" if SYSTEM == "windows" else ".abi3.so")

    def build_extensions(self) -> None:
        (extension,), (includes, prefix) = self.extensions, python_folders()
        (output := Path(self.get_ext_fullpath(extension.name))).parent.mkdir(parents=True, exist_ok=True)
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        libraries = {
            "linux": [],
            "macos": ["-undefined", "dynamic_lookup"],
            "windows": [str(prefix / "libs" / "python3.lib"), f"-Wl,--out-implib,{self.build_temp}/unused.lib"],
        }[SYSTEM]
        command = [sys.executable, "-m", "ziglang", "cc", "-target", sources["zig_target"](TARGET), "-shared", "-s"]
        command += [*extension.extra_compile_args, *(f"-D{name}={value}" for name, value in extension.define_macros)]
        command += [f"-I{sources['INCLUDE']}", *(word for folder in includes for word in ("-isystem", str(folder)))]
        self.spawn([*command, *extension.sources, *libraries, "-o", str(output)])


setup(
    ext_modules=[
        Extension(
            "intarsia.runtime._native",
            sources=[os.path.relpath(path) for path in sources["extension_sources"](SYSTEM)],
            depends=[os.path.relpath(path) for path in sources["headers"]()],
            include_dirs=[numpy.get_include(), os.path.relpath(sources["INCLUDE"])],
            define_macros=[("Py_LIMITED_API", "0x030B0000"), sources["drivers_macro"](sources["c_drivers"](SYSTEM))],
            extra_compile_args=[*sources["FLAGS"], "-g0"],
            libraries=list(sources["POSIX_LIBRARIES"]),
            py_limited_api=True,
        )
    ],
    setup_requires=["ziglang>=0.17,<0.18"] if TARGET else [],
    cmdclass={"build_ext": BuildWithZig} if TARGET else {},
    options={"bdist_wheel": {"py_limited_api": "cp311", **({"plat_name": WHEEL_TAGS[TARGET]} if TARGET else {})}},
)
