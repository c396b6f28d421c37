"""Suggests the remedy for a misspelt name."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

from intarsia.support.op_kinds import OP_KINDS


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Returns a sentence with the nearest valid name, or with them all if none is near."""
    names = sorted(valid)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from {', '.join(names)}." if names else "Leave it out."


def warn_of_unknown_kind(pattern: str, origin: str, node_names: Iterable[str] = ()) -> None:
    """Warns that a pattern names no op. It is not an error, so that stored scripts and denylists still open."""
    hint = suggestion(pattern.lower(), {*OP_KINDS, *get_close_matches(pattern, node_names, n=1)})
    logging.getLogger("intarsia").warning(f"No op is called '{pattern}', so {origin} denies nothing. {hint}")
