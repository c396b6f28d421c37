"""The element rules of elementwise ops, and of the ops that change a value's quantization."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.scalars import call, computed, convert, held, rounded
from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import F32, F64, I32, I64, U8, DType, Tensor

if TYPE_CHECKING:
    from intarsia.codegen.loops.elements import Elements, Rule


def _function(op: nn.Arithmetic, elements: Elements, index: Shape) -> str:
    dtype = tensor(op.operands[0]).dtype
    if dtype.kind == "f" and (op.transcendental or isinstance(op, nn.Rem)):
        elements.source.include("loops/elementary.h")
    name = f"gelu_{op.form}" if isinstance(op, nn.Gelu) else op.kind
    return rounded(call(name, dtype, *(elements.at(operand, index) for operand in op.operands)), op.tensor.dtype)


def _clamp(op: nn.Clamp, elements: Elements, index: Shape) -> str:
    text, dtype = elements.at(op.x, index), op.tensor.dtype
    for function, bound, extreme in zip(("max", "min"), op.bounds, nn.extremes(dtype)):
        if bound != extreme:
            text = call(function, dtype, text, c_literal(bound, dtype))
    return text


def _select(op: nn.Select, elements: Elements, index: Shape) -> str:
    return "{} ? {} : {}".format(*(elements.at(operand, index) for operand in op.operands))


def _cast(op: nn.Cast, elements: Elements, index: Shape) -> str:
    return convert(elements.at(op.x, index), tensor(op.x).dtype, op.tensor.dtype)


def _reinterpret(op: nn.Reinterpret, elements: Elements, index: Shape) -> str:
    members = f"{held(tensor(op.x).dtype)} given; {held(op.tensor.dtype)} read;"
    return f"((union {{ {members} }}){{{elements.at(op.x, index)}}}).read"


def _wrap_index(op: nn.WrapIndex, elements: Elements, index: Shape) -> str:
    return f"(int64_t){elements.source.index(elements.position(op, op.x, index, op.size))}"


def _zero(of: Tensor, elements: Elements, index: Shape, dtype: DType) -> str | None:
    return elements.per_channel(of.zeros.astype(dtype), index) if of.zeros.any() else None


def centred(value: Value, elements: Elements, index: Shape, stored: str | None = None) -> str:
    """Returns C for a stored integer minus its zero point, in a type that holds the difference."""
    wide = I32 if tensor(value).dtype.itemsize <= 2 else I64
    text, zero = f"({held(wide)}){stored or elements.at(value, index)}", _zero(tensor(value), elements, index, wide)
    return f"({text} - {zero})" if zero else text


def _quantize(op: nn.Quantize, elements: Elements, index: Shape) -> str:
    real, result = computed(tensor(op.x).dtype), op.tensor
    steps = elements.quotient(real, elements.at(op.x, index), elements.per_channel(result.scales, index))
    whole, exact = call(f"steps_{op.rounding}", real, steps), F64 if result.dtype.itemsize > 2 else real
    zero = _zero(result, elements, index, exact)
    return convert(call("add", exact, whole, zero) if zero else whole, exact, result.dtype)


def _dequantize(op: nn.Dequantize, elements: Elements, index: Shape) -> str:
    scale = elements.per_channel(tensor(op.x).scales, index)
    return convert(call("mul", F32, f"(float){centred(op.x, elements, index)}", scale), F32, op.tensor.dtype)


def _rescale(op: nn.Rescale, elements: Elements, index: Shape) -> str:
    multipliers, shifts = op.factors()
    factors = (elements.per_channel(multipliers.astype(I32), index), elements.per_channel(shifts.astype(U8), index))
    text = f"inta_rescale_{op.rounding}({centred(op.x, elements, index)}, {', '.join(factors)})"
    if zero := _zero(op.tensor, elements, index, I32 if op.tensor.dtype.itemsize <= 2 else I64):
        text += f" + {zero}"
    least, most = (c_literal(bound, I64) for bound in nn.extremes(op.tensor.dtype))
    return f"({held(op.tensor.dtype)})inta_clamp_i64({text}, {least}, {most})"


def _table(op: nn.Table, elements: Elements, index: Shape) -> str:
    limits = np.iinfo(tensor(op.x).dtype)
    entry = elements.source.let(elements.at(op.x, index), limits.min, limits.max) - limits.min
    return elements.lookup(op.entries.array, (entry,))


RULES: Mapping[type[Op], Rule] = {
    nn.Arithmetic: _function,
    nn.Clamp: _clamp,
    nn.Select: _select,
    nn.Cast: _cast,
    nn.Reinterpret: _reinterpret,
    nn.WrapIndex: _wrap_index,
    nn.Quantize: _quantize,
    nn.Dequantize: _dequantize,
    nn.Rescale: _rescale,
    nn.Table: _table,
}
