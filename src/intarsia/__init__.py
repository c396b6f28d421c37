"""Intarsia compiles a trained model into one file that runs it across the processors of a device."""

import importlib
from typing import TYPE_CHECKING

from intarsia.support.errors import Error

if TYPE_CHECKING:
    from intarsia.runtime.session import Session, load

__all__ = ["Error", "Session", "load"]

# Imported on first use, so that running a model never loads the compiler.
_HOMES = {"Session": "runtime.session", "load": "runtime.session"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"intarsia.{_HOMES[name]}"), name)
