"""A model's names, as messages show them."""

from collections.abc import Iterable


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def shortened(name: str, length: int = 64) -> str:
    """A converter may join the names of all that it fused. The report's JSON has the whole."""
    return name if len(name) <= length else f"{name[: length - 3]}..."
