"""Experimental operators that ONNX dropped and ONNX Runtime still runs"""

from __future__ import annotations

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import Ints
from intarsia.importers.common import activations, indexing, statistics
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import movement
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Floats, Rules, in_single_precision, ranked

RULES = Rules(DynamicSlice=movement.slice_)


@RULES("Affine")
def linear_function(b: Node, x: Value, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return affine(b, x, alpha, beta)


@RULES("Scale")
def scaled(b: Node, x: Value, *, scale: float = 1.0) -> Value:
    return affine(b, x, scale)


@RULES("ScaledTanh")
def scaled_tanh(b: Node, x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.mul(activations.tanh(b, b.mul(x, beta)), alpha)


@RULES("ParametricSoftplus")
def parametric_softplus(b: Node, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return b.mul(activations.softplus(b, b.mul(x, beta)), alpha)


@RULES("ImageScaler")
def image_scaler(b: Node, x: Value, *, scale: float = 1.0, bias: Floats = ()) -> Value:
    ranked(x, 4)
    return affine(b, x, scale, indexing.along(b, b.constant(bias, tensor(x).dtype), 1, 4) if bias else None)


@RULES("Crop")
def crop(b: Node, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """Crops the left, top, right and bottom `border`. A height and a width in `scale` replace the last two."""
    (*_, height, width), (left, top, right, bottom) = ranked(x, 4), border
    require(min(border) >= 0, "its margins are not negative")
    rows, columns = scale or (height - top - bottom, width - left - right)
    return b.slice(b.slice(x, 2, top, rows), 3, left, columns)


@RULES("MeanVarianceNormalization")
@in_single_precision
def mean_variance_normalization(
    b: Node,
    x: Value,
    *,
    axes: Ints = (0, 2, 3),
    across_channels: bool = False,
    normalize_variance: bool = True,
    epsilon: float = 1e-9,
) -> Value:
    """Normalizes `x`. The operator takes `axes` and `epsilon` now, and took the other attributes before opset 9."""
    mean, variance = statistics.moments(b, x, range(tensor(x).rank) if across_channels or not axes else axes)
    centred = b.sub(x, mean)
    return b.div(centred, b.add(b.apply(nn.Sqrt, variance), epsilon)) if normalize_variance else centred
