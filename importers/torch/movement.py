"""Joining, padding and rearranging"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import BOOL, Ints
from intarsia.importers.common import convolution, indexing, movement, room
from intarsia.importers.common.indexing import along
from intarsia.importers.rules import Rule, Rules, shape_of
from intarsia.importers.torch import views
from intarsia.importers.torch.aliasing import written
from intarsia.importers.torch.node import Node

RULES = Rules()


@RULES("cat", "concat", "concatenate")
def cat(b: Node, tensors: Values, dim: int = 0) -> Value:
    return b.concat([b.typed(part) for part in tensors if shape_of(part) != (0,)] or tensors[:1], dim)


@RULES("stack")
def stack(b: Node, tensors: Values, dim: int = 0) -> Value:
    return movement.stack(b, list(map(b.typed, tensors)), dim)


@RULES("broadcast_tensors")
def broadcast_tensors(b: Node, tensors: Values) -> Values:
    shape = nn.broadcast_shape(map(shape_of, b.align(*tensors)))
    return tuple(b.broadcast(x, shape) for x in tensors)


@RULES("meshgrid")
def meshgrid(b: Node, tensors: Values, indexing: Literal["ij", "xy"] = "ij") -> Values:
    axes = [1, 0, *range(2, len(tensors))] if indexing == "xy" else range(len(tensors))
    return broadcast_tensors(b, tuple(along(b, x, axis, len(tensors)) for x, axis in zip(tensors, axes)))


@RULES("repeat", "tile")
def repeat(b: Node, x: Value, repeats: Shape = (), dims: Shape = ()) -> Value:
    counts = repeats or dims
    return movement.tile(b, b.with_rank(x, len(counts)), (1,) * (tensor(x).rank - len(counts)) + counts)


@RULES("repeat_interleave.self_int")
def repeat_interleave(b: Node, x: Value, repeats: Dim, dim: int | None = None, output_size: Any = None) -> Value:
    x, axis = (indexing.flatten(b, x), 0) if dim is None else (x, b.axis(x, dim))
    shape = shape_of(x)
    copies = b.broadcast(b.unsqueeze(x, axis + 1), (*shape[: axis + 1], repeats, *shape[axis + 1 :]))
    return indexing.merge(b, copies, axis, axis + 2)


@RULES("repeat_interleave.Tensor")
def repeated_indices(b: Node, repeats: Value, output_size: Dim | None = None) -> Value:
    return b.typed(room.repeated_indices(b, indexing.flatten(b, repeats), output_size))


@RULES("repeat_interleave.self_Tensor")
def repeat_each(b: Node, x: Value, repeats: Value, dim: int | None = None, output_size: Dim | None = None) -> Value:
    x, axis = (indexing.flatten(b, x), 0) if dim is None else (x, b.axis(x, dim))
    counts = b.broadcast(indexing.flatten(b, repeats), [shape_of(x)[axis]])
    return b.gather(x, room.repeated_indices(b, counts, output_size), axis)


@RULES("flip")
def flip(b: Node, x: Value, dims: Ints) -> Value:
    return movement.flip(b, x, *dims)


@RULES("roll")
def roll(b: Node, x: Value, shifts: Shape, dims: Ints = ()) -> Value:
    if not dims:
        return b.reshape(roll(b, indexing.flatten(b, x), shifts, (0,)), shape_of(x))
    for shift, axis in zip(shifts, dims, strict=True):
        size = shape_of(x)[axis]
        if (moved := shift % size) != 0:
            x = b.concat(movement.split(b, x, (size - moved, moved), axis)[::-1], axis)
    return x


_PAD_MODES: Mapping[str, movement.PadMode] = {"replicate": "edge", "reflect": "reflect", "circular": "wrap"}


@RULES("pad", "constant_pad_nd")
def pad(
    b: Node,
    x: Value,
    pad: Shape,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: nn.Operand = 0,
) -> Value:
    """Pads `x`. The amounts come in pairs, starting from the last axis."""
    return movement.pad(b, x, pad[-2::-2], pad[::-2], _PAD_MODES.get(mode, "constant"), b.typed(value))


def _padding(mode: Literal["reflect", "replicate"]) -> Rule:
    def rule(b: Node, x: Value, padding: Shape) -> Value:
        return pad(b, x, padding, mode)

    return rule


RULES.update({f"reflection_pad{n}d": _padding("reflect") for n in (1, 2, 3)})
RULES.update({f"replication_pad{n}d": _padding("replicate") for n in (1, 2, 3)})


def _as_images(b: Node, x: Value, rearrange: Rule, factor: int) -> Value:
    y = rearrange(b, indexing.merge(b, x, 0, tensor(x).rank - 3), factor, "CRD")
    return b.reshape(y, shape_of(x)[:-3] + shape_of(y)[1:])


@RULES("pixel_shuffle")
def pixel_shuffle(b: Node, x: Value, upscale_factor: int) -> Value:
    return _as_images(b, x, movement.depth_to_space, upscale_factor)


@RULES("pixel_unshuffle")
def pixel_unshuffle(b: Node, x: Value, downscale_factor: int) -> Value:
    return _as_images(b, x, movement.space_to_depth, downscale_factor)


@RULES("channel_shuffle")
def channel_shuffle(b: Node, x: Value, groups: int) -> Value:
    return b.reshape(b.move_axis(views.unflatten(b, x, 1, (groups, -1)), 1, 2), shape_of(x))


@RULES("im2col")
def im2col(b: Node, x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Value:
    seen = convolution.patches(
        b, b.with_rank(x, 4), convolution.window_of(kernel_size, stride, dilation, padding, padding)
    )
    columns = indexing.merge(b, indexing.merge(b, seen, 3, 5), 1, 3)
    return b.reshape(columns, shape_of(columns)[4 - tensor(x).rank :])


@RULES("col2im")
def col2im(
    b: Node, x: Value, output_size: Shape, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Value:
    window = convolution.window_of(kernel_size, stride, dilation, padding, padding)
    images = convolution.overlap_add(b, b.with_rank(x, 3), output_size, window)
    return b.reshape(images, shape_of(images)[3 - tensor(x).rank :])


@RULES("tril")
def tril(b: Node, x: Value, diagonal: Dim = 0) -> Value:
    return indexing.triangle(b, x, diagonal, upper=False)


@RULES("triu")
def triu(b: Node, x: Value, diagonal: Dim = 0) -> Value:
    return indexing.triangle(b, x, diagonal, upper=True)


@RULES("diff")
def diff(
    b: Node, x: Value, n: int = 1, dim: int = -1, prepend: Value | None = None, append: Value | None = None
) -> Value:
    x = cat(b, tuple(part for part in (prepend, x, append) if part is not None), dim)
    for _ in range(n):
        ends = views.slice_(b, x, dim, start=1), views.slice_(b, x, dim, end=-1)
        x = b.apply(nn.Xor if b.dtype == BOOL else nn.Sub, *ends)
    return x


@RULES("slice_scatter")
def slice_scatter(
    b: Node, x: Value, src: Value, dim: int = 0, start: Dim = 0, end: Dim = 2**62, step: int = 1
) -> Value:
    return written(b, x, lambda whole: views.slice_(b, whole, dim, start, end, step), b.typed(src))


@RULES("select_scatter")
def select_scatter(b: Node, x: Value, src: Value, dim: int, index: Dim) -> Value:
    return written(b, x, lambda whole: views.select(b, whole, dim, index), b.typed(src))
