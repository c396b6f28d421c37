"""Rewrites in `nn` that bring more ops to the kernels that are fast."""

from __future__ import annotations

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import F32
from intarsia.passes.rewriting import producer, rewrite, sole_producer

_WIDEST_VECTOR = 16


def prepare(root: Operation) -> None:
    rewrite(root, (widen_weights, repeat_channels, outputs_as_columns, settle_dead_channels))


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


def outputs_as_columns(op: nn.Conv, b: nn.Builder) -> Value | None:
    """Fills the lanes of a signal's convolution that has few channels, as a vocoder's last has, with its neighbours.

    A run of outputs is then one output of a convolution that has a longer window and strides over the run.
    """
    signal, weight = Signal.of(op), nn.constant_of(op.weight)
    if (
        signal is None
        or weight is None
        or weight.dtype != F32
        or (op.groups, signal.stride, signal.dilation) != (1, 1, 1)
    ):
        return None
    run, along, shape = _WIDEST_VECTOR // len(weight), signal.axis - 1, op.tensor.shape
    if run < 4 or signal.taps < 3 or dims.upper(shape[signal.axis]) < 16 * run or not np.isfinite(weight).all():
        return None
    margins = ([(i, run - 1 - i) if axis == signal.axis else (0, 0) for axis in range(weight.ndim)] for i in range(run))
    wide = op.updated(
        weight=b.constant(np.concatenate([np.pad(weight, margin) for margin in margins])),
        bias=None if op.bias is None else b.concat([op.bias] * run, 0),
        strides=replaced(op.strides, along, run),
        after=replaced(op.after, along, op.after[along] + run - 1),
    )
    outputs = b.reshape(b.emit(wide), replaced(shape, signal.axis, wide.tensor.shape[signal.axis] * run))
    return b.slice(outputs, signal.axis, 0, shape[signal.axis])


def settle_dead_channels(op: nn.Rescale, b: nn.Builder) -> Value | None:
    """A channel that training left without weights has a huge bias and a tiny scale, which need 64-bit arithmetic.

    Its result is one number, and that becomes its bias.
    """
    product = sole_producer(op.x, nn.Conv) or sole_producer(op.x, nn.MatMul)
    if product is None or product.bias is None or op.axis != op.result.rank - 1 or not cpu.vectorizes(product):
        return None
    if (bias := nn.constant_of(product.bias)) is None or (bounds := cpu.sum_bounds(product)) is None:
        return None
    if not (dead := (bounds[0] == bounds[1]) & (np.array(op.shifts) > 40)).any():
        return None
    results = (op.evaluate(bias) - op.result.zeros).ravel()
    settled = b.constant(np.where(dead, results, bias), product.tensor.dtype)
    multipliers, shifts = np.where(dead, 2**30, op.multipliers), np.where(dead, 30, op.shifts)
    return b.emit(op.updated(x=b.emit(product.updated(bias=settled)), multipliers=multipliers, shifts=shifts))
