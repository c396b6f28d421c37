"""16-bit activations. LiteRT sums them in 64 bits, and interpolates its functions from short tables."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import Builder, Rescale, constant_of, fixed_point, integer
from intarsia.dialects.nn.quantized import saturate
from intarsia.dialects.types import F32, F64, I16, I32, I64, Array, DType, Tensor
from intarsia.importers.tflite import fixed

LEAST, MOST = -(2**15), 2**15 - 1
EVERY_VALUE = np.arange(2**16).astype(I16).astype(I64)
"""Every int16 value, in the order of a table for `nn.gather`, which counts negative indices from the end."""


def product(b: Builder, x: Value, weight: Value, bias: Value | None, sums: Callable[..., Value]) -> Value:
    """Calls `sums` with operands widened to the bias's type, or to int64 if there is no bias."""
    wide = I64 if bias is None else tensor(bias).dtype
    return sums(b.cast(integer.centred(b, x), wide), b.cast(weight, wide), bias)


def rescale(b: Builder, sums: Value, to: Tensor, ratios: Any) -> Value:
    """Requantizes sums. For 64-bit sums, LiteRT uses a multiplier of only 16 bits."""
    if tensor(sums).dtype == I32:
        return integer.rescale(b, sums, to, ratios)
    multipliers, shifts = _short_factors(ratios)
    return fixed.stored(b, fixed.shift_up(b, b.mul(sums, b.constant(multipliers, I64)), b.constant(shifts, I64)), to)


def _short_factors(ratios: Any) -> tuple[Array, Array]:
    multipliers, shifts = fixed_point.factors(ratios)
    return np.minimum(fixed_point.shift_up(multipliers, 16), MOST), shifts - 16


def convolution(
    b: Builder, x: Value, weight: Value, bias: Value | None, sums: Callable[..., Value], to: Tensor
) -> Value:
    """Builds a convolution. If its weights prove that sums fit 32 bits, it is an ordinary layer that a DSP can run."""
    taps, offsets = constant_of(weight), np.zeros((), I64) if bias is None else constant_of(bias)
    multipliers, shifts = _short_factors(integer.ratios(x, weight, to))
    if taps is not None and offsets is not None and offsets.dtype == I64 and shifts.min() > 0:
        reach = np.abs(taps.astype(F64)).reshape(len(taps), -1).sum(1) * (abs(tensor(x).zero) - LEAST)
        if (reach + np.abs(offsets.astype(F64)) < 2**31).all():
            total = sums(integer.centred(b, x), b.cast(weight, I32), bias and b.cast(bias, I32))
            axis, result = tensor(total).rank - 1 if len(shifts) > 1 else None, to.with_shape(tensor(total).shape)
            return b.emit(Rescale(total, result, tuple(multipliers.tolist()), tuple(shifts.tolist()), "single", axis))
    return rescale_conv(b, product(b, x, weight, bias, sums), x, weight, to)


def rescale_conv(b: Builder, sums: Value, x: Value, weight: Value, to: Tensor) -> Value:
    return rescale(b, sums, to, integer.ratios(x, weight, to))


def rescale_dense(b: Builder, sums: Value, x: Value, weight: Value, to: Tensor) -> Value:
    real = b.mul(b.cast(sums, F64), b.constant(integer.ratios(x, weight, to)))
    return fixed.stored(b, b.cast(b.add(real, b.select(b.less(real, 0), b.constant(-0.5), 0.5)), I64), to)


def gathered(b: Builder, x: Value, entries: Array, to: Tensor) -> Value:
    """Looks `x` up in `entries`, which holds the result for each of `EVERY_VALUE`."""
    return b.gather(b.constant(saturate(entries, to.dtype), quant=to.quant), b.cast(x, I32))


def lookup(b: Builder, x: Value, to: Tensor, steps: Callable[[Array], Any]) -> Value:
    """Tabulates `steps` for 16-bit values, as `integer.lookup` does for 8-bit ones."""
    return gathered(b, x, steps(EVERY_VALUE - tensor(x).zero) + to.zero, to)


def _interpolated(function: Callable[[Array], Any], scale: float, zero: int, result_scale: float, real: DType) -> Array:
    """Tabulates `function` by LiteRT's interpolation between 513 samples.

    Each sample is corrected by half of the error that a straight line makes midway to the next.
    """
    low, high = (real.type(scale) * (end - zero) for end in (LEAST, MOST))
    gain = 2**16 / (real.type(result_scale) * MOST - real.type(result_scale) * LEAST)
    step = (high - low) / 512
    places = np.append(low + np.arange(512, dtype=real) * step, high)
    with np.errstate(all="ignore"):
        exact, middle = (np.nan_to_num(np.asarray(function(x), real) * gain) for x in (places, places + step / 2))
        samples = fixed_point.round_away(exact).astype(real)
        error = fixed_point.round_away((exact[1:] + samples[:-1]) / 2) - fixed_point.round_away(middle[:-1])
        samples = saturate(np.nan_to_num(samples - np.append(fixed_point.round_away(error / 2), 0)), I16).astype(I64)
    index = 256 + (EVERY_VALUE >> 7)
    slopes = np.diff(samples).astype(I16)
    return np.asarray(samples[index] + fixed_point.shift_up(slopes[index] * (EVERY_VALUE & 127), 7)).astype(I16)


def table(b: Builder, x: Value, to: Tensor, function: Callable[[Array], Any]) -> Value:
    """Tabulates a real function for 16-bit values, as `integer.table` does for 8-bit ones."""
    return gathered(b, x, _interpolated(function, integer.scale_of(x), tensor(x).zero, integer.scale_of(to), F32), to)


def _logistic_samples() -> Array:
    """Samples the sigmoid at steps of 1/24, in Q0.16, corrected as in `_interpolated`. The last is just under 1."""
    exact = 2**16 / (1 + np.exp(-np.arange(-1, 256) / 24))
    return np.array([*np.rint(exact[1:-1] - np.diff(exact, 2) / 16), 2**16 - 1], I64)


def _logistic_place(scale: float, plain_shifts: tuple[int, ...]) -> Array:
    """Rescales every int16 value to units of 1 / (3 * 4096)."""
    exponent = round(math.log2(scale))
    if abs(math.log2(scale) - exponent) < 1e-3 and 12 + exponent in plain_shifts:
        return np.asarray(EVERY_VALUE * (3 << 12 + exponent))
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= MOST / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return fixed_point.shift_up(EVERY_VALUE * int(multiplier), shift)


def _logistic(size: Array, bits: int, limit: int) -> Array:
    """Interpolates the sigmoid at `size`, whose low `bits` are a fraction. The result gains that many bits."""
    samples, index = _logistic_samples(), np.minimum(size >> bits, 254)
    between = (samples[index] << bits) + (size & (2**bits - 1)) * np.diff(samples)[index]
    return np.where(size >> bits < 255, between, limit << bits)


def sigmoid(b: Builder, x: Value, to: Tensor) -> Value:
    place = _logistic_place(integer.scale_of(x), (0,))
    upper = _logistic(np.abs(place), 9, 2**16 - 2)
    return gathered(b, x, fixed_point.shift_up(np.where(place >= 0, upper, 2**25 - upper - 1), 10), to)


def tanh(b: Builder, x: Value, to: Tensor) -> Value:
    place = _logistic_place(integer.scale_of(x), (0, 1))
    upper = _logistic(np.abs(place), 8, 2**16 - 1) - 2**23
    return gathered(b, x, fixed_point.shift_up(np.where(place >= 0, upper, -upper - 1), 8), to)


def softmax(b: Builder, x: Value, to: Tensor, beta: float) -> Value:
    """Computes softmax with two tables: exponentials on [-10, 0], and the reciprocal of their sum."""
    short, span = Tensor((), I16), 2**16 - 1
    wide = b.cast(x, I32)
    ratio = integer.scale_of(x) * beta / (10 / span)
    below = integer.rescale(b, b.sub(wide, b.reduce(wide, "max", [-1])), integer.SUMS, ratio)
    places = b.add(b.clamp(below, -span), MOST)
    powers = b.cast(gathered(b, places, _interpolated(np.exp, 10 / span, MOST, 2 / span, F64), short), I64)
    total = b.reduce(powers, "sum", [-1])
    width = fixed.bit_length(b, total)
    fraction = b.clamp(b.sub(fixed.shift_up(b, b.mul(total, 2**17), width), 3 * 2**15), LEAST, MOST)
    inverse = gathered(b, fraction, _interpolated(lambda x: 1 / (1 + x), 1 / span, LEAST, 2 / span, F64), short)
    return fixed.stored(b, fixed.shift_up(b, b.mul(powers, b.cast(inverse, I64)), b.sub(width, 1)), to)
