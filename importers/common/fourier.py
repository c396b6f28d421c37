"""Fourier transforms, as matrix products. A signal's last axis holds its real part, and any imaginary one."""

from __future__ import annotations

import math

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.nn import Builder
from intarsia.dialects.types import Array
from intarsia.importers.common import indexing, movement
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import ranked, shape_of

_LONGEST_UNSPLIT = 1024
"""The matrix grows with the square of the length, so a longer transform is split into two shorter ones."""
MAX_FACTOR = 8192


def _roots(length: int, inverse: bool, rows: int, columns: int) -> Array:
    roots = np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length)
    return np.asarray(roots[np.outer(np.arange(rows), np.arange(columns)) % length])


def _mirror_weights(count: int, length: int) -> Array:
    """In half a spectrum, each bin but the real ones stands for its mirror image too."""
    return np.where(2 * np.arange(count) % length, 2, 1)


def _matrix(count: int, parts: int, length: int, inverse: bool, onesided: bool) -> Array:
    """Builds the real matrix [count, parts, results, result parts] of a transform."""
    if length > MAX_FACTOR:
        raise Unsupported(f"its length is or has the factor {length}, and the limit is {MAX_FACTOR}")
    results = length // 2 + 1 if onesided and not inverse else length
    matrix = (_roots(length, inverse, count, results) / (length if inverse else 1))[:, None] * np.array([[1], [1j]])[
        :parts
    ]
    if inverse and onesided:
        return np.asarray(matrix.real * _mirror_weights(count, length)[:, None, None])[..., None]
    return np.stack([matrix.real, matrix.imag], -1)


def transform(b: Builder, x: Value, axis: int, length: int, inverse: bool = False, onesided: bool = False) -> Value:
    """Transforms one axis, which is first cut or padded with zeros. The inverse divides by `length`.

    If `onesided`, the spectrum has only the bins up to `length // 2`, and the inverse gives one part.
    """
    x = b.move_axis(x, axis, -2)
    count, parts = tensor(x).with_shape(shape_of(x)[-2:]).static_shape
    require(length > 0 and parts in (1, 2), "it takes real or complex signals, and a positive length")
    count = min(count, length // 2 + 1 if inverse and onesided else length)
    x = b.slice(x, -2, 0, count)
    factor = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _LONGEST_UNSPLIT or factor == 1:
        matrix = _matrix(count, parts, length, inverse, onesided)
        rows = indexing.merge(b, x, tensor(x).rank - 2, tensor(x).rank)
        y = b.matmul(rows, b.constant(matrix.reshape(count * parts, -1), tensor(x).dtype))
        return b.move_axis(b.reshape(y, (*shape_of(x)[:-2], *matrix.shape[2:])), -2, axis)
    if inverse and onesided:
        x = b.mul(x, b.constant(_mirror_weights(count, length)[:, None], tensor(x).dtype))
    y = _in_two_steps(b, movement.pad_axis(b, x, tensor(x).rank - 2, 0, length - count), factor, length, inverse)
    if onesided:
        y = b.slice(y, -1, 0, 1) if inverse else b.slice(y, -2, 0, length // 2 + 1)
    return b.move_axis(y, -2, axis)


def _in_two_steps(b: Builder, x: Value, rows: int, length: int, inverse: bool) -> Value:
    """Applies Cooley and Tukey's split: the signal is a matrix, whose columns and then rows are transformed."""
    *batch, _, parts = shape_of(x)
    columns = length // rows
    y = transform(b, b.reshape(x, (dims.product(batch), rows, columns, parts)), 1, rows, inverse)
    twiddles = _roots(length, inverse, rows, columns)
    y = multiply(b, y, b.constant(np.stack([twiddles.real, twiddles.imag], -1), tensor(x).dtype))
    return b.reshape(b.transpose(transform(b, y, 2, columns, inverse), (0, 2, 1, 3)), (*batch, length, 2))


def parts_of(b: Builder, x: Value) -> tuple[Value, Value]:
    return indexing.pick(b, x, -1, 0), indexing.pick(b, x, -1, 1)


def from_parts(b: Builder, real: Value, imaginary: Value) -> Value:
    real, imaginary = b.align(real, imaginary)
    return movement.stack(b, [b.broadcast(real, shape_of(imaginary)), b.broadcast(imaginary, shape_of(real))], -1)


def multiply(b: Builder, x: Value, y: Value) -> Value:
    (p, q), (r, s) = parts_of(b, x), parts_of(b, y)
    return from_parts(b, b.sub(b.mul(p, r), b.mul(q, s)), b.add(b.mul(p, s), b.mul(q, r)))


def power(b: Builder, x: Value) -> Value:
    real, imaginary = parts_of(b, x)
    return b.add(b.mul(real, real), b.mul(imaginary, imaginary))


def frames(b: Builder, x: Value, axis: int, size: int, step: int) -> Value:
    """Replaces an axis with two: its windows, and the samples in each."""
    starts = b.mul(b.iota((shape_of(x)[axis] - size) // step + 1), step)
    return b.gather(x, b.add(b.unsqueeze(starts, 1), b.iota(size)), axis)


def short_time(b: Builder, x: Value, size: int, step: int, window: Value | None, onesided: bool) -> Value:
    """Turns signals [batch, samples, parts] into spectra [batch, frames, bins, 2].

    A short transform is a convolution with the window in its weights. So is one of quantized samples, because
    that can become fixed point.
    """
    (parts,) = tensor(x).with_shape(ranked(x, 3)[2:]).static_shape
    require(step > 0 and size > 0 and parts in (1, 2), "it takes real or complex signals, and a positive size and step")
    if window and isinstance(stored := window.owner, nn.Dequantize) and (steps := nn.constant_of(stored.x)) is not None:
        window = b.constant(nn.result_of(stored, [steps]))
    window = window and b.unsqueeze(window, 1)
    if size > (MAX_FACTOR if _is_dequantized(x) else _LONGEST_UNSPLIT):
        return transform(b, affine(b, frames(b, x, 1, size, step), window), 2, size, onesided=onesided)
    matrix = _matrix(size, parts, size, False, onesided)
    weights = affine(b, b.constant(np.moveaxis(matrix.reshape(size, parts, -1), -1, 0), tensor(x).dtype), window)
    y = b.emit(nn.Conv(x, weights, None, "nhwc", (step,), (1,), (0,), (0,)))
    return b.reshape(y, (*shape_of(y)[:2], *matrix.shape[2:]))


def _is_dequantized(x: Value) -> bool:
    while isinstance(x.owner, nn.Reindex | nn.Pad):
        x = x.owner.x
    return isinstance(x.owner, nn.Dequantize)
