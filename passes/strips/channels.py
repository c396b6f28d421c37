"""Computes only some of a layer's output channels, which are along the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import Tensor


def channel_count(value: Value) -> int:
    return tensor(value).static_shape[-1]


def works_by_channels(layer: Sequence[Op]) -> bool:
    """Checks whether a fused group is one product with constant weights, followed by elementwise ops."""
    head, *epilogue = layer
    is_dense = isinstance(head, nn.Conv) and head.is_channels_last and head.groups == 1
    if not (is_dense or isinstance(head, nn.MatMul)) or any(nn.constant_of(each) is None for each in head.operands[1:]):
        return False
    is_static = all(of.is_static for op in layer for of in touched(op))
    return is_static and all(isinstance(op, nn.Elementwise) and op.tensor.shape == head.tensor.shape for op in epilogue)


def build_channels(b: nn.Builder, layer: Sequence[Op], channels: slice) -> Value:
    head, *epilogue = layer
    b.source = head.source
    x, weight, *bias = head.operands
    weight = _part(b, weight, 0 if isinstance(head, nn.Conv) else tensor(weight).rank - 1, channels)
    operands = [x, weight, *(_part(b, each, 0, channels) for each in bias)]
    made = {head.value: b.insert(head.updated(**dict(zip(head.fields, operands))))[0]}
    axis, count = head.tensor.rank - 1, channel_count(head.value)
    for op in epilogue:
        b.source = op.source
        changes: dict[str, Any] = {
            name: made.get(each) or (_part(b, each, axis, channels) if channel_count(each) == count else each)
            for name, each in zip(op.fields, op.operands)
        }
        if "result" in op.fields:
            changes["result"] = _narrowed(op.tensor, axis, channels)
        if isinstance(op, nn.Rescale) and op.axis == axis:
            changes |= {"multipliers": op.multipliers[channels], "shifts": op.shifts[channels]}
        made[op.value] = b.insert(op.updated(**changes))[0]
    return made[layer[-1].value]


def _part(b: nn.Builder, value: Value, axis: int, channels: slice) -> Value:
    if (array := nn.constant_of(value)) is None:
        return b.slice(value, axis, channels.start, channels.stop - channels.start)
    part = np.ascontiguousarray(array[(slice(None),) * axis + (channels,)])
    return b.constant(part, quant=_narrowed(tensor(value), axis, channels).quant)


def _narrowed(of: Tensor, axis: int, channels: slice) -> Tensor:
    quant = of.quant
    if quant and quant.axis == axis:
        quant = replace(quant, scales=quant.scales[channels], zeros=quant.zeros[channels])
    return Tensor(replaced(of.shape, axis, channels.stop - channels.start), of.dtype, quant)
