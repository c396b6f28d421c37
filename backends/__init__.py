"""One module for each backend, whose `BACKEND` is its class. Other packages add `intarsia.backends` entry points."""

from __future__ import annotations

import dataclasses
import pkgutil
import typing
from collections.abc import Mapping, Sequence
from importlib import import_module, metadata
from typing import Any, Protocol, runtime_checkable

from intarsia.codegen.artifact import Entry
from intarsia.codegen.source import Tables
from intarsia.dialects.base import Function
from intarsia.passes.backend import Backend
from intarsia.support.errors import OptionError
from intarsia.support.settings import converted
from intarsia.support.suggest import suggestion

ENTRY_POINTS = "intarsia.backends"


@runtime_checkable
class Serializer(Protocol):
    """The last step of a backend, which the passes know nothing of."""

    def serialize(self, regions: Sequence[Function], tables: Tables) -> Sequence[Entry]:
        """An entry for each of one plan's lowered and planned regions, in their order. They may share a blob."""


def names() -> list[str]:
    return sorted(_built_in() | metadata.entry_points(group=ENTRY_POINTS).names)


def find(name: str) -> type[Backend]:
    if name in _built_in():
        found = import_module(f"{__name__}.{name}").BACKEND
    elif entries := metadata.entry_points(group=ENTRY_POINTS, name=name):
        try:
            found = next(iter(entries)).load()
        except (ImportError, AttributeError) as error:
            raise OptionError(f"Cannot load backend '{name}': {error}. Reinstall the package that has it.") from error
    else:
        raise OptionError(f"There is no backend '{name}'. {suggestion(name, names())}")
    if not (isinstance(found, type) and issubclass(found, Backend) and issubclass(found, Serializer)):
        raise OptionError(f"'{name}' is not a Backend with a `serialize` method. Mend its package's entry point.")
    return found


def configure(backend: str | Backend, options: Mapping[str, object], target: object) -> Backend:
    """A backend with these options, which may be text as it was typed."""
    kind = find(backend) if isinstance(backend, str) else type(backend)
    fields = {field.name for field in dataclasses.fields(kind)}
    settings: dict[str, Any] = {"target": target} if "target" in fields else {}
    for key, value in options.items():
        if key not in fields - {"target"}:
            raise OptionError(f"Backend {kind.name} has no option '{key}'. {suggestion(key, fields - {'target'})}")
        settings[key] = converted(f"{kind.name}.{key}", value, typing.get_type_hints(kind)[key])
    return kind(**settings) if isinstance(backend, str) else dataclasses.replace(backend, **settings)


def _built_in() -> set[str]:
    return {module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")}
