"""Rewrites in `nn` that bring more ops to the kernels that are fast."""

from __future__ import annotations

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.passes.rewriting import producer, rewrite


def prepare(root: Operation) -> None:
    rewrite(root, (widen_weights, repeat_channels))


def widen_weights(op: nn.Conv | nn.MatMul, b: nn.Builder) -> Value | None:
    """Weights that are stored as integers, but multiplied as floats, are packed as floats once and for all."""
    widening = producer(op.weight, nn.Dequantize)
    if widening is None or (stored := nn.constant_of(widening.x)) is None:
        return None
    return b.emit(op.updated(weight=b.constant(nn.result_of(widening, [stored]))))


def repeat_channels(op: nn.Conv, b: nn.Builder) -> Value | None:
    """With several outputs for each channel, it is a plain depthwise convolution of repeated channels."""
    x, weight = tensor(op.x), tensor(op.weight).static_shape
    if not op.is_channels_last or weight[-1] != 1 or op.groups in (1, weight[0]) or x.rank != 4:
        return None
    repeated = b.broadcast(b.unsqueeze(op.x, -1), (*x.shape, weight[0] // op.groups))
    return b.emit(op.updated(x=b.reshape(repeated, (*x.shape[:-1], weight[0])), groups=weight[0]))
