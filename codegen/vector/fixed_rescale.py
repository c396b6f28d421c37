"""Computes `nn.rescale` by a fixed-point multiply and a saturating shift, which take one instruction each on Arm."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.vector.buffers import Narrowing, Vector, limits
from intarsia.codegen.vector.lanes import Lanes, splat
from intarsia.dialects import cpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import I32, I64, Array

_TOP = 24
"""The bits of a lane below its top byte."""


def in_fixed_point(op: nn.Rescale, lanes: Lanes, index: Shape, low: int, high: int) -> Vector | None:
    """Returns the op's result, or None if an intermediate could overflow 32 bits. An 8-bit result is clamped."""
    shape = [len(op.shifts) if axis == op.axis else 1 for axis in range(op.result.rank)]

    def constant(array: Array) -> str:
        return lanes.constant(array.astype(I32).reshape(shape), index).text

    x, zeros, new_zeros = lanes.at(op.x, index), tensor(op.x).zeros, op.result.zeros
    if zeros.size > 1 or new_zeros.size > 1:
        return None
    centre, zero = int(zeros.flat[0]), int(new_zeros.flat[0])
    ends = operand_ends(op, lanes, x)
    reach, (multipliers, shifts) = np.abs(ends - centre).max(0), op.factors()
    multipliers, shifts = multipliers.ravel(), shifts.ravel()
    # Training leaves some channels constant, with a huge bias and a tiny factor. Their multiplier becomes 0.
    least, most = (np.clip(op.evaluate(end.reshape(shape)).ravel().astype(I64), low, high) for end in ends)
    is_constant = least == most
    reach, multipliers = np.where(is_constant, 0, reach), np.where(is_constant, 0, multipliers)
    shifts = np.where(is_constant, 32, shifts)
    # The multiply drops 31 bits. It may round only if the op rounds there too, or if nothing is dropped later.
    rounds = op.rounding == "double" or bool(shifts.max() <= 31)
    left = np.maximum((31 if rounds else 32) - shifts, 0)
    right = shifts + left - 31
    is_byte = op.result.dtype.itemsize == 1
    offset = limits(op.result.dtype)[0] + 128 if is_byte else zero
    addends = (1 << right >> 1) + (np.where(is_constant, least, zero) - offset << right)
    if (reach << left).max() >= 2**31 or (((reach << left) * multipliers >> 31) + np.abs(addends)).max() >= 2**31 - 2:
        return None

    lanes.source.include("vector/include/rescale.h")
    steps = f"(vi)((vu){x.less(centre)} << (vu){constant(left)})" if left.any() else x.less(centre)
    product = lanes.source.define("vi", f"vi_mul_fixed({steps}, {constant(multipliers)}, {rounds:d})")
    total = f"{product} + {constant(addends)}"
    if op.rounding == "double" and right.any() and x.low < centre and low < zero:  # Halves round away from zero.
        total += f" + ({product} >> 31)" if right.all() else f" + (({product} >> 31) & {constant(-1 * (right > 0))})"
    if not is_byte:
        extent = int(((reach * multipliers >> shifts) + (np.abs(addends) >> right)).max()) + 1
        return Vector(f"(({total}) >> {constant(right)})", zero, zero - extent, zero + extent)
    top = f"vi_shift_saturating({total}, {constant(_TOP - right)})"
    if low > offset - 128:
        top = f"vi_max({top}, {splat(low - offset << _TOP, I32).text})"
    if high < offset + 127:
        top = f"vi_min({top}, {splat(high - offset << _TOP, I32).text})"
    top = lanes.source.define("vi", top)
    return Vector(f"({top} >> {_TOP})", offset, low, high, narrowing=Narrowing("top", top))


def operand_ends(op: nn.Rescale, lanes: Lanes, x: Vector) -> Array:
    """Returns the least and the largest value of the operand, as [2, number of multipliers]."""
    product, ends = op.x.owner, np.array([[x.low], [x.high]])
    if isinstance(product, nn.Conv | nn.MatMul) and op.axis == op.result.rank - 1:
        if product not in (known := lanes.body.fits):
            known[product] = cpu.sum_bounds(product)
        ends = np.array(known[product] or ends)
    return np.broadcast_to(ends, (2, len(op.shifts)))
