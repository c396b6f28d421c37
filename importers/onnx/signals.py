"""Signal processing"""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import Array
from intarsia.importers.common import arithmetic, indexing
from intarsia.importers.onnx import files
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, in_single_precision, ranked, shape_of

RULES = Rules()

MAX_TRANSFORM = 4096
"""A Fourier transform is one matrix product, whose matrix grows with the square of its length."""


def _fourier(count: int, parts: int, length: int, inverse: bool, onesided: bool) -> Array:
    """The real matrix [count, parts, results, result parts] of a transform of `length`."""
    require(length > 0 and parts in (1, 2), "it takes real or complex signals, and a positive length")
    if length > MAX_TRANSFORM:
        raise Unsupported(f"its length is {length}, and the limit is {MAX_TRANSFORM}")
    source, target = np.arange(count), np.arange(length // 2 + 1 if onesided and not inverse else length)
    roots = np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length) / (length if inverse else 1)
    matrix = roots[np.outer(source, target) % length][:, None] * np.array([1, 1j])[:parts, None]
    if inverse and onesided:  # each bin but the real ones stands for its mirror image too
        return np.asarray(matrix.real * np.where(2 * source % length, 2, 1)[:, None, None])[..., None]
    return np.stack([matrix.real, matrix.imag], -1)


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
    x = b.move_axis(x, axis, -2)
    count, parts = tensor(x).with_shape(shape_of(x)[-2:]).static_shape
    to_real = inverse and onesided
    length = length if length is not None else 2 * (count - 1) if to_real else count
    count = min(count, length // 2 + 1 if to_real else length)
    matrix = _fourier(count, parts, length, inverse, onesided)
    rows = indexing.merge(b, b.slice(x, -2, 0, count), tensor(x).rank - 2, tensor(x).rank)
    y = b.matmul(rows, b.constant(matrix.reshape(count * parts, -1), tensor(x).dtype))
    return b.move_axis(b.reshape(y, (*shape_of(x)[:-2], *matrix.shape[2:])), -2, axis)


@RULES("STFT")
@in_single_precision
def stft(
    b: Node, x: Value, step: int, window: Value | None = None, length: int | None = None, *, onesided: bool = True
) -> Value:
    """A convolution, with the window in its weights. Between a dequantize and a quantize it becomes fixed point."""
    x = b.unsqueeze(x, -1) if tensor(x).rank == 2 else x
    _, samples, parts = ranked(x, 3)
    size = length if length is not None else samples if window is None else tensor(window).size
    size, parts = tensor(x).with_shape((size, parts)).static_shape
    require(step > 0, "its step is positive")
    matrix = _fourier(size, parts, size, False, onesided)
    filters = np.moveaxis(matrix.reshape(size, parts, -1), -1, 0)
    if window and isinstance(stored := window.owner, nn.Dequantize) and (steps := nn.constant_of(stored.x)) is not None:
        window = b.constant(nn.result_of(stored, [steps]))
    weights = arithmetic.affine(b, b.constant(filters, tensor(x).dtype), window and b.unsqueeze(window, 1))
    y = b.emit(nn.Conv(x, weights, None, "nhwc", (step,), (1,), (0,), (0,)))
    return b.reshape(y, (*shape_of(y)[:2], *matrix.shape[2:]))


@RULES("MelWeightMatrix")
def mel_weights(
    b: Node, bands: int, length: int, rate: int, low: float, high: float, *, output_datatype: int = TensorProto.FLOAT
) -> Value:
    require(0 < bands <= MAX_TRANSFORM and 0 < length <= 16 * MAX_TRANSFORM, "its sizes are out of range")
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    left, centre, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling)).clip(0)
    return b.constant(weights, files.dtype_of(output_datatype))
