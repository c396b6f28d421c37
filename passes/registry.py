"""Finds passes by name.

Ours need no registering: any `Pass` with a `name` under `passes/` or `lowering/` is found, at the cost of one import
if its module is named after it. Another package lists its passes as `intarsia.passes` entry points.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata

from intarsia.passes.base import Pass
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion

ENTRY_POINTS = "intarsia.passes"
PACKAGES = ("intarsia.passes", "intarsia.lowering")


@dataclass(frozen=True)
class Registry:
    extra: tuple[type[Pass], ...] = ()
    """The caller's own passes, which come before all others."""
    modules: tuple[str, ...] = ()
    """Further modules of ours to look in."""

    def find(self, name: str) -> type[Pass]:
        for candidate in self._candidates(name):
            if candidate.name == name:
                return candidate
        if entries := metadata.entry_points(group=ENTRY_POINTS, name=name):
            return _load(next(iter(entries)))
        raise OptionError(f"There is no pass '{name}'. {suggestion(name, self.names())}")

    def names(self) -> list[str]:
        ours = {candidate.name for candidate in self._candidates()}
        return sorted(ours | metadata.entry_points(group=ENTRY_POINTS).names)

    def _candidates(self, name: str = "") -> Iterator[type[Pass]]:
        yield from self.extra
        ending = "." + name.replace("-", "_")
        for module in sorted((*_our_modules(), *self.modules), key=lambda module: not module.endswith(ending)):
            for member in vars(import_module(module)).values():
                if isinstance(member, type) and issubclass(member, Pass) and "name" in vars(member):
                    yield member


@cache
def _our_modules() -> tuple[str, ...]:
    walks = (pkgutil.walk_packages(import_module(package).__path__, f"{package}.") for package in PACKAGES)
    return tuple(module.name for walk in walks for module in walk)


def _load(entry: metadata.EntryPoint) -> type[Pass]:
    try:
        loaded = entry.load()
    except (ImportError, AttributeError) as error:
        raise OptionError(f"Cannot load pass '{entry.name}': {error}. Reinstall the package that has it.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Pass)):
        raise OptionError(f"{entry.value} is not a Pass. Mend the entry point '{entry.name}' of its package.")
    return loaded
