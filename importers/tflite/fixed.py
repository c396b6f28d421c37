"""LiteRT's fixed-point steps where they depend on the data, written in 64-bit `nn` arithmetic."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.dialects.nn import Builder, Operand, fixed_point, integer
from intarsia.dialects.types import I8, I64, Tensor


def shift_up(b: Builder, x: Value, shift: Operand) -> Value:
    """`x / 2**shift`, with halves going upward."""
    return b.apply(nn.ShiftRight, b.add(b.apply(nn.ShiftRight, b.add(x, x), shift), 1), 1)


def shift_away(b: Builder, x: Value, shift: Operand) -> Value:
    """`x / 2**shift`, with halves going away from zero."""
    size = shift_up(b, b.apply(nn.Abs, x), shift)
    return b.select(b.less(x, 0), b.apply(nn.Neg, size), size)


def multiply(b: Builder, x: Value, y: Operand) -> Value:
    """`x` times the Q0.31 number `y`."""
    return b.apply(nn.ShiftRight, b.add(b.mul(x, y), 2**30), 31)


def bit_length(b: Builder, x: Value) -> Value:
    """Of a number below 2**32, by halving."""
    length = b.constant(1, I64)
    for bits in (16, 8, 4, 2, 1):
        found = b.mul(b.cast(b.apply(nn.LessEqual, 2**bits, x), I64), bits)
        x, length = b.apply(nn.ShiftRight, x, found), b.add(length, found)
    return length


def stored(b: Builder, steps: Value, to: Tensor) -> Value:
    """From steps above the zero point."""
    limits = np.iinfo(to.dtype)
    return b.cast(b.clamp(b.add(steps, to.zero) if to.zero else steps, limits.min, limits.max), to.dtype, to.quant)


def inverse_root(b: Builder, x: Value) -> tuple[Value, Value]:
    """`1 / sqrt(x)`, as a Q0.31 multiplier and a right shift, by five steps of Newton's method in Q3.28."""
    pairs = b.sub(b.div(b.sub(31, bit_length(b, x)), 2), 1)  # of bits, that bring `x` into [2**27, 2**29)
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
    """The result's scale is 1/128."""
    steps = b.cast(integer.centred(b, x), I64)
    multiplier, shift = inverse_root(b, b.reduce(b.mul(steps, steps), "sum", [-1]))
    left: Operand = 7
    if to.dtype == I8:  # its kernel takes the 7 bits out of the right shift first
        left, shift = b.clamp(b.sub(7, shift), 0), b.clamp(b.sub(shift, 7), 0)
    return stored(b, shift_away(b, multiply(b, b.apply(nn.ShiftLeft, steps, left), multiplier), shift), to)
