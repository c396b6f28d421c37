"""Corrects a layer's bias for the shift in each output channel's mean that rounding its weights causes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.types import F32, F64, Array, Tensor
from intarsia.passes.quantize.stored import rounded


@dataclass
class ChannelMeans:
    """Accumulates the mean of each input channel of one layer during calibration."""

    totals: Array | float = 0.0
    count: int = 0

    def add(self, layer: nn.Conv | nn.MatMul, x: Array) -> None:
        rows = np.moveaxis(x, 1, -1) if isinstance(layer, nn.Conv) and not layer.is_channels_last else x
        count = math.prod(rows.shape[:-1])
        with np.errstate(invalid="ignore", over="ignore"):
            self.totals = self.totals + (np.ones(count, x.dtype) @ rows.reshape(count, rows.shape[-1])).astype(F64)
        self.count += count

    def merge(self, other: ChannelMeans) -> None:
        with np.errstate(invalid="ignore"):
            self.totals, self.count = self.totals + other.totals, self.count + other.count


def correct_bias(layer: nn.Conv | nn.MatMul, seen: ChannelMeans, weight_type: Tensor) -> None:
    weights, means = nn.constant_of(layer.weight), np.asarray(seen.totals) / seen.count
    assert weights is not None
    errors = rounded(weights, weight_type) - weights
    if isinstance(layer, nn.Conv):
        by_group = errors.reshape(layer.groups, len(weights) // layer.groups, -1, weights.shape[-1]).sum(2)
        shifts = (by_group @ means.reshape(layer.groups, -1, 1)).ravel()
    elif tensor(layer.weight).rank == 2:
        shifts = means @ errors
    else:  # A stack of matrices shares one bias.
        return
    bias = None if layer.bias is None else nn.constant_of(layer.bias)
    corrected = nn.Builder.before(layer).constant((0 if bias is None else bias) - shifts, F32)
    layer.operands = [layer.x, layer.weight, corrected]
