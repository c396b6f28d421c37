"""C's types and conversions, in WGSL. A narrow integer is held in an i32, and a 64-bit one in two words."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

SPELLINGS: Mapping[str, str] = {
    "bool": "bool",
    **dict.fromkeys(("int32_t", "int8_t", "uint8_t", "int16_t", "uint16_t"), "i32"),
    "uint32_t": "u32",
    "int64_t": "int64",
    "uint64_t": "uint64",
    "float": "f32",
    "float4": "vec4f",
    "uint2": "vec2u",
    "uint4": "vec4u",
    "inta_narrow4": "inta_narrow4",
}
SYNONYMS: Mapping[str, str] = {"int": "int32_t", "inta_index": "int32_t", "inta_half": "uint16_t"}
LANES: Mapping[str, str] = {"float4": "float", "uint2": "uint32_t", "uint4": "uint32_t"}
LONG = ("int64_t", "uint64_t")
_RANKS = ("int32_t", "uint32_t", *LONG, "float", *LANES)


@dataclass(frozen=True)
class Typed:
    """A WGSL expression, with its type in C. A comparison has the type `bool`."""

    text: str
    kind: str
    number: float | None = None
    """A literal's value. Literals are converted here, because WGSL refuses a constant that overflows."""


def canonical(kind: str) -> str:
    return SYNONYMS.get(kind, kind)


def spelled(kind: str) -> str:
    return SPELLINGS[canonical(kind)]


def limits(kind: str) -> np.iinfo[np.int64]:
    return np.iinfo(canonical(kind).removesuffix("_t"))


def signedness(kind: str) -> str:
    return "u" if canonical(kind).startswith("u") else "i"


def promoted(*kinds: str) -> str:
    """Gives the type in which C does arithmetic on these."""
    return _RANKS[max(_RANKS.index(kind) if kind in _RANKS else 0 for kind in kinds)]


def literal(number: float, kind: str) -> Typed:
    if kind == "float":
        return Typed(f"({float(np.float32(number))!r}f)", kind, number)
    whole = (int(number) - limits(kind).min) % 2 ** limits(kind).bits + limits(kind).min
    if kind in LONG:
        return Typed(f"vec2u({whole % 2**32}u, {(whole >> 32) % 2**32}u)", kind, whole)
    return Typed(f"{whole}u" if kind == "uint32_t" else f"i32({whole})" if whole < 0 else f"{whole}i", kind, whole)


def converted(value: Typed, kind: str) -> Typed:
    """Converts as C does."""
    if value.kind == (kind := canonical(kind)):
        return value
    if kind in LANES:
        return Typed(f"{spelled(kind)}({converted(value, LANES[kind]).text})", kind)
    if kind == "bool":
        zero = literal(0, value.kind).text
        return Typed(f"any({value.text} != {zero})" if value.kind in LONG else f"({value.text} != {zero})", kind)
    if value.number is not None:
        return literal(value.number, kind)
    if kind in LONG:
        widen = {"float": "long_of_float({})", "uint32_t": "vec2u({}, 0u)", **dict.fromkeys(LONG, "{}")}
        return Typed(widen.get(value.kind, "long_of(i32({}))").format(value.text), kind)
    if value.kind in LONG:
        if kind == "float":
            return Typed(f"long_to_float_{signedness(value.kind)}({value.text})", kind)
        return converted(Typed(f"{value.text}.x", "uint32_t"), kind)
    text = value.text if spelled(value.kind) == spelled(kind) else f"{spelled(kind)}({value.text})"
    if kind != "float" and (bits := limits(kind).bits) < 32 and value.kind not in ("bool", "float"):
        text = f"({text} & {2**bits - 1}i)" if signedness(kind) == "u" else f"extractBits({text}, 0u, {bits}u)"
    return Typed(text, kind)
