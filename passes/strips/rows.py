"""Finds the operand rows that an op needs for some rows of its result, and builds the op for just those.

Rows are along axis 1: the height of a channels-last image, or the time of a sequence.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import Array

AXIS = 1


class RowRanges(NamedTuple):
    """The first row of each strip, and the row past its last."""

    first: Array
    past: Array

    @property
    def heights(self) -> Array:
        return np.asarray(self.past - self.first)


def height(value: Value) -> int:
    return tensor(value).static_shape[AXIS]


def works_by_rows(op: Op) -> bool:
    tensors = touched(op)
    if len(op.results) != 1 or not all(of.is_static for of in tensors) or op.tensor.rank < 3:
        return False
    match op:
        case nn.Conv() | nn.Pool():
            window = op.window
            return op.is_channels_last and max(window.before[0], window.after[0]) < window.spans[0]
        case nn.MatMul():
            return tensor(op.weight).rank == 2
        case nn.Concat():
            return op.axis != AXIS
        case nn.Pad():
            return op.before[AXIS] == op.after[AXIS] == 0
        case nn.Rescale() if op.axis == AXIS:
            return False
    return isinstance(op, nn.Elementwise) and not any(of.quant and of.quant.axis == AXIS for of in tensors)


def _by_rows(op: Op) -> list[int]:
    """Returns the indices of the operands that are cut into strips. The others are read whole."""
    if isinstance(op, nn.Conv | nn.Pool | nn.MatMul):
        return [0]
    return [index for index, value in enumerate(op.operands) if height(value) == height(op.value)]


def _reach(op: Op, rows: RowRanges) -> RowRanges:
    """Returns the input rows that an op reads for some output rows, including padding."""
    if not isinstance(op, nn.Conv | nn.Pool):
        return rows
    stride, before = op.strides[0], op.before[0]
    return RowRanges(rows.first * stride - before, (rows.past - 1) * stride - before + op.window.spans[0])


def is_chain(members: Sequence[Op]) -> bool:
    """Checks that only the last op is read from outside, and that the ops read each other's results by rows."""
    inside = set(members)
    uses = [(use.operation, use.index) for op in members[:-1] for use in op.value.uses]
    is_used = all(op.value.uses for op in members[:-1])
    return is_used and all(isinstance(user, Op) and user in inside and i in _by_rows(user) for user, i in uses)


def even_strips(total: int, strip_height: int) -> RowRanges:
    starts = np.arange(0, total, strip_height)
    return RowRanges(starts, np.minimum(starts + strip_height, total))


def needed_rows(chain: Sequence[Op], strips: RowRanges) -> dict[Value, RowRanges]:
    """Returns the rows of each value that each strip of the chain's result needs."""
    needed = {chain[-1].value: strips}
    for op in reversed(chain):
        reach = _reach(op, needed[op.value])
        for value in (op.operands[index] for index in _by_rows(op)):
            rows = RowRanges(np.maximum(reach.first, 0), np.minimum(reach.past, height(value)))
            known = needed.get(value, rows)
            needed[value] = RowRanges(np.minimum(rows.first, known.first), np.maximum(rows.past, known.past))
    return needed


def build_strip(b: nn.Builder, chain: Sequence[Op], needed: Mapping[Value, RowRanges], strip: int) -> Value:
    made: dict[Value, tuple[Value, int]] = {}  # Each strip of a value comes with its first row.
    for op in chain:
        b.source, rows = op.source, needed[op.value]
        first, past = (int(bound[strip]) for bound in _reach(op, rows))
        operands = list(op.operands)
        for index in _by_rows(op):
            value, origin = made.get(operands[index], (operands[index], 0))
            start, stop = max(first, 0), min(past, height(operands[index]))
            operands[index] = b.slice(value, AXIS, start - origin, stop - start)
        changes: dict[str, Any] = {"parts": operands} if isinstance(op, nn.Concat) else dict(zip(op.fields, operands))
        if isinstance(op, nn.Conv | nn.Pool):
            changes["before"] = (max(-first, 0), *op.before[1:])
            changes["after"] = (max(past - height(op.x), 0), *op.after[1:])
        elif "result" in op.fields:
            changes["result"] = op.tensor.with_shape(replaced(op.tensor.shape, AXIS, past - first))
        made[op.value] = b.insert(op.updated(**changes))[0], int(rows.first[strip])
    return made[chain[-1].value][0]
