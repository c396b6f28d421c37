"""Rebuilds ops so that they compute only some of their channels, which are along the last axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import Array, Tensor


def channel_count(value: Value) -> int:
    return dims.upper(tensor(value).shape[-1])


def is_dense(op: object) -> TypeGuard[nn.Conv | nn.MatMul]:
    """Checks for a product with constant weights, in which each output channel reads every input channel."""
    if isinstance(op, nn.Conv):
        fits = op.is_channels_last and op.groups == 1
    elif isinstance(op, nn.MatMul):
        fits = tensor(op.weight).rank == 2
    else:
        return False
    return fits and all(nn.constant_of(each) is not None for each in op.operands[1:])


def is_channelwise(op: object) -> TypeGuard[nn.NnOp]:
    """Checks for an op whose every output channel comes from the same channel of its operands, and from no other."""
    match op:
        case nn.Conv():
            is_constant = all(nn.constant_of(each) is not None for each in op.operands[1:])
            return op.is_channels_last and op.is_depthwise and is_constant
        case nn.Pool() | nn.Resize():
            return op.is_channels_last
        case nn.Reduce():
            return op.tensor.rank - 1 not in op.axes
        case nn.Reshape():
            return op.tensor.shape[-1:] == tensor(op.x).shape[-1:]
        case nn.Pad():
            return op.before[-1] == op.after[-1] == 0
    return isinstance(op, nn.Elementwise)


def works_by_channels(layer: Sequence[Op]) -> bool:
    """Checks whether a fused group is one product with constant weights, followed by elementwise ops."""
    head, *epilogue = layer
    if not is_dense(head) or not all(of.is_static for op in layer for of in touched(op)):
        return False
    return all(isinstance(op, nn.Elementwise) and op.tensor.shape == head.tensor.shape for op in epilogue)


def build_channels(b: nn.Builder, layer: Sequence[Op], channels: Array) -> Value:
    made: dict[Value, Value] = {}
    for op in layer:
        b.source = op.source
        (made[op.value],) = b.insert(op.updated(**narrowing(b, op, channels, made)))
    return made[layer[-1].value]


def narrowing(b: nn.Builder, op: Op, channels: Array, made: Mapping[Value, Value]) -> dict[str, Any]:
    """Returns the changes that make a dense or channelwise op compute only `channels`.

    `made` holds the operands that are narrowed already. If it lacks one that is not constant, `channels` is a range.
    """
    axis, changes = op.tensor.rank - 1, dict[str, Any]()
    if isinstance(op, nn.Conv | nn.MatMul):
        changes["weight"] = part(b, op.weight, 0 if isinstance(op, nn.Conv) else 1, channels)
        changes["bias"] = op.bias and part(b, op.bias, 0, channels)
        return changes if is_dense(op) else changes | {"x": made[op.x], "groups": len(channels)}
    for name, each in zip(op.fields, op.operands):
        if channel_count(each) == channel_count(op.value):
            changes[name] = made.get(each) or part(b, each, axis, channels)
    if "result" in op.fields:
        changes["result"] = _narrowed(op.tensor, axis, channels)
    if isinstance(op, nn.Rescale) and op.axis == axis:
        changes |= {"multipliers": _picked(op.multipliers, channels), "shifts": _picked(op.shifts, channels)}
    return changes


def part(b: nn.Builder, value: Value, axis: int, channels: Array) -> Value:
    if (array := nn.constant_of(value)) is None:
        return b.slice(value, axis, int(channels[0]), len(channels))
    return b.constant(array.take(channels, axis), quant=_narrowed(tensor(value), axis, channels).quant)


def _narrowed(of: Tensor, axis: int, channels: Array) -> Tensor:
    quant = of.quant
    if quant and quant.axis == axis:
        quant = replace(quant, scales=_picked(quant.scales, channels), zeros=_picked(quant.zeros, channels))
    return Tensor(replaced(of.shape, axis, len(channels)), of.dtype, quant)


def _picked(items: tuple[Any, ...], channels: Array) -> tuple[Any, ...]:
    return tuple(items[channel] for channel in channels)
