"""Signal processing"""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from intarsia.dialects.base import Value, require, tensor
from intarsia.importers.common import fourier
from intarsia.importers.onnx import files
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rules, in_single_precision, ranked, shape_of

RULES = Rules()

_MAX_BANDS = 4096


@RULES("DFT")
@in_single_precision
def dft(
    b: Node,
    x: Value,
    length: int | None = None,
    axis: int | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    axis = b.axis(x, axis if axis is not None else 1 if b.opset < 20 else -2)
    (count,) = tensor(x).with_shape([shape_of(x)[axis]]).static_shape
    length = length if length is not None else 2 * (count - 1) if inverse and onesided else count
    return fourier.transform(b, x, axis, length, inverse, onesided)


@RULES("STFT")
@in_single_precision
def stft(
    b: Node, x: Value, step: int, window: Value | None = None, length: int | None = None, *, onesided: bool = True
) -> Value:
    x = b.unsqueeze(x, -1) if tensor(x).rank == 2 else x
    size = length if length is not None else ranked(x, 3)[1] if window is None else tensor(window).size
    (size,) = tensor(x).with_shape([size]).static_shape
    return fourier.short_time(b, x, size, step, window, onesided)


@RULES("MelWeightMatrix")
def mel_weights(
    b: Node, bands: int, length: int, rate: int, low: float, high: float, *, output_datatype: int = TensorProto.FLOAT
) -> Value:
    require(0 < bands <= _MAX_BANDS and 0 < length <= 16 * _MAX_BANDS, "its sizes are out of range")
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling)).clip(0)
    return b.constant(weights, files.dtype_of(output_datatype))
