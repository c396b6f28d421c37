"""Fourier transforms and windows"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import Ints
from intarsia.importers.common import fourier, indexing, movement
from intarsia.importers.common.arithmetic import affine, fold_over, square
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rule, Rules, shape_of
from intarsia.importers.torch.node import Node

RULES = Rules()

_POWERS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""Maps each `norm` to the power of the length that a forward transform divides by."""


def _signal(b: Node, x: Value) -> Value:
    """Converts the first operand to floats, with a last axis for its one or two parts."""
    return b.typed(x) if b.operand and b.operand.is_complex else b.unsqueeze(b.typed(x), -1)


def _transformed(
    b: Node, x: Value, axes: Ints, lengths: Sequence[int], inverse: bool, onesided: bool, power: float
) -> Value:
    """Transforms each axis, of which the last may be `onesided`, and divides by a `power` of the size."""
    steps = [(axis % (tensor(x).rank - 1), length, False) for axis, length in zip(axes, lengths, strict=True)]
    steps[-1] = (*steps[-1][:2], onesided)
    for axis, length, is_halved in steps if inverse else steps[::-1]:
        x = fourier.transform(b, x, axis, length, inverse, is_halved)
    x = affine(b, x, math.prod(lengths) ** (inverse - power))
    return b.squeeze(x, -1) if inverse and onesided else x


def _lengths(x: Value, axes: Ints) -> list[int]:
    sizes = [shape_of(x)[:-1][axis] for axis in axes]
    if not all(isinstance(size, int) for size in sizes):
        raise Unsupported("it transforms an axis whose size varies, which --dim must then fix or list")
    return list(map(dims.upper, sizes))


def _fft(default_axes: Ints | None, inverse: bool, onesided: bool) -> Rule:
    def rule(
        b: Node,
        x: Value,
        n: Ints = (),
        s: Ints = (),
        dim: Ints = (),
        norm: Literal["backward", "ortho", "forward"] = "backward",
    ) -> Value:
        x, given = _signal(b, x), n or s
        axes = dim or default_axes or tuple(range(-(len(given) or tensor(x).rank - 1), 0))
        natural = _lengths(x, axes)
        natural[-1] = 2 * (natural[-1] - 1) if inverse and onesided else natural[-1]
        lengths = [own if size == -1 else size for size, own in zip(given or natural, natural, strict=True)]
        return _transformed(b, x, axes, lengths, inverse, onesided, 1 - _POWERS[norm] if inverse else _POWERS[norm])

    return rule


RULES.update(
    (f"fft_{'i' * inverse}{'r' * onesided}fft{suffix}", _fft(axes, inverse, onesided))
    for suffix, axes in (("", (-1,)), ("2", (-2, -1)), ("n", None))
    for inverse in (False, True)
    for onesided in (False, True)
)


@RULES("_fft_r2c", "_fft_c2c", "_fft_c2r")
def decomposed_fft(
    b: Node,
    x: Value,
    dim: Ints,
    normalization: int,
    onesided: bool = False,
    forward: bool = True,
    last_dim_size: int | None = None,
) -> Value:
    x = _signal(b, x)
    lengths, to_real = _lengths(x, dim), last_dim_size is not None
    lengths[-1] = last_dim_size or lengths[-1]
    return _transformed(b, x, dim, lengths, to_real or not forward, to_real or onesided, normalization / 2)


def _shift(direction: int) -> Rule:
    def rule(b: Node, x: Value, dim: Ints = ()) -> Value:
        sizes = shape_of(x)[: -1 if b.operand and b.operand.is_complex else None]
        for axis in (axis % len(sizes) for axis in dim or range(len(sizes))):
            head = (sizes[axis] + (direction > 0)) // 2
            x = b.concat(movement.split(b, x, [head, sizes[axis] - head], axis)[::-1], axis)
        return x

    return rule


RULES.update(fft_fftshift=_shift(1), fft_ifftshift=_shift(-1))


@RULES("fft_fftfreq")
def frequencies(b: Node, n: int, d: float = 1.0) -> Value:
    return b.constant(np.fft.fftfreq(n, d), b.dtype)


@RULES("fft_rfftfreq")
def positive_frequencies(b: Node, n: int, d: float = 1.0) -> Value:
    return b.constant(np.fft.rfftfreq(n, d), b.dtype)


def _window(*defaults: float) -> Rule:
    """Makes the rule of a window that is a sum of cosines with these coefficients, or else a triangle."""

    def rule(
        b: Node, window_length: int, periodic: bool = True, alpha: float | None = None, beta: float | None = None
    ) -> Value:
        phase = 2 * np.pi * np.arange(window_length) / max(window_length - (not periodic), 1)
        terms = [default if given is None else given for given, default in zip((alpha, beta, None), defaults)]
        window = (
            sum(a * (-1) ** k * np.cos(k * phase) for k, a in enumerate(terms)) if terms else 1 - abs(phase / np.pi - 1)
        )
        return b.constant([1] if window_length == 1 else window, b.dtype)

    return rule


RULES.update(hann_window=_window(0.5, 0.5), hamming_window=_window(0.54, 0.46))
RULES.update(blackman_window=_window(0.42, 0.5, 0.08), bartlett_window=_window())


def _centred_window(b: Node, window: Value | None, length: int | None, size: int) -> Value:
    window = b.full([length or size], 1, b.dtype) if window is None else b.typed(window)
    require(tensor(window).rank == 1, "its window is a real vector")
    margin = size - shape_of(window)[0]
    return movement.pad_axis(b, window, 0, margin // 2, margin - margin // 2)


@RULES("stft.default")
def stft(
    b: Node,
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Any = None,
    align_to_window: Literal[False] = False,
) -> Value:
    """Computes a short-time Fourier transform. `torch.stft` has already padded a signal that is to be centred."""
    signal = _signal(b, x)
    window = affine(b, _centred_window(b, window, win_length, n_fft), n_fft ** (-0.5 * normalized))
    onesided = shape_of(signal)[-1] == 1 if onesided is None else onesided
    spectra = fourier.short_time(b, b.with_rank(signal, 3), n_fft, hop_length or n_fft // 4, window, onesided)
    spectra = b.transpose(spectra, (0, 2, 1, 3))
    return spectra if tensor(signal).rank == 3 else b.squeeze(spectra, 0)


@RULES("istft")
def istft(
    b: Node,
    x: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Dim | None = None,
    return_complex: Literal[False] = False,
) -> Value:
    """Adds up the windowed inverse of each frame, and divides by the same sum of the squared window."""
    spectra, step = b.with_rank(x, 4), hop_length or n_fft // 4
    window, count = b.unsqueeze(_centred_window(b, window, win_length, n_fft), 1), shape_of(spectra)[2]
    halved = b.slice(spectra, 1, 0, n_fft // 2 + 1)
    frames = b.squeeze(fourier.transform(b, halved, 1, n_fft, inverse=True, onesided=True), -1)
    start, total = center * (n_fft // 2), n_fft + step * (count - 1)

    def overlapped(frames: Value) -> Value:
        """Cuts each frame [batch, samples, frames] into steps, and adds each step where it falls."""
        steps = dims.ceil_div(n_fft, step)
        pieces = movement.chunks(b, movement.pad_axis(b, b.move_axis(frames, 1, 2), 2, 0, -n_fft % step), steps, 2)
        moved = [movement.pad_axis(b, piece, 1, index, steps - 1 - index) for index, piece in enumerate(pieces)]
        return b.slice(indexing.merge(b, fold_over(b, nn.Add, *moved), 1, 3), 1, start, kept)

    wanted = total - 2 * start if length is None else length
    kept = dims.minimum(wanted, total - start)
    envelope = overlapped(b.broadcast(square(b, window), (1, n_fft, count)))
    y = b.div(overlapped(b.mul(frames, affine(b, window, n_fft ** (0.5 * normalized)))), envelope)
    y = movement.pad_axis(b, y, 1, 0, wanted - kept)
    return y if tensor(x).rank == 4 else b.squeeze(y, 0)
