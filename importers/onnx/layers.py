"""Convolution, pooling and normalization"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import F32, Ints
from intarsia.importers.common import arithmetic, convolution, indexing, movement, statistics
from intarsia.importers.onnx import files
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Attributes, Rules, in_single_precision, shape_of

RULES = Rules()


@dataclass(frozen=True)
class WindowAttributes(Attributes):
    """The attributes that every operator with a window has."""

    kernel_shape: Ints = ()
    strides: Ints = ()
    dilations: Ints = ()
    pads: Ints = ()
    auto_pad: Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] = "NOTSET"

    @property
    def is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def explicit(self, weight: Value | None = None) -> nn.Window:
        kernel = self.kernel_shape if weight is None else tensor(weight).static_shape[2:]
        require(self.kernel_shape in ((), kernel), f"its weights do not have the kernel {list(self.kernel_shape)}")
        pads = () if self.auto_pad == "VALID" else self.pads
        require(len(pads) in (0, 2 * len(kernel)), f"it needs {2 * len(kernel)} pads")
        return convolution.window_of(kernel, self.strides, self.dilations, pads[: len(kernel)], pads[len(kernel) :])

    def over(self, b: Node, x: Value, weight: Value | None = None) -> tuple[Value, nn.Window]:
        """Returns `x` and its window. If the padding depends on a symbolic size, `x` is padded here instead."""
        window = self.explicit(weight)
        require(tensor(x).rank == len(window.kernel) + 2, f"{tensor(x)} does not fit a kernel {list(window.kernel)}")
        if not self.is_same:
            return x, window
        before, after = convolution.same_padding(shape_of(x)[2:], window, self.auto_pad == "SAME_UPPER")
        if all(isinstance(amount, int) for amount in before + after):
            return x, replace(window, before=tuple(map(dims.upper, before)), after=tuple(map(dims.upper, after)))
        if weight is None:
            raise Unsupported("its padding varies with a size, which --dim must then fix or list")
        bare = convolution.window_of(window.kernel, window.strides, window.dilations)
        return movement.pad(b, x, before, after, fill=tensor(x).zero), bare


@RULES("Conv")
def conv(
    b: Node, x: Value, weight: Value, bias: Value | None = None, *, group: int = 1, sliding: WindowAttributes
) -> Value:
    x, window = sliding.over(b, x, weight)
    return convolution.conv(b, x, weight, bias, window, group)


@RULES("ConvTranspose")
def conv_transpose(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Ints = (),
    output_shape: Ints = (),
    sliding: WindowAttributes,
) -> Value:
    window, source = sliding.explicit(weight), shape_of(x)[2:]
    require(len(source) == len(window.kernel), f"{tensor(x)} does not fit {tensor(weight)}")
    steps = zip(source, window.strides, window.spans, output_padding or (0,) * len(source), strict=True)
    full = [(size - 1) * stride + span + extra for size, stride, span, extra in steps]
    space: Shape = tuple(size - head - tail for size, head, tail in zip(full, window.before, window.after))
    if output_shape or sliding.is_same:
        space = output_shape[-len(source) :] or tuple(size * stride for size, stride in zip(source, window.strides))
        totals = [max(dims.upper(have - size), 0) for have, size in zip(full, space)]
        window = replace(window, before=tuple((total + (sliding.auto_pad != "SAME_UPPER")) // 2 for total in totals))
    return convolution.conv_transpose(b, x, weight, bias, window, group, space)


@RULES("AveragePool")
def average_pool(
    b: Node, x: Value, *, ceil_mode: bool = False, count_include_pad: bool = False, sliding: WindowAttributes
) -> Value:
    x, window = sliding.over(b, x)
    overhangs = ceil_mode and not sliding.is_same and convolution.rounded_up(shape_of(x)[2:], window) != window
    if overhangs and count_include_pad and max(window.dilations) > 1:
        raise Unsupported("ONNX and ONNX Runtime disagree on what a dilated window counts past the padding")
    return convolution.pool(b, x, "average", window, overhangs, count_include_pad)


@RULES("LpPool")
@in_single_precision
def lp_pool(b: Node, x: Value, *, p: float = 2, ceil_mode: bool = False, sliding: WindowAttributes) -> Value:
    x, window = sliding.over(b, x)
    window = convolution.rounded_up(shape_of(x)[2:], window) if ceil_mode and not sliding.is_same else window
    mean = convolution.pool(b, b.apply(nn.Pow, b.apply(nn.Abs, x), p), "average", window, count_padding=True)
    return b.apply(nn.Pow, b.mul(mean, dims.product(window.kernel)), 1 / p)


@RULES("MaxPool")
def max_pool(
    b: Node, x: Value, *, ceil_mode: bool = False, storage_order: bool = False, sliding: WindowAttributes
) -> list[Value]:
    x, window = sliding.over(b, x)
    batch, channels, *space = shape_of(x)
    window = convolution.rounded_up(tuple(space), window) if ceil_mode and not sliding.is_same else window
    maxima = convolution.pool(b, x, "max", window)
    if not b.wants(1):
        return [maxima]
    offsets = convolution.max_pool_indices(b, x, maxima, window)
    if storage_order:
        offsets = indexing.ravel(b, indexing.unravel(b, offsets, space)[::-1], space[::-1])
    planes = b.reshape(b.iota(batch * channels), (batch, channels, *[1] * len(space)))
    return [maxima, b.add(offsets, b.mul(planes, dims.product(space)))]


@RULES("MaxUnpool")
def max_unpool(b: Node, x: Value, indices: Value, output_shape: Shape = (), *, sliding: WindowAttributes) -> Value:
    window = sliding.explicit()
    steps = zip(shape_of(x)[2:], window.strides, window.kernel, window.before, window.after, strict=True)
    shape = output_shape or (*shape_of(x)[:2], *((n - 1) * s + k - head - tail for n, s, k, head, tail in steps))
    zeros = b.full([dims.product(shape)], 0, tensor(x).dtype)
    return b.reshape(b.emit(nn.Scatter(zeros, indexing.flatten(b, indices), indexing.flatten(b, x))), shape)


@RULES("Col2Im")
def col2im(b: Node, x: Value, image_shape: Shape, block_shape: Ints, *, sliding: WindowAttributes) -> Value:
    return convolution.overlap_add(b, x, image_shape, replace(sliding, kernel_shape=block_shape).explicit())


@RULES("BatchNormalization")
def batch_norm(
    b: Node,
    x: Value,
    gain: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
    spatial: Literal[1] = 1,
    is_test: Literal[1] = 1,
) -> list[Value]:
    if tensor(x).rank == 1:
        return [b.squeeze(statistics.batch_norm(b, b.unsqueeze(x, 1), gain, bias, mean, variance, epsilon), 1)]
    if not training_mode:
        return [statistics.batch_norm(b, x, gain, bias, mean, variance, epsilon)]
    moments = statistics.moments(b, b.cast(x, max(tensor(x).dtype, F32)), [0, *range(2, tensor(x).rank)])
    centre, spread = (b.cast(indexing.flatten(b, moment), tensor(mean).dtype) for moment in moments)
    running = [
        b.add(b.mul(old, momentum), b.mul(new, 1 - momentum)) for old, new in ((mean, centre), (variance, spread))
    ]
    return [statistics.batch_norm(b, x, gain, bias, centre, spread, epsilon), *running]


@RULES("InstanceNormalization")
def instance_norm(b: Node, x: Value, gain: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return statistics.group_norm(b, x, gain, bias, shape_of(x)[b.axis(x, 1)], epsilon)


@RULES("GroupNormalization")
def group_norm(
    b: Node, x: Value, gain: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: Any = None
) -> Value:
    channels = shape_of(x)[b.axis(x, 1)]
    if tensor(gain).size != channels:  # Before opset 21, each group had one gain and bias.
        each = (num_groups, channels // num_groups)
        gain, bias = (indexing.flatten(b, b.broadcast(b.unsqueeze(vector, 1), each)) for vector in (gain, bias))
    return statistics.group_norm(b, x, gain, bias, num_groups, epsilon)


@RULES("LayerNormalization")
def layer_norm(
    b: Node,
    x: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y = statistics.layer_norm(b, x, gain, bias, axis, epsilon)
    if not (b.wants(1) or b.wants(2)):
        return [y]
    axes = range(b.axis(x, axis), tensor(x).rank)
    mean, variance = statistics.moments(b, b.cast(x, files.dtype_of(stash_type)), axes)
    return [y, mean, arithmetic.rsqrt(b, b.add(variance, epsilon))]


@RULES("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(b: Node, x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Any = None) -> Value:
    return b.mul(
        b.cast(statistics.layer_norm(b, x, None, None, axis, epsilon, centred=False), tensor(gain).dtype), gain
    )


@RULES("LpNormalization")
@in_single_precision
def lp_norm(b: Node, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    length = statistics.norm(b, x, [axis], p)
    return b.select(b.equal(length, 0), 0, b.div(x, length))


@RULES("LRN")
@in_single_precision
def lrn(b: Node, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    squares = b.unsqueeze(indexing.merge(b, arithmetic.square(b, x), 2, tensor(x).rank), 1)
    window = convolution.window_of((size, 1), before=((size - 1) // 2, 0), after=(size // 2, 0))
    mean = b.reshape(convolution.pool(b, squares, "average", window, count_padding=True), shape_of(x))
    return b.div(x, b.apply(nn.Pow, arithmetic.affine(b, mean, alpha, bias), beta))
