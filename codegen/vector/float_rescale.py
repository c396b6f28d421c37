"""Finds, where there are any, float multiply-adds that give exactly the bits of integer rescales, and far sooner."""

from __future__ import annotations

from itertools import product

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.types import F32, F64, I32, Array

_NUDGES = (0, *(sign * places for places in range(1, 9) for sign in (1, -1)))
"""The last places by which the slope is tried off its nearest float."""
_PLANES = 40


def as_line(op: nn.Rescale, sums: tuple[Array, Array], low: int, high: int) -> tuple[Array, Array] | None:
    """For each channel, a slope and an intercept with `floor(fma(sum, slope, intercept)) == result - low`.

    That holds once both sides are clamped, for results from `low` to `high` that leave out the zero point, and for
    each channel's sums between the two arrays of `sums`. Both sides are rising step functions, so it is enough that
    they agree on each side of every step, and at the two ends.
    """
    multiplier, shift = (np.array(factors)[:, None] for factors in (op.multipliers, op.shifts))
    least, most = (end[:, None] for end in sums) if op.axis is not None else (sums[0].min(), sums[1].max())
    twice = (shift > 31) & (op.rounding == "double")
    if low < 0 and twice.any():  # below 0 the second rounding follows another line
        return None
    vanishes = (shift > 54) | (multiplier == 0)
    if (np.maximum(-least, most) * multiplier >> np.minimum(shift - 2, 62) > 0)[vanishes].any() or shift.min() < 2:
        return None
    multiplier, shift = np.where(vanishes, 1, multiplier), np.where(vanishes, 54, shift)
    half = (1 << shift - 1) + (twice << 30)
    steps = -((half - (np.arange(low + 1, high + 1) << shift)) // multiplier)  # the first sum that gives each result
    points = np.clip(np.concatenate([steps - 1, steps], 1), least, most)
    points = np.concatenate([points, np.broadcast_to(least, half.shape), np.broadcast_to(most, half.shape)], 1)
    wanted = np.clip(points * multiplier + half >> shift, low, high) - low

    nearest = (multiplier / 2.0**shift).astype(F32)
    slopes, intercepts = nearest.copy(), np.zeros_like(nearest)
    left = np.arange(len(slopes))
    for nudge in _NUDGES:
        slopes[left] = (nearest[left].view(I32) + nudge).view(F32)
        intercepts[left], fits = _fit(points[left].astype(F32).astype(F64) * slopes[left], wanted[left], high - low)
        if not (left := left[~fits]).size:
            return slopes.ravel(), intercepts.ravel()
    return None


def _fit(products: Array, wanted: Array, top: int) -> tuple[Array, Array]:
    """The middle one of the intercepts that take each row of exact products to `wanted`, and whether it does so."""

    def edge(whole: Array) -> Array:
        """What is above this rounds to at least `whole`."""
        return np.asarray((whole + np.nextafter(whole.astype(F32), F32.type(-1)).astype(F64)) / 2)

    floor = np.where(wanted > 0, edge(wanted) - products, -np.inf).max(1, keepdims=True)
    ceiling = np.where(wanted < top, edge(wanted + 1) - products, np.inf).min(1, keepdims=True)
    floor, ceiling = np.where(np.isinf(floor), ceiling - 1, floor), np.where(np.isinf(ceiling), floor + 1, ceiling)
    intercepts = ((floor + ceiling) / 2).astype(F32)
    margin = 2.0**-40 * np.maximum(np.abs(intercepts), 1)  # far above the error of these doubles
    return intercepts, ((floor + margin < intercepts) & (intercepts < ceiling - margin)).ravel()


def as_plane(
    x: Array, y: Array, slopes: tuple[float, float], wanted: Array, top: int, intercept: float
) -> Array | None:
    """Floats near the given ones, with `floor(fma(x, a, fma(y, b, c)))` equal to `wanted` once clamped to [0, top].

    `x` is a column and `y` a row, of every value that each operand can have.
    """
    nearest = np.array([*slopes, intercept], F32)
    for nudges in sorted(product(range(-2, 3), repeat=3), key=lambda each: sum(map(abs, each)))[:_PLANES]:
        a, b, c = factors = (nearest.view(I32) + np.array(nudges, I32)).view(F32).astype(F64)
        parts = (y * b, c), (x * a, (y * b + c).astype(F32).astype(F64))
        total = parts[1][0] + parts[1][1]
        exact = (
            ((u + v) - u == v).all() and ((u + v) - v == u).all() for u, v in parts
        )  # so doubles round as fma does
        if np.array_equal(np.floor(np.clip(total.astype(F32), 0, top)), wanted) and all(exact):
            return np.asarray(factors, F32)
    return None
