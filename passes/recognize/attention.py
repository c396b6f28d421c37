"""Recognizes attention: two matrix products around a softmax, with scales and masks in any order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Value, tensor
from intarsia.passes.matching import matches, may_reround, number
from intarsia.passes.rewriting import producer, sole_producer

DEPTH = 6
DROWNING = -1e30
"""Adding a mask value this low to a score has the same effect as replacing the score with it."""

_NAN_AS_ZERO = (nn.Select, (nn.Equal, "weights", "weights"), "weights", 0.0)


@dataclass(frozen=True)
class _Scores:
    """The scores `scale * query @ key_columns + sum(masks)`."""

    query: Value
    key_columns: Value
    scale: float
    masks: tuple[Value, ...] = ()


def attention(op: nn.MatMul, b: nn.Builder) -> Value | None:
    guarded = next(matches(op.x, _NAN_AS_ZERO), None)
    softmax = producer(guarded["weights"] if guarded else op.x, nn.Softmax)
    if softmax is None or softmax.axis != op.tensor.rank - 1 or softmax.parent is not op.parent:
        return None
    if not _is_plain(op) or not op.x.has_one_use() or len(dataflow.users(softmax.value)) > 1 + bool(guarded):
        return None
    batch = op.tensor.shape[:-2]
    if softmax.tensor.shape[:-2] != batch or (scores := _scores(softmax.x, b, DEPTH)) is None:
        return None
    key = b.move_axis(scores.key_columns, -1, -2)
    query, key, values = (b.broadcast(v, batch + tensor(v).shape[-2:]) for v in (scores.query, key, op.weight))
    result = b.emit(
        nn.Attention(query, key, values, reduce(b.add, scores.masks) if scores.masks else None, scores.scale)
    )
    if guarded:  # PyTorch gives a fully masked row zero weights, and still multiplies those by the values.
        return b.select(b.equal(result, result), result, b.reduce(b.mul(values, 0), "sum", [-2]))
    return result


def _is_plain(op: nn.MatMul) -> bool:
    return op.bias is None and may_reround(op.value) and tensor(op.weight).rank == op.tensor.rank


def _scores(value: Value, b: nn.Builder, depth: int) -> _Scores | None:
    def within(operand: Value) -> _Scores | None:
        return _scores(operand, b, depth - 1) if depth and tensor(operand) == tensor(value) else None

    match op := sole_producer(value, nn.NnOp):
        case nn.MatMul() if _is_plain(op):
            (query, first), (key_columns, second) = _unscaled(op.x), _unscaled(op.weight)
            return _Scores(query, key_columns, first * second)
        case nn.Mul() | nn.Div() if (factor := _factor(op)) and (inner := within(op.x)):
            return replace(inner, scale=inner.scale * factor, masks=tuple(b.mul(m, factor) for m in inner.masks))
        case nn.Slice() if _keeps_first_columns(op) and (inner := _scores(op.x, b, depth)) and not inner.masks:
            keys = b.slice(b.move_axis(inner.key_columns, -1, -2), -2, 0, op.sizes[-1])
            return replace(inner, key_columns=b.move_axis(keys, -1, -2))
        case nn.Add():
            for scores, mask in ((op.x, op.y), (op.y, op.x)):
                if inner := within(scores):
                    return replace(inner, masks=(*inner.masks, mask))
        case nn.Select():
            for scores, fill in ((op.x, op.y), (op.y, op.x)):
                if (number(fill) or 0) <= DROWNING and (inner := within(scores)) and not inner.masks:
                    choices = (0, fill) if scores is op.x else (fill, 0)
                    return replace(inner, masks=(b.select(op.condition, *choices),))
    return None


def _keeps_first_columns(op: nn.Slice) -> bool:
    """Checks for the slice that the importer adds when it cannot prove that a mask has a column for each key."""
    return not any(op.starts) and set(op.steps) == {1} and op.sizes[:-1] == tensor(op.x).shape[:-1]


def _unscaled(value: Value) -> tuple[Value, float]:
    op = value.owner
    if isinstance(op, nn.Mul | nn.Div) and (factor := _factor(op)) and tensor(op.x) == op.tensor:
        return op.x, factor
    return value, 1.0


def _factor(op: nn.Mul | nn.Div) -> float | None:
    y = number(op.y)
    return None if not y or not math.isfinite(y) else y if isinstance(op, nn.Mul) else 1 / y
