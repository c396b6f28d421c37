"""MediaPipe's custom operators. The options of the oldest are the bytes of a C struct of 32-bit fields."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32, I32, Ints
from intarsia.importers.common import arithmetic, convolution, indexing, movement, resampling
from intarsia.importers.common.arithmetic import fold_over, negate
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import ranked, shape_of
from intarsia.importers.tflite.node import BOUNDS, Node, Rules

_SAME = 1
_ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")


def _fields(n: Node, count: int) -> Ints:
    return tuple(np.frombuffer(n.operator.custom_options, "<i4", count).tolist())


def _transposed_conv(n: Node) -> Value:
    b, (x, weight, bias), (padding, across, down) = n.b, n.inputs, _fields(n, 3)
    window = convolution.window_of(tensor(weight).static_shape[1:3], (down, across))
    source = tensor(x).with_shape(ranked(x, 4)[1:3]).static_shape
    axes = list(zip(source, window.kernel, window.strides))
    full = [stride * (size - 1) + kernel for size, kernel, stride in axes]
    if source == n.declared(0).shape[1:3] and len(n.output.shape) == 4:
        margins = [have - size for have, size in zip(full, n.output.shape[1:3])]
    else:
        margins = [max(kernel - 1 - (size - 1) % stride, 0) * (padding == _SAME) for size, kernel, stride in axes]
    window = replace(window, before=tuple(max(margin, 0) // 2 for margin in margins))
    space = [have - margin for have, margin in zip(full, margins)]
    y = convolution.conv_transpose(b, b.move_axis(x, -1, 1), b.move_axis(weight, -1, 0), bias, window, 1, space)
    return b.move_axis(y, 1, -1)


def _max_pool_with_places(n: Node) -> list[Value]:
    """Gives each maximum, and its first place in its window plus 0.1, as a float."""
    b, (padding, across, down, width, height, activation) = n.b, _fields(n, 6)
    window, x = convolution.window_of((height, width), (down, across)), n[0]
    if padding == _SAME:
        before, after = convolution.same_padding(ranked(x, 4)[1:3], window)
        x = movement.pad(b, x, (*before, 0), (*after, 0), fill=-math.inf)
    rows, columns = window.positions(shape_of(x)[1:3])
    taps = [b.slice(b.slice(x, 1, i, rows, down), 2, j, columns, across) for i, j in np.ndindex(height, width)]
    best, place = taps[0], b.full(shape_of(taps[0]), 0.1, F32)
    for index, tap in enumerate(taps[1:], 1):
        is_better = b.less(best, tap)
        best, place = b.select(is_better, tap, best), b.select(is_better, float(F32.type(index) + F32.type(0.1)), place)
    return [b.clamp(best, *BOUNDS[_ACTIVATIONS[activation]]), place]


def _max_unpool(n: Node) -> Value:
    b, (_, across, down, width, height), (batch, rows, columns, channels) = n.b, _fields(n, 5), ranked(n[0], 4)
    if (across, down) != (width, height):
        raise Unsupported("its stride is not the size of its window")
    x, places = (b.unsqueeze(value, 2, 4) for value in (n[0], b.cast(n[1], I32)))
    taps = b.constant(np.arange(height * width).reshape(height, 1, width, 1), I32)
    return b.reshape(b.select(b.equal(places, taps), x, 0), (batch, rows * height, columns * width, channels))


def _sampled(b: nn.Builder, images: Value, x: Value, y: Value) -> Value:
    """Interpolates [batch, height, width, channels] at places in pixels, with zeros all around."""
    batch = indexing.positions(b, shape_of(x), 0)
    return fold_over(b, nn.Add, *resampling.corners(b, images, batch, [y, x], "linear", "zeros"))


def _resampler(n: Node) -> Value:
    return _sampled(n.b, n[0], *(indexing.pick(n.b, n[1], -1, axis) for axis in (0, 1)))


def _require_version_2(n: Node) -> None:
    if n.operator.version != 2:
        raise Unsupported("it is version 1 of the operator, and only version 2 is imported")


def _mapped(b: nn.Builder, matrix: Value, x: Value, y: Value) -> tuple[Value, Value]:
    """Applies a 4 by 4 transform to points in the plane."""
    entries = [indexing.pick(b, b.reshape(matrix, [16]), 0, index) for index in range(8)]
    new_x, new_y = (b.add(b.add(b.mul(x, row[0]), b.mul(y, row[1])), row[3]) for row in (entries[:4], entries[4:]))
    return new_x, new_y


def _transform_tensor(n: Node) -> Value:
    """Crops by a transform of pixel centres. What falls outside the outer centres is 0."""
    _require_version_2(n)
    b, (_, height, width, _), grid = n.b, ranked(n[0], 4), n.output.shape[:3]
    centres = (b.add(b.cast(indexing.positions(b, grid, axis), F32), 0.5) for axis in (2, 1))
    x, y = (b.sub(place, 0.5) for place in _mapped(b, n[1], *centres))
    inside = b.apply(nn.And, arithmetic.between(b, x, 0, width - 1), arithmetic.between(b, y, 0, height - 1))
    return b.select(b.unsqueeze(inside, -1), _sampled(b, n[0], x, y), 0)


def _transform_landmarks(n: Node) -> Value:
    _require_version_2(n)
    b, (*_, coordinates) = n.b, ranked(n[0], 3)
    moved = _mapped(b, n[1], b.slice(n[0], 2, 0, 1), b.slice(n[0], 2, 1, 1))
    return b.concat([*moved, b.slice(n[0], 2, 2, coordinates - 2)], 2)


def _landmarks_to_matrix(n: Node) -> Value:
    """Finds the transform from a crop to the image, for the upright box around some of the landmarks."""
    _require_version_2(n)
    b, options = n.b, n.operator.named_options
    points = b.slice(b.reshape(n[0], (-1, 3)), 1, 0, 2)
    line = b.sub(*(indexing.pick(b, points, 0, options[f"{side}_rotation_idx"]) for side in ("right", "left")))
    tilt = arithmetic.atan2(b, b.slice(line, 0, 1, 1), b.slice(line, 0, 0, 1))
    cos, sin = (b.apply(kind, b.sub(tilt, options["target_rotation_radians"])) for kind in (nn.Cos, nn.Sin))
    to_image = b.reshape(b.concat([cos, negate(b, sin), sin, cos], 0), (2, 2))
    upright = b.matmul(b.gather(points, b.constant(options["subset_idxs"], I32)), to_image)
    low, high = b.reduce(upright, "min", [0], keep=False), b.reduce(upright, "max", [0], keep=False)
    scales = [options[f"scale_{axis}"] for axis in "xy"]
    extent = b.mul(b.sub(high, low), b.constant(scales, F32))
    pixel = b.div(extent, b.constant([options["output_width"], options["output_height"]], F32))
    corner = b.matmul(to_image, b.unsqueeze(b.mul(b.sub(b.add(low, high), extent), 0.5), 1))
    top = b.concat([b.mul(to_image, pixel), b.full((2, 1), 0, F32), corner], 1)
    return b.unsqueeze(b.concat([top, b.constant(np.eye(4)[2:], F32)], 0), 0)


RULES: Rules = {
    "Convolution2DTransposeBias": _transposed_conv,
    "MaxPoolingWithArgmax2D": _max_pool_with_places,
    "MaxUnpooling2D": _max_unpool,
    "Resampler": _resampler,
    "TransformTensorBilinear": _transform_tensor,
    "TransformLandmarks": _transform_landmarks,
    "Landmarks2TransformMatrix": _landmarks_to_matrix,
}
