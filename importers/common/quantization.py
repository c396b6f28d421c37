"""Helpers for formats that pass scales beside plain integers, whereas `nn` keeps scales in the type."""

from __future__ import annotations

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Quant


def retyped(b: nn.Builder, x: Value, quant: Quant) -> Value:
    """Gives plain integers a quantized type. If a cast made them plain, it is bypassed so that patterns match."""
    dtype = tensor(x).dtype
    if isinstance(x.owner, nn.Cast) and tensor(x.owner.x).dtype == dtype:
        x = x.owner.x
    return b.cast(x, dtype, quant)
