"""Each backend is one module, which names its class `BACKEND`. `passes/backend_registry.py` finds them by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from intarsia.codegen.artifact import Entry
from intarsia.codegen.tables import Tables
from intarsia.dialects.base import Function


@runtime_checkable
class Serializer(Protocol):
    """Turns a backend's regions into bytes. It runs after the passes, which do not depend on it."""

    def serialize(self, regions: Sequence[Function], tables: Tables) -> Sequence[Entry]:
        """Returns an entry for each of a plan's lowered and planned regions, in order. Entries may share a blob."""
