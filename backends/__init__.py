"""One module for each backend, whose `BACKEND` is its class. `passes/backend_registry.py` finds them by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from intarsia.codegen.artifact import Entry
from intarsia.codegen.tables import Tables
from intarsia.dialects.base import Function


@runtime_checkable
class Serializer(Protocol):
    """The last step of a backend, which the passes know nothing of."""

    def serialize(self, regions: Sequence[Function], tables: Tables) -> Sequence[Entry]:
        """An entry for each of one plan's lowered and planned regions, in their order. They may share a blob."""
