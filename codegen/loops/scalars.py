"""C expressions on single numbers. Whatever C leaves undefined is done by a function of scalars.h."""

from __future__ import annotations

from collections.abc import Mapping

from intarsia.codegen.literals import c_type
from intarsia.dialects.types import BOOL, DTYPE_NAMES, F16, F32, F64, DType

_FLOAT_OPERATORS: Mapping[str, str] = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def computed(dtype: DType) -> DType:
    """Returns the type in which elements are held between a load and a store."""
    return F32 if dtype == F16 else dtype


def held(dtype: DType) -> str:
    return c_type(computed(dtype))


def call(function: str, dtype: DType, *arguments: str) -> str:
    """Returns a call to a function of scalars.h or elementary.h. Most are named after the op that they compute."""
    if dtype.kind == "f" and function in _FLOAT_OPERATORS:
        return f"({f' {_FLOAT_OPERATORS[function]} '.join(arguments)})"
    return f"inta_{function}_{DTYPE_NAMES[computed(dtype)]}({', '.join(arguments)})"


def rounded(text: str, dtype: DType) -> str:
    """Rounds a float expression to the precision of `dtype`."""
    return f"inta_from_half(inta_to_half({text}))" if dtype == F16 else text


def convert(text: str, source: DType, target: DType) -> str:
    """Converts an expression between types, as `nn.cast` does."""
    if source == target:
        return text
    if target == BOOL:
        return f"({text} != 0)"
    if source.kind == "f" and target.kind != "f":
        return call(f"saturate_{DTYPE_NAMES[target]}", source, text)
    if (source, target) == (F64, F16):
        return f"inta_from_half(inta_double_to_half({text}))"
    return rounded(f"({held(target)}){text}", target)
