"""Finds passes by name.

Ours need no registering: any `Pass` with a `name` under `passes/` or `lowering/` is found, at the cost of one import
if its module is named after it. Another package lists its passes as `intarsia.passes` entry points.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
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
        for package in PACKAGES:
            modules = [module.name for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}.")]
            for module in sorted(modules, key=lambda module: not module.endswith("." + name.replace("-", "_"))):
                for member in vars(import_module(module)).values():
                    if isinstance(member, type) and issubclass(member, Pass) and "name" in vars(member):
                        yield member


def _load(entry: metadata.EntryPoint) -> type[Pass]:
    try:
        loaded = entry.load()
    except (ImportError, AttributeError) as error:
        raise OptionError(f"Cannot load pass '{entry.name}': {error}. Reinstall the package that has it.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Pass)):
        raise OptionError(f"{entry.value} is not a Pass. Mend the entry point '{entry.name}' of its package.")
    return loaded
