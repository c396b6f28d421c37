"""Converts quantized uint8 to int8. Every stored value and zero point falls by 128, and means the same number."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, ops, tensor, touched
from intarsia.dialects.dataflow import users
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import I8, U8, Array, Payload, Tensor
from intarsia.passes import rewriting
from intarsia.passes.base import Pass, blocks

OFFSET = 128

_BLIND_TO_OFFSET = (
    nn.Movement | nn.Truncate | nn.Select | nn.Comparison | nn.Max | nn.Min | nn.Reduce | nn.ArgReduce | nn.TopK
)
_RELATIVE_TO_ZERO = nn.Conv | nn.MatMul | nn.Quantize | nn.Dequantize | nn.Rescale | nn.FixedSoftmax
_NAMES_STORED_VALUES = nn.Clamp | nn.Pool | nn.Resize | nn.Table | nn.Cast


@dataclass(frozen=True)
class Uint8ToInt8(Pass):
    """Computes on int8 wherever a model has quantized uint8, with the same results bit for bit.

    Arguments and results keep their types, and a rescale converts each. Plain uint8 stays as it is.
    """

    name = "uint8-to-int8"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            _convert(block)
        rewriting.rewrite(root, [_merge_lossless])


def is_lossless(op: Op) -> bool:
    """Checks whether an op is a rescale that only moves the zero point, and can saturate no value."""
    if not isinstance(op, nn.Rescale) or any(m != 1 << shift for m, shift in zip(op.multipliers, op.shifts)):
        return False
    x, y = tensor(op.x), op.tensor
    moved, source, target = y.zeros - x.zeros, np.iinfo(x.dtype), np.iinfo(y.dtype)
    return bool(target.min <= source.min + moved.min() and source.max + moved.max() <= target.max)


def _convert(block: Block) -> None:
    twins: dict[Value, Value] = {}

    def twin(value: Value, b: nn.Builder) -> Value:
        if _is_unsigned(tensor(value)) and value not in twins:
            twins[value] = _signed_value(value, b)
        return twins.get(value, value)

    for op in filter(_needs_converting, ops(block)):
        b = nn.Builder.before(op)
        operands = [twin(operand, b) for operand in op.operands]
        signed = _signed_cast(op, operands[0], b) if isinstance(op, nn.Cast) else _signed_op(op, operands, b)
        rewriting.replace(op, _moved(signed, op.tensor, b))


def _needs_converting(op: Op) -> bool:
    match op:
        case nn.Gather() | nn.Scatter() if tensor(op.indices).quant:
            return False
        case nn.Cast() if _is_only_dequantized(op):
            return False
        case nn.Dequantize() if (cast := rewriting.producer(op.x, nn.Cast)) and _is_only_dequantized(cast):
            return False
        case nn.Scatter():
            convertible = op.combine in ("replace", "max", "min")
        case _:
            convertible = isinstance(op, _BLIND_TO_OFFSET | _RELATIVE_TO_ZERO | _NAMES_STORED_VALUES)
    return convertible and any(map(_is_unsigned, touched(op))) and not is_lossless(op)


def _is_only_dequantized(op: nn.Cast) -> bool:
    """Checks for plain bytes that get a scale only to be dequantized, as in an embedding. Converting would add an
    op."""
    return not tensor(op.x).quant and all(isinstance(user, nn.Dequantize) for user in users(op.value))


def _signed_op(op: Op, operands: list[Value], b: nn.Builder) -> Value:
    signed = op.create(
        operands=operands,
        result_types=[TensorType(_signed(op.tensor))],
        properties=dict(op.properties),
        attributes=dict(op.attributes),
    )
    for name, value in _signed_parameters(op).items():
        setattr(signed, name, value)
    return b.insert(signed)[0]


def _signed_parameters(op: Op) -> Mapping[str, Any]:
    match op:
        case nn.Clamp():
            return {"low": op.low - OFFSET, "high": op.high - OFFSET}
        case nn.Pad(mode="constant"):
            return {"fill": op.fill - OFFSET}
        case nn.Pool(combine="average") | nn.Resize(mode="bilinear" | "bilinear_q10"):
            return {"offset": op.offset + OFFSET}
        case nn.Table() if _is_unsigned(op.tensor):
            return {"entries": Payload(_signed_array(op.entries.array))}
    return {}


def _signed_cast(op: nn.Cast, x: Value, b: nn.Builder) -> Value:
    """Converts a cast. It sees stored values, so the offset is added or subtracted in a plain type that can hold it."""
    source, target = tensor(op.x), op.tensor
    if not _is_unsigned(target):
        x = b.add(b.cast(x, target.dtype if target.dtype.itemsize > 1 else U8), OFFSET)
    elif not _is_unsigned(source):
        x = b.sub(b.cast(x, source.dtype if source.dtype.kind == "i" and source.dtype.itemsize > 1 else U8), OFFSET)
    return b.cast(x, _signed(target).dtype, _signed(target).quant)


def _signed_value(value: Value, b: nn.Builder) -> Value:
    of = _signed(tensor(value))
    if (array := nn.constant_of(value)) is not None:
        return b.constant(_signed_array(array), I8, of.quant)
    if (rescale := rewriting.producer(value, nn.Rescale)) and is_lossless(rescale):
        value = rescale.x
    return _moved(value, of, b)


def _merge_lossless(op: nn.Rescale, b: nn.Builder) -> Value | None:
    if not is_lossless(op):
        return None
    if (inner := rewriting.producer(op.x, nn.Rescale)) and is_lossless(inner):
        return _moved(inner.x, op.tensor, b)
    return op.x if tensor(op.x) == op.tensor else None


def _moved(x: Value, to: Tensor, b: nn.Builder) -> Value:
    return x if tensor(x) == to else b.emit(nn.Rescale(x, to, (1 << 30,), (30,), "single"))


def _is_unsigned(of: Tensor) -> bool:
    return of.dtype == U8 and of.quant is not None


def _signed(of: Tensor) -> Tensor:
    if of.dtype != U8 or of.quant is None:
        return of
    return of.with_dtype(I8, replace(of.quant, zeros=tuple(zero - OFFSET for zero in of.quant.zeros)))


def _signed_array(stored: Array) -> Array:
    return np.asarray(stored ^ U8.type(OFFSET)).view(I8)
