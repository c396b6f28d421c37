"""Helps rules to inspect values, and to match patterns that span several ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32, F64

Pattern: TypeAlias = "str | float | tuple[Any, ...]"
"""A name matches any value, a number a constant filled with it, and a tuple an op's class and its operands."""
Bindings: TypeAlias = Mapping[str, Value]


def number(value: Value) -> Any:
    """Returns the one stored number that a constant is filled with, or None."""
    while isinstance(value.owner, nn.Broadcast):
        value = value.owner.x
    if (array := nn.constant_of(value)) is None or not array.size:
        return None
    bits = array.view(f"u{array.itemsize}")  # Comparing bits makes NaN equal itself, and -0 differ from 0.
    first = bits.flat[0]
    return array.flat[0].item() if first == bits.flat[-1] and (bits == first).all() else None


def may_reround(value: Value) -> bool:
    """Checks whether a rewrite may change how `value` is rounded. In half precision the change would be visible."""
    return tensor(value).dtype in (F32, F64)


def matches(value: Value, pattern: Pattern, bound: Bindings | None = None) -> Iterator[Bindings]:
    """Yields the bindings of each way in which `value` matches, trying a commutative op's operands in both orders."""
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
