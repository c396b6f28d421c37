"""Questions that rules ask about values, and patterns for the rules that span several ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32, F64

Pattern: TypeAlias = "str | float | tuple[Any, ...]"
"""A name for any value; a number for a constant that is all that number; or a kind of op and its operands."""
Bindings: TypeAlias = Mapping[str, Value]


def number(value: Value) -> Any:
    """The one stored number that a constant is filled with, or None."""
    while isinstance(value.owner, nn.Broadcast):
        value = value.owner.x
    if (array := nn.constant_of(value)) is None or not array.size:
        return None
    bits = array.view(f"u{array.itemsize}")  # so that NaN equals itself, and -0 differs from 0
    first = bits.flat[0]
    return array.flat[0].item() if first == bits.flat[-1] and (bits == first).all() else None


def may_reround(value: Value) -> bool:
    """Whether a rewrite may move the roundings that lead to `value`. In half precision, that would show."""
    return tensor(value).dtype in (F32, F64)


def matches(value: Value, pattern: Pattern, bound: Bindings | None = None) -> Iterator[Bindings]:
    """Each way in which `value` fits, with the operands of a commutative op in either order."""
    bound = bound or {}
    if isinstance(pattern, str):
        if bound.get(pattern, value) is value:
            yield {**bound, pattern: value}
    elif not isinstance(pattern, tuple):
        if number(value) == pattern:
            yield bound
    elif isinstance(op := value.owner, pattern[0]):
        operands = tuple(op.operands)
        yield from _all_match(operands, pattern[1:], bound)
        if isinstance(op, nn.Arithmetic) and op.commutes and operands[0] is not operands[1]:
            yield from _all_match(operands[::-1], pattern[1:], bound)


def _all_match(values: Sequence[Value], patterns: Sequence[Pattern], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for extended in matches(values[0], patterns[0], bound):
        yield from _all_match(values[1:], patterns[1:], extended)
