"""Guards code with bounds checks on indices. A check that the symbols' ranges decide is never emitted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

from intarsia.codegen.source import Source
from intarsia.dialects import dims
from intarsia.dialects.dims import Dim

Inequality: TypeAlias = tuple[Dim, Dim]
"""A pair `(a, b)` stands for `a <= b`."""


def within(index: Sequence[Dim], shape: Sequence[Dim]) -> list[Inequality]:
    """Gives the inequalities that hold when an index lies in a shape."""
    return [pair for position, size in zip(index, shape) for pair in ((0, position), (position, size - 1))]


def unproved(inequalities: Sequence[Inequality]) -> list[Inequality]:
    return [(a, b) for a, b in inequalities if not dims.at_most(a, b)]


def is_refuted(inequalities: Sequence[Inequality]) -> bool:
    return any(dims.at_most(b + 1, a) for a, b in inequalities)


def guard(source: Source, *inequalities: Inequality) -> AbstractContextManager[None]:
    """Opens a block that runs only where every inequality holds."""
    tests = [f"{source.index(a)} <= {source.index(b)}" for a, b in unproved(inequalities)]
    return source.block(f"if ({' && '.join(tests)})" if tests else "")


def guarded(
    source: Source, inequalities: Sequence[Inequality], type_name: str, element: Callable[[], str], otherwise: str
) -> str:
    """Gives an expression that is `element()` where the inequalities hold, and `otherwise` elsewhere."""
    if is_refuted(inequalities):
        return otherwise
    if not unproved(inequalities):
        return element()
    result = source.variable(type_name, otherwise)
    source.line(f"(void){result};")
    with guard(source, *inequalities):
        source.line(f"{result} = {element()};")
    return result
