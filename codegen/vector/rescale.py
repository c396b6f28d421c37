"""Computes `nn.rescale` on vectors, exactly, in the fewest instructions that the operand's range allows."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from intarsia.codegen.vector.buffers import Narrowing, Vector, limits
from intarsia.codegen.vector.double_rescale import in_doubles, saturated
from intarsia.codegen.vector.fixed_rescale import in_fixed_point
from intarsia.codegen.vector.float_rescale import as_line, as_plane, as_two_lines, as_unfused_line
from intarsia.codegen.vector.lanes import Lanes, pull, splat
from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I32, Array


def clamped(x: Vector, low: int, high: int) -> Vector:
    text = x.text
    if x.low < low:
        text = f"vi_max({text}, {splat(low - x.offset, I32).text})"
    if max(x.high, low) > high:
        text = f"vi_min({text}, {splat(high - x.offset, I32).text})"
    return Vector(text, x.offset, low=min(max(x.low, low), high), high=min(max(x.high, low), high))


@pull.register
def _rescale(op: nn.Rescale, lanes: Lanes, index: Shape) -> Vector:
    return rescaled(op, lanes, index, *limits(op.result.dtype))


def rescaled(op: nn.Rescale, lanes: Lanes, index: Shape, low: int, high: int) -> Vector:
    """Returns the op's result, clamped to `low` and `high`, which lie within its type."""

    def constant(array: Array) -> str:
        return lanes.constant(array.astype(I32), index).text

    x, zeros, new_zeros = lanes.at(op.x, index), tensor(op.x).zeros, op.result.zeros
    kernel = lanes.body.kernel
    fixed_point = kernel.fixed_point
    if not (fixed_point and isinstance(op.x.owner, nn.Conv | nn.MatMul)) and (
        fast := _in_floats(op, lanes, index, low, high)
    ):
        return fast
    multipliers, shifts = op.factors()
    reach = int(max(x.high - zeros.min(), zeros.max() - x.low))
    result_reach = int(((reach * multipliers >> shifts) + 1).max())
    zero = int(new_zeros.flat[0])
    # Two roundings need the product's bits from 2**30 up, and one needs those from half a step up.
    twice = (shifts > 31) & (op.rounding == "double")
    left = int(np.where(twice, 2, np.maximum(33 - shifts, 0)).max())
    exact_left = {(m << 32 >> s) if m << 32 >> s << s == m << 32 else 0 for m, s in zip(op.multipliers, op.shifts)}
    factor, fraction = divmod(exact_left.pop(), 2**32)
    is_whole = not exact_left and factor > 0 and not fraction

    if fixed_point and not is_whole and (fast := in_fixed_point(op, lanes, index, low, high)):
        return fast if fast.narrowing else clamped(fast, low, high)
    if lanes.width == 4 and not (kernel.fused or fixed_point) and (fast := in_doubles(op, lanes, index, low, high)):
        return fast
    if zeros.size > 1 or new_zeros.size > 1 or result_reach >= 2**30 or (reach << left >= 2**31 and not is_whole):
        lanes.source.include("vector/include/rescale.h")
        arguments = ", ".join(map(constant, (zeros, multipliers, shifts, new_zeros)))
        return clamped(Vector(f"vi_rescale({x.less()}, {arguments}, {int(op.rounding == 'double')})"), low, high)

    centre = int(zeros.flat[0])
    steps = lanes.source.define("vi", x.less(centre))
    if is_whole:
        least, most = ((end - centre) * factor + zero for end in (x.low, x.high))
        return clamped(Vector(steps if factor == 1 else f"({steps} * {factor})", zero, least, most), low, high)

    # `vi_mul_high` drops the lowest 32 - left bits of the product, which no rounding looks at.
    vanishes = shifts - 32 + left > 30
    halves = np.where(vanishes, 0, (1 << shifts - 1) + (twice << 30) >> 32 - left)
    product = f"vi_mul_high(vi_shift_left({steps}, {left}), {constant(np.where(vanishes, 0, multipliers))})"
    total = f"{product} + {constant(halves)}"
    if twice.any() and x.low < centre and low < zero:  # Below 0, the second rounding goes the other way.
        total += f" - (({steps} >> 31) & {constant((twice & ~vanishes) << left - 1)})"
    result = f"(({total}) >> {constant(np.where(vanishes, 0, shifts - 32 + left))})"
    unclamped = Vector(result, zero, zero - result_reach, zero + result_reach)
    if lanes.width in (8, 16) and op.result.dtype.itemsize == 1:
        return saturated(lanes, unclamped, op.result.dtype, low, high)
    return clamped(unclamped, low, high)


def _in_floats(op: nn.Rescale, lanes: Lanes, index: Shape, low: int, high: int) -> Vector | None:
    if not 0 < high - low < 256 or op.result.zeros.size > 1:
        return None
    if not lanes.body.kernel.fused and (op.result.dtype.itemsize > 1 or lanes.body.kernel.fixed_point):
        return None
    scaled = None
    if isinstance(op.x.owner, nn.Conv | nn.MatMul) and op.axis in (None, op.result.rank - 1):
        scaled = _scaled_sums(op, op.x.owner, lanes, index, low, high)
    elif isinstance(op.x.owner, nn.Add | nn.Sub) and op.axis is None:
        scaled = _scaled_pair(op, op.x.owner, lanes, index, low, high)
    if scaled is None:
        return None
    if not lanes.body.kernel.fused:
        base = low if isinstance(op.x.owner, nn.Add | nn.Sub) else (low + high) // 2
        return saturated(lanes, Vector(f"vi_half_even({scaled})", base), op.result.dtype, low, high)
    if lanes.body.kernel.fixed_point and high - low == 255:
        lanes.source.include("vector/include/rescale.h")
        top = lanes.source.define("vi", f"vi_top_of({scaled})")
        return Vector(f"(vi)((vu){top} >> 24)", low, low, high, narrowing=Narrowing("top", top))
    scaled, narrowing = lanes.source.define("vf", scaled), None
    steps = lanes.source.define("vf", f"vf_clamp({scaled}, 0, {high - low})")
    if lanes.width in (8, 16):  # The saturating pack clamps for free, so the float only has to fit 32 bits.
        within = scaled if high - low == 255 else f"vf_at_most({scaled}, vf_splat({high - low}))"
        x = lanes.at(op.x, index)
        reach = max(-x.low, x.high) * max(m / 2**shift for m, shift in zip(op.multipliers, op.shifts))
        narrowing = Narrowing("unsigned", f"vi_of({within if reach < 2**30 else steps})")
    return Vector(f"vi_of({steps})", low, low, high, real=f"vf_floor({steps})", narrowing=narrowing)


def _scaled_sums(
    op: nn.Rescale, product: nn.Conv | nn.MatMul, lanes: Lanes, index: Shape, low: int, high: int
) -> str | None:
    if op not in (fits := lanes.body.fits):
        sums = cpu.sum_bounds(product)
        fit: Callable[..., tuple[Array, ...] | None] = as_line if lanes.body.kernel.fused else as_unfused_line
        if lanes.width in (8, 16) and lanes.body.kernel.fused and op.rounding == "double" and low < op.result.zero:
            fit = as_two_lines
        fits[op] = sums and fit(op, sums, low - op.result.zero, high - op.result.zero)
    if fits[op] is None:
        return None
    if len(fits[op]) == 4:
        factors = [lanes.constant(part, index[-1:]).text for part in fits[op]]
        real = lanes.source.define("vf", lanes.at(op.x, index).as_floats())
        above, below = (_multiply_add(lanes, real, *line) for line in (factors[:2], factors[2:]))
        return f"vf_select({real} < 0, {below}, {above})"
    *origin, slope, intercept = (lanes.constant(part, index[-1:]).text for part in fits[op])
    x = lanes.at(op.x, index)
    return _multiply_add(
        lanes, f"vf_of(vi_sub({x.less()}, {origin[0]}))" if origin else x.as_floats(), slope, intercept
    )


def _scaled_pair(op: nn.Rescale, total: nn.Add | nn.Sub, lanes: Lanes, index: Shape, low: int, high: int) -> str | None:
    """Computes a quantized addition straight from its 8-bit operands in two multiply-adds, if those are exact."""
    sides = [_widened(operand) for operand in total.operands]
    if not all(sides):
        return None
    x, y = (lanes.at(side[0].x, index) for side in sides)
    if (key := (op, x.offset, y.offset)) not in (fits := lanes.body.fits):
        stored = [integer.stored_values(tensor(side[0].x)) for side in sides]
        wide = [
            reduce(lambda values, step: step.evaluate(values).ravel(), side, each) for side, each in zip(sides, stored)
        ]
        wanted = op.evaluate(total.evaluate(wide[0][:, None], wide[1]).ravel()).reshape(256, 256)
        a, b = (math.prod(step.multipliers[0] / 2 ** step.shifts[0] for step in (*side, op)) for side in sides)
        b = -b if isinstance(total, nn.Sub) else b
        fused = lanes.body.kernel.fused
        zeros = [tensor(side[0].x).zero for side in sides]
        intercept = a * (x.offset - zeros[0]) + b * (y.offset - zeros[1]) + op.result.zero - low + 0.5 * fused
        steps = np.clip(wanted.astype(I32), low, high) - low
        fits[key] = as_plane(
            stored[0][:, None] - x.offset, stored[1] - y.offset, (a, b), steps, high - low, intercept, fused
        )
    if fits[key] is None:
        return None
    first, second, constant = (splat(factor, F32).text for factor in fits[key])
    return _multiply_add(
        lanes, x.as_floats(x.offset), first, _multiply_add(lanes, y.as_floats(y.offset), second, constant)
    )


def _multiply_add(lanes: Lanes, x: str, y: str, z: str) -> str:
    """Emits a multiply-add that rounds as the fit assumed. `vf_fma` may be fused even if the schedule is not."""
    if lanes.body.kernel.fused:
        return f"vf_fma({x}, {y}, {z})"
    return f"({lanes.source.define('vf', f'{x} * {y}')} + {z})"


def _widened(value: Value) -> list[nn.Rescale]:
    """Returns the chain of per-tensor rescales that widened an 8-bit value to `value`, or an empty list."""
    op = value.owner
    if not isinstance(op, nn.Rescale) or op.axis is not None or op.result.quant or tensor(op.x).zeros.size > 1:
        return []
    if tensor(op.x).dtype.itemsize == 1:
        return [op]
    return [*earlier, op] if (earlier := _widened(op.x)) else []
