"""Rewrites per-tensor weight scales as per-channel ones."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Quant
from intarsia.passes.base import Pass
from intarsia.passes.rewriting import rewrite


@dataclass(frozen=True)
class PerChannelWeights(Pass):
    """Repeats a constant weight's one scale and zero point for each output channel. No value changes."""

    name = "per-channel-weights"

    def run(self, root: Operation) -> None:
        rewrite(root, [_repeat_scale])


def channel_axis(op: nn.Conv | nn.MatMul) -> int:
    """Returns the axis of a layer's weights that its output channels lie along."""
    return 0 if isinstance(op, nn.Conv) else tensor(op.weight).rank - 1


def _repeat_scale(op: nn.Conv | nn.MatMul, b: nn.Builder) -> Value | None:
    array, quant, axis = nn.constant_of(op.weight), tensor(op.weight).quant, channel_axis(op)
    if array is None or quant is None or quant.axis is not None:
        return None
    each = Quant(quant.scales * array.shape[axis], quant.zeros * array.shape[axis], axis)
    return b.emit(op.updated(weight=b.constant(array, quant=each)))
