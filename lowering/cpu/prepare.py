"""Rewrites `nn` ops into forms that the fast kernels take."""

from __future__ import annotations

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32
from intarsia.passes.rewriting import producer, rewrite, sole_producer


def prepare(root: Operation, prefers_size: bool = False) -> None:
    if prefers_size:
        rewrite(root, (scale_the_sums,))
    rewrite(root, (widen_weights, drop_subnormal_weights, repeat_channels, settle_dead_channels, unshare_values))


def widen_weights(op: nn.Conv | nn.MatMul, b: nn.Builder) -> Value | None:
    """Dequantizes at compile time the weights that are stored as integers but multiplied as floats."""
    widening = producer(op.weight, nn.Dequantize)
    if widening is None or (stored := nn.constant_of(widening.x)) is None:
        return None
    return b.emit(op.updated(weight=b.constant(nn.result_of(widening, [stored]))))


def scale_the_sums(op: nn.Conv | nn.MatMul, b: nn.Builder) -> Value | None:
    """Keeps quantized weights as whole numbers, which a kernel can store in 8 bits, and scales the sums instead."""
    widening = producer(op.weight, nn.Dequantize)
    if widening is None or (stored := nn.constant_of(widening.x)) is None or op.tensor.dtype != F32:
        return None
    of, is_conv = tensor(widening.x), isinstance(op, nn.Conv)
    if of.quant is None or of.quant.axis not in (None, 0 if is_conv else of.rank - 1):
        return None
    if isinstance(op, nn.Conv) and not op.is_channels_last:
        return None
    sums = b.emit(op.updated(weight=b.constant(stored.astype(F32) - of.zeros.astype(F32)), bias=None))
    scaled = b.mul(sums, b.constant(of.scales.ravel(), F32))
    return scaled if op.bias is None else b.add(scaled, op.bias)


def drop_subnormal_weights(op: nn.Conv | nn.MatMul, b: nn.Builder) -> Value | None:
    """Zeroes the subnormal weights that weight decay leaves behind, which an Intel core multiplies very slowly.

    They are kept unless the layer has a weight that is at least 2**64 times as large.
    """
    if (weights := nn.constant_of(op.weight)) is None or weights.dtype != F32:
        return None
    sizes, tiny = np.abs(weights), np.finfo(F32).tiny
    is_subnormal = (sizes < tiny) & (sizes > 0)
    if not is_subnormal.any() or not sizes.max() >= tiny * 2.0**64:
        return None
    return b.emit(op.updated(weight=b.constant(np.where(is_subnormal, F32.type(0), weights))))


def repeat_channels(op: nn.Conv, b: nn.Builder) -> Value | None:
    """Turns a depthwise convolution with a channel multiplier into a plain one on repeated channels."""
    x, weight = tensor(op.x), tensor(op.weight).static_shape
    if not op.is_channels_last or weight[-1] != 1 or op.groups in (1, weight[0]) or x.rank != 4:
        return None
    repeated = b.broadcast(b.unsqueeze(op.x, -1), (*x.shape, weight[0] // op.groups))
    return b.emit(op.updated(x=b.reshape(repeated, (*x.shape[:-1], weight[0])), groups=weight[0]))


def settle_dead_channels(op: nn.Rescale, b: nn.Builder) -> Value | None:
    """Folds each channel whose result is constant into its bias.

    A channel that training left without weights has a huge bias and a tiny scale, which would need 64-bit arithmetic.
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


def unshare_values(op: nn.Attention, b: nn.Builder) -> Value | None:
    """Gives attention its own copy of the moves that split its values into heads, so that it can read through them.

    PyTorch's rule for fully masked rows reads the values too, which would otherwise be transposed in memory.
    """
    moves, value = [], op.values
    while isinstance(move := value.owner, nn.Transpose | nn.Reshape | nn.Slice):
        moves.append(move)
        value = move.x
    if not any(isinstance(move, nn.Transpose) for move in moves) or all(move.value.has_one_use() for move in moves):
        return None
    for move in reversed(moves):
        (value,) = b.insert(move.updated(x=value))
    return b.emit(op.updated(values=value))
