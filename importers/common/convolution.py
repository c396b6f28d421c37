"""Convolutions and pools on channels-first tensors, with weights as ONNX and PyTorch store them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Builder, Window
from intarsia.dialects.types import I64, Ints
from intarsia.importers.common import indexing, movement
from intarsia.importers.rules import shape_of


def window_of(kernel: Ints, strides: Ints = (), dilations: Ints = (), before: Ints = (), after: Ints = ()) -> Window:
    """Builds a window. An omitted field gets its neutral value, and a single number applies to every axis."""

    def each(values: Ints, default: int) -> Ints:
        return (values or (default,)) * (len(kernel) if len(values) < 2 else 1)

    window = Window(kernel, each(strides, 1), each(dilations, 1), each(before, 0), each(after, 0))
    require(kernel and all(len(field) == len(kernel) for field in vars(window).values()), "its window is uneven")
    require(min(kernel + window.strides + window.dilations) > 0, "kernel, strides and dilations are positive")
    return window


def same_padding(space: Shape, window: Window, odd_goes_after: bool = True) -> tuple[Shape, Shape]:
    """Returns the padding, before and after, that gives `ceil(size / stride)` positions."""
    steps = zip(space, window.strides, window.spans)
    totals = [dims.maximum(span - 1 - dims.remainder(size - 1, stride), 0) for size, stride, span in steps]
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (less, more) if odd_goes_after else (more, less)


def conv(b: Builder, x: Value, weight: Value, bias: Value | None, window: Window, groups: int = 1) -> Value:
    """Builds a convolution whose `weight` is [outputs, inputs / groups, kernel...]."""
    filters = b.move_axis(weight, 1, -1)
    geometry = (window.strides, window.dilations, window.before, window.after)
    return b.emit(nn.Conv(x, filters, bias, "nchw", *geometry, groups))


def conv_transpose(
    b: Builder, x: Value, weight: Value, bias: Value | None, window: Window, groups: int, space: Sequence[Dim]
) -> Value:
    """Builds a transposed convolution whose `weight` is [inputs, outputs / groups, kernel...].

    The result is cropped by `window.before`, and has size `space`. Each phase of the stride is an ordinary convolution
    with its own share of the taps, so no zeros are multiplied.
    """
    rank, (inputs, width, *_) = len(window.kernel), tensor(weight).static_shape
    require(inputs % groups == 0, f"{tensor(weight)} cannot be split into {groups} groups")
    taps = tuple(dims.ceil_div(span, stride) for span, stride in zip(window.spans, window.strides))
    for axis, (count, stride, dilation) in enumerate(zip(taps, window.strides, window.dilations), 2):
        weight = _spread(b, weight, axis, dilation, count * stride)
    phased = b.reshape(weight, (groups, -1, width, *(n for pair in zip(taps, window.strides) for n in pair)))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    filters = b.transpose(movement.flip(b, phased, *tap_axes), (0, *phase_axes, 2, 1, *tap_axes))
    margins = tuple(count - 1 for count in taps)
    y = conv(b, x, indexing.merge(b, filters, 0, 2 + rank), None, window_of(taps, (), (), margins, margins), groups)
    batch, _, *coarse = shape_of(y)
    # The phases come before the channels, so that with channels last a signal needs no transpose.
    y = b.reshape(y, (batch, groups, *window.strides, width, *coarse))
    y = b.transpose(y, (0, 1, 2 + rank, *(axis for i in range(2, 2 + rank) for axis in (i + rank + 1, i))))
    full = [size * stride for size, stride in zip(coarse, window.strides)]
    after = [size + start - have for size, start, have in zip(space, window.before, full)]
    y = movement.pad(b, b.reshape(y, (batch, groups * width, *full)), [-start for start in window.before], after)
    return y if bias is None else b.add(y, indexing.along(b, bias, 1, 2 + rank))


def _spread(b: Builder, weight: Value, axis: int, dilation: int, length: int) -> Value:
    """Dilates one axis of a weight with zeros, and pads it to `length`. A constant weight is always folded."""
    size = tensor(weight).static_shape[axis]
    if size == length:
        return weight
    source = np.full(length, size)
    source[: size * dilation : dilation] = np.arange(size)
    if (fixed := nn.constant_of(weight)) is not None:
        widths = [(0, int(i == axis)) for i in range(fixed.ndim)]
        return b.constant(np.pad(fixed, widths).take(source, axis))
    return b.gather(movement.pad_axis(b, weight, axis, 0, 1), b.constant(source), axis)


def rounded_up(space: Shape, window: Window) -> Window:
    """Adds the padding that `ceil_mode` needs for a last, partial window, which must not start in the padding."""
    after = []
    for size, before, own, stride, span in zip(space, window.before, window.after, window.strides, window.spans):
        missing = (span - size - before - own) % stride if isinstance(size, int) else stride - 1
        padded = own + dims.upper(missing)
        after.append(padded if padded < span else own if isinstance(size, int) else max(own, span - 1))
    return replace(window, after=tuple(after))


def pool(
    b: Builder,
    x: Value,
    combine: Literal["max", "average"],
    window: Window,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Value:
    count_padding = count_padding and any(window.before + window.after)
    whole = rounded_up(shape_of(x)[2:], window) if ceil_mode else window
    if count_padding and whole != window:  # The model's own padding counts, but not what `ceil_mode` adds.
        x = movement.pad(b, x, window.before, window.after)
        extra = tuple(total - own for total, own in zip(whole.after, window.after))
        whole, count_padding = window_of(window.kernel, window.strides, window.dilations, (), extra), False
    geometry = (whole.kernel, whole.strides, whole.dilations, whole.before, whole.after)
    return b.emit(nn.Pool(x, combine, "nchw", *geometry, count_padding))


def patches(b: Builder, x: Value, window: Window, fill: float = 0) -> Value:
    """Gathers what each tap of the window reads (im2col), as [batch, channels, taps, positions...]."""
    rank, counts = len(window.kernel), window.positions(shape_of(x)[2:])
    x = movement.pad(b, x, window.before, window.after, fill=fill)
    for axis in reversed(range(rank)):
        taps = b.mul(b.unsqueeze(b.iota(window.kernel[axis]), 1), window.dilations[axis])
        x = b.gather(x, b.add(taps, b.mul(b.iota(counts[axis]), window.strides[axis])), 2 + axis)
    x = b.transpose(x, (0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2)))
    return indexing.merge(b, x, 2, 2 + rank)


def max_pool_indices(b: Builder, x: Value, maxima: Value, window: Window) -> Value:
    """Returns where each maximum first occurs, as a row-major offset in its channel."""
    space, nowhere = shape_of(x)[2:], np.iinfo(I64).max >> 11
    offsets = patches(b, b.reshape(b.iota(dims.product(space)), (1, 1, *space)), window, nowhere)
    seen = patches(b, x, window)
    found = b.apply(nn.Or, b.equal(seen, b.unsqueeze(maxima, 2)), b.apply(nn.Not, b.equal(seen, seen)))
    return b.reduce(b.select(found, offsets, nowhere), "min", [2], keep=False)


def overlap_add(b: Builder, columns: Value, space: Shape, window: Window) -> Value:
    """Reverses `patches` (col2im): sums [batch, channels * taps, positions] into [batch, channels, space...]."""
    batch, depth, _ = shape_of(columns)
    size, channels = dims.product(space), depth // dims.product(window.kernel)
    offsets = indexing.flatten(b, patches(b, b.reshape(b.iota(size), (1, 1, *space)), window, -1))
    rows = b.transpose(b.reshape(columns, (batch * channels, tensor(offsets).size)), (1, 0))
    zeros = b.full((size + 1, batch * channels), 0, tensor(columns).dtype)  # the last row takes the padding
    sums = b.slice(b.emit(nn.Scatter(zeros, offsets, rows, "add")), 0, 0, size)
    return b.reshape(b.transpose(sums, (1, 0)), (batch, channels, *space))
