"""Says which ops can work with their axes in another order, and rebuilds them for that order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, Values, tensor
from intarsia.dialects.types import Ints
from intarsia.passes.layout.view import permuted
from intarsia.passes.rewriting import with_operands

_ALONG_AN_AXIS = (nn.Softmax, nn.ArgReduce, nn.Accumulate)
_ALONG_THE_LAST = (nn.LayerNorm, nn.FixedSoftmax)
_ON_ONE_TENSOR = (nn.Spatial, nn.Pad, nn.Slice, nn.Broadcast, nn.Reduce, *_ALONG_AN_AXIS, *_ALONG_THE_LAST)


def followers(op: Op) -> Values:
    """Returns the operands whose axes are reordered with the result's. An op with none cannot be reordered."""
    if isinstance(op, nn.Elementwise | nn.Concat):
        return tuple(op.operands)
    follows = (
        isinstance(op, _ON_ONE_TENSOR)
        or (isinstance(op, nn.Gather) and tensor(op.indices).rank == 1)
        or (isinstance(op, nn.MatMul) and tensor(op.weight).rank == 2)
    )
    return (op.operands[0],) if follows else ()


def image_order(op: nn.Spatial, layout: nn.Layout) -> Ints:
    space = range(1, op.tensor.rank - 1)
    if op.is_channels_last == (layout == "nhwc"):
        return tuple(range(op.tensor.rank))
    return (0, len(space) + 1, *space) if op.is_channels_last else (0, *(axis + 1 for axis in space), 1)


def allows(op: nn.NnOp, order: Ints) -> bool:
    return not isinstance(op, (nn.MatMul, *_ALONG_THE_LAST)) or order[-1] == len(order) - 1


def is_slowed(op: nn.NnOp, order: Ints) -> bool:
    """Checks whether the order moves a softmax off the last axis, which costs about as much as a transpose."""
    return isinstance(op, nn.Softmax) and op.axis == len(order) - 1 != order[-1]


def reordered(op: nn.NnOp, order: Ints, operands: Sequence[Value], layout: nn.Layout) -> nn.NnOp:
    """Returns the op that computes `transpose(op, order)`, given its `followers` transposed in the same way."""
    changes: dict[str, Any] = {}
    match op:
        case nn.Concat():
            return op.updated(parts=tuple(operands), axis=order.index(op.axis))
        case nn.Spatial():
            changes["layout"] = layout
        case nn.Pad():
            changes = {"before": permuted(op.before, order), "after": permuted(op.after, order)}
        case nn.Slice():
            changes = {name: permuted(getattr(op, name), order) for name in ("starts", "sizes", "steps")}
        case nn.Reduce():
            changes["axes"] = sorted(map(order.index, op.axes))
        case nn.Broadcast() | nn.Conversion() | nn.FixedSoftmax():
            changes["result"] = op.tensor.transposed(order)
    if (axis := getattr(op, "axis", None)) is not None:
        changes["axis"] = order.index(axis)
    return with_operands(op, operands, **changes)
