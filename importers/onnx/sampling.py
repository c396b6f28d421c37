"""Resizing and sampling"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32, I64, Ints
from intarsia.importers import rules
from intarsia.importers.common import arithmetic, indexing, linear, loops, resampling, room
from intarsia.importers.common.resampling import Border, Mode, Resampling, Stretch
from intarsia.importers.onnx.layers import WindowAttributes
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, in_single_precision, ranked, shape_of

RULES = Rules()


@RULES("Upsample")
def upsample(b: Node, x: Value, scales: Any, *, mode: Literal["nearest", "linear", "bilinear"] = "nearest") -> Value:
    how = Resampling("nearest" if mode == "nearest" else "linear", "asymmetric", "floor")
    factors = room.entries(b, scales) if isinstance(scales, Value) else scales
    ranked(x, len(factors))
    rest = []
    for stretch in _by_scales(b, x, dict(enumerate(factors))):
        # Opset 10 leaves open how the nearest element is chosen in shrinking, and ONNX Runtime rounds up.
        if mode == "nearest" and isinstance(stretch.scale, Value):
            loops.fail_if(b, b.less(stretch.scale, 1), f"Node '{b.source}' cannot shrink by a computed scale.")
        if mode == "nearest" and isinstance(stretch.scale, float) and stretch.scale < 1:
            x = resampling.resize(b, x, [stretch], replace(how, nearest_mode="ceil"))
        else:
            rest.append(stretch)
    return resampling.resize(b, x, rest, how)


def _by_scales(b: Node, x: Value, scales: Mapping[int, float | Value]) -> list[Stretch]:
    def size(axis: int, scale: float | Value) -> Dim | Value:
        if isinstance(scale, Value):
            return b.cast(b.mul(b.cast(scale, F32), shape_of(x)[axis]), I64)
        require(0 < scale < math.inf, "its scales are positive")
        return resampling.scaled(b, shape_of(x)[axis], scale)

    stretches = _to_sizes(b, x, {axis: size(axis, scale) for axis, scale in scales.items()})
    return [replace(stretch, scale=scales[stretch.axis]) for stretch in stretches]


def _to_sizes(b: Node, x: Value, sizes: Mapping[int, Dim | Value]) -> list[Stretch]:
    """Returns each axis's stretch. If all sizes of an image come from data, the batch and channels must not change."""
    own, wanted = shape_of(x), dict(sizes)
    if len(own) > 2 and all(isinstance(wanted.get(axis), Value) for axis in range(len(own))):
        for axis in (0, 1):
            complaint = f"Node '{b.source}' resizes axis {axis} by a computed amount. Make that amount a constant."
            loops.fail_if(b, b.apply(nn.Not, b.equal(wanted.pop(axis), own[axis])), complaint)
    shape = room.shape_from(b, [wanted.get(axis, size) for axis, size in enumerate(own)], own)
    return [Stretch(axis, shape[axis]) for axis in wanted]


@RULES("Resize")
def resize(
    b: Node,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Ints = (),
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    how: Resampling,
) -> Value:
    if b.opset < 11:  # the second input is the scales
        resized: Value = rules.call(upsample, b, [x, roi], {"mode": how.mode})
        return resized
    axes = tuple(b.axis(x, axis) for axis in axes or range(tensor(x).rank))
    factors, wanted = ([] if vector is None else room.entries(b, vector) for vector in (scales, sizes))
    require(len(wanted or factors) == len(axes), f"it needs {len(axes)} scales or sizes")
    if not wanted:
        if how.coordinate_transformation_mode == "align_corners" and any(isinstance(f, Value) for f in factors):
            raise Unsupported("ONNX and ONNX Runtime disagree on where the corners lie when a computed scale rounds")
        stretches = _by_scales(b, x, dict(zip(axes, factors)))
    elif keep_aspect_ratio_policy == "stretch":
        stretches = _to_sizes(b, x, dict(zip(axes, wanted)))
    elif any(isinstance(size, Value) for size in wanted):
        raise Unsupported("it keeps the aspect ratio of sizes that are computed from data")
    else:
        source, target = tensor(x).static_shape, tensor(x).with_shape(wanted).static_shape
        ratios = [size / source[axis] for axis, size in zip(axes, target)]
        scale = min(ratios) if keep_aspect_ratio_policy == "not_larger" else max(ratios)
        stretches = [Stretch(axis, int(source[axis] * scale + 0.5), scale) for axis in axes]
    if roi is not None and tensor(roi).size != 0 and how.coordinate_transformation_mode == "tf_crop_and_resize":
        edges = [(indexing.pick(b, roi, 0, i), indexing.pick(b, roi, 0, i + len(axes))) for i in range(len(axes))]
        stretches = [replace(stretch, crop=crop) for stretch, crop in zip(stretches, edges)]
    return resampling.resize(b, x, stretches, how)


@RULES("GridSample", "com.microsoft.GridSample")
def grid_sample(
    b: Node,
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Border = "zeros",
    align_corners: bool = False,
) -> Value:
    plain: Mode = "nearest" if mode == "nearest" else "linear" if "linear" in mode else "cubic"
    return resampling.grid_sample(b, x, grid, plain, padding_mode, align_corners)


@RULES("RoiAlign")
@in_single_precision
def roi_align(
    b: Node,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
) -> Value:
    """Loops over the samples of a bin, taking one in every bin at once. The largest region may set the trip count."""
    (images, channels, *space), (count, _), dtype = ranked(x, 4), ranked(rois, 2), tensor(x).dtype
    shifted = coordinate_transformation_mode == "half_pixel" and b.opset >= 16
    edges = b.reshape(arithmetic.affine(b, rois, spatial_scale, -0.5 * shifted), (count, 1, 1, 4))
    bins, origins, steps, grids = (count, output_height, output_width), [], [], []
    for axis in (1, 2):
        start, end = (indexing.pick(b, edges, -1, column - axis) for column in (2, 4))
        step = b.div(b.sub(end, start) if shifted else b.clamp(b.sub(end, start), 1), bins[axis])
        grid = b.full((1, 1, 1), sampling_ratio, dtype) if sampling_ratio > 0 else b.clamp(arithmetic.ceil(b, step), 0)
        origins.append(b.add(start, b.mul(b.cast(indexing.positions(b, bins, axis), dtype), step)))
        steps.append(b.div(step, grid))
        grids.append(grid)
    rows, columns = (b.clamp(b.cast(b.reduce(grid, "max", range(3), False), I64), 1) for grid in grids)
    batch, pixels = indexing.along(b, indexing.checked(b, batch_indices, images), 0, 3), b.move_axis(x, 1, -1)
    combine = nn.Add if mode == "avg" else nn.Max

    def sample(b: Node, index: Value, carried: Values) -> loops.IterationResult:
        cell = [b.cast(part, dtype) for part in (b.div(index, columns), b.apply(nn.Rem, index, columns))]
        places = [b.add(origin, b.mul(b.add(i, 0.5), step)) for origin, i, step in zip(origins, cell, steps)]
        inside = b.apply(nn.And, *(arithmetic.between(b, place, -1, size) for place, size in zip(places, space)))
        places = [arithmetic.clip(b, place, 0, size - 1) for place, size in zip(places, space)]
        seen = arithmetic.fold_over(b, combine, *resampling.corners(b, pixels, batch, places, "linear", "border"))
        total = b.apply(combine, carried[0], b.select(b.unsqueeze(inside, -1), seen, 0))
        return loops.IterationResult(
            [b.select(b.unsqueeze(b.apply(nn.And, *map(b.less, cell, grids)), -1), total, carried[0])]
        )

    start_value = b.full((*bins, channels), 0 if mode == "avg" else -math.inf, dtype)
    _, (total,), _ = loops.loop(b, b.mul(rows, columns), [start_value], sample)
    samples = b.unsqueeze(b.mul(*grids), -1)
    return b.move_axis(b.select(b.less(0, samples), b.div(total, samples) if mode == "avg" else total, 0), -1, 1)


@RULES("DeformConv")
@in_single_precision
def deform_conv(
    b: Node,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    sliding: WindowAttributes,
) -> Value:
    window, (batch, channels, *space) = sliding.explicit(weight), shape_of(x)
    counts, taps, rank = window.positions(tuple(space)), dims.product(window.kernel), len(space)
    shape = (batch * offset_group, taps, *counts)
    offset = b.reshape(offset, (*shape[:2], rank, *counts))
    places = []
    for axis, tap in enumerate(indexing.unravel(b, indexing.positions(b, shape, 1), window.kernel)):
        origin = arithmetic.affine(
            b, indexing.positions(b, shape, 2 + axis), window.strides[axis], -window.before[axis]
        )
        regular = b.cast(b.add(origin, b.mul(tap, window.dilations[axis])), tensor(x).dtype)
        places.append(b.add(regular, indexing.pick(b, offset, 2, axis)))
    images = b.move_axis(b.reshape(x, (shape[0], channels // offset_group, *space)), 1, -1)
    terms = resampling.corners(b, images, indexing.positions(b, shape, 0), places, "linear", "zeros")
    seen = arithmetic.affine(b, arithmetic.fold_over(b, nn.Add, *terms), mask and b.reshape(mask, (*shape, 1)))
    columns = b.reshape(b.move_axis(seen, -1, 1), (batch, group, channels // group * taps, dims.product(counts)))
    y = linear.product(b, b.reshape(weight, (group, -1, channels // group * taps)), columns)
    y = b.reshape(y, (batch, shape_of(weight)[0], *counts))
    return arithmetic.affine(b, y, None, bias and indexing.along(b, bias, 1, 2 + rank))
