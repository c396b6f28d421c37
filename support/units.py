"""Parses and formats sizes and times, as people type and read them."""

import re
from collections.abc import Mapping

from intarsia.support.errors import OptionError

_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}
_JOULES = {"uj": 1e-6, "µj": 1e-6, "μj": 1e-6, "mj": 1e-3, "j": 1.0}


def parse_bytes(size: str | int) -> int:
    """Parses a number of bytes, or text such as `48KiB` or `1.5 MB`."""
    return round(_parse(str(size), _BYTES, "a size. Write it as 48KiB, 2MB or a number of bytes"))


def parse_seconds(time: str | float) -> float:
    """Parses a number of seconds, or text such as `20ms`."""
    return _parse(time, _SECONDS, "a time. Write it as 500us, 20ms or 1.5s") if isinstance(time, str) else time


def parse_joules(energy: str) -> float:
    return _parse(energy, _JOULES, "an energy. Write it as 500uJ, 20mJ or 1.5J")


def _parse(text: str, units: Mapping[str, float], expected: str) -> float:
    parts = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)\s*(\w*)", text.strip().lower())
    if not parts or parts[2] not in units:
        raise OptionError(f"'{text}' is not {expected}.")
    return float(parts[1]) * units[parts[2]]


def bytes_text(size: float) -> str:
    return _text(size, 1024, ("B", "KiB", "MiB", "GiB"))


def time_text(microseconds: float) -> str:
    return _text(microseconds, 1000, ("us", "ms", "s"))


def energy_text(microjoules: float) -> str:
    return _text(microjoules, 1000, ("uJ", "mJ", "J"))


def count_text(count: float) -> str:
    return _text(count, 1000, ("", "k", "M", "G")).strip()


def _text(amount: float, step: int, units: tuple[str, ...]) -> str:
    while amount >= step and len(units) > 1:
        amount, units = amount / step, units[1:]
    return f"{round(amount, 3):{'.0f' if amount >= 100 else '.3g'}} {units[0]}"
