"""Defines the kinds by which a user's rules name an op. A kind covers the quantized forms of its op too."""

from __future__ import annotations

from intarsia.dialects.base import Op, Tag, Value

STANDS_FOR = Tag[tuple[str, ...]]("stands_for")
"""The kinds of the ops that this one replaced, as a table replaces a sigmoid."""


def kinds_of(op: Op) -> set[str]:
    return {op.kind, op.kind.removeprefix("fixed_"), *(STANDS_FOR.get(op) or ())}


def standing_for(value: Value, *kinds: str) -> Value:
    """Marks the op that computes `value`, so that a rule about any of these kinds applies to it."""
    if isinstance(op := value.owner, Op) and op.operands and (new := set(kinds) - kinds_of(op)):
        STANDS_FOR.set(op, tuple(sorted({*new, *(STANDS_FOR.get(op) or ())})))
    return value
