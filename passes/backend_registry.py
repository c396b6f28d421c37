"""Finds backends by name, and sets their options.

Each of ours is a module of `backends/`. Another package lists its own as `intarsia.backends` entry points.
"""

from __future__ import annotations

import dataclasses
import pkgutil
import typing
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from intarsia.dialects.target import Target
from intarsia.passes.backend import Backend
from intarsia.support.errors import OptionError
from intarsia.support.plugins import Plugins
from intarsia.support.settings import converted
from intarsia.support.suggest import suggestion

PACKAGE = "intarsia.backends"
PLUGINS = Plugins(PACKAGE, "backend '{}'")


def names() -> list[str]:
    return sorted(_built_in() | PLUGINS.names())


def find(name: str) -> type[Backend]:
    found = import_module(f"{PACKAGE}.{name}").BACKEND if name in _built_in() else PLUGINS.load(name)
    if found is None:
        raise OptionError(f"There is no backend '{name}'. {suggestion(name, names())}")
    if not (isinstance(found, type) and issubclass(found, Backend) and hasattr(found, "serialize")):
        raise OptionError(f"'{name}' is not a Backend with a `serialize` method. Point its entry point at one.")
    return found


def configure(backend: str | Backend, options: Mapping[str, object], target: Target | None) -> Backend:
    """Makes a backend with these options, which may be text as it was typed. With no target, it keeps its default."""
    kind = find(backend) if isinstance(backend, str) else type(backend)
    fields = {field.name for field in dataclasses.fields(kind)}
    settings: dict[str, Any] = {"target": target} if target and "target" in fields else {}
    for key, value in options.items():
        if key not in fields - {"target"}:
            raise OptionError(f"Backend {kind.name} has no option '{key}'. {suggestion(key, fields - {'target'})}")
        settings[key] = converted(f"{kind.name}.{key}", value, typing.get_type_hints(kind)[key])
    if settings.get("keep_tensors") and not (kind.keep_tensors or getattr(backend, "keep_tensors", False)):
        # Only a backend's author knows whether its device leaves a tensor alone between two regions.
        raise OptionError(f"Backend {kind.name} cannot keep tensors on a device. Leave out {kind.name}.keep_tensors.")
    return kind(**settings) if isinstance(backend, str) else dataclasses.replace(backend, **settings)


def _built_in() -> set[str]:
    modules = pkgutil.iter_modules(import_module(PACKAGE).__path__)
    return {module.name for module in modules if not module.name.startswith("_")}
