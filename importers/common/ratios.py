"""Follows variable sizes through float arithmetic, as exporters write `int(height * 0.5)` and `ceil(length / 2)`.

Only steps that floats take exactly are followed, so the result is what the run would compute.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from intarsia.dialects import dataflow, dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F16, Array, DType

_EXACT = 1 << 23
_DEEPEST = 24


@dataclass(frozen=True)
class _Ratios:
    """An array of symbolic sizes, divided by one common denominator."""

    over: Array
    under: int = 1

    @property
    def is_binary(self) -> bool:
        return self.under.bit_count() == 1

    def rounded_down(self) -> _Ratios:
        return _Ratios(np.asarray(self.over // self.under, object))


def cast(b: nn.Builder, x: Value, dtype: DType) -> Value:
    """Casts `x`, but returns `nn.dims` for floats that were computed from symbolic sizes."""
    if tensor(x).dtype.kind == "f" and dtype.kind == "i" and dtype.itemsize >= 4 and nn.known(x) is None:
        found = _follow(x, _DEEPEST)
        if found and (found.under == 1 or all(dims.lower(item) >= 0 for item in found.over.flat)):
            return b.constant(found.rounded_down().over, dtype)
    return b.cast(x, dtype)


def _follow(value: Value, depth: int) -> _Ratios | None:
    op, of = value.owner, tensor(value)
    if not depth or not isinstance(op, nn.NnOp) or not of.is_static or of.max_bytes > 256 or of.dtype == F16:
        return None
    if (array := nn.known(value)) is not None:
        found = _of_numbers(array)
    else:
        operands = []
        for operand in op.operands:
            if (ratios := _follow(operand, depth - 1)) is None:
                return None
            operands.append(ratios)
        found = _step(op, *operands) if operands else None
    if found is None:
        return None
    over = np.asarray(found.over, object)
    fits = found.under < _EXACT and all(max(-dims.lower(item), dims.upper(item)) < _EXACT for item in over.flat)
    return _Ratios(over, found.under) if fits else None


def _of_numbers(array: Array) -> _Ratios | None:
    if array.dtype.kind != "f":
        return _Ratios(array.astype(object))
    scaled = array.astype(float) * 256
    whole = np.isfinite(scaled).all() and (scaled % 1 == 0).all() and (abs(scaled) < 2**53).all()
    if not whole:
        return None
    common = math.gcd(256, *map(int, scaled.flat))
    return _Ratios(np.asarray(scaled.astype(int) // common).astype(object), 256 // common)


def _step(op: nn.NnOp, x: _Ratios, *others: _Ratios) -> _Ratios | None:
    match op, others:
        case nn.Floor(), ():
            return x.rounded_down()
        case nn.Neg(), ():
            return _Ratios(-x.over, x.under)
        case nn.Reshape() | nn.Slice() | nn.Broadcast(), () if not dataflow.symbols(op):
            return _Ratios(op.evaluate(x.over), x.under)
    if op.tensor.dtype.kind != "f" or not all(ratios.is_binary for ratios in (x, *others)):
        return None
    under = max(ratios.under for ratios in (x, *others))
    overs = [np.asarray(ratios.over * (under // ratios.under), object) for ratios in (x, *others)]
    match op, others:
        case nn.Cast(), ():
            return x
        case nn.Add() | nn.Sub() | nn.Concat(), _:
            return _Ratios(op.evaluate(*overs), under)
        case nn.Mul(), (y,):
            return _Ratios(x.over * y.over, x.under * y.under)
        case nn.Div(), (y,) if y.over.size == 1 and isinstance(divisor := y.over.item(), int) and divisor > 0:
            return _Ratios(x.over * y.under, x.under * divisor)
    return None
