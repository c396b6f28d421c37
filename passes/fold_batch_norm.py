"""Folds per-channel arithmetic, which is how importers write batch norm, into weights and biases."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn.folding import FREE_BYTES
from intarsia.dialects.types import Array
from intarsia.passes.base import Pass
from intarsia.passes.matching import may_reround
from intarsia.passes.rewriting import rewrite, sole_producer

Layer: TypeAlias = nn.Conv | nn.MatMul

MAX_INPUT_SCALE = 2.0**24
"""A scale beyond this, or below its reciprocal, may be there to keep the products in range."""


@dataclass(frozen=True)
class FoldBatchNorm(Pass):
    """Folds constant scales and shifts after a convolution or matrix product, and scales before it, into it."""

    name = "fold-batch-norm"

    def run(self, root: Operation) -> None:
        with np.errstate(all="ignore"):
            rewrite(root, (output_shift, output_scale, input_scale))


def output_shift(op: nn.Add | nn.Sub, b: nn.Builder) -> Value | None:
    if (found := _layer_and_vector(op)) is None or not (may_reround(op.x) or op.tensor.dtype.kind in "iu"):
        return None
    layer, shift = found
    bias = np.zeros_like(shift) if layer.bias is None else nn.constant_of(layer.bias)
    if bias is None or not _finite(bias := type(op).function(bias, shift)):
        return None
    return b.emit(layer.updated(bias=b.constant(bias)))


def output_scale(op: nn.Mul | nn.Div, b: nn.Builder) -> Value | None:
    if (found := _layer_and_vector(op)) is None or (weight := _own_weight(found[0])) is None:
        return None
    layer, scale = found
    bias = np.zeros_like(scale) if layer.bias is None else nn.constant_of(layer.bias)
    if bias is None:
        return None
    along_outputs = scale.reshape(-1, *[1] * (weight.ndim - 1)) if isinstance(layer, nn.Conv) else scale
    scaled, bias = type(op).function(weight, along_outputs), type(op).function(bias, scale)
    if not _finite(bias) or not _stays_in_range(weight, scaled):
        return None
    return b.emit(layer.updated(weight=b.constant(scaled), bias=None if layer.bias is None else b.constant(bias)))


def input_scale(op: Layer, b: nn.Builder) -> Value | None:
    """Folds a scale of the layer's input into its weights. Padding is no obstacle, since a scaled 0 is 0.

    A shift of the input is not folded, since that would subtract large sums and lose precision.
    """
    product = sole_producer(op.x, nn.Mul)
    if product is None or (scale := _channel_vector(product, op)) is None or (weight := _own_weight(op)) is None:
        return None
    if not ((np.abs(scale) <= MAX_INPUT_SCALE) & (np.abs(scale) >= 1 / MAX_INPUT_SCALE)).all():
        return None
    if isinstance(op, nn.Conv):
        by_output = np.repeat(scale.reshape(op.groups, -1), len(weight) // op.groups, axis=0)
        scaled = weight * np.expand_dims(by_output, tuple(range(1, weight.ndim - 1)))
    else:
        scaled = weight * scale[:, None]
    return b.emit(op.updated(x=product.x, weight=b.constant(scaled))) if _stays_in_range(weight, scaled) else None


def _layer_and_vector(op: nn.Binary) -> tuple[Layer, Array] | None:
    layer = sole_producer(op.x, nn.Conv) or sole_producer(op.x, nn.MatMul)
    if layer is None or (isinstance(layer, nn.MatMul) and tensor(layer.weight).rank != 2):
        return None
    return None if (vector := _channel_vector(op, layer)) is None else (layer, vector)


def _channel_vector(op: nn.Binary, layer: Layer) -> Array | None:
    """Returns the second operand of an op next to `layer` as one finite number per channel, if it has that form."""
    array, shape = nn.constant_of(op.y), op.tensor.shape
    axis = 1 if isinstance(layer, nn.Conv) and not layer.is_channels_last else -1
    channels = shape[axis]
    if array is None or array.size != array.shape[axis] or tensor(op.x).shape != shape or not isinstance(channels, int):
        return None
    return np.broadcast_to(array.ravel(), (channels,)) if channels and _finite(array) else None


def _own_weight(layer: Layer) -> Array | None:
    """Returns the layer's float weights, if changing them would leave no second large copy in the file."""
    is_own = layer.weight.has_one_use() or tensor(layer.weight).max_bytes <= FREE_BYTES
    return nn.constant_of(layer.weight) if is_own and may_reround(layer.weight) else None


def _stays_in_range(weight: Array, scaled: Array) -> bool:
    """Checks that no scaled weight overflows or becomes subnormal, which is imprecise and slow."""
    tiny = np.finfo(weight.dtype).tiny
    small = np.abs(scaled) < tiny
    return _finite(scaled) and not (np.abs(weight[small]) >= tiny).any()


def _finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())
