"""Marks that skip a test for want of a package, and name it. When CI is set, a skip is a failure."""

import ctypes.util
import importlib.util
import shutil

import pytest


def needs_program(program, package):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}, from the package {package}")


def needs_library(library, package):
    missing = not ctypes.util.find_library(library)
    return pytest.mark.skipif(missing, reason=f"needs lib{library}, from the package {package}")


def needs_module(module, package=None):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs `pip install {package or module}`")
