"""Estimates the share of a ReLU's results that are not zero, from the weights before it and without any data."""

from __future__ import annotations

import statistics

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.dialects.kernel import Kernel

_UNKNOWN = 0.55
"""This is the density where the weights do not tell, as after a residual sum."""
_SAMPLED_CHANNELS = 64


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
    """Takes each sum as normal, over inputs of variance 1 that are half correlated within a window.

    Rectified inputs get a mean of a half, so a channel whose weights lean negative is seldom positive.
    """
    weight, bias = nn.constant_of(conv.weight), None if conv.bias is None else nn.constant_of(conv.bias)
    if weight is None or weight.dtype.kind != "f":
        return _UNKNOWN
    sample = slice(None, None, len(weight) // _SAMPLED_CHANNELS or 1)
    taps = weight[sample].astype(float)
    taps = taps.reshape(len(taps), -1, taps.shape[-1])
    with np.errstate(all="ignore"):
        mean = 0.5 * (density_of(conv.x) is not None) * taps.sum((1, 2)) + (0 if bias is None else bias[sample])
        deviation = np.sqrt(((taps**2).sum((1, 2)) + (taps.sum(1) ** 2).sum(1)) / 2)
        return float(np.nan_to_num(1 / (1 + np.exp(-1.7 * mean / deviation))).mean())  # This is near the normal CDF.
