"""Works out an op at compile time, when its operands are constants or follow from the symbols."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import dims
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn import elementwise as ew
from intarsia.dialects.nn.core import Constant, Dims, NnOp, known
from intarsia.dialects.nn.movement import Gather, Movement
from intarsia.dialects.nn.reduction import Reduce
from intarsia.dialects.types import BOOL, F16, F32, I32, I64, Array, Payload, Tensor
from intarsia.support.errors import RunError
from intarsia.support.limits import MAX_RANK

FREE_BYTES = 4096
"""A result this small is folded even if its operands are smaller: a kernel to compute it would be no shorter."""


def result_of(op: NnOp, arrays: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(*arrays)).astype(op.tensor.dtype, copy=False)


def literal(array: Array, of: Tensor) -> Constant | Dims:
    """Returns the op that gives an array of numbers or of dimensions."""
    if array.dtype == object and any(isinstance(item, dims.Expr) for item in array.flat):
        return Dims(tuple(array.flat), of)
    return Constant(Payload(array.astype(of.dtype, copy=False)), of)


def fold(op: NnOp, max_bytes: int | None = None) -> Constant | Dims | None:
    """Returns the constant that `op` computes, unless it exceeds `max_bytes`, by default its operands' size.

    The exception is a half-precision weight, which is widened so that kernels can use it in place.
    """
    if isinstance(op, Constant | Dims) or op.regions or op.has_effect or not op.tensor.is_static:
        return None
    arrays = [array for operand in op.operands if (array := known(operand)) is not None]
    if len(arrays) < len(op.operands):
        return None if (sizes := _by_flags(op)) is None else literal(sizes, op.tensor)
    if max_bytes is None:
        max_bytes = sum(tensor(operand).max_bytes for operand in op.operands)
    widens_weight = isinstance(op, ew.Cast) and (arrays[0].dtype, op.tensor.dtype) == (F16, F32)
    if op.tensor.max_bytes > max(max_bytes, FREE_BYTES) and not widens_weight:
        return None
    if any(_is_symbolic(getattr(op, name)) for name in op.properties):
        return None
    try:
        result = _on_dims(op, arrays) if any(array.dtype == object for array in arrays) else result_of(op, arrays)
    except RunError:  # The op may lie in a branch that never runs.
        return None
    return None if result is None else literal(result, op.tensor)


def _is_symbolic(parameter: object) -> bool:
    return any(isinstance(item, dims.Expr) for item in (parameter if isinstance(parameter, tuple) else (parameter,)))


def _decide(holds: bool, fails: bool) -> bool | None:
    return True if holds else False if fails else None


def _toward_zero(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim | None]:
    """Adapts floor division to round toward zero, as `nn` does, by dividing the positive and negative parts apart."""
    return lambda a, b: (
        function(dims.maximum(a, 0), b) - function(dims.maximum(-a, 0), b) if dims.lower(b) > 0 else None
    )


def _is_positive(dim: Dim) -> Dim:
    return dims.minimum(dims.maximum(dim, 0), 1)


_AS_FLAGS: Mapping[type[Operation], Callable[..., Dim]] = {
    ew.Less: lambda a, b: _is_positive(b - a),
    ew.LessEqual: lambda a, b: _is_positive(b - a + 1),
    ew.Equal: lambda a, b: 1 - _is_positive(a - b) - _is_positive(b - a),
    ew.Not: lambda a: 1 - a,
}


def _flags(value: Value) -> Array | None:
    """Expresses a comparison of sizes that vary as formulas whose value is 0 or 1."""
    op, of = value.owner, tensor(value)
    if not isinstance(op, NnOp) or type(op) not in _AS_FLAGS or of.dtype != BOOL or of.max_bytes > MAX_RANK:
        return None
    arrays = [_flags(x) if isinstance(op, ew.Not) else known(x) for x in op.operands]
    integers = [x.astype(object) for x in arrays if x is not None and x.dtype.kind in "iO"]
    if len(integers) < len(arrays):
        return None
    return np.asarray(np.frompyfunc(_AS_FLAGS[type(op)], len(integers), 1)(*integers), object)


def _by_flags(op: NnOp) -> Array | None:
    """Folds `a if n < 8 else b` and `int(n < 8)` to size formulas."""
    if not isinstance(op, ew.Select | ew.Cast) or op.tensor.dtype not in (I32, I64):
        return None
    flags, choices = _flags(op.operands[0]), [known(x) for x in op.operands[1:]]
    if flags is None or not choices:
        return flags
    chosen, other = choices
    if chosen is None or other is None:
        return None
    return np.asarray(other.astype(object) + flags * (chosen.astype(object) - other.astype(object)), object)


_ON_DIMS: Mapping[type[NnOp], Callable[..., Any]] = {
    ew.Add: lambda a, b: a + b,
    ew.Sub: lambda a, b: a - b,
    ew.Mul: lambda a, b: a * b,
    ew.Neg: lambda a: -a,
    ew.Abs: lambda a: dims.maximum(a, -a),
    ew.Div: _toward_zero(dims.FUNCTIONS["floordiv"]),
    ew.Rem: _toward_zero(dims.remainder),
    ew.Min: dims.minimum,
    ew.Max: dims.maximum,
    ew.Equal: lambda a, b: _decide(a == b, dims.at_most(a + 1, b) or dims.at_most(b + 1, a)),
    ew.Less: lambda a, b: _decide(dims.at_most(a + 1, b), dims.at_most(b, a)),
    ew.LessEqual: lambda a, b: _decide(dims.at_most(a, b), dims.at_most(b + 1, a)),
}


def _on_dims(op: NnOp, arrays: list[Array]) -> Array | None:
    match op:
        case Gather() if arrays[1].dtype == object:
            return None
        case Movement() | ew.Select():
            return np.asarray(op.evaluate(*arrays), object)
        case ew.Cast() if op.tensor.dtype.kind == "i" and op.tensor.dtype.itemsize >= 4:
            return arrays[0]
        case Reduce(combine="sum" | "prod"):
            return np.asarray(getattr(arrays[0], op.combine)(op.axes, keepdims=True), object)
        case Reduce(combine="min" | "max" as extreme) if len(op.axes) == 1:
            return np.asarray(np.frompyfunc(dims.FUNCTIONS[extreme], 2, 1).reduce(arrays[0], op.axes, keepdims=True))
        case ew.Clamp():
            low, high = map(int, op.bounds)
            return np.asarray(np.frompyfunc(lambda a: dims.minimum(dims.maximum(a, low), high), 1, 1)(*arrays), object)
    if (function := _ON_DIMS.get(type(op))) is None:
        return None
    result = np.asarray(np.frompyfunc(function, len(arrays), 1)(*(array.astype(object) for array in arrays)), object)
    return None if any(item is None for item in result.flat) else result
