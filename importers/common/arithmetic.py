"""Elementwise functions that `nn` builds from its primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn import Builder, Operand
from intarsia.dialects.types import BOOL
from intarsia.importers.rules import in_single_precision


def fold_over(b: Builder, kind: type[nn.Binary], first: Value, *rest: Value) -> Value:
    return reduce(lambda x, y: b.apply(kind, x, y), rest, first)


def affine(b: Builder, x: Value, gain: Operand | None, bias: Operand | None = None) -> Value:
    """Computes `x * gain + bias`, leaving out a gain of 1 and a bias of 0."""
    x = x if gain is None or gain == 1 else b.mul(x, gain)
    return x if bias is None or bias == 0 else b.add(x, bias)


def negate(b: Builder, x: Value) -> Value:
    return b.apply(nn.Neg, x)


def square(b: Builder, x: Value) -> Value:
    return b.mul(x, x)


def reciprocal(b: Builder, x: Value) -> Value:
    return b.div(1, x)


@in_single_precision
def rsqrt(b: Builder, x: Value) -> Value:
    return b.div(1, b.apply(nn.Sqrt, x))


def ceil(b: Builder, x: Value) -> Value:
    return negate(b, b.apply(nn.Floor, negate(b, x)))


def trunc(b: Builder, x: Value) -> Value:
    return b.select(b.less(x, 0), ceil(b, x), b.apply(nn.Floor, x))


def sign(b: Builder, x: Value) -> Value:
    positive = b.select(b.less(0, x), b.constant(1, tensor(x).dtype), x)
    return positive if tensor(x).dtype.kind == "u" else b.select(b.less(x, 0), -1, positive)


def greater(b: Builder, x: Operand, y: Operand) -> Value:
    return b.less(y, x)


def greater_equal(b: Builder, x: Operand, y: Operand) -> Value:
    return b.apply(nn.LessEqual, y, x)


def not_equal(b: Builder, x: Operand, y: Operand) -> Value:
    return b.apply(nn.Not, b.equal(x, y))


def between(b: Builder, x: Value, low: Operand, high: Operand) -> Value:
    return b.apply(nn.And, b.apply(nn.LessEqual, low, x), b.apply(nn.LessEqual, x, high))


def clip(b: Builder, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    """Clamps `x`. If `low` exceeds `high`, the result is `high`."""

    def fixed(bound: Operand | None, default: float) -> float | None:
        if isinstance(bound, Value):
            array = nn.constant_of(bound)
            bound = array.item() if array is not None and array.size == 1 and array.ndim <= tensor(x).rank else bound
        return default if bound is None else bound if isinstance(bound, int | float) else None

    least, most = fixed(low, -math.inf), fixed(high, math.inf)
    if least is not None and most is not None and least <= most:
        return b.clamp(x, least, most)
    x = x if low is None else b.apply(nn.Max, x, low)
    return x if high is None else b.apply(nn.Min, x, high)


def is_nan(b: Builder, x: Value) -> Value:
    return not_equal(b, x, x)


def is_inf(b: Builder, x: Value, detect_positive: bool = True, detect_negative: bool = True) -> Value:
    ends = [end for end, wanted in ((math.inf, detect_positive), (-math.inf, detect_negative)) if wanted]
    if not ends or tensor(x).dtype.kind != "f":
        return b.full(tensor(x).shape, False, BOOL)
    return fold_over(b, nn.Or, *(b.equal(x, end) for end in ends))


def _on_sizes(b: Builder, function: Callable[[Dim, Dim], Dim], x: Value, y: Value) -> Value | None:
    """Applies `function` to symbolic sizes, so that the result is a size too. Returns None for other values."""
    dividends, divisors = (nn.known(value) if tensor(value).dtype.kind == "i" else None for value in (x, y))
    if dividends is None or divisors is None or any(dims.lower(divisor) <= 0 for divisor in divisors.flat):
        return None
    results = np.frompyfunc(function, 2, 1)(dividends.astype(object), divisors.astype(object))
    return b.constant(np.asarray(results, object), tensor(x).dtype)


def floor_mod(b: Builder, x: Operand, y: Operand) -> Value:
    """Computes a remainder that has the sign of `y`, as in Python."""
    x, y = b.align(x, y)
    if (size := _on_sizes(b, dims.remainder, x, y)) is not None:
        return size
    rest = b.apply(nn.Rem, x, y)
    if tensor(x).dtype.kind == "u":
        return rest
    is_zero = b.equal(rest, 0)
    differ = b.apply(nn.And, b.apply(nn.Xor, b.less(rest, 0), b.less(y, 0)), b.apply(nn.Not, is_zero))
    moved = b.select(differ, b.add(rest, y), rest)
    if tensor(x).dtype.kind != "f":
        return moved
    return b.select(is_zero, b.select(b.less(y, 0), b.constant(-0.0, tensor(x).dtype), 0.0), moved)


def floor_div(b: Builder, x: Operand, y: Operand) -> Value:
    x, y = b.align(x, y)
    if (size := _on_sizes(b, dims.FUNCTIONS["floordiv"], x, y)) is not None:
        return size
    quotient = b.div(b.sub(x, floor_mod(b, x, y)), y)
    return b.apply(nn.Round, quotient) if tensor(x).dtype.kind == "f" else quotient


@in_single_precision
def log1p(b: Builder, x: Value) -> Value:
    """Takes the logarithm of the rounded `1 + x`, and corrects it for that sum's rounding error."""
    total = b.add(x, 1)
    as_is = b.apply(nn.Or, b.equal(total, 1), b.equal(x, math.inf))
    return b.select(as_is, x, b.mul(b.apply(nn.Log, total), b.div(x, b.sub(total, 1))))


@in_single_precision
def expm1(b: Builder, x: Value) -> Value:
    return b.mul(b.apply(nn.Tanh, b.mul(x, 0.5)), b.add(b.apply(nn.Exp, x), 1))


@in_single_precision
def tan(b: Builder, x: Value) -> Value:
    return b.div(b.apply(nn.Sin, x), b.apply(nn.Cos, x))


@in_single_precision
def asin(b: Builder, x: Value) -> Value:
    return b.apply(nn.Atan, b.div(x, b.apply(nn.Sqrt, b.mul(b.sub(1, x), b.add(1, x)))))


@in_single_precision
def acos(b: Builder, x: Value) -> Value:
    return b.mul(b.apply(nn.Atan, b.apply(nn.Sqrt, b.div(b.sub(1, x), b.add(1, x)))), 2)


@in_single_precision
def atan2(b: Builder, y: Value, x: Value) -> Value:
    y, x = b.align(y, x)
    angle = b.apply(nn.Atan, b.select(b.equal(y, 0), y, b.div(y, x)))
    turn = b.select(b.less(b.div(1, y), 0), b.sub(angle, math.pi), b.add(angle, math.pi))
    return b.select(b.less(b.div(1, x), 0), turn, angle)


@in_single_precision
def cosh(b: Builder, x: Value) -> Value:
    root = b.apply(nn.Exp, b.mul(b.apply(nn.Abs, x), 0.5))  # exp(x) itself overflows before the result does
    half = b.mul(b.mul(root, 0.5), root)
    return b.add(half, b.div(0.25, half))


@in_single_precision
def sinh(b: Builder, x: Value) -> Value:
    return b.mul(b.apply(nn.Tanh, x), cosh(b, x))


def _log1p_of_sum(b: Builder, x: Value, y: Value) -> Value:
    """Computes `log1p(x + y)` for a `y` that equals `x` when both are huge, where their sum could overflow."""
    is_huge = b.less(2.0**64, x)
    logarithm = log1p(b, b.select(is_huge, x, b.add(x, y)))
    return b.select(is_huge, b.add(logarithm, math.log(2)), logarithm)


@in_single_precision
def asinh(b: Builder, x: Value) -> Value:
    size = b.apply(nn.Abs, x)
    inverse = b.div(1, size)
    excess = b.div(size, b.add(inverse, b.apply(nn.Sqrt, b.add(square(b, inverse), 1))))
    return b.mul(sign(b, x), _log1p_of_sum(b, size, excess))


@in_single_precision
def acosh(b: Builder, x: Value) -> Value:
    excess = b.sub(x, 1)
    return _log1p_of_sum(b, excess, b.mul(b.apply(nn.Sqrt, excess), b.apply(nn.Sqrt, b.add(x, 1))))


@in_single_precision
def atanh(b: Builder, x: Value) -> Value:
    return b.mul(b.sub(log1p(b, x), log1p(b, negate(b, x))), 0.5)
