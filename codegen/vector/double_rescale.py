"""Computes `nn.rescale` in doubles, for WebAssembly and SSE2, which lack fused multiply-add and per-lane shifts."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.vector.buffers import Narrowing, Vector, limits
from intarsia.codegen.vector.fixed_rescale import operand_ends
from intarsia.codegen.vector.lanes import Lanes, splat
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import F64, I32, I64, Array, DType

_MAGIC, _MAGIC_WORD = 1.5 * 2**20, 0x41380000
"""After `_MAGIC` is added to a double below 2**19, the upper word is `_MAGIC_WORD` plus the double's floor."""


def in_doubles(op: nn.Rescale, lanes: Lanes, index: Shape, low: int, high: int) -> Vector | None:
    """Returns an 8-bit result, clamped to the bounds, or None if doubles would not be exact for every input."""
    if op.result.dtype.itemsize != 1 or op.result.zeros.size > 1 or tensor(op.x).zeros.any():
        return None
    if op.axis is not None and (op.axis != op.result.rank - 1 or lanes.varies(index[-1] - lanes.lane)):
        return None
    x, zero = lanes.at(op.x, index), op.result.zero
    is_mirrored = op.rounding == "double" and low < zero  # Halves then round away from zero.
    if (key := (op, low, high)) not in (fits := lanes.body.fits):
        fits[key] = _lines(op, operand_ends(op, lanes, x), low, high, is_mirrored)
    if fits[key] is None:
        return None

    def pointer(doubles: Array) -> str:
        channel = 0 if op.axis is None else index[-1] - lanes.lane
        table = lanes.source.constant(np.resize(doubles, doubles.size + lanes.width))
        return f"{table} + ({lanes.source.index(channel)})"

    lanes.source.include("vector/include/rescale.h")
    steps, (slopes, intercepts) = lanes.source.define("vi", x.less()), fits[key]
    size = f"vi_abs({steps})" if is_mirrored else steps
    result = f"(vi_upper_words({size}, {pointer(slopes)}, {pointer(intercepts)}) - {_MAGIC_WORD})"
    if is_mirrored:
        result = f"(({result} ^ ({steps} >> 31)) - ({steps} >> 31))"
    return saturated(lanes, Vector(result, zero), op.result.dtype, low, high)


def saturated(lanes: Lanes, x: Vector, dtype: DType, low: int, high: int) -> Vector:
    """Clamps an 8-bit result. The limits of its type are left to the store, which narrows with saturation."""
    offset = limits(dtype)[0] + 128
    result = x.less(offset)
    if low > offset - 128:
        result = f"vi_max({result}, {splat(low - offset, I32).text})"
    if high < offset + 127:
        result = f"vi_min({result}, {splat(high - offset, I32).text})"
    result = lanes.source.define("vi", result)
    clamped = f"vi_min(vi_max({result}, vi_splat(-128)), vi_splat(127))"
    return Vector(clamped, offset, low, high, narrowing=Narrowing("saturated", result) if lanes.width <= 16 else None)


def _lines(op: nn.Rescale, ends: Array, low: int, high: int, is_mirrored: bool) -> tuple[Array, Array] | None:
    """Returns each channel's slope and intercept, or None if they do not reproduce the op.

    The op and the rounded line are monotonic step functions, so they are compared only around the steps. If
    `is_mirrored`, the line is applied to the operand's magnitude, and the sign is restored afterwards.
    """
    multipliers, shifts = (each.ravel() for each in op.factors())
    halves = (1 << shifts - 1) + (((shifts > 31) & (op.rounding == "double")) << 30)
    slopes, intercepts = multipliers / 2.0**shifts, halves / 2.0**shifts
    if (np.abs(ends) * slopes).max() >= 2**19 - 2 or ends.min() == -(2**31):
        return None
    results = np.arange(-256, 257)[:, None]
    crossings = np.floor((results - intercepts) / np.maximum(slopes, 2.0**-62))
    near = np.concatenate([crossings + step for step in (-1, 0, 1, 2)])
    points = np.concatenate([np.clip(np.concatenate([near, -near] if is_mirrored else [near]), *ends), ends]).astype(
        I64
    )
    sizes = np.abs(points) if is_mirrored else points
    found = ((sizes.astype(F64) * slopes + (intercepts + _MAGIC)).view(I64) >> 32) - _MAGIC_WORD
    found = np.where(is_mirrored & (points < 0), -found, found) + op.result.zero
    wanted = op.evaluate(points).reshape(points.shape)
    is_exact = np.array_equal(np.clip(found, low, high), np.clip(wanted.astype(I64), low, high))
    return (slopes, intercepts + _MAGIC) if is_exact else None
