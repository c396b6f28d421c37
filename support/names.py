"""Formats a model's names for messages."""

from collections.abc import Iterable, Sequence

ALIAS_PREFIX = "signature/"
"""The metadata key `signature/ENTRY/input/ALIAS` holds the name of an input, and likewise for an output."""


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def shortened(name: str, length: int = 64) -> str:
    """Shortens a name, since a converter may join the names of all that it fused. The report's JSON keeps it whole."""
    return name if len(name) <= length else f"{name[: length - 3]}..."


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some(items: Sequence[str], limit: int | None) -> str:
    """Lists the first items, and counts the others."""
    shown = items[:limit]
    return ", ".join(shown) + (f" and {len(items) - len(shown)} more" if len(shown) < len(items) else "")
