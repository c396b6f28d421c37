"""Estimates the share of a ReLU's results that are not zero, from the weights before it and without any data."""

from __future__ import annotations

import statistics
from typing import cast

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Tag, Value, ops
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import F32, Array

DENSITY = Tag[float]("density")
_UNKNOWN = 0.55
"""This is the density where the weights do not tell, as after a residual sum."""
_SAMPLED_CHANNELS = 64


def input_density(product: nn.Conv | nn.MatMul) -> float | None:
    return DENSITY.get(product) or density_of(product.x)


def tag_densities(block: Block) -> None:
    """Tags each float product with the density of its input, before that is cut off from its ReLU."""
    for op in ops(block):
        if isinstance(op, nn.Conv | nn.MatMul) and op.tensor.dtype == F32 and (density := input_density(op)):
            DENSITY.set(op, round(density, 3))


def density_of(value: Value) -> float | None:
    """Returns None unless the value comes from a ReLU, in this kernel or an earlier one, through only movement."""
    match op := _maker(value):
        case nn.Concat():
            parts = [each for part in op.parts if (each := density_of(part)) is not None]
            return statistics.mean(parts) if len(parts) == len(op.parts) else None
        case nn.Reshape() | nn.Transpose() | nn.Slice() | nn.Pad():
            return density_of(op.x)
        case nn.Clamp() if op.bounds[0] == 0:
            return _positive_share(conv) if isinstance(conv := _maker(op.x), nn.Conv) else _UNKNOWN
    return None


def _maker(value: Value) -> object:
    """Finds the op that computes a value, across the edges of kernels."""
    match owner := value.owner:
        case Block() if isinstance(kernel := owner.parent_op(), Kernel):
            return _maker(kernel.inputs[owner.args.index(value)])
        case Kernel():
            return _maker(owner.outputs[owner.results.index(value)])
    return owner


def _positive_share(conv: nn.Conv) -> float:
    sample = slice(None, None, dims.upper(conv.tensor.shape[-1]) // _SAMPLED_CHANNELS or 1)
    with np.errstate(all="ignore"):
        sums = _sums(conv, sample)
        return _UNKNOWN if sums is None else float(np.nan_to_num(_rectified(*sums)[0]).mean())


def _sums(conv: nn.Conv, channels: slice) -> tuple[Array, Array] | None:
    """Returns the mean and variance of some channels' sums, over inputs that are half correlated within a window."""
    weight, bias = nn.constant_of(conv.weight), None if conv.bias is None else nn.constant_of(conv.bias)
    if weight is None or weight.dtype.kind != "f" or not weight.size:
        return None
    taps = weight[channels].astype(float)
    taps = taps.reshape(len(taps), -1, taps.shape[-1])
    mean, variance = _inputs(conv, channels)
    gain = ((taps**2).sum((1, 2)) + (taps.sum(1) ** 2).sum(1)) / 2
    return mean * taps.sum((1, 2)) + (0 if bias is None else bias[channels]), variance * gain


def _inputs(conv: nn.Conv, channels: slice) -> tuple[Array | float, Array | float]:
    """Takes inputs to be normalized, except that a depthwise layer's follow from the dense layer before it."""
    if not isinstance(relu := _maker(conv.x), nn.Clamp) or relu.bounds[0] != 0:
        return 0, 1
    earlier = _maker(relu.x)
    is_separable = conv.is_depthwise and isinstance(earlier, nn.Conv) and not earlier.is_depthwise
    sums = _sums(cast(nn.Conv, earlier), channels) if is_separable else None
    return (0.5, 1) if sums is None else _rectified(*sums)[1:]


def _rectified(mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Returns the chance that a normal variable is positive, and the mean and variance of its ReLU."""
    deviation = np.sqrt(variance) + 1e-30
    positive = 1 / (1 + np.exp(-1.7 * mean / deviation))  # This is within 0.01 of the normal distribution's.
    edge = deviation * np.exp(-((mean / deviation) ** 2) / 2) / np.sqrt(2 * np.pi)
    expected = np.maximum(mean * positive + edge, 0)
    return positive, expected, np.maximum((mean**2 + variance) * positive + mean * edge - expected**2, 0)
