"""Finds passes by name.

Ours need no registering: any `Pass` with a `name` under `passes/` or `lowering/` is found, at the cost of one import
if its module is named after it. Another package lists its passes as `intarsia.passes` entry points.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from intarsia.passes.base import Pass
from intarsia.support.errors import OptionError
from intarsia.support.plugins import Plugins
from intarsia.support.suggest import suggestion

PLUGINS = Plugins("intarsia.passes", "pass '{}'")
PACKAGES = ("intarsia.passes", "intarsia.lowering")


@dataclass(frozen=True)
class Registry:
    extra: tuple[type[Pass], ...] = ()
    """The caller's own passes, which come before all others."""

    def find(self, name: str) -> type[Pass]:
        for candidate in self._candidates(name):
            if candidate.name == name:
                return candidate
        if (loaded := PLUGINS.load(name)) is None:
            raise OptionError(f"There is no pass '{name}'. {suggestion(name, self.names())}")
        if not (isinstance(loaded, type) and issubclass(loaded, Pass)):
            raise OptionError(f"{loaded!r} is not a Pass. Point the entry point '{name}' at a subclass of Pass.")
        return loaded

    def names(self) -> list[str]:
        ours = {candidate.name for candidate in self._candidates()}
        return sorted(ours | PLUGINS.names())

    def _candidates(self, name: str = "") -> Iterator[type[Pass]]:
        yield from self.extra
        ending = "." + name.replace("-", "_")
        for module in sorted(_our_modules(), key=lambda module: not module.endswith(ending)):
            for member in vars(import_module(module)).values():
                if isinstance(member, type) and issubclass(member, Pass) and "name" in vars(member):
                    yield member


@cache
def _our_modules() -> tuple[str, ...]:
    walks = (pkgutil.walk_packages(import_module(package).__path__, f"{package}.") for package in PACKAGES)
    return tuple(module.name for walk in walks for module in walk)
