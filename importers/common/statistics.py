"""Reductions and normalizations beyond those of `nn`. Channels are first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.nn import Builder
from intarsia.dialects.types import I64
from intarsia.importers.common import indexing, movement
from intarsia.importers.common.arithmetic import affine, rsqrt, square
from intarsia.importers.rules import in_single_precision, shape_of


def mean(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    if tensor(x).dtype.kind == "f":
        return b.reduce(x, "mean", axes)
    total = b.reduce(x if tensor(x).dtype.itemsize == 8 else b.cast(x, I64), "sum", axes)
    return b.cast(b.div(total, dims.product(shape_of(x)[b.axis(x, axis)] for axis in axes)), tensor(x).dtype)


@in_single_precision
def norm(b: Builder, x: Value, axes: Sequence[int], order: float = 2) -> Value:
    if order == 2:
        return b.apply(nn.Sqrt, b.reduce(square(b, x), "sum", axes))
    sizes = b.apply(nn.Abs, x)
    if order in (1, math.inf, -math.inf):
        return b.reduce(sizes, "sum" if order == 1 else "max" if order > 0 else "min", axes)
    if order == 0:
        return b.reduce(b.cast(b.less(0, sizes), tensor(x).dtype), "sum", axes)
    return b.apply(nn.Pow, b.reduce(b.apply(nn.Pow, sizes, order), "sum", axes), 1 / order)


@in_single_precision
def log_sum_exp(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    peak = b.reduce(x, "max", axes)
    shift = b.select(b.less(b.apply(nn.Abs, peak), math.inf), peak, 0)
    return b.add(b.apply(nn.Log, b.reduce(b.apply(nn.Exp, b.sub(x, shift)), "sum", axes)), shift)


def moments(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Returns the mean and the biased variance."""
    centre = b.reduce(x, "mean", axes)
    return centre, b.reduce(square(b, b.sub(x, centre)), "mean", axes)


def accumulate(
    b: Builder, x: Value, combine: Literal["sum", "prod"], axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    if reverse:
        return movement.flip(b, accumulate(b, movement.flip(b, x, axis), combine, axis, exclusive), axis)
    if exclusive and tensor(x).size != 0:
        x = movement.pad_axis(b, x, axis, 1, -1, int(combine == "prod"))
    return b.emit(nn.Accumulate(x, combine, b.axis(x, axis)))


@in_single_precision
def layer_norm(
    b: Builder, x: Value, gain: Value | None, bias: Value | None, axis: int, epsilon: float, centred: bool = True
) -> Value:
    """Normalizes over `axis` and all the axes that follow it."""
    rows = indexing.merge(b, x, b.axis(x, axis), tensor(x).rank)
    return affine(b, b.reshape(b.emit(nn.LayerNorm(rows, epsilon, centred)), shape_of(x)), gain, bias)


def per_channel(b: Builder, x: Value, *vectors: Value | None) -> list[Value | None]:
    return [None if v is None else indexing.along(b, b.cast(v, tensor(x).dtype), 1, tensor(x).rank) for v in vectors]


@in_single_precision
def group_norm(b: Builder, x: Value, gain: Value | None, bias: Value | None, groups: dims.Dim, epsilon: float) -> Value:
    batch, channels, *space = shape_of(x)
    require(channels % groups == 0, f"{tensor(x)} cannot be split into {groups} groups")
    rows = b.reshape(x, (batch, groups, channels // groups * dims.product(space)))
    return affine(b, b.reshape(b.emit(nn.LayerNorm(rows, epsilon)), shape_of(x)), *per_channel(b, x, gain, bias))


@in_single_precision
def batch_norm(
    b: Builder, x: Value, gain: Value | None, bias: Value | None, centre: Value, variance: Value, epsilon: float
) -> Value:
    """Normalizes with one multiplication and one addition, whose operands fold if the statistics are constants."""
    gain, bias = (None if vector is None else b.cast(vector, tensor(x).dtype) for vector in (gain, bias))
    factor = affine(b, rsqrt(b, b.add(b.cast(variance, tensor(x).dtype), epsilon)), gain)
    shift = b.sub(0 if bias is None else bias, b.mul(b.cast(centre, tensor(x).dtype), factor))
    return affine(b, x, *per_channel(b, x, factor, shift))
