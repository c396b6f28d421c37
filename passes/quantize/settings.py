"""Holds what a user can choose about post-training quantization."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

Ranges: TypeAlias = Literal["least-error", "min-max", "percentile"]
Boundary: TypeAlias = Literal["float", "int8", "uint8"]


@dataclass(frozen=True)
class Settings:
    ranges: Ranges = "least-error"
    percentile: float = 99.99
    keep_float: tuple[str, ...] = ()
    """The patterns of op names or kinds that stay in float."""
    keep_worst: int = 0
    io: Boundary = "float"
