"""Loops and branches, from Python functions that build their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from xdsl.ir import Region

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, new_block, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn import Builder, Operand
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import I64
from intarsia.importers.common import movement
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import shape_of
from intarsia.support.errors import Error

B = TypeVar("B", bound=Builder)

UNROLLED_STEPS = 4
"""A recurrence this short is unrolled, so that it stays in one region."""


@dataclass(frozen=True)
class IterationResult:
    """The values that one iteration of a loop yields."""

    carried: Sequence[Value]
    rows: Sequence[Value] = ()
    """Each of these is stacked with its counterparts from the other iterations."""
    proceed: Value | None = None


@contextmanager
def nested(b: B, arguments: Sequence[Value] = ()) -> Iterator[B]:
    """Yields a builder for a new block, with arguments typed like `arguments`. An error discards the block."""
    inner = replace(b, block=new_block(map(tensor, arguments)), anchor=None)
    try:
        yield inner
    except Error:
        inner.block.drop_all_references()
        raise


def close(inner: Builder, results: Sequence[Value]) -> Region:
    inner.insert(nn.Yield(tuple(results)))
    return Region(inner.block)


def fail_if(b: Builder, condition: Value, message: str) -> None:
    with nested(b) as failing, nested(b) as passing:
        failing.insert(nn.Fail(message))
        b.insert(nn.If(condition, close(failing, ()), close(passing, ())))


def loop(
    b: B,
    limit: Operand,
    carried: Sequence[Value],
    body: Callable[[B, Value, Values], IterationResult],
    room: Dim = 0,
    proceed: Value | None = None,
) -> tuple[Value, Values, Values]:
    """Runs `body(builder, index, carried)` up to `limit` times, while `proceed` holds.

    Returns the number of iterations, the carried values, and the stacked rows. Each stack has `room` rows.
    """

    def condition(b: Builder, index: Value, proceed: Value | None) -> Value:
        more = b.reshape(b.less(index, limit), ())
        return more if proceed is None else b.apply(nn.And, more, b.reshape(proceed, ()))

    start = b.constant(0, I64)
    with nested(b, [start, *carried]) as inner:
        index, *state = inner.block.args
        step = body(inner, index, tuple(state))
        for before, after in zip(map(tensor, state), map(tensor, step.carried), strict=True):
            if before != after:
                raise Unsupported(f"a value that it carries changes from {before} to {after}")
        empty = [b.full((room, *shape_of(row)), 0, tensor(row).dtype) for row in step.rows]
        filled = []
        for stack, row in zip(empty, step.rows):
            argument = inner.block.insert_arg(TensorType(tensor(stack)), len(inner.block.args))
            filled.append(inner.emit(nn.Scatter(argument, inner.unsqueeze(index, 0), inner.unsqueeze(row, 0))))
        following = inner.add(index, 1)
        region = close(inner, [condition(inner, following, step.proceed), following, *step.carried, *filled])
    count, *results = b.insert(nn.Loop(condition(b, start, proceed), (start, *carried, *empty), region))
    return count, tuple(results[: len(carried)]), tuple(results[len(carried) :])


def scan(
    b: B, length: Dim, carried: Sequence[Value], body: Callable[[B, Value, Values], IterationResult]
) -> tuple[Values, Values]:
    """Runs `body` exactly `length` times. Gives the carried values and the stacked rows."""
    if not isinstance(length, int) or not 0 < length <= UNROLLED_STEPS:
        return loop(b, length, carried, body, length)[1:]
    rows = []
    for index in range(length):
        step = body(b, b.constant(index, I64), tuple(carried))
        carried = step.carried
        rows.append(step.rows)
    return tuple(carried), tuple(movement.stack(b, column) for column in zip(*rows))
