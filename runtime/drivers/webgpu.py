"""Finds the implementation of webgpu.h that the `wgpu` package ships, for the C driver to load."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def default_options() -> dict[str, str]:
    """The package is not imported, since that takes longer than most models take to load."""
    package = find_spec("wgpu")
    found = Path(package.origin).parent.glob("resources/*wgpu_native-release.*") if package and package.origin else ()
    return dict(zip(["webgpu.library"], map(str, found)))
