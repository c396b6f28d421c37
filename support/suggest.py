"""The remedy for a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with them all if none is near."""
    names = sorted(valid)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from {', '.join(names)}." if names else "Leave it out."
