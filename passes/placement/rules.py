"""What a user says about where ops go."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase

from intarsia.dialects.base import Op


def matches(pattern: str, op: Op) -> bool:
    """Whether a name or a shell-style pattern fits an op's source name, or its kind in any case."""
    named = bool(op.source) and (pattern == op.source or fnmatchcase(op.source, pattern))
    return named or fnmatchcase(op.kind, pattern.lower().removeprefix("nn."))


@dataclass(frozen=True)
class Pin:
    """Puts ops on a backend. Of two pins that fit an op, the later wins."""

    pattern: str
    backend: str


@dataclass(frozen=True)
class Deny:
    """Keeps ops off a backend, even pinned ones."""

    pattern: str
    backend: str
    origin: str = "a rule"
    """Who says so: it ends the clause "it is denied by ..."."""
