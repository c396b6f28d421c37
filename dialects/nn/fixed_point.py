"""The fixed-point arithmetic of LiteRT's reference kernels, on NumPy arrays. Qm.n has m whole and n fraction bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from intarsia.dialects.base import require
from intarsia.dialects.types import F64, I64, Array

ONE = 2**31 - 1
"""The nearest that Q0.31 comes to 1."""


def round_away(x: Any) -> Array:
    """C's `round`."""
    x = np.asarray(x, F64)
    whole = np.trunc(x)
    return np.asarray(whole + np.trunc(2 * (x - whole)))


def factors(ratios: Any) -> tuple[Array, Array]:
    """Multipliers and shifts, such that each `multiplier / 2**shift` is as near as can be to a ratio."""
    ratios = np.asarray(ratios, F64)
    require(((ratios >= 0) & (ratios < 2**29)).all(), "its scales are not positive, or are too far apart")
    fraction, exponent = np.frexp(ratios)
    multipliers = round_away(fraction * 2**31).astype(I64)
    carry = multipliers >> 31
    shifts = 31 - exponent - carry
    return np.where(shifts > 62, 0, multipliers >> carry), np.where(shifts > 62, 31, shifts)


def exact_factors(ratios: Array, reach: int) -> tuple[Array, Array, bool]:
    """Factors whose single rounding gives `round_away(x * ratio)` for every integer `x`, up to `reach` steps.

    Each step of the result begins at some `x`, which bounds the multiplier from both sides. The flag says whether
    every ratio had a multiplier within all its bounds. One that has none keeps the nearest.
    """
    multipliers, shifts = factors(ratios)
    ratio, halves = np.maximum(ratios, 2.0**-40)[:, None], np.arange(reach) + 0.5
    first = np.ceil(halves / ratio)
    first += (first * ratio < halves).astype(I64) - ((first - 1) * ratio >= halves)
    edges = np.ldexp(halves, shifts[:, None])
    least = (edges // first).max(1) + 1
    most = np.minimum(np.where(first > 1, -(-edges // np.maximum(first - 1, 1)) - 1, ONE).min(1), ONE)
    fits = (least <= most) & (multipliers > 0)
    chosen = np.where(fits, np.clip(multipliers, least, most), multipliers).astype(I64)
    return chosen, shifts, bool((fits | (multipliers == 0)).all())


def shift_up(x: Any, shift: Any) -> Array:
    """`x / 2**shift`, with halves going upward."""
    return np.asarray((x + ((1 << np.asarray(shift, I64)) >> 1)) >> shift)


def shift_away(x: Any, shift: Any) -> Array:
    """`x / 2**shift`, with halves going away from zero."""
    return np.asarray(np.sign(x) * shift_up(np.abs(x), shift))


def multiply(x: Any, y: Any) -> Array:
    """`x` times the Q0.31 number `y`."""
    return shift_up(np.asarray(x, I64) * y, 31)


def scale(x: Any, multiplier: Any, shift: Any, twice: bool = True) -> Array:
    """`x * multiplier / 2**shift`: see `nn.rescale`."""
    first = np.minimum(shift, 31) if twice else shift
    return shift_away(shift_up(np.asarray(x, I64) * multiplier, first), shift - first)


def _q31(real: float) -> int:
    return round(real * 2**31)


def exp_of_negative(x: Array) -> Array:
    """Q5.26 to Q0.31: a Taylor series around -1/8 for the last quarter, then one factor for each higher bit."""
    quarter = (x & (2**24 - 1)) - 2**24
    t = (quarter << 5) + 2**28
    square = multiply(t, t)
    higher = multiply(shift_away(multiply(square, square), 2) + multiply(square, t), _q31(1 / 3))
    centre = _q31(math.exp(-1 / 8))
    result = centre + multiply(centre, t + shift_away(higher + square, 1))
    for power in range(-2, 5):
        result = np.where((quarter - x) >> (26 + power) & 1, multiply(result, _q31(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, ONE, result)


def reciprocal(half: Array) -> Array:
    """`1 / (2 * half)` for a Q0.31 number in [1/2, 1), by three steps of Newton's method in Q2.29."""
    estimate = _q31(12 / 17) + multiply(half, _q31(-8 / 17))
    for _ in range(3):
        estimate = estimate + 4 * multiply(estimate, 2**29 - multiply(half, estimate))
    return np.asarray(np.minimum(2 * estimate, ONE))
