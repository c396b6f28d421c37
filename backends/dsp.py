"""A Qualcomm Hexagon v66 with 128-byte HVX, which has integer vectors only."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.dsp.blob import serialize
from intarsia.codegen.tables import Tables
from intarsia.dialects import dsp, nn
from intarsia.dialects.base import Function, Value, tensor, touched
from intarsia.dialects.types import I8, I16, I32, U8, U16
from intarsia.lowering.dsp import ConvertNnToDsp
from intarsia.passes.backend import QUANTIZE, Backend, Reason, needs_static_shapes
from intarsia.passes.contract import QuantizationContract

_ON_THE_SCALAR_CORE = (nn.FixedSoftmax, nn.Arithmetic, nn.Transpose, nn.Slice, nn.Pad, nn.Pool, nn.Reduce)
_MAX_BYTES = 1 << 28
"""The largest tensor. Addresses have 32 bits, and a layer needs several tensors at once."""
_EXACT_WEIGHTS = 128
"""An 8-bit sample times two weights is exact in float32, if each weight is a multiple of 1/128."""


def _types(op: nn.NnOp) -> Reason | None:
    for each in touched(op):
        if each.dtype.kind == "f":
            return Reason("type", f"it uses {each.dtype}, and HVX v66 has only integers", QUANTIZE)
        if each.dtype.itemsize > 4 or each.dtype == np.uint32:
            return Reason("type", f"it uses {each.dtype}, and HVX lanes are signed 32-bit words")
    return None


def _sizes(op: nn.NnOp) -> Reason | None:
    if all(0 < each.max_bytes <= _MAX_BYTES for each in touched(op)):
        return None
    return Reason("unsupported", f"a tensor is empty, or has over {_MAX_BYTES >> 20} MiB")


def _kernel(op: nn.NnOp) -> Reason | None:
    if dsp.has_vector_form(op) or isinstance(op, _ON_THE_SCALAR_CORE):
        return None
    match op:
        case nn.Conv() | nn.MatMul() if nn.constant_of(op.weight) is None:
            return Reason("unsupported", "its weights are not constants, and the kernels pack them at compile time")
        case nn.Conv() | nn.MatMul() if tensor(dsp.samples_of(op)).dtype.itemsize > 2 or op.tensor.dtype != I32:
            return Reason("type", "HVX multiplies values of 8 or 16 bits into sums of 32")
        case nn.Resize(mode="bilinear"):
            remedy = "scale by a power of two, or use nearest-neighbour or TFLite's int8 resize"
            return Reason("quantization", "it interpolates in floats, whose rounding HVX cannot reproduce", remedy)
    return Reason("unsupported", f"it has no kernel for this {op.kind}")


_RULES: Sequence[Callable[[nn.NnOp], Reason | None]] = (_types, needs_static_shapes, _sizes, _kernel)


def _is_same_in_fixed_point(op: nn.Resize, fixed: nn.Resize) -> bool:
    """Checks that the float and fixed-point resizes agree exactly.

    They do if no float step rounds, no value is negative, and both mix the same samples by the same weights.
    """
    dtype = op.tensor.dtype
    if dtype.itemsize != 1 or op.offset != -np.iinfo(dtype).min:
        return False
    for axis in (0, 1):
        (low, high, weights), (fixed_low, fixed_high, fixed_weights) = op.samples(axis), fixed.samples(axis)
        same = (low == fixed_low) & (high == fixed_high) & (weights * 1024 == fixed_weights)
        if not (same & (weights * _EXACT_WEIGHTS % 1 == 0)).all():
            return False
    return True


@dataclass(frozen=True, kw_only=True)
class Dsp(Backend):
    name = space = "dsp"
    contract = QuantizationContract(types=(I8, U8, I16, U16, I32))

    keep_tensors: bool = True

    def decline(self, op: nn.NnOp) -> Reason | None:
        return next((reason for rule in _RULES if (reason := rule(op))), None)

    def rewrite(self, op: nn.NnOp, builder: nn.Builder) -> Value | None:
        if not isinstance(op, nn.Resize) or op.mode != "bilinear" or op.tensor.dtype.kind not in "iu":
            return None
        fixed = op.updated(mode="bilinear_q10")
        if _is_same_in_fixed_point(op, fixed):
            return builder.emit(fixed)
        fixed.erase()
        return None

    def lower(self, region: Function) -> None:
        ConvertNnToDsp().run(region)

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        blob = Blob(self.space, serialize(regions, tables))
        return [Entry(blob, index) for index in range(len(regions))]


BACKEND = Dsp
