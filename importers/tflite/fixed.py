"""LiteRT's fixed-point steps where they depend on the data, written in 64-bit `nn` arithmetic."""

from __future__ import annotations

import math

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.dialects.nn import Builder, Operand, fixed_point, integer
from intarsia.dialects.types import I8, I64, Tensor


def shift_up(b: Builder, x: Value, shift: Operand) -> Value:
    """Computes `x / 2**shift`, rounding halves upward."""
    return b.apply(nn.ShiftRight, b.add(b.apply(nn.ShiftRight, b.add(x, x), shift), 1), 1)


def shift_away(b: Builder, x: Value, shift: Operand) -> Value:
    """Computes `x / 2**shift`, rounding halves away from zero."""
    size = shift_up(b, b.apply(nn.Abs, x), shift)
    return b.select(b.less(x, 0), b.apply(nn.Neg, size), size)


def multiply(b: Builder, x: Value, y: Operand) -> Value:
    """Multiplies `x` by the Q0.31 number `y`, and rounds."""
    return b.apply(nn.ShiftRight, b.add(b.mul(x, y), 2**30), 31)


def bit_length(b: Builder, x: Value) -> Value:
    """Counts the bits of a number below 2**32, by binary search."""
    length = b.cast(b.less(0, x), I64)
    for bits in (16, 8, 4, 2, 1):
        found = b.mul(b.cast(b.apply(nn.LessEqual, 2**bits, x), I64), bits)
        x, length = b.apply(nn.ShiftRight, x, found), b.add(length, found)
    return length


def stored(b: Builder, steps: Value, to: Tensor) -> Value:
    """Adds the zero point of `to`, and saturates to its type."""
    limits = np.iinfo(to.dtype)
    return b.cast(b.clamp(b.add(steps, to.zero) if to.zero else steps, limits.min, limits.max), to.dtype, to.quant)


def _steps(b: Builder, x: Value) -> Value:
    return b.cast(integer.centred(b, x), I64)


def _saturating_shift(b: Builder, x: Value, left: Operand) -> Value:
    return b.clamp(b.apply(nn.ShiftLeft, x, left), high=fixed_point.ONE)


def _reciprocal(b: Builder, half: Value) -> Value:
    """Builds the ops that compute `fixed_point.reciprocal`."""
    start, slope = map(fixed_point.constant, fixed_point.FIRST_ESTIMATE)
    estimate = b.add(multiply(b, half, slope), start)
    for _ in range(3):
        estimate = b.add(estimate, b.mul(multiply(b, estimate, b.sub(2**29, multiply(b, half, estimate))), 4))
    return _saturating_shift(b, estimate, 1)


def divide(b: Builder, x: Value, y: Value, to: Tensor) -> Value:
    """Divides quantized values, after shifting both as far left as they go. A divisor of 0 is treated as 1."""
    multiplier, shift = map(
        int, fixed_point.factors(integer.scale_of(x) / (integer.scale_of(y) * integer.scale_of(to)))
    )
    top, bottom = _steps(b, x), _steps(b, y)
    top, bottom = b.select(b.less(bottom, 0), b.apply(nn.Neg, top), top), b.clamp(b.apply(nn.Abs, bottom), 1)
    width = bit_length(b, bottom)
    headroom = b.sub(31, bit_length(b, b.apply(nn.Max, top, b.sub(-1, top))))
    inverse = _reciprocal(b, b.apply(nn.ShiftLeft, bottom, b.sub(31, width)))
    quotient = multiply(b, multiply(b, b.apply(nn.ShiftLeft, top, headroom), inverse), multiplier)
    return stored(b, shift_away(b, quotient, b.clamp(b.add(b.add(headroom, width), shift - 32), 0, 62)), to)


def _logarithm(b: Builder, x: Value) -> Value:
    """Takes the logarithm of a Q12.19 number, in Q5.26.

    It factors `x` into a power of sqrt(2) and an `r` near 2**-0.25, and approximates `log(r)` by a rational function.
    """
    q31, root = fixed_point.constant, 2**0.25
    room, halved_room = (b.sub(31, bit_length(b, each)) for each in (x, multiply(b, x, q31(0.5**0.5))))
    lowered = _saturating_shift(b, multiply(b, b.apply(nn.ShiftLeft, x, room), q31(0.5**0.5)), 1)
    r = b.apply(nn.Min, lowered, _saturating_shift(b, x, halved_room))
    quarters = b.apply(nn.Max, b.sub(45, b.mul(room, 4)), b.sub(47, b.mul(halved_room, 4)))
    p, q = shift_up(b, b.add(r, q31(1 / root)), 1), b.mul(b.sub(r, q31(1 / root)), 2)
    square = multiply(b, q, q)
    top = b.add(multiply(b, q, r), multiply(b, multiply(b, q, square), q31(11 / 240 * root)))
    inner = b.add(b.add(q, q31(2 / root - root)), multiply(b, square, q31(root / 20)))
    bottom = b.add(multiply(b, p, inner), multiply(b, q, q31(root / 4)))
    inverse = _reciprocal(b, shift_up(b, b.add(bottom, fixed_point.ONE), 1))
    whole = multiply(b, b.mul(quarters, 2**23), q31(math.log(2)))
    return b.mul(b.add(whole, multiply(b, shift_away(b, top, 6), inverse)), 2)


def log_softmax(b: Builder, x: Value, to: Tensor) -> Value:
    """Computes log softmax along the last axis. The result's scale is 1/16, and its largest value stands for 0."""
    exponents, near = integer.softmax_exponents(x)
    shares = fixed_point.shift_up(fixed_point.exp_of_negative(exponents) * near, 12)
    wide = b.cast(x, I64)
    below = b.sub(b.reduce(wide, "max", [-1]), wide)
    logarithm = _logarithm(b, b.reduce(b.gather(b.constant(shares), below), "sum", [-1]))
    differences = b.sub(b.gather(b.constant(np.where(near, exponents, -(2**31))), below), logarithm)
    return stored(b, shift_away(b, differences, 22), to)


def inverse_root(b: Builder, x: Value) -> tuple[Value, Value]:
    """Computes `1 / sqrt(x)` as a Q0.31 multiplier and a right shift, by five Newton steps in Q3.28."""
    pairs = b.sub(b.div(b.sub(31, bit_length(b, x)), 2), 1)  # This many pairs of bits bring `x` into [2**27, 2**29).
    normal = b.apply(nn.ShiftRight, b.apply(nn.ShiftLeft, x, b.add(b.mul(pairs, 2), 2)), 2)
    half = shift_up(b, b.apply(nn.ShiftRight, normal, 1), 1)
    root = b.constant(2**28, I64)
    for _ in range(5):
        cube = b.clamp(b.mul(multiply(b, multiply(b, root, root), root), 64), high=fixed_point.ONE)
        root = b.mul(b.sub(multiply(b, root, 3 * 2**27), multiply(b, half, cube)), 8)
    root, shift = multiply(b, root, round(2**30.5)), b.sub(11, pairs)
    root = b.apply(nn.ShiftLeft, root, b.clamp(b.apply(nn.Neg, shift), 0))
    return b.select(b.less(1, x), root, fixed_point.ONE), b.select(b.less(1, x), b.clamp(shift, 0), 0)


def l2_normalize(b: Builder, x: Value, to: Tensor) -> Value:
    """Normalizes along the last axis. The result's scale is 1/128."""
    steps = _steps(b, x)
    multiplier, shift = inverse_root(b, b.reduce(b.mul(steps, steps), "sum", [-1]))
    left: Operand = 7
    if to.dtype == I8:  # its kernel takes the 7 bits out of the right shift first
        left, shift = b.clamp(b.sub(7, shift), 0), b.clamp(b.sub(shift, 7), 0)
    return stored(b, shift_away(b, multiply(b, b.apply(nn.ShiftLeft, steps, left), multiplier), shift), to)
