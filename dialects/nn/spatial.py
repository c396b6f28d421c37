"""Defines the ops on images and signals.

`nchw` is channels first and `nhwc` channels last, with any number of spatial axes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn.core import NnOp, require_per_tensor, widened
from intarsia.dialects.nn.linear import accumulator, factor, finish
from intarsia.dialects.nn.reduction import extremes
from intarsia.dialects.types import F32, F64, I64, Array, Ints, Tensor

Layout: TypeAlias = Literal["nchw", "nhwc"]

_PATCH_ELEMENTS = 1 << 24


class Spatial(NnOp):
    """The base of the ops that have a `layout`."""

    def split(self, shape: Shape) -> tuple[Dim, Shape, Dim]:
        """Splits a shape into the batch, the spatial sizes and the channels."""
        require(len(shape) >= 3, "it needs a batch, a channel and a spatial axis")
        return (shape[0], shape[1:-1], shape[-1]) if self.is_channels_last else (shape[0], shape[2:], shape[1])

    def join(self, batch: Dim, space: Shape, channels: Dim) -> Shape:
        return (batch, *space, channels) if self.is_channels_last else (batch, channels, *space)

    @property
    def is_channels_last(self) -> bool:
        return bool(getattr(self, "layout") == "nhwc")  # noqa: B009

    def _to_last(self, x: Array) -> Array:
        return x if self.is_channels_last else np.moveaxis(x, 1, -1)

    def _from_last(self, y: Array) -> Array:
        return y if self.is_channels_last else np.moveaxis(y, -1, 1)


@dataclass(frozen=True)
class Window:
    """The geometry of a sliding window. Each field has one entry for each spatial axis."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints

    @property
    def spans(self) -> Ints:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations))

    def positions(self, space: Shape) -> Shape:
        require(all(len(field) == len(space) for field in vars(self).values()), f"it has {len(space)} spatial axes")
        require(min(self.kernel + self.strides + self.dilations) > 0, "kernel, strides and dilations are positive")
        require(min(self.before + self.after) >= 0, "padding is not negative")
        room = [size + a + b - span for size, a, b, span in zip(space, self.before, self.after, self.spans)]
        require(all(dims.upper(slack) >= 0 for slack in room), "its window is larger than its padded input")
        return tuple(dims.maximum(slack // stride + 1, 0) for slack, stride in zip(room, self.strides))

    def input_position(self, axis: int, position: Dim, tap: Dim = 0) -> Dim:
        """Returns the input index along one axis that a tap reads for an output. It may lie in the padding."""
        return position * self.strides[axis] + tap * self.dilations[axis] - self.before[axis]

    def input_index(self, position: Sequence[Dim], tap: Sequence[Dim]) -> Shape:
        """Applies `input_position` to as many leading axes as are given."""
        return tuple(self.input_position(axis, *pair) for axis, pair in enumerate(zip(position, tap)))

    def taps(self, x: Array, fill: Any) -> Iterator[tuple[Ints, Array]]:
        """Yields each tap of the kernel, with the elements of the channels-last `x` that it reads for every output."""
        margins = [(0, 0), *zip(self.before, self.after), (0, 0)]
        padded = np.pad(x, margins, constant_values=fill) if any(self.before + self.after) else x
        counts = self.positions(x.shape[1:-1])
        for tap in np.ndindex(self.kernel):
            steps = zip(tap, self.dilations, self.strides, counts)
            yield tap, padded[(slice(None), *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps))]


class Conv(Spatial):
    """Convolves `x`. `weight` is [outputs, kernel..., inputs / groups] in either layout. Padding stands for 0."""

    name = "nn.conv"
    x: Value
    weight: Value
    bias: Value | None
    layout: Layout
    strides: Ints = (1, 1)
    dilations: Ints = (1, 1)
    before: Ints = (0, 0)
    after: Ints = (0, 0)
    groups: int = 1

    @property
    def window(self) -> Window:
        return Window(tensor(self.weight).static_shape[1:-1], self.strides, self.dilations, self.before, self.after)

    @property
    def is_depthwise(self) -> bool:
        weight = tensor(self.weight)
        return weight.shape[-1] == 1 and weight.shape[0] == self.groups > 1

    def infer(self) -> Tensors:
        x, weight = tensor(self.x), tensor(self.weight)
        batch, space, channels = self.split(x.shape)
        fits = weight.rank == x.rank and self.groups > 0 and weight.shape[-1] * self.groups == channels
        require(fits and weight.shape[0] % self.groups == 0, f"weights {weight} in {self.groups} groups do not fit {x}")
        dtype = accumulator(self.x, self.weight, self.bias, 0)
        return (Tensor(self.join(batch, self.window.positions(space), weight.shape[0]), dtype),)

    @property
    def macs(self) -> Dim:
        return self.tensor.size * dims.product(tensor(self.weight).shape[1:])

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        """Convolves by im2col, with as many taps at a time as keeps the copy small."""
        taps = [seen for _, seen in self.window.taps(self._to_last(factor(self.x, x)), 0)]
        filters = factor(self.weight, weight).reshape(self.groups, len(weight) // self.groups, len(taps), -1)
        batch = 1 if self.is_depthwise else max(_PATCH_ELEMENTS // max(taps[0].size, 1), 1)

        def product(first: int) -> Any:
            seen, matrices = taps[first : first + batch], filters[:, :, first : first + batch]
            if self.is_depthwise:
                return seen[0] * matrices.ravel()
            grouped = [tap.reshape(*tap.shape[:-1], self.groups, weight.shape[-1]) for tap in seen]
            patches = np.concatenate(grouped, -1) if len(seen) > 1 else grouped[0]
            rows = patches.reshape(-1, *patches.shape[-2:]).swapaxes(0, 1)
            sums = rows @ matrices.reshape(*matrices.shape[:2], -1).swapaxes(1, 2)
            return sums.swapaxes(0, 1).reshape(*seen[0].shape[:-1], len(weight))

        total = reduce(np.add, map(product, range(0, len(taps), batch)))
        return self._from_last(finish(total, bias, self.tensor.dtype))


class Pool(Spatial):
    """Padding takes no part in a maximum, nor in an average unless `count_padding`, when it stands for 0.

    An integer average is taken of the stored values plus `offset`, with halves going away from zero. The offset
    lets a model keep its bits when uint8 becomes int8.
    """

    name = "nn.pool"
    x: Value
    combine: Literal["max", "average"]
    layout: Layout
    kernel: Ints
    strides: Ints = (1, 1)
    dilations: Ints = (1, 1)
    before: Ints = (0, 0)
    after: Ints = (0, 0)
    count_padding: bool = False
    offset: int = 0

    @property
    def window(self) -> Window:
        return Window(self.kernel, self.strides, self.dilations, self.before, self.after)

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require_per_tensor(self.x)
        require(x.dtype.kind != "b", "it takes numbers")
        batch, space, channels = self.split(x.shape)
        return (x.with_shape(self.join(batch, self.window.positions(space), channels)),)

    def evaluate(self, x: Array) -> Array:
        x = self._to_last(x)
        if self.combine == "max":
            return self._from_last(reduce(np.maximum, (seen for _, seen in self.window.taps(x, extremes(x.dtype)[0]))))
        wide = x.astype(F64 if x.dtype.kind == "f" else I64) + self.offset
        fill = tensor(self.x).zero + self.offset if self.count_padding else 0
        total: Any = sum(seen for _, seen in self.window.taps(wide, fill))
        count: Any = sum(seen for _, seen in self.window.taps(np.ones_like(wide[:1, ..., :1]), self.count_padding))
        if x.dtype.kind == "f":
            return self._from_last(total / count)
        return self._from_last(np.sign(total) * ((np.abs(total) + count // 2) // np.maximum(count, 1)) - self.offset)


class Resize(Spatial):
    """Resamples two spatial axes of fixed size, step for step as LiteRT's reference kernels do.

    `bilinear` works in float32; on integers it adds `offset` first, as `nn.pool` does, and rounds halves upward.
    `bilinear_q10` is for integers, with weights in 1024ths.
    """

    name = "nn.resize"
    x: Value
    layout: Layout
    size: Ints
    mode: Literal["nearest", "bilinear", "bilinear_q10"]
    coordinates: Literal["asymmetric", "half_pixel", "align_corners"]
    offset: int = 0

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require_per_tensor(self.x)
        batch, space, channels = self.split(x.shape)
        require(len(space) == len(self.size) == 2, "it has two spatial axes")
        require(all(isinstance(size, int) and size > 0 for size in space + self.size), "its sizes are fixed")
        require(self.mode != "bilinear_q10" or x.dtype.kind in "iu", "fixed point is for integers")
        return (x.with_shape(self.join(batch, self.size, channels)),)

    def samples(self, axis: int) -> tuple[Array, Array, Array]:
        """Returns the two input indices that each output on a spatial axis mixes, and the weight of the second."""
        source, target = self.split(tensor(self.x).shape)[1][axis], self.size[axis]
        assert isinstance(source, int)
        shrink, half = int(self.coordinates == "align_corners" and target > 1), self.coordinates == "half_pixel"
        span, steps, last = source - shrink, target - shrink, source - 1
        if self.mode == "bilinear_q10":
            step = (1024 * span + steps // 2) // steps
            fixed = np.arange(target) * step + (step // 2 - 512 if half else 0)
            low = np.clip(fixed // 1024, 0, last)
            return low, np.clip((fixed + 1023) // 1024, 0, last), fixed - 1024 * low
        place = (np.arange(target, dtype=F32) + 0.5 * half) * (F32.type(span) / F32.type(steps))
        if self.mode == "nearest":
            index = np.clip(np.floor(place.astype(F64) + 0.5 * shrink), 0, last).astype(I64)
            return index, index, np.zeros(target, F32)
        place -= 0.5 * half
        below = np.clip(np.floor(place), 0, last)
        return below.astype(I64), np.clip(np.ceil(place), 0, last).astype(I64), place - below

    def evaluate(self, x: Array) -> Array:
        x = self._to_last(x)
        (top, bottom, down), (left, right, across) = self.samples(0), self.samples(1)
        if self.mode == "nearest":
            return self._from_last(x[:, top][:, :, left])
        fixed = self.mode == "bilinear_q10"
        wide = widened(x) if x.dtype.kind == "f" else x.astype(I64 if fixed else F32) + self.offset
        one, down, across = 1024 if fixed else 1, down[:, None, None], across[:, None]
        total = (
            wide[:, top][:, :, left] * (one - down) * (one - across)
            + wide[:, bottom][:, :, left] * down * (one - across)
            + wide[:, top][:, :, right] * (one - down) * across
            + wide[:, bottom][:, :, right] * down * across
        )
        if x.dtype.kind != "f":
            total = (np.sign(total) * ((np.abs(total) + 2**19) >> 20) if fixed else np.trunc(total + 0.5)) - self.offset
        return self._from_last(total)
