"""Elementwise ops on vectors."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from intarsia.codegen.vector.buffers import WORD, Vector, limits
from intarsia.codegen.vector.half_sums import clamped_halves
from intarsia.codegen.vector.lanes import Lanes, pull, splat, vector_type
from intarsia.codegen.vector.rescale import clamped, rescaled
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import BOOL, F16, F32, I8, I32, U8

_SPELLINGS: Mapping[type[nn.Elementwise], str] = {
    nn.Abs: "{t}_abs({0})",
    nn.Add: "{t}_add({0}, {1})",
    nn.And: "{0} & {1}",
    nn.Div: "{0} / {1}",
    nn.Equal: "{0} == {1}",
    nn.Erf: "vf_erf({0})",
    nn.Exp: "vf_exp({0})",
    nn.Floor: "vf_floor({0})",
    nn.Gelu: "vf_gelu_{op.form}({0})",
    nn.Less: "{0} < {1}",
    nn.LessEqual: "{0} <= {1}",
    nn.Max: "{t}_max({0}, {1})",
    nn.Min: "{t}_min({0}, {1})",
    nn.Mul: "{t}_mul({0}, {1})",
    nn.Not: "~{0}",
    nn.Or: "{0} | {1}",
    nn.Round: "vf_round({0})",
    nn.Select: "{t}_select({0}, {1}, {2})",
    nn.Sigmoid: "vf_sigmoid({0})",
    nn.Sqrt: "vf_sqrt({0})",
    nn.Sub: "{t}_sub({0}, {1})",
    nn.Tanh: "vf_tanh({0})",
    nn.Xor: "{0} ^ {1}",
}
_RARE_FUNCTIONS = (nn.Atan, nn.Cos, nn.Log, nn.Pow, nn.Rem, nn.Sin)
"""These are in functions.h, which is included only by the kernels that need one."""
_BOUNDED: Mapping[type[nn.Elementwise], np.ufunc] = {nn.Add: np.add, nn.Sub: np.subtract, nn.Mul: np.multiply}


@pull.register
def _spelled(op: nn.Elementwise, lanes: Lanes, index: Shape) -> Vector:
    operands = [lanes.at(operand, index) for operand in op.operands]
    kind = vector_type(tensor(op.operands[-1]).dtype)
    if isinstance(op, _RARE_FUNCTIONS):
        lanes.source.include("vector/include/functions.h")
        return Vector(f"vf_{op.kind}({', '.join(operand.text for operand in operands)})")
    text = _SPELLINGS[type(op)].format(*(operand.less() for operand in operands), t=kind, op=op)
    if kind == "vi" and (function := _BOUNDED.get(type(op))):
        corners = function.outer(*([operand.low, operand.high] for operand in operands))
        if WORD.min <= corners.min() and corners.max() <= WORD.max:
            return Vector(text, 0, int(corners.min()), int(corners.max()))
    return Vector(text, 0, *limits(op.tensor.dtype))


@pull.register
def _select(op: nn.Select, lanes: Lanes, index: Shape) -> Vector:
    """A leaky ReLU selects by the sign bit, which saves AVX2 a comparison. At -0, both of its sides are zeros."""
    if not _is_leaky_relu(op):
        return _spelled(op, lanes, index)
    scaled, x = (lanes.at(side, index).text for side in op.operands[1:])
    return Vector(f"vf_select_by_sign({x}, {scaled}, {x})")


def _is_leaky_relu(op: nn.Select) -> bool:
    (test, scaled, x), is_float = op.operands, op.tensor.dtype == F32
    if not (is_float and isinstance(less := test.owner, nn.Less) and isinstance(mul := scaled.owner, nn.Mul)):
        return False
    zero, slope = nn.constant_of(less.operands[1]), nn.constant_of(mul.operands[1])
    is_of_x = less.operands[0] is x and mul.operands[0] is x
    return is_of_x and zero is not None and not zero.any() and slope is not None and bool(np.isfinite(slope).all())


@pull.register
def _negate(op: nn.Neg, lanes: Lanes, index: Shape) -> Vector:
    x = lanes.at(op.x, index).less()
    return Vector(f"-{x}" if op.tensor.dtype == F32 else f"vi_sub(vi_splat(0), {x})")


@pull.register
def _clamp(op: nn.Clamp, lanes: Lanes, index: Shape) -> Vector:
    low, high = op.bounds
    if op.tensor.dtype == F32:
        x = lanes.at(op.x, index)
        if in_halves := clamped_halves(x, low, high):
            return in_halves
        text = x.text
        for function, bound, idle in (("vf_at_least", low, -math.inf), ("vf_at_most", high, math.inf)):
            text = text if bound == idle else f"{function}({text}, {splat(bound, F32).text})"
        return Vector(text)
    if isinstance(op.x.owner, nn.Rescale) and op.x.has_one_use():
        return rescaled(op.x.owner, lanes, index, int(low), int(high))
    return clamped(lanes.at(op.x, index), int(low), int(high))


@pull.register
def _cast(op: nn.Cast, lanes: Lanes, index: Shape) -> Vector:
    x, given, to = lanes.at(op.x, index), tensor(op.x).dtype, op.result.dtype
    if given == to:
        return x
    if to == BOOL:
        return Vector(f"{x.less()} != 0")
    if given == BOOL:
        x = Vector(f"({x.text} & 1)", 0, 0, 1)
    if to.kind == "f":
        text = x.text if given.kind == "f" else f"vf_of({x.less()})"
        return Vector(f"vf_from_half(vi_to_half({text}))" if to == F16 else text)
    low, high = limits(to)
    if given.kind == "f":
        narrow = f"vi_of(vf_clamp(vf_without_nan({x.text}), {low}, {high}))"
        return Vector(f"vi_truncated({x.text})" if to == I32 else narrow, 0, low, high)
    if low <= x.low and x.high <= high:
        return x
    return Vector(f"({x.less(low)} & {high - low})", low, low, high)


@pull.register
def _quantize(op: nn.Quantize, lanes: Lanes, index: Shape) -> Vector:
    scale, (low, high) = lanes.constant(op.result.scales, index).text, limits(op.result.dtype)
    steps = f"vf_clamp(vf_without_nan({lanes.at(op.x, index).text} / {scale}), -0x1p20f, 0x1p20f)"
    whole, zero = f"vi_{op.rounding}({steps})", lanes.constant(op.result.zeros.astype(I32), index)
    return clamped(Vector(whole, zero.low) if zero.low == zero.high else Vector(f"({whole} + {zero.text})"), low, high)


@pull.register
def _dequantize(op: nn.Dequantize, lanes: Lanes, index: Shape) -> Vector:
    x, zero = lanes.at(op.x, index), lanes.constant(tensor(op.x).zeros.astype(I32), index)
    steps = x.less(zero.low) if zero.low == zero.high else f"vi_sub({x.less()}, {zero.text})"
    return Vector(f"vf_of({steps}) * {lanes.constant(tensor(op.x).scales, index).text}")


@pull.register
def _table(op: nn.Table, lanes: Lanes, index: Shape) -> Vector:
    entries, place = op.entries.array, lanes.at(op.x, index).less(limits(tensor(op.x).dtype)[0])
    if entries.dtype == F32:
        return Vector(f"(vf)vi_lookup({lanes.source.constant(entries.view(I32))}, {place})")
    if entries.dtype in (I8, U8) and lanes.width == 16:
        least, most = int(entries.min()), int(entries.max())
        steps = lanes.source.constant((entries.astype(I32) - least).astype(U8))
        return Vector(f"vi_lookup_bytes({steps}, {place})", least, least, most)
    words = entries.astype(I32) * (-1 if entries.dtype == BOOL else 1)
    return Vector(f"vi_lookup({lanes.source.constant(words)}, {place})", 0, int(words.min()), int(words.max()))
