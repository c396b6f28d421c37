"""Finds how often a loop runs, for the cost model."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import BlockArgument

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value
from intarsia.passes.placement.workload import layer_key, result_types

_LONGEST = 100_000
"""Exporters write "no limit" as a huge trip count, so a count above this is treated as unknown."""


def loop_key(op: Op) -> str:
    return layer_key(op.source, op.kind, result_types(op))


def trip_count(op: Op, measured: Mapping[str, float] | None = None) -> int:
    """Returns a loop's measured trips, or else the most that its counter allows.

    A loop without either, like any other op, counts as one trip.
    """
    if not isinstance(op, nn.Loop):
        return 1
    if measured and (trips := measured.get(loop_key(op))):
        return max(round(trips), 1)
    tests = _conjuncts(nn.yielded(op.body.block)[0])
    counts = [count for test in tests for count in (_allowed(op, test), _within_size(op, test)) if count is not None]
    return max(min(counts), 1) if counts and min(counts) <= _LONGEST else 1


def _conjuncts(condition: Value) -> list[Op]:
    if isinstance(op := condition.owner, nn.And | nn.Reshape):
        return [test for operand in op.operands for test in _conjuncts(operand)]
    return [op] if isinstance(op, Op) else []


def _allowed(loop: nn.Loop, test: Op) -> int | None:
    """Recognizes `counter + step < limit`, where the loop carries the sum to its next trip."""
    if not isinstance(test, nn.Less | nn.LessEqual):
        return None
    if isinstance(advance := _unshaped(test.x).owner, nn.Dims):  # The importer has made the counter a size.
        return _bound(test.y) if any(map(dims.symbols, advance.values)) else None
    if not isinstance(advance, nn.Add):
        return None
    for counter, step in (advance.operands, advance.operands[::-1]):
        if isinstance(counter, BlockArgument) and counter.owner is loop.body.block:
            start, stride, limit = map(_bound, (loop.carried[counter.index], step, test.y))
            is_carried = _unshaped(nn.yielded(loop.body.block)[1 + counter.index]) is advance.value
            if is_carried and start is not None and limit is not None and stride and stride > 0:
                return -((start - limit - isinstance(test, nn.LessEqual)) // stride)
    return None


def _within_size(loop: nn.Loop, test: Op) -> int | None:
    """Recognizes a condition that the importer has made a formula of the trip's index, which is false at its bound."""
    formula = nn.known(_unshaped(test.x)) if isinstance(test, nn.Cast) else None
    if formula is None or formula.size != 1:
        return None
    for use in (use for counter in loop.body.block.args[:1] for use in counter.uses):
        if isinstance(index := use.operation, nn.Truncate) and index.symbol in dims.symbols(formula.item()):
            last = index.symbol.high
            return last + 1 if dims.substitute(formula.item(), {index.symbol: last}) == 0 else None
    return None


def _unshaped(value: Value) -> Value:
    return _unshaped(value.owner.x) if isinstance(value.owner, nn.Reshape) else value


def _bound(value: Value) -> int | None:
    array = nn.known(_unshaped(value))
    return dims.upper(array.item()) if array is not None and array.size == 1 and array.dtype.kind in "iuO" else None
