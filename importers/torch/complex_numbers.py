"""Complex numbers

A complex tensor is held as `torch.view_as_real` gives it, with a last axis for its two parts. An operator that has
no rule for them here, but only moves or adds up elements, is applied to each part in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import Builder
from intarsia.dialects.types import DType
from intarsia.importers import rules
from intarsia.importers.common import arithmetic, fourier, linear
from intarsia.importers.common.arithmetic import negate, square
from intarsia.importers.refusals import Unsupported

RULES = rules.Rules()
VIEWS = ("real", "imag", "view_as_real", "view_as_complex")


@dataclass(frozen=True)
class Parts:
    real: Value
    imaginary: Value


@dataclass(frozen=True)
class Held:
    """Marks an operand as complex."""

    value: Value


_PARTWISE = {
    *("cat", "concat", "concatenate", "stack", "pad", "constant_pad_nd", "flip", "roll", "repeat", "tile"),
    *("index", "index_select", "gather", "index_put", "slice_scatter", "select_scatter", "where", "copy", "fill"),
    *("sum", "mean", "cumsum", "neg", "clone", "contiguous", "lift_fresh_copy", "to", "_to_copy", "type_as"),
    *("sym_size", "_assert_tensor_metadata", "zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty"),
}
_FILLS = {"value", "self", "other"}
"""The arguments in which a number stands for elements, and so has an imaginary part of 0."""


def apply(
    b: Builder,
    name: str,
    rule: rules.Rule,
    is_view: bool,
    dtype: DType,
    operands: Sequence[Any],
    named: Mapping[str, Any],
) -> list[Any]:
    """Builds a call that has a complex operand or result. Each result is `Parts`, or whatever `rule` gives."""

    def parts(item: Any) -> Parts:
        if isinstance(item, Held):
            return Parts(*fourier.parts_of(b, b.cast(item.value, dtype) if _is_float(item.value) else item.value))
        if isinstance(item, Value):
            return Parts(real := b.cast(item, dtype), b.full(rules.shape_of(real), 0, dtype))
        return Parts(b.constant(item.real, dtype), b.constant(item.imag, dtype))

    if name in RULES:
        given = [*operands, *named.values()]
        return [RULES[name](b, *map(parts, given))]
    if name == "einsum" and len(named["tensors"]) == 2:
        first, second = map(parts, named["tensors"])
        return [_product(b, first, second, partial(linear.einsum, b, equation=operands[0]))]
    if not (is_view or name in _PARTWISE) or name == "as_strided":
        raise Unsupported("it works on complex numbers")

    def one_part(side: str) -> list[Any]:
        def taken(key: str, item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(taken(key, inner) for inner in item)
            is_element = _is_float(item) or isinstance(item, Held | complex) or (key in _FILLS and item is not None)
            return getattr(parts(item), side) if is_element else item

        results = rules.call(
            rule, b, [taken("", item) for item in operands], {k: taken(k, v) for k, v in named.items()}
        )
        return list(results) if isinstance(results, list | tuple) else [results]

    return [Parts(x, y) if isinstance(x, Value) else x for x, y in zip(one_part("real"), one_part("imaginary"))]


def stored(b: Builder, result: Any, is_complex: bool) -> Any:
    """Joins the parts of a result. One that export recorded as real keeps only its real part."""
    if not isinstance(result, Parts):
        return result
    return fourier.from_parts(b, result.real, result.imaginary) if is_complex else result.real


def _is_float(item: Any) -> bool:
    return isinstance(item, Value) and tensor(item).dtype.kind == "f"


def _product(b: Builder, x: Parts, y: Parts, times: Callable[[Value, Value], Value]) -> Parts:
    real = b.sub(times(x.real, y.real), times(x.imaginary, y.imaginary))
    return Parts(real, b.add(times(x.real, y.imaginary), times(x.imaginary, y.real)))


def _power(b: Builder, x: Parts) -> Value:
    return b.add(square(b, x.real), square(b, x.imaginary))


RULES.update(real=lambda b, x: x.real, imag=lambda b, x: x.imaginary)


@RULES("view_as_real")
def view_as_real(b: Builder, x: Parts) -> Value:
    return fourier.from_parts(b, x.real, x.imaginary)


@RULES("view_as_complex")
def view_as_complex(b: Builder, x: Parts) -> Value:
    return x.real


@RULES("complex")
def complex_(b: Builder, real: Parts, imaginary: Parts) -> Parts:
    return Parts(real.real, imaginary.real)


@RULES("polar")
def polar(b: Builder, size: Parts, angle: Parts) -> Parts:
    return Parts(*(b.mul(size.real, b.apply(kind, angle.real)) for kind in (nn.Cos, nn.Sin)))


@RULES("abs")
def magnitude(b: Builder, x: Parts) -> Value:
    return b.apply(nn.Sqrt, _power(b, x))


@RULES("angle")
def angle(b: Builder, x: Parts) -> Value:
    return arithmetic.atan2(b, x.imaginary, x.real)


@RULES("conj", "_conj", "conj_physical", "_conj_physical")
def conjugate(b: Builder, x: Parts) -> Parts:
    return Parts(x.real, negate(b, x.imaginary))


@RULES("exp")
def exp(b: Builder, x: Parts) -> Parts:
    return polar(b, Parts(b.apply(nn.Exp, x.real), x.real), Parts(x.imaginary, x.real))


@RULES("add")
def add(b: Builder, x: Parts, y: Parts, alpha: Parts | None = None) -> Parts:
    y = y if alpha is None else mul(b, y, alpha)
    return Parts(b.add(x.real, y.real), b.add(x.imaginary, y.imaginary))


@RULES("sub")
def sub(b: Builder, x: Parts, y: Parts, alpha: Parts | None = None) -> Parts:
    return add(b, x, Parts(negate(b, y.real), negate(b, y.imaginary)), alpha)


@RULES("rsub")
def subtracted_from(b: Builder, x: Parts, y: Parts, alpha: Parts | None = None) -> Parts:
    return sub(b, y, x, alpha)


@RULES("mul")
def mul(b: Builder, x: Parts, y: Parts) -> Parts:
    return _product(b, x, y, b.mul)


@RULES("div")
def div(b: Builder, x: Parts, y: Parts) -> Parts:
    product, size = mul(b, x, conjugate(b, y)), _power(b, y)
    return Parts(b.div(product.real, size), b.div(product.imaginary, size))


@RULES("matmul", "mm", "bmm")
def matmul(b: Builder, x: Parts, y: Parts) -> Parts:
    return _product(b, x, y, b.matmul)
