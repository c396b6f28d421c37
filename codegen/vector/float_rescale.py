"""Searches for float multiply-adds that match an integer rescale bit for bit, and run much faster."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Literal, TypeAlias

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.types import F32, F64, I32, I64, Array

Side: TypeAlias = Literal["both", "above", "below"]
"""The sums that a line is for, by their side of 0."""

_NUDGES = (0, *(sign * places for places in range(1, 9) for sign in (1, -1)))
"""The slope is tried at these offsets from its nearest float, in ULP."""
_PLANES = 40
_ORIGINS = 16
_ROUNDED_REACH = 2**21
"""A fit is refused if it would round a float this large. `vi_half_even` is exact only below 2**22."""


def as_two_lines(op: nn.Rescale, sums: tuple[Array, Array], low: int, high: int) -> tuple[Array, ...] | None:
    """Works like `as_line` for a rescale that rounds twice. Returns a line for sums from 0 up, and one for the rest."""
    above = as_line(op, (np.maximum(sums[0], 0), np.maximum(sums[1], 0)), low, high, "above")
    below = above and as_line(op, (np.minimum(sums[0], -1), np.minimum(sums[1], -1)), low, high, "below")
    return above and below and (*above, *below)


def as_line(
    op: nn.Rescale, sums: tuple[Array, Array], low: int, high: int, side: Side = "both"
) -> tuple[Array, Array] | None:
    """Finds each channel's slope and intercept such that `floor(fma(sum, slope, intercept)) == result - low`.

    Both sides are clamped first. `low` and `high` bound the result without its zero point, and `sums` has each
    channel's least and largest sum. Returns None if some channel has no exact fit.
    """
    if (steps := _steps(op, sums, low, high, side)) is None:
        return None
    nearest, points, wanted = steps
    slopes, intercepts = nearest.copy(), np.zeros_like(nearest)
    left = np.arange(len(slopes))
    for nudge in _NUDGES:
        slopes[left] = _nudged(nearest[left], nudge)
        products = points[left].astype(F32).astype(F64) * slopes[left]
        intercepts[left], fits = _fit(products, wanted[left] - low, 0, high - low, _floor_edge)
        if not (left := left[~fits]).size:
            return slopes.ravel(), intercepts.ravel()
    return None


def as_unfused_line(
    op: nn.Rescale, sums: tuple[Array, Array], low: int, high: int
) -> tuple[Array, Array, Array] | None:
    """Works like `as_line`, for `round((sum - origin) * slope + intercept) == result - (low + high) // 2`.

    The product is rounded as well. An origin near the middle of the results keeps that error small, and each origin
    rounds the products differently, so one of them is likely to fit. Gives the origins, slopes and intercepts.
    """
    if (steps := _steps(op, sums, low, high)) is None:
        return None
    (nearest, points, wanted), middle = steps, (low + high) // 2
    ends = points.min(1, keepdims=True), points.max(1, keepdims=True)
    if (np.maximum(nearest, 2.0**-9) * (ends[1] - ends[0] + _ORIGINS)).max() >= _ROUNDED_REACH:
        return None
    centres = np.clip(np.rint(middle / nearest.astype(F64)), *ends).astype(I64)
    origins, slopes, intercepts = centres.copy(), nearest.copy(), np.zeros_like(nearest)
    left = np.arange(len(slopes))
    for step, nudge in product(range(_ORIGINS), _NUDGES[:3]):
        origins[left], slopes[left] = centres[left] - step, _nudged(nearest[left], nudge)
        products = ((points[left] - origins[left]).astype(F32) * slopes[left]).astype(F64)
        intercepts[left], fits = _fit(products, wanted[left] - middle, low - middle, high - middle, _rounding_edge)
        if not (left := left[~fits]).size:
            return origins.astype(I32).ravel(), slopes.ravel(), intercepts.ravel()
    return None


def _steps(
    op: nn.Rescale, sums: tuple[Array, Array], low: int, high: int, side: Side = "both"
) -> tuple[Array, Array, Array] | None:
    """Returns each channel's slope, the sums at which a fit must be checked, and their exact results.

    The rescale and the fit are monotonic step functions, so it is enough that they agree on each side of every step,
    and at the two ends.
    """
    multiplier, shift = (np.array(factors)[:, None] for factors in (op.multipliers, op.shifts))
    least, most = (end[:, None] for end in sums) if op.axis is not None else (sums[0].min(), sums[1].max())
    twice = (shift > 31) & (op.rounding == "double")
    if low < 0 and side == "both" and twice.any():  # Below 0, the second rounding follows another line.
        return None
    vanishes = (shift > 54) | (multiplier == 0)
    if (np.maximum(-least, most) * multiplier >> np.minimum(shift - 2, 62) > 0)[vanishes].any() or shift.min() < 2:
        return None
    multiplier, shift = np.where(vanishes, 1, multiplier), np.where(vanishes, 54, shift)
    half = (1 << shift - 1) + (twice << 30) * (-1 if side == "below" else 1)
    steps = -((half - (np.arange(low + 1, high + 1) << shift)) // multiplier)  # The first sum for each result.
    points = np.clip(np.concatenate([steps - 1, steps], 1), least, most)
    points = np.concatenate([points, np.broadcast_to(least, half.shape), np.broadcast_to(most, half.shape)], 1)
    return (multiplier / 2.0**shift).astype(F32), points, np.clip(points * multiplier + half >> shift, low, high)


def _nudged(floats: Array, places: int) -> Array:
    return np.asarray(floats.view(I32) + places).view(F32)


def _floor_edge(whole: Array) -> Array:
    """Returns the threshold above which a real number becomes a float whose floor is at least `whole`."""
    return np.asarray((whole + np.nextafter(whole.astype(F32), F32.type(-1)).astype(F64)) / 2)


def _rounding_edge(whole: Array) -> Array:
    """Returns the threshold above which a real number becomes a float that rounds to at least `whole`."""
    tie, beyond = whole - 0.5, np.where(whole % 2, np.inf, -np.inf)
    return np.asarray((tie + np.nextafter(tie.astype(F32), beyond.astype(F32))) / 2)


def _fit(products: Array, wanted: Array, low: int, high: int, edge: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Picks the middle of the intercepts that map each row of products to `wanted`, and says whether it is exact."""
    floor = np.where(wanted > low, edge(wanted) - products, -np.inf).max(1, keepdims=True)
    ceiling = np.where(wanted < high, edge(wanted + 1) - products, np.inf).min(1, keepdims=True)
    floor, ceiling = np.where(np.isinf(floor), ceiling - 1, floor), np.where(np.isinf(ceiling), floor + 1, ceiling)
    intercepts = ((floor + ceiling) / 2).astype(F32)
    margin = 2.0**-40 * np.maximum(np.abs(intercepts), 1)  # far above the error of these doubles
    return intercepts, ((floor + margin < intercepts) & (intercepts < ceiling - margin)).ravel()


def as_plane(
    x: Array, y: Array, slopes: tuple[float, float], wanted: Array, top: int, intercept: float, fused: bool
) -> Array | None:
    """Finds floats near the given ones such that `floor(fma(x, a, fma(y, b, c)))`, clamped to [0, top], is `wanted`.

    `x` is a column and `y` a row, of every value that each operand can have. Unless it is `fused`, each product is
    rounded, and the total is rounded to the nearest integer.
    """
    nearest = np.array([*slopes, intercept], F32)
    for nudges in sorted(product(range(-2, 3), repeat=3), key=lambda each: sum(map(abs, each)))[:_PLANES]:
        a, b, c = factors = (nearest.view(I32) + np.array(nudges, I32)).view(F32).astype(F64)
        if not fused:
            total = (x * a).astype(F32) + ((y * b).astype(F32) + F32.type(c))
            if np.array_equal(np.clip(np.rint(total), 0, top), wanted) and np.abs(total).max() < _ROUNDED_REACH:
                return np.asarray(factors, F32)
            continue
        parts = (y * b, c), (x * a, (y * b + c).astype(F32).astype(F64))
        total = parts[1][0] + parts[1][1]
        exact = (
            ((u + v) - u == v).all() and ((u + v) - v == u).all() for u, v in parts
        )  # If the double sums are exact, they round as fma does.
        if np.array_equal(np.floor(np.clip(total.astype(F32), 0, top)), wanted) and all(exact):
            return np.asarray(factors, F32)
    return None
