"""Convolutions, matrix products, pools and resizing."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import tflite

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I16, U8, Ints, Quant
from intarsia.importers.common import convolution, movement, packed
from intarsia.importers.common.arithmetic import affine, square
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import ranked, shape_of
from intarsia.importers.tflite import hybrid, int16
from intarsia.importers.tflite.node import Node, Rule, Rules, is_quantized, refuse_quantized


def _window(options: Any, kernel: Ints) -> nn.Window:
    axes = "DHW"[-len(kernel) :]
    strides = tuple(getattr(options, f"Stride{axis}")() for axis in axes)
    dilations = tuple(getattr(options, f"Dilation{axis}Factor", lambda: 1)() for axis in axes)
    return convolution.window_of(kernel, strides, dilations)


def _padding(options: Any, space: Shape, window: nn.Window) -> tuple[Shape, Shape]:
    if options.Padding() == tflite.Padding.SAME:
        return convolution.same_padding(space, window)
    return window.before, window.after


def _fixed(sizes: Shape) -> Ints:
    if not all(isinstance(size, int) for size in sizes):
        raise Unsupported("it depends on a variable dimension, which --dim must then fix or list")
    return tuple(map(dims.upper, sizes))


def _fit(
    b: nn.Builder, x: Value, options: Any, window: nn.Window, fill: float, inside: bool = True
) -> tuple[Value, nn.Window]:
    """Returns `x` and its window. The window takes the padding if that is fixed and `inside`; else `x` is padded."""
    before, after = _padding(options, shape_of(x)[1:-1], window)
    if inside and all(isinstance(amount, int) for amount in before + after):
        return x, replace(window, before=_fixed(before), after=_fixed(after))
    return movement.pad(b, x, (*before, 0), (*after, 0), fill=fill), window


def _bias(n: Node, position: int) -> Value | None:
    bias = n.optional(position)
    return None if bias is None or tensor(bias).size == 0 else n.b.reshape(bias, [-1])


def _convolve(n: Node, options: Any, weight: Value, is_asymmetric: bool = False) -> Value:
    """Builds a convolution whose `weight` is [outputs, kernel..., inputs / groups]."""
    b, bias, is_hybrid = n.b, _bias(n, 2), hybrid.is_hybrid(n[0], weight)
    window = _window(options, tensor(weight).static_shape[1:-1])
    x, window = _fit(b, n[0], options, window, tensor(n[0]).zero, inside=not (is_hybrid and is_asymmetric))
    (groups,) = _fixed((ranked(x, tensor(weight).rank)[-1] // shape_of(weight)[-1],))

    def sums(x: Value, weight: Value, bias: Value | None = None) -> Value:
        geometry = (window.strides, window.dilations, window.before, window.after)
        return b.emit(nn.Conv(x, weight, bias, "nhwc", *geometry, groups))

    def weight_sums(steps: Value) -> Value:
        return b.reshape(hybrid.summed(b, steps, (1, 2, 3)), [-1])

    if is_hybrid:
        y = affine(b, hybrid.product(b, x, weight, sums, weight_sums, (1, 2, 3), is_asymmetric), None, bias)
    elif tensor(x).dtype == I16:
        y = int16.convolution(b, x, weight, bias, sums, n.to)
    else:
        y = sums(x, weight, bias)
        y = integer.rescale_conv(b, y, x, weight, n.to) if is_quantized(x) else y
    return n.activated(y, options)


def _conv(n: Node) -> Value:
    quant = tensor(n[1]).quant
    return _convolve(n, n.options(tflite.Conv2DOptions), n[1], quant is not None and len(set(quant.scales)) > 1)


def _depthwise(n: Node) -> Value:
    return _convolve(n, n.options(tflite.DepthwiseConv2DOptions), n.b.transpose(n[1], (3, 1, 2, 0)), True)


def _transposed(n: Node, options: Any, weight: Value) -> Value:
    """Builds a transposed convolution whose `weight` is [outputs, kernel..., inputs]."""
    b, x, bias, space = n.b, n[2], _bias(n, 3), n.sizes(0)[1:-1]
    window = _window(options, tensor(weight).static_shape[1:-1])
    window = replace(window, before=_fixed(_padding(options, space, window)[0]))

    def sums(x: Value, weight: Value, bias: Value | None) -> Value:
        y = convolution.conv_transpose(b, b.move_axis(x, -1, 1), b.move_axis(weight, -1, 0), None, window, 1, space)
        return affine(b, b.move_axis(y, 1, -1), None, bias)

    if not is_quantized(x):
        if is_quantized(weight):
            raise Unsupported("it has 8-bit weights for float values")
        return n.activated(sums(x, weight, bias), options)
    # The kernel is padded to a multiple of the stride here, where the weight's zero point is known.
    zero, extra = tensor(weight).zero, [-size % stride for size, stride in zip(window.kernel, window.strides)]
    filters = np.pad(n.array(1), [(0, 0), *((0, size) for size in extra), (0, 0)], constant_values=zero)
    whole, window = b.constant(filters, quant=Quant.of(1.0, zero)), replace(window, kernel=filters.shape[1:-1])
    if tensor(x).dtype == I16:
        return n.activated(int16.rescale_conv(b, int16.product(b, x, whole, bias, sums), x, weight, n.to), options)
    return n.activated(integer.rescale_conv(b, sums(x, whole, bias), x, weight, n.to), options)


def _fully_connected(n: Node) -> Value:
    b, options, bias = n.b, n.options(tflite.FullyConnectedOptions), _bias(n, 2)
    if options.WeightsFormat():
        raise Unsupported("its weights are shuffled")
    weight = b.transpose(n[1], (1, 0))
    x = n[0] if options.KeepNumDims() else b.reshape(n[0], [-1, shape_of(weight)[0]])
    if n.declared(1).blocks:  # LiteRT too rounds the activations to 8 bits.
        y = packed.product(b, x, n[1], bias, may_round=True)
    elif hybrid.is_hybrid(x, weight):
        y = affine(b, hybrid.matmul(b, x, weight, options.AsymmetricQuantizeInputs()), None, bias)
    elif tensor(x).dtype == I16:
        y = int16.rescale_dense(b, int16.product(b, x, weight, bias, b.matmul), x, weight, n.to)
    else:
        y = b.matmul(x, weight, bias)
        y = integer.rescale_dense(b, y, x, weight, n.to) if is_quantized(x) else y
    return n.activated(y, options)


def _batch_matmul(n: Node) -> Value:
    b, options = n.b, n.options(tflite.BatchMatMulOptions)
    x, y = (b.move_axis(x, -1, -2) if swap else x for x, swap in ((n[0], options.AdjX()), (n[1], options.AdjY())))
    if hybrid.is_hybrid(x, y):
        return hybrid.matmul(b, x, y, options.AsymmetricQuantizeInputs())
    if n.to.quant is None:
        return b.matmul(x, y)
    ratio = integer.ratios(x, y, n.to)
    if tensor(x).dtype == I16:
        return int16.rescale(b, int16.product(b, x, y, None, b.matmul), n.to, ratio)
    return integer.rescale(b, b.matmul(x, y), n.to, ratio)


def _pooled(n: Node, x: Value, combine: Literal["max", "average"]) -> Value:
    options = n.options(tflite.Pool2DOptions)
    window = _window(options, (options.FilterHeight(), options.FilterWidth()))
    padded, window = _fit(n.b, x, options, window, np.iinfo(n.to.dtype).min if is_quantized(x) else -math.inf)
    if combine == "average" and padded is not x:
        raise Unsupported("its padding varies with a dimension, which --dim must then fix or list")
    geometry = (window.kernel, window.strides, window.dilations, window.before, window.after)
    return n.b.cast(n.b.emit(nn.Pool(padded, combine, "nhwc", *geometry)), n.to.dtype, n.to.quant)


def _pool(combine: Literal["max", "average"]) -> Rule:
    return lambda n: n.activated(_pooled(n, n[0], combine), n.options(tflite.Pool2DOptions))


def _l2_pool(n: Node) -> Value:
    refuse_quantized(n[0])
    return n.activated(n.b.apply(nn.Sqrt, _pooled(n, square(n.b, n[0]), "average")), n.options(tflite.Pool2DOptions))


def _resize(n: Node, options: Any, mode: Literal["nearest", "bilinear", "bilinear_q10"]) -> Value:
    if options.AlignCorners() and options.HalfPixelCenters():
        raise Unsupported("it both aligns corners and centres pixels")
    if options.AlignCorners():
        return n.b.emit(nn.Resize(n[0], "nhwc", n.ints(1), mode, "align_corners"))
    return n.b.emit(
        nn.Resize(n[0], "nhwc", n.ints(1), mode, "half_pixel" if options.HalfPixelCenters() else "asymmetric")
    )


def _bilinear(n: Node) -> Value:
    return _resize(
        n, n.options(tflite.ResizeBilinearOptions), "bilinear" if n.to.dtype in (F32, U8) else "bilinear_q10"
    )


RULES: Rules = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "CONV_3D": lambda n: _convolve(n, n.options(tflite.Conv3DOptions), n.b.move_axis(n[1], -1, 0)),
    "TRANSPOSE_CONV": lambda n: _transposed(n, n.options(tflite.TransposeConvOptions), n[1]),
    "CONV_3D_TRANSPOSE": lambda n: _transposed(n, n.options(tflite.Conv3DOptions), n.b.move_axis(n[1], -2, 0)),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "MAX_POOL_2D": _pool("max"),
    "AVERAGE_POOL_2D": _pool("average"),
    "L2_POOL_2D": _l2_pool,
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": lambda n: _resize(n, n.options(tflite.ResizeNearestNeighborOptions), "nearest"),
}
