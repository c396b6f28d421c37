"""Intarsia compiles a trained model into one file that runs it across the processors of a device."""

from importlib import import_module
from typing import TYPE_CHECKING

from intarsia.support.errors import Error

if TYPE_CHECKING:
    from intarsia.importers.custom import Operator
    from intarsia.passes.placement.custom import Candidate
    from intarsia.passes.base import Pass
    from intarsia.passes.pipeline import Pipeline
    from intarsia.runtime.session import Session, load
    from intarsia.tools.driver.phases import compile
    from intarsia.tools.driver.jit import jit
    from intarsia.tools.profiling.measurement import measure
    from intarsia.tools.driver.results import Artifact
    from intarsia.tools.verification import verify

__all__ = ["Artifact", "Candidate", "Error", "Operator", "Pass", "Pipeline", "Session", "compile", "jit", "load", "measure", "verify"]

# Each name is imported when it is first used, so that running a model never loads the compiler.
_HOMES = {
    "Artifact": "tools.driver.results",
    "Candidate": "passes.placement.custom",
    "Operator": "importers.custom",
    "Pass": "passes.base",
    "Pipeline": "passes.pipeline",
    "Session": "runtime.session",
    "compile": "tools.driver.phases",
    "jit": "tools.driver.jit",
    "load": "runtime.session",
    "measure": "tools.profiling.measurement",
    "verify": "tools.verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'intarsia' has no attribute '{name}'")
        return getattr(import_module(f"intarsia.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
