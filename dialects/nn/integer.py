"""Builds integer layers in `nn` that match LiteRT's reference kernels bit for bit.

Each takes quantized values and `to`, a tensor with the element type and scale of the result. Its shape is ignored.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.nn import fixed_point
from intarsia.dialects.nn.quantized import saturate
from intarsia.dialects.types import F32, F64, I32, I64, Array, Payload, Quant, Tensor

SUMS = Tensor((), I32)
"""Passing this as `to` asks for plain 32-bit integers."""


def quant_of(of: Value | Tensor) -> Quant:
    of = of if isinstance(of, Tensor) else tensor(of)
    require(of.quant, f"{of} has no scale")
    assert of.quant is not None
    return of.quant


def scale_of(of: Value | Tensor) -> float:
    quant = quant_of(of)
    require(quant.axis is None, "only weights can have a scale for each channel")
    return quant.scale


def stored_values(of: Tensor) -> Array:
    """Returns every value of an 8-bit type, lowest first."""
    require(of.dtype.kind in "iu" and of.dtype.itemsize == 1, f"it takes 8-bit integers, not {of.dtype}")
    return np.arange(np.iinfo(of.dtype).min, np.iinfo(of.dtype).max + 1, dtype=I64)


def _rescale(
    b: nn.Builder,
    x: Value,
    to: Tensor,
    multipliers: Any,
    shifts: Any,
    rounding: Literal["single", "double"] = "double",
    axis: int = -1,
) -> Value:
    multipliers, shifts = np.ravel(multipliers).tolist(), np.ravel(shifts).tolist()
    channels = b.axis(x, axis) if len(shifts) > 1 else None
    return b.emit(nn.Rescale(x, to.with_shape(tensor(x).shape), multipliers, shifts, rounding, channels))


def rescale(
    b: nn.Builder, x: Value, to: Tensor, ratio: Any, axis: int = -1, rounding: Literal["single", "double"] = "double"
) -> Value:
    """Multiplies `x` by a real number, or by one for each index of `axis`."""
    return _rescale(b, x, to, *fixed_point.factors(ratio), rounding=rounding, axis=axis)


def centred(b: nn.Builder, x: Value) -> Value:
    """Subtracts the zero point of `x`, and widens to 32 bits."""
    return rescale(b, x, SUMS, 1.0)


def requantize(b: nn.Builder, x: Value, to: Tensor) -> Value:
    if (tensor(x).dtype, tensor(x).quant) == (to.dtype, to.quant):
        return x
    return rescale(b, x, to, scale_of(x) / scale_of(to))


def clamp(b: nn.Builder, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    """Clamps to real bounds, unless saturation has done so already."""
    of, limits = tensor(x), np.iinfo(tensor(x).dtype)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.array([low, high], F32) / F32.type(scale_of(x)))
    least, most = saturate(fixed_point.round_away(steps) + of.zero, of.dtype).tolist()
    return x if (least, most) == (limits.min, limits.max) else b.clamp(x, least, most)


def _units(x: Value, weight: Value) -> Array:
    return np.array([scale_of(x) * scale for scale in quant_of(weight).scales])


def ratios(x: Value, weight: Value, to: Tensor) -> Array:
    """Returns the factor for each channel that brings the sums of `x` times `weight` to the result's scale."""
    return _units(x, weight) / scale_of(to)


def bias(b: nn.Builder, values: Array, x: Value, weight: Value) -> Value:
    """Quantizes a real bias to the scale of the sums of `x` times `weight`."""
    return b.constant(saturate(fixed_point.round_away(values / _units(x, weight)), I32))


def rescale_conv(b: nn.Builder, sums: Value, x: Value, weight: Value, to: Tensor, axis: int = -1) -> Value:
    """Requantizes the sums of a convolution of `x` with `weight`, whose channels are on `axis`."""
    return rescale(b, sums, to, ratios(x, weight, to), axis)


def rescale_dense(b: nn.Builder, sums: Value, x: Value, weight: Value, to: Tensor) -> Value:
    """Requantizes the sums of a fully connected layer, which LiteRT scales in double precision and rounds once."""
    limits = np.iinfo(to.dtype)
    reach = min(max(limits.max - to.zero, to.zero - limits.min), 2**15)
    multipliers, shifts, exact = fixed_point.exact_factors(ratios(x, weight, to), reach)
    if not exact:
        logging.getLogger("intarsia").info("A few sums of '%s' round one step away from LiteRT's.", b.source)
    return _rescale(b, sums, to, multipliers, shifts, "single")


def add(b: nn.Builder, x: Value, y: Value, to: Tensor, combine: type[nn.Add | nn.Sub] = nn.Add) -> Value:
    """Adds quantized values. Both are shifted left for precision, rescaled to one scale, combined, and requantized."""
    left = 20 if tensor(x).dtype.itemsize == 1 else 15
    common = 2 * max(scale_of(x), scale_of(y))
    back = common / (2**left * scale_of(to))
    operands = [(value, *fixed_point.factors(scale_of(value) / common)) for value in (x, y)]

    def every_result(one_step: bool) -> Array:
        wide = []
        for value, multiplier, shift in operands:
            steps = stored_values(tensor(value)) - tensor(value).zero
            steps, shift = (steps, shift - left) if one_step else (steps << left, shift)
            wide.append(fixed_point.scale(steps, multiplier, shift))
        total = combine.function(wide[0][:, None], wide[1])
        return saturate(fixed_point.scale(total, *fixed_point.factors(back)) + to.zero, to.dtype)

    # One rescale for each operand rounds a little differently from two, which seldom shows in any of the results.
    if left == 20 and np.array_equal(every_result(True), every_result(False)):
        wide = [_rescale(b, value, SUMS, multiplier, shift - left) for value, multiplier, shift in operands]
    else:
        wide = [_rescale(b, rescale(b, value, SUMS, 2**left), SUMS, m, shift) for value, m, shift in operands]
    return rescale(b, b.apply(combine, *wide), to, back)


def sub(b: nn.Builder, x: Value, y: Value, to: Tensor) -> Value:
    return add(b, x, y, to, nn.Sub)


def mul(b: nn.Builder, x: Value, y: Value, to: Tensor) -> Value:
    ratio = scale_of(x) * scale_of(y) / scale_of(to)
    return rescale(b, b.mul(centred(b, x), centred(b, y)), to, ratio)


def reach(of: Tensor) -> int:
    """Returns the largest distance of a stored value from its zero point."""
    return int(np.maximum(np.iinfo(of.dtype).max - of.zeros, of.zeros - np.iinfo(of.dtype).min).max())


def sums_fit(x: Value, axes: Iterable[int]) -> bool:
    """Checks whether 32 bits hold every possible sum of `x` along `axes`, after its zero point is subtracted."""
    return dims.upper(dims.product(tensor(x).shape[axis] for axis in axes)) * reach(tensor(x)) < 2**31


def _long_sum(b: nn.Builder, x: Value, axes: set[int], to: Tensor, ratio: float) -> Value:
    """Sums the innermost axes in 32 bits while they fit, and the others in 64. Doubles hold the total exactly."""
    inner = sorted(axes)
    while not sums_fit(x, inner):
        inner.pop(0)
    sums = b.reduce(b.cast(b.reduce(centred(b, x), "sum", inner), I64), "sum", axes - set(inner))
    steps = b.mul(b.cast(sums, F64), ratio)
    nearest = b.cast(b.add(steps, b.select(b.less(steps, 0), b.constant(-0.5, F64), 0.5)), I32)
    return rescale(b, nearest, to, 1.0, rounding="single")


def total(
    b: nn.Builder, x: Value, axes: Iterable[int], to: Tensor, rounding: Literal["single", "double"] = "double"
) -> Value:
    """Sums along `axes`, which stay with size 1."""
    axes, ratio = {b.axis(x, axis) for axis in axes}, scale_of(x) / scale_of(to)
    if not sums_fit(x, axes):
        return _long_sum(b, x, axes, to, ratio)
    return rescale(b, b.reduce(centred(b, x), "sum", axes), to, ratio, rounding=rounding)


def mean(b: nn.Builder, x: Value, axes: Iterable[int], to: Tensor) -> Value:
    """Averages along `axes`, which stay with size 1."""
    axes = {b.axis(x, axis) for axis in axes}
    count = dims.product(tensor(x).shape[axis] for axis in axes)
    require(isinstance(count, int) and count > 0, "an integer mean needs axes of fixed size")
    assert isinstance(count, int)
    if not sums_fit(x, axes):
        return _long_sum(b, x, axes, to, scale_of(x) / scale_of(to) / count)
    multiplier, shift = map(int, fixed_point.factors(scale_of(x) / scale_of(to)))
    extra = min(count.bit_length() - 1, 32, 62 - shift)
    return _rescale(b, b.reduce(centred(b, x), "sum", axes), to, (multiplier << extra) // count, shift + extra)


def lookup(b: nn.Builder, x: Value, to: Tensor, steps: Callable[[Array], Any]) -> Value:
    """Builds a table of an 8-bit value. `steps` maps its offset from its zero point to the result's offset."""
    with np.errstate(all="ignore"):
        entries = saturate(steps(stored_values(tensor(x)) - tensor(x).zero) + to.zero, to.dtype)
    return b.emit(nn.Table(x, to.with_shape(tensor(x).shape), Payload(entries)))


def table(b: nn.Builder, x: Value, to: Tensor, function: Callable[[Array], Any]) -> Value:
    """Builds a table of a real function of an 8-bit value. The function gets float32, and a NaN result becomes 0."""

    def steps(given: Array) -> Array:
        real = np.asarray(function(given.astype(F32) * F32.type(scale_of(x))), F32)
        return fixed_point.round_away(np.nan_to_num(real * (1 / F32.type(scale_of(to)))))

    return lookup(b, x, to, steps)


def softmax_exponents(x: Value, beta: float = 1.0) -> tuple[Array, Array]:
    """Returns the real difference in Q5.26, and whether it is in range, for 0 to 255 steps below a row's maximum."""
    ratio = min(beta * scale_of(x) * 2**26, 2.0**31 - 1)
    require(ratio >= 1, "its operand's scale is too small")
    multiplier, shift = fixed_point.factors(ratio / 8)
    left, below_largest = 34 - int(shift), np.arange(256, dtype=I64)
    near = below_largest <= 31 * 2**26 >> left
    return fixed_point.multiply(-(below_largest * near) << left, multiplier), near


def softmax(b: nn.Builder, x: Value, to: Tensor, beta: float = 1.0) -> Value:
    """Builds a softmax along the last axis. The result spans its type, so int8 has scale 1/256 and zero point -128."""
    exponents, near = softmax_exponents(x, beta)
    powers = (fixed_point.exp_of_negative(exponents) * near).astype(I32)
    return b.emit(nn.FixedSoftmax(x, to.with_shape(tensor(x).shape), Payload(powers)))
