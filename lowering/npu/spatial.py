"""Products, pools and resizing. A signal is an image of one row."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from intarsia.dialects import nn, npu
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn.quantized import is_centring
from intarsia.dialects.types import I8, I32, Ints, Tensor
from intarsia.lowering.npu.writer import TosaWriter

MAX_AXIS = 2**16
_TALLEST_WINDOW, _LARGEST_WINDOW = 64, 4096
"""These are the limits of a convolution on the smallest chip."""


def image_shape(of: Tensor) -> Ints:
    batch, *space, channels = of.static_shape
    return (batch, *(1,) * (2 - len(space)), *space, channels)


def window_of(op: nn.Conv | nn.Pool) -> nn.Window:
    """Returns an op's window in two axes. A stride or a dilation that has no effect becomes 1."""
    extra, window = 2 - len(op.strides), op.window
    kernel, strides, dilations = ((1,) * extra + each for each in (window.kernel, window.strides, window.dilations))
    strides = tuple(stride if count > 1 else 1 for stride, count in zip(strides, image_shape(op.tensor)[1:3]))
    dilations = tuple(dilation if size > 1 else 1 for dilation, size in zip(dilations, kernel))
    ends = zip(image_shape(op.tensor)[1:3], image_shape(tensor(op.x))[1:3], strides, kernel, dilations)
    before = (0,) * extra + window.before
    reach = [
        (count - 1) * stride + (size - 1) * dilation + 1 - extent for count, extent, stride, size, dilation in ends
    ]
    return nn.Window(kernel, strides, dilations, before, tuple(end - start for end, start in zip(reach, before)))


def _fitted(w: TosaWriter, op: nn.Conv | nn.Pool) -> tuple[Value, nn.Window, Ints]:
    """Returns the input, window and padding. TOSA's windows must end at the edge, so unread input is cropped."""
    x, window = w.take(op.x, image_shape(tensor(op.x))), window_of(op)
    if min(window.after) < 0:
        shape = np.add(tensor(x).static_shape, np.minimum([0, *window.after, 0], 0))
        x = w.emit(npu.Slice(x, tensor(x).with_shape(shape), (0, 0, 0, 0)))
    return x, window, tuple(max(amount, 0) for pair in zip(window.before, window.after) for amount in pair)


def _bias(w: TosaWriter, op: nn.Conv | nn.MatMul) -> Value:
    return w.constant(np.zeros(op.tensor.static_shape[-1], I32)) if op.bias is None else w.take(op.bias)


def _zeros(op: nn.Conv | nn.MatMul) -> Ints:
    return tensor(op.x).zero, tensor(op.weight).zero


def conv(w: TosaWriter, op: nn.Conv) -> Value:
    x, window, pad = _fitted(w, op)
    kind, weight = npu.Conv2d, np.reshape(np.asarray(nn.constant_of(op.weight)), image_shape(tensor(op.weight)))
    if op.groups > 1:
        kind, weight = npu.DepthwiseConv2d, np.moveaxis(weight, 0, -1).reshape(*window.kernel, op.groups, -1)
    result = Tensor(image_shape(op.tensor), I32)
    return w.emit(kind(x, w.constant(weight), _bias(w, op), result, window.strides, pad, window.dilations, _zeros(op)))


def is_dense(op: nn.MatMul) -> bool:
    return tensor(op.weight).rank == 2 and nn.constant_of(op.weight) is not None


def matmul(w: TosaWriter, op: nn.MatMul) -> Value:
    (*outer, depth), width = tensor(op.x).static_shape, op.tensor.static_shape[-1]
    if is_dense(op):
        rows = math.prod(outer)
        x, weight = (
            w.take(op.x, (1, 1, rows, depth)),
            w.constant(np.asarray(nn.constant_of(op.weight)).T[:, None, None]),
        )
        result = Tensor((1, 1, rows, width), I32)
        return w.emit(npu.Conv2d(x, weight, _bias(w, op), result, (1, 1), (0, 0, 0, 0), (1, 1), _zeros(op)))
    batch = math.prod(tensor(op.weight).static_shape[:-2])
    x, y = w.take(op.x, (batch, math.prod(outer) // batch, depth)), w.take(op.weight, (batch, depth, width))
    product = w.emit(npu.Matmul(x, y, _zeros(op)))
    return product if op.bias is None else w.apply(npu.Add, product, w.take(op.bias, (1, 1, width)))


def pool(w: TosaWriter, op: nn.Pool) -> Value:
    x, window, pad = _fitted(w, op)
    result = Tensor(image_shape(op.tensor), I8)
    if op.combine == "max":
        return w.emit(npu.MaxPool2d(x, result, window.strides, pad, window.kernel))
    if op.count_padding and any(pad):
        shape = np.add(tensor(x).static_shape, [0, pad[0] + pad[1], pad[2] + pad[3], 0])
        x, pad = w.emit(npu.Pad(x, Tensor(tuple(shape), I8), (0, *window.before, 0), op.tensor.zero)), (0, 0, 0, 0)
    return w.emit(npu.AvgPool2d(x, result, window.strides, pad, window.kernel, -op.offset))


def sum_of_pixels(w: TosaWriter, op: nn.Reduce) -> Value | None:
    """Sums int8 values over adjacent axes other than the last, as a depthwise convolution with weights of 1.

    The NPU reduces only along channels, so Vela would transpose the 32-bit values there and back, 25 times as slowly.
    """
    centring, shape = op.x.owner, tensor(op.x).static_shape
    if op.combine != "sum" or not is_centring(centring) or centring.x not in w.twins or tensor(centring.x).dtype != I8:
        return None
    axes = [axis for axis in op.axes if shape[axis] > 1]
    if not axes or any(shape[axis] > 1 and axis not in axes for axis in range(axes[0], axes[-1])):
        return None
    outer, count, channels = map(math.prod, (shape[: axes[0]], shape[axes[0] : axes[-1] + 1], shape[axes[-1] + 1 :]))
    area = next(size for size in range(min(count, _LARGEST_WINDOW), 0, -1) if count % size == 0)
    rows = outer * count // area
    if area == 1 or channels == 1 or max(rows, channels) > MAX_AXIS:
        return None
    height = shape[axes[0]] if rows == 1 and len(axes) > 1 and shape[axes[0]] <= _TALLEST_WINDOW else 1
    x = w.take(centring.x, (1, rows * height, area // height, channels))
    ones, bias = w.constant(np.ones((height, area // height, channels, 1), I8)), w.constant(np.zeros(channels, I32))
    result, zeros = Tensor((1, rows, 1, channels), I32), (tensor(centring.x).zero, 0)
    sums = w.emit(npu.DepthwiseConv2d(x, ones, bias, result, (1, 1), (0, 0, 0, 0), (1, 1), zeros))
    return sums if area == count else w.emit(npu.ReduceSum(w.reshaped(sums, (1, outer, count // area, channels)), 2))


@dataclass(frozen=True)
class ResizeAxis:
    """Along one axis, result `i` lies at `(i * step + offset) / unit`."""

    unit: int
    step: int
    offset: int
    border: int

    @staticmethod
    def of(op: nn.Resize, axis: int) -> ResizeAxis | None:
        """Returns one axis's parameters, or None if TOSA's resize cannot take the same samples as `nn.resize`."""
        source, target = tensor(op.x).static_shape[1 + axis], op.size[axis]
        shrink, half = int(op.coordinates == "align_corners" and target > 1), op.coordinates == "half_pixel"
        span, steps = source - shrink, target - shrink
        if op.mode == "nearest":  # TOSA rounds to the nearest, where LiteRT mostly rounds down
            centred = half or steps % max(span, 1) == 0  # The samples are the same, and every chip takes this form.
            unit, step, offset = 2 * steps, 2 * span, 0 if shrink else span * centred - steps
            places = np.clip((np.arange(target) * step + offset + steps) // unit, 0, source - 1)
            if not np.array_equal(places, op.samples(axis)[0]):
                return None
        else:
            unit, step = 1024, (1024 * span + steps // 2) // steps
            offset = step // 2 - 512 if half else 0
        common = math.gcd(unit, step, offset)
        unit, step, offset = unit // common, step // common, offset // common
        border = (target - 1) * step + offset - (source - 1) * unit
        fits = unit <= 2048 and 0 < step < 16 * unit and -unit <= offset < 16 * unit and -16 * unit <= border < unit
        return ResizeAxis(unit, step, offset, border) if fits and unit <= 256 * step else None


def resize(w: TosaWriter, op: nn.Resize) -> Value:
    rows, columns = ResizeAxis.of(op, 0), ResizeAxis.of(op, 1)
    assert rows and columns
    scale = (rows.unit, rows.step, columns.unit, columns.step)
    geometry = scale, (rows.offset, columns.offset), (rows.border, columns.border)
    if op.mode == "nearest":
        return w.emit(npu.Resize(w.take(op.x), npu.plain(op.tensor), "nearest", *geometry))
    sums = w.emit(npu.Resize(w.take(op.x), op.tensor.with_dtype(I32), "bilinear", *geometry))
    # A multiplier just over 1 sends halves away from zero.
    shift = 29 + (rows.unit * columns.unit).bit_length()
    return w.emit(npu.Rescale(sums, npu.plain(op.tensor), (2**30 + 1,), (shift,)))
