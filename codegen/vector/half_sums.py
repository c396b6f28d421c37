"""Accumulates in float16. A register holds two vectors' worth, which the epilogue widens only where it must."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from intarsia.codegen.literals import c_literal
from intarsia.codegen.source import Source
from intarsia.codegen.vector.buffers import Narrowing, Vector
from intarsia.dialects import dims
from intarsia.dialects.types import F16, F32

HEADER = "vector/include/half_sums.h"


def widened(halves: str, upper: bool) -> Vector:
    """Gives one of the two vectors in a `vh`."""
    return Vector(f"vf_of_halves({halves}, {upper:d})", narrowing=Narrowing("upper" if upper else "lower", halves))


def clamped_halves(x: Vector, low: float, high: float) -> Vector | None:
    """Clamps a vector before it is widened, if it is still in float16 and that type holds the bounds."""
    if x.narrowing is None or not x.narrowing.is_of_halves:
        return None
    text = x.narrowing.text
    for function, bound in (("vh_at_least", low), ("vh_at_most", high)):
        with np.errstate(over="ignore"):
            if float(F16.type(bound)) != bound:
                return None
        if np.isfinite(bound) or (bound > 0) == (function == "vh_at_least"):
            text = f"{function}({text}, vh_splat((half_float){c_literal(bound, F32)}))"
    return widened(text, x.narrowing.form == "upper")


@contextmanager
def partial_sums(source: Source, sums: str, rows: int, vectors: int) -> Iterator[str]:
    """Yields a zeroed tile of float16 partial sums, and afterwards adds it to the float32 tile `sums`."""
    halves = source.fresh("halves")
    source.line(f"vh {halves}[{rows * dims.ceil_div(vectors, 2)}] = {{{{0}}}};")
    yield halves
    source.line(f"add_halves({sums}, {halves}, {rows}, {vectors});")
