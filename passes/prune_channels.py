"""Removes the channels that training left unused.

Weight decay and structured pruning leave layers with channels that the next layers give no weight. Such a channel is
removed from the layers that make it, from the channelwise ops that it passes through, and from the layers that read it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.types import F64, Array
from intarsia.passes import channels
from intarsia.passes.base import Pass, blocks
from intarsia.passes.rewriting import erase_dead, replace

_MULTIPLE = 8
"""Kernels work in whole vectors, so a tensor keeps a multiple of this many channels."""
_NEGLIGIBLE = 2.0**-64
"""A float weight counts as none if it is this much smaller than 1, and than another weight or the bias of its sum."""
_LARGE = 2.0**16
_SAMPLED_OUTPUTS = 4
"""A look at so few outputs rules out most layers, without reading all their weights."""


@dataclass(frozen=True)
class PruneChannels(Pass):
    """Removes the channels that no layer gives any weight, from the layers that make them to those that read them."""

    name = "prune-channels"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            order = {op: position for position, op in enumerate(ops(block))}
            first_amplifier = None
            # Later layers go first, since what a removed channel reads no longer matters.
            for op in reversed(list(order)):
                if op.parent is block and channels.is_dense(op) and _unread(op, _NEGLIGIBLE, _SAMPLED_OUTPUTS).any():
                    if first_amplifier is None:
                        first_amplifier = _first_amplifier(block)
                    _prune(op.x, order, first_amplifier)


def _prune(start: Value, order: dict[Op, int], first_amplifier: float) -> None:
    if not (values := _same_channels(start)):
        return
    members = {op for value in values for op in (value.owner, *dataflow.users(value)) if isinstance(op, Op)}
    if not members <= order.keys():
        return
    readers = [op for op in members if channels.is_dense(op) and op.x in values]
    negligible = 0 if any(order[op] >= first_amplifier for op in members if op.value in values) else _NEGLIGIBLE
    unread = np.logical_and.reduce([_unread(op, negligible) for op in readers])
    count = max((~unread).sum(), 1)
    kept = np.sort(np.argsort(unread, kind="stable")[: count + -count % _MULTIPLE])
    if len(kept) == len(unread):
        return

    made: dict[Value, Value] = {}
    replaced: list[tuple[Op, Value]] = []
    for op in sorted(members, key=order.__getitem__):
        nn.Builder.before(op).insert(narrowed := _narrowed(op, kept, values, made))
        order[narrowed] = order[op]
        if op.value in values:
            made[op.value] = narrowed.value
        else:
            replaced.append((op, narrowed.value))
    for op, value in replaced:
        replace(op, value)


def _narrowed(op: Op, kept: Array, values: set[Value], made: dict[Value, Value]) -> Op:
    b = nn.Builder.before(op)
    changes = channels.narrowing(b, op, kept, made) if op.value in values else {}
    if channels.is_dense(op) and op.x in values:
        weight = changes.get("weight", op.weight)
        axis = tensor(weight).rank - 1 if isinstance(op, nn.Conv) else 0
        changes |= {"x": made[op.x], "weight": channels.part(b, weight, axis, kept)}
        erase_dead([cast(Op, weight.owner)])
    return op.updated(**changes)


def _same_channels(start: Value) -> set[Value]:
    """Returns the tensors that channelwise ops tie to `start`, or none unless dense layers make and read them all."""
    found, pending, count = set[Value](), [start], tensor(start).shape[-1]
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        if channels.is_channelwise(op := value.owner):
            operands = (each for each in op.operands if nn.constant_of(each) is None)
            pending += [each for each in operands if tensor(each).shape[-1] == count]
        elif not channels.is_dense(op):
            return set()
        for user in dataflow.users(value):
            if channels.is_channelwise(user):
                pending.append(user.value)
            elif not channels.is_dense(user):
                return set()
    return found


def _unread(op: nn.Conv | nn.MatMul, negligible: float, outputs: int | None = None) -> Array:
    """Says of each input channel whether the layer's first `outputs` give it no weight."""
    weights, zeros = nn.array_of(op.weight), tensor(op.weight).zeros
    if isinstance(op, nn.MatMul):
        weights, zeros = weights.T, zeros.T
    sizes = np.abs(weights[:outputs].astype(F64) - zeros[:outputs])
    sizes = sizes.max(tuple(range(1, sizes.ndim - 1)), initial=0)
    largest = np.maximum(sizes.max(1, initial=0), 0 if op.bias is None else np.abs(nn.array_of(op.bias)[:outputs]))
    return np.asarray((sizes <= negligible * np.minimum(largest, 1)[:, None]).all(0))


def _first_amplifier(block: Block) -> float:
    """Returns the position from which values may be so large that a negligible weight matters."""
    if not isinstance(block.parent_op(), nn.Graph):  # A loop may amplify what it carries.
        return 0
    return next((position for position, op in enumerate(ops(block)) if _may_amplify(op)), math.inf)


def _may_amplify(op: Op) -> bool:
    arrays = [nn.constant_of(operand) for operand in op.operands]
    floats = (array for array in arrays if array is not None and array.dtype.kind == "f")
    if not all(float(np.abs(array).max(initial=0)) <= _LARGE for array in floats):
        return True
    is_power = isinstance(op, nn.Mul | nn.MatMul | nn.Conv) and all(array is None for array in arrays[:2])
    return is_power or bool(op.regions) or isinstance(op, nn.Div) or nn.is_transcendental(op)
