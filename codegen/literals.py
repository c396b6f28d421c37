"""Spells element types and numbers in C."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from intarsia.dialects.types import BOOL, F16, F32, F64, DType

_NAMED_TYPES: Mapping[DType, str] = {BOOL: "uint8_t", F16: "inta_half", F32: "float", F64: "double"}


def c_type(dtype: DType) -> str:
    """Returns the C type in which an element is stored. `inta_half` holds the bits of a float16."""
    return _NAMED_TYPES.get(dtype) or f"{dtype.name}_t"


def c_literal(number: float, dtype: DType) -> str:
    """Returns a C literal for exactly this value of `dtype`. A float16 is written as the float that equals it."""
    if dtype.kind != "f":
        whole, wide = int(number), dtype.itemsize == 8
        if dtype.kind == "i" and whole == np.iinfo(dtype).min:
            return f"INT{8 * dtype.itemsize}_MIN"
        text = f"{dtype.name.upper()}_C({whole})" if wide else f"{whole}u" if dtype == np.uint32 else str(whole)
    else:
        with np.errstate(over="ignore"):
            exact = float(dtype.type(number))
        if math.isfinite(exact):
            text = repr(exact) if dtype == F64 else f"{np.float32(exact)!s}f"
        else:
            text = "INTA_NAN" if math.isnan(exact) else "INTA_INF" if exact > 0 else "-INTA_INF"
            text = f"((double){text})" if dtype == F64 else text
    return f"({text})" if text.startswith("-") else text
