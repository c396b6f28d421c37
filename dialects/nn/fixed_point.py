"""Implements the fixed-point arithmetic of LiteRT's reference kernels in NumPy.

The format Qm.n has m integer bits and n fraction bits.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from intarsia.dialects.base import require
from intarsia.dialects.types import F64, I64, Array

ONE = 2**31 - 1
"""The nearest that Q0.31 comes to 1."""
FIRST_ESTIMATE = (12 / 17, -8 / 17)
"""The intercept and slope of the line that is nearest to `1 / (4 * x)` on [1/2, 1]."""


def round_away(x: Any) -> Array:
    """Rounds with ties away from zero, as C's `round` does."""
    x = np.asarray(x, F64)
    whole = np.trunc(x)
    return np.asarray(whole + np.trunc(2 * (x - whole)))


def factors(ratios: Any) -> tuple[Array, Array]:
    """Returns multipliers and shifts such that each `multiplier / 2**shift` is as near as possible to its ratio."""
    ratios = np.asarray(ratios, F64)
    require(((ratios >= 0) & (ratios < 2**29)).all(), "its scales are not positive, or are too far apart")
    fraction, exponent = np.frexp(ratios)
    multipliers = round_away(fraction * 2**31).astype(I64)
    carry = multipliers >> 31
    shifts = 31 - exponent - carry
    return np.where(shifts > 62, 0, multipliers >> carry), np.where(shifts > 62, 31, shifts)


def exact_factors(ratios: Array, reach: int) -> tuple[Array, Array, bool]:
    """Returns factors whose single rounding equals `round_away(x * ratio)` for results of up to `reach` steps.

    Each step of the result begins at some `x`, which bounds the multiplier from both sides. The flag says whether every
    ratio had a multiplier within all its bounds. One that has none keeps the nearest.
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
    """Returns `x / 2**shift`, with ties rounded up."""
    return np.asarray((x + ((1 << np.asarray(shift, I64)) >> 1)) >> shift)


def shift_away(x: Any, shift: Any) -> Array:
    """Returns `x / 2**shift`, with ties rounded away from zero."""
    return np.asarray(np.sign(x) * shift_up(np.abs(x), shift))


def multiply(x: Any, y: Any, bits: int = 31) -> Array:
    """Multiplies `x` by a `y` that has `bits` fraction bits."""
    return shift_up(np.asarray(x, I64) * y, bits)


def scale(x: Any, multiplier: Any, shift: Any, twice: bool = True) -> Array:
    """Returns `x * multiplier / 2**shift`, rounded as `nn.rescale` describes."""
    first = np.minimum(shift, 31) if twice else shift
    return shift_away(shift_up(np.asarray(x, I64) * multiplier, first), shift - first)


def constant(real: float, bits: int = 31) -> int:
    return int(shift_away(round(real * 2**31), 31 - bits))


def exp_of_negative(x: Array, whole: int = 5, bits: int = 31) -> Array:
    """Computes `exp(x)` for `x <= 0`, by a Taylor series around -1/8 and one factor for each bit from 1/4 up.

    Numbers have a sign and `bits` more bits. Of those, `whole` are integer bits in `x`, and none are in the result.
    """
    times, fraction = partial(multiply, bits=bits), bits - whole
    quarter = (x & (2 ** (fraction - 2) - 1)) - 2 ** (fraction - 2)
    t = (quarter << whole) + 2 ** (bits - 3)
    square = times(t, t)
    higher = times(shift_away(times(square, square), 2) + times(square, t), constant(1 / 3, bits))
    centre = constant(math.exp(-1 / 8), bits)
    result = np.minimum(centre + times(centre, t + shift_away(higher + square, 1)), 2**bits - 1)
    for power in range(-2, min(whole, 5)):
        factor = constant(math.exp(-(2.0**power)), bits)
        result = np.where((quarter - x) >> (fraction + power) & 1, times(result, factor), result)
    return np.where(x == 0, 2**bits - 1, np.where(x < -(32 << fraction), 0, result))


def inverse(x: Array, bits: int = 31) -> Array:
    """Computes `1 / x` with two integer bits, for an `x` in [1/2, 1) with none, by three steps of Newton's method."""
    times = partial(multiply, bits=bits)
    estimate = constant(FIRST_ESTIMATE[0], bits) + times(x, constant(FIRST_ESTIMATE[1], bits))
    for _ in range(3):
        estimate = estimate + 4 * times(estimate, 2 ** (bits - 2) - times(x, estimate))
    return np.asarray(estimate)


def reciprocal(half: Array) -> Array:
    """Computes `1 / (2 * half)`, with the operand and the result in Q0.31."""
    return np.asarray(np.minimum(2 * inverse(half), ONE))
