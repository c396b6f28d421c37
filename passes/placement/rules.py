"""Defines the pins and denials by which a user says where ops go."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from intarsia.dialects import nn
from intarsia.dialects.base import Op
from intarsia.support.errors import OptionError
from intarsia.support.op_kinds import OP_KINDS
from intarsia.support.suggest import suggestion, warn_of_unknown_kind


def matches(pattern: str, op: Op) -> bool:
    """Checks whether a name or a shell-style pattern fits an op's source name, or its kind in any case."""
    named = bool(op.source) and (pattern == op.source or fnmatchcase(op.source, pattern))
    return named or names_a_kind(pattern, nn.kinds_of(op))


def names_a_kind(pattern: str, kinds: Iterable[str]) -> bool:
    return any(fnmatchcase(kind, pattern.lower().removeprefix("nn.")) for kind in kinds)


@dataclass(frozen=True)
class Pin:
    """Forces the matching ops onto a backend. If two pins match an op, the later one wins."""

    pattern: str
    backend: str

    def require_a_match(self, model: Sequence[Op]) -> None:
        if not any(matches(self.pattern, op) for op in model):
            near = get_close_matches(self.pattern, {op.source for op in model}, n=1)
            hint = suggestion(self.pattern, {*near, *(op.kind for op in model)})
            raise OptionError(f"No op of the optimized model has the name or kind '{self.pattern}'. {hint}")


@dataclass(frozen=True)
class Deny:
    """Keeps ops off a backend, even pinned ones."""

    pattern: str
    backend: str
    origin: str = "a rule"
    """The rule's author, worded to end the clause "it is denied by ..."."""

    def warn_if_misspelt(self, model: Sequence[Op]) -> None:
        """Warns if the pattern matches no op and no known kind. A known kind may be absent, as scripts are shared."""
        if not names_a_kind(self.pattern, OP_KINDS) and not any(matches(self.pattern, op) for op in model):
            warn_of_unknown_kind(self.pattern, self.origin, {op.source for op in model})
