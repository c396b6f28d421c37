"""Finds a loop's induction variables, and from them a bound on its trip count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32, F64, I32, I64

_EXACT = 1 << 24
"""Paddle counts in float32, which holds every integer below this."""


@dataclass(frozen=True)
class Counter:
    """An integer that is `start + step * i` in iteration `i`. One that never changes has a step of 0."""

    start: Dim
    step: int

    def at(self, iteration: Dim) -> Dim:
        return self.start + self.step * iteration

    def is_exact_for(self, iterations: Dim) -> bool:
        """Checks that the counter stays too small to round or wrap around, whichever types it passes through."""
        return all(max(-dims.lower(end), dims.upper(end)) < _EXACT for end in (self.start, self.at(iterations)))


def counters(initial: Sequence[Value], arguments: Sequence[Value], following: Sequence[Value]) -> dict[Value, Counter]:
    """Returns the loop's counters, keyed by block argument.

    The three lists hold each carried value before the loop, at the top of its body, and at the end of its body.
    """
    found = {}
    for first, argument, last in zip(initial, arguments, following, strict=True):
        base, step = _base_and_offset(last)
        if (
            base is argument
            and tensor(base).dtype.kind == "i"
            and isinstance(step, int)
            and (start := _number(first)) is not None
        ):
            found[argument] = Counter(start, step)
    return found


def most_iterations(again: Value, known: Mapping[Value, Counter]) -> Dim | None:
    """Bounds the trip count of a loop that repeats while `again`, which is computed from the `known` counters."""
    match op := again.owner:
        case nn.Reshape() | nn.Cast():
            return most_iterations(op.x, known)
        case nn.Add() if _number(op.y) == 0:  # Paddle copies a value by adding 0 to it.
            return most_iterations(op.x, known)
        case nn.And():
            bounds = [bound for x in op.operands if (bound := most_iterations(x, known)) is not None]
            return min(bounds, key=dims.upper, default=None)
        case nn.Less() | nn.LessEqual():
            low, high = (_counter(x, known) for x in op.operands)
            if low and high and low.step > high.step:
                gap = high.start - low.start + isinstance(op, nn.LessEqual)
                most = dims.maximum(dims.ceil_div(gap, low.step - high.step), 0) + 1
                return most if low.is_exact_for(most) and high.is_exact_for(most) else None
    return None


def _counter(value: Value, known: Mapping[Value, Counter]) -> Counter | None:
    if (number := _number(value)) is not None:
        return Counter(number, 0)
    base, offset = _base_and_offset(value)
    return Counter(known[base].start + offset, known[base].step) if base in known else None


def _is_one_number(value: Value) -> bool:
    return tensor(value).size == 1 and tensor(value).dtype in (I32, I64, F32, F64) and tensor(value).quant is None


def _number(value: Value) -> Dim | None:
    array = nn.known(value) if _is_one_number(value) else None
    if array is None or not isinstance(number := array.item(), float):
        return None if array is None else array.item()
    return int(number) if number.is_integer() and abs(number) < _EXACT else None


def _base_and_offset(value: Value) -> tuple[Value, Dim]:
    """Splits an integer into a base value and a known offset, looking through casts, reshapes and additions."""
    op = value.owner
    if isinstance(op, nn.Reshape | nn.Cast | nn.Add | nn.Sub) and all(map(_is_one_number, (value, op.x))):
        if isinstance(op, nn.Reshape | nn.Cast):
            return _base_and_offset(op.x)
        varying, fixed = (op.y, op.x) if isinstance(op, nn.Add) and _number(op.y) is None else (op.x, op.y)
        if (amount := _number(fixed)) is not None:
            base, offset = _base_and_offset(varying)
            return base, offset + amount if isinstance(op, nn.Add) else offset - amount
    return value, 0
