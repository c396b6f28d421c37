"""Builds the integer form of each float op that computes on dequantized values.

A rule takes the op and `to`, the type that its result is quantized to, and gives that quantized result or `None`. Its
sums are exact where the float op's are rounded, so the two may differ by one step.
"""

from __future__ import annotations

import math

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F64, I8, I32, Array, Quant, Tensor
from intarsia.passes.quantize.per_channel_weights import channel_axis
from intarsia.passes.quantize.stored import real_constant, stored_of
from intarsia.passes.quantize.tables import is_activation
from intarsia.passes.rewriting import sole_producer

SOFTMAX_SCALE = 1 / 256
MAX_SOFTMAX_ROW = 4095
"""The sum of a row's exponentials has 12 integer bits."""
BIAS_TOLERANCE = 0.25
"""How far a bias may move, in steps of the result, when it is rounded to the scale of the sums."""
_FRACTION_BITS = 16


def integer_layer(op: Op, to: Tensor, b: nn.Builder) -> Value | None:
    if isinstance(op, nn.Conv | nn.MatMul):
        return _product(op, 0.0, to, b)
    if isinstance(op, nn.Add) and (fused := _product_with_bias(op, to, b)):
        return fused
    operands = [x for operand in op.operands if (x := _activation(operand))]
    if len(operands) < len(op.operands):
        return None
    match op:
        case nn.Add() | nn.Sub():
            return integer.add(b, operands[0], operands[1], to, type(op))
        case nn.Mul():
            return integer.mul(b, operands[0], operands[1], to)
        case nn.Reduce(combine="mean"):
            return integer.mean(b, operands[0], op.axes, to)
        case nn.Reduce(combine="sum"):
            return integer.total(b, operands[0], op.axes, to, "single")
        case nn.Pool(combine="average"):
            return _average(op, operands[0], to, b)
        case nn.Resize(mode="bilinear"):
            return _interpolated(op.updated(x=operands[0], offset=-np.iinfo(tensor(operands[0]).dtype).min), to, b)
        case nn.Softmax():
            return _softmax(op, operands[0], to, b)
    return None


def requantized(x: Value, to: Tensor, b: nn.Builder) -> Value:
    if (tensor(x).dtype, tensor(x).quant) == (to.dtype, to.quant):
        return x
    return integer.rescale(b, x, to, integer.scale_of(x) / integer.scale_of(to), rounding="single")


def is_global(op: nn.Pool) -> bool:
    space = op.split(tensor(op.x).shape)[1]
    return op.kernel == space and not any(op.before + op.after)


def _activation(value: Value) -> Value | None:
    return x if (x := stored_of(value)) and is_activation(tensor(x)) else None


def result_axis(op: nn.Conv | nn.MatMul) -> int:
    return 1 if isinstance(op, nn.Conv) and not op.is_channels_last else op.tensor.rank - 1


def _product(op: nn.Conv | nn.MatMul, extra_bias: Array | float, to: Tensor, b: nn.Builder) -> Value | None:
    x, weight = _activation(op.x), stored_of(op.weight)
    bias = np.zeros(()) if op.bias is None else real_constant(op.bias)
    if x is None or weight is None or bias is None or tensor(weight).dtype.itemsize != 1:
        return None
    units = integer.scale_of(x) * np.array(integer.quant_of(weight).scales, F64)
    biases = np.broadcast_to(bias + extra_bias, dims.upper(tensor(weight).shape[channel_axis(op)]))
    with np.errstate(all="ignore"):
        steps = np.where(biases == 0, 0, np.rint(biases / units))
        missed = np.where(biases == 0, 0, biases - steps * units) / integer.scale_of(to)
    terms = dims.upper(op.macs) // max(dims.upper(op.tensor.size), 1)
    largest = terms * integer.reach(tensor(x)) * integer.reach(tensor(weight)) + np.abs(steps).max(initial=0)
    if not (largest < 2**31 and np.abs(missed).max(initial=0) < 2 ** (29 - _FRACTION_BITS)):
        return None
    b.source = op.source
    sums = b.emit(op.updated(x=x, weight=weight, bias=b.constant(steps, I32) if steps.any() else None))
    ratios, axis = units / integer.scale_of(to), result_axis(op)
    if np.abs(missed).max(initial=0) <= BIAS_TOLERANCE:
        return integer.rescale(b, sums, to, ratios, axis, "single")
    # The result's scale is finer than the accumulator's, so the part of the bias lost to rounding is added back.
    fine = b.clamp(integer.rescale(b, sums, integer.SUMS, ratios * 2**_FRACTION_BITS, axis, "single"), -(2**30), 2**30)
    rest = np.rint(missed * 2**_FRACTION_BITS).reshape(-1, *(1,) * (op.tensor.rank - 1 - axis))
    return integer.rescale(b, b.add(fine, b.constant(rest, I32)), to, 2.0**-_FRACTION_BITS, rounding="single")


def _product_with_bias(op: nn.Add, to: Tensor, b: nn.Builder) -> Value | None:
    for x, y in ((op.x, op.y), (op.y, op.x)):
        product = sole_producer(x, nn.MatMul) or sole_producer(x, nn.Conv)
        if product and product.tensor == op.tensor and (bias := real_constant(y)) is not None:
            is_per_channel = bias.size == bias.shape[result_axis(product)]
            return _product(product, bias.ravel(), to, b) if is_per_channel else None
    return None


def _average(op: nn.Pool, x: Value, to: Tensor, b: nn.Builder) -> Value | None:
    if is_global(op):
        first = 1 if op.is_channels_last else 2
        return integer.mean(b, x, range(first, first + len(op.kernel)), to)
    has_one_divisor = op.count_padding or not any(op.before + op.after)
    if integer.scale_of(to) >= integer.scale_of(x) or not has_one_divisor:
        return _interpolated(op.updated(x=x), to, b)
    # A result with a finer scale needs the sums before they are rounded, which a convolution with ones gives.
    channels = op.split(tensor(x).shape)[2]
    if not isinstance(channels, int) or math.prod(op.kernel) * integer.reach(tensor(x)) >= 2**31:
        return None
    ones = b.constant(np.ones((channels, *op.kernel, 1), I8), quant=Quant.of(1.0))
    sums = b.emit(nn.Conv(x, ones, None, op.layout, op.strides, op.dilations, op.before, op.after, channels))
    ratio = integer.scale_of(x) / integer.scale_of(to) / math.prod(op.kernel)
    return integer.rescale(b, sums, to, ratio, rounding="single")


def _interpolated(op: nn.Pool | nn.Resize, to: Tensor, b: nn.Builder) -> Value | None:
    """Emits an op that rounds to its operand's scale, or returns None if the result needs a finer scale than that."""
    x = b.emit(op)
    return requantized(x, to, b) if integer.scale_of(to) >= integer.scale_of(x) else None


def _softmax(op: nn.Softmax, x: Value, to: Tensor, b: nn.Builder) -> Value | None:
    spans_its_type = to.quant == Quant.of(SOFTMAX_SCALE, np.iinfo(to.dtype).min)
    if not spans_its_type or dims.upper(op.tensor.shape[op.axis]) > MAX_SOFTMAX_ROW:
        return None
    return b.move_axis(integer.softmax(b, b.move_axis(x, op.axis, -1), to), -1, op.axis)
