"""Builds the runtime's extension; pyproject.toml has the rest."""

import os
import runpy

import numpy
from setuptools import Extension, setup

sources = runpy.run_path("src/intarsia/runtime/sources.py")

setup(
    ext_modules=[
        Extension(
            "intarsia.runtime._native",
            sources=[os.path.relpath(path) for path in sources["extension_sources"]()],
            depends=[os.path.relpath(path) for path in sources["headers"]()],
            include_dirs=[numpy.get_include(), os.path.relpath(sources["INCLUDE"])],
            define_macros=[("Py_LIMITED_API", "0x030B0000"), sources["drivers_macro"](sources["c_drivers"]())],
            extra_compile_args=[*sources["FLAGS"], "-g0"],
            libraries=list(sources["POSIX_LIBRARIES"]),
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
