"""Linear layers, convolution, pooling, normalization and resizing"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import Ints
from intarsia.importers.common import convolution, indexing, linear, resampling, statistics
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Floats, Rule, Rules, shape_of
from intarsia.importers.torch.node import Node
from intarsia.importers.torch.views import require_inference, reverse_axes

RULES = Rules()


@RULES("linear")
def linear_(b: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    return linear.gemm(b, x, reverse_axes(b, weight), bias)


@RULES("matmul")
def matmul(b: Node, x: Value, other: Value) -> Value:
    return linear.product(b, x, other)


@RULES("mm", "bmm")
def mm(b: Node, x: Value, mat2: Value) -> Value:
    return linear.product(b, x, mat2)


@RULES("addmm")
def addmm(b: Node, x: Value, mat1: Value, mat2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return linear.gemm(b, mat1, mat2, x, alpha, beta)


@RULES("baddbmm")
def baddbmm(b: Node, x: Value, batch1: Value, batch2: Value, beta: float = 1, alpha: float = 1) -> Value:
    return linear.gemm(b, batch1, batch2, x, alpha, beta)


@RULES("outer")
def outer(b: Node, x: Value, vec2: Value) -> Value:
    return b.mul(b.unsqueeze(b.typed(x), 1), b.typed(vec2))


@RULES("einsum")
def einsum(b: Node, equation: str, tensors: Values, path: Any = None) -> Value:
    return linear.einsum(b, *tensors, equation=equation)


def _batched(b: Node, x: Value, rank: int, layer: Callable[[Value], Value]) -> Value:
    """Applies a layer with `rank` spatial axes, adding a batch axis if `x` has none."""
    return layer(x) if tensor(x).rank == rank + 2 else b.squeeze(layer(b.unsqueeze(x, 0)), 0)


@RULES("conv1d", "conv2d", "conv3d", "convolution")
def conv(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (),
    padding: Any = (),
    dilation: Ints = (),
    groups: int = 1,
    transposed: bool = False,
    output_padding: Ints = (),
) -> Value:
    kernel, amounts = tensor(weight).static_shape[2:], () if isinstance(padding, str) else padding
    window = convolution.window_of(kernel, stride, dilation, amounts, amounts)
    if padding == "same":
        window = replace(
            window, before=tuple((n - 1) // 2 for n in window.spans), after=tuple(n // 2 for n in window.spans)
        )
    if not transposed:
        return _batched(b, x, len(kernel), lambda x: convolution.conv(b, x, weight, bias, window, groups))
    extra = convolution.window_of(kernel, after=output_padding).after
    steps = zip(shape_of(x)[-len(kernel) :], window.strides, window.spans, window.before, extra)
    space = [(size - 1) * stride + span - 2 * margin + more for size, stride, span, margin, more in steps]
    return _batched(b, x, len(kernel), lambda x: convolution.conv_transpose(b, x, weight, bias, window, groups, space))


@RULES("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (),
    padding: Ints = (),
    output_padding: Ints = (),
    groups: int = 1,
    dilation: Ints = (),
) -> Value:
    return conv(b, x, weight, bias, stride, padding, dilation, groups, True, output_padding)


def _pools(rank: int) -> dict[str, Rule]:
    def window_of(kernel: Ints, stride: Ints, padding: Ints, dilation: Ints = ()) -> nn.Window:
        return convolution.window_of(kernel * (rank // len(kernel)), stride or kernel, dilation, padding, padding)

    def maximum(
        b: Node,
        x: Value,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (),
        dilation: Ints = (),
        ceil_mode: bool = False,
    ) -> tuple[Value, Value]:
        window = window_of(kernel_size, stride, padding, dilation)
        window = convolution.rounded_up(shape_of(x)[-rank:], window) if ceil_mode else window
        y = _batched(b, x, rank, lambda x: convolution.pool(b, x, "max", window))
        return y, _batched(b, x, rank, lambda x: convolution.max_pool_indices(b, x, b.with_rank(y, rank + 2), window))

    def average(
        b: Node,
        x: Value,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        window = window_of(kernel_size, stride, padding)
        if divisor_override is None:
            return _batched(
                b, x, rank, lambda x: convolution.pool(b, x, "average", window, ceil_mode, count_include_pad)
            )
        whole = convolution.rounded_up(shape_of(x)[-rank:], window) if ceil_mode else window
        mean = _batched(b, x, rank, lambda x: convolution.pool(b, x, "average", whole, count_padding=True))
        return b.mul(mean, dims.upper(dims.product(window.kernel)) / divisor_override)

    def adaptive(combine: Literal["mean", "max"]) -> Rule:
        def rule(b: Node, x: Value, output_size: Shape) -> Value:
            sizes = dict(enumerate(output_size * (rank // len(output_size)), tensor(x).rank - rank))
            x = b.reduce(x, combine, [axis for axis, size in sizes.items() if size == 1])
            for axis, size in sizes.items():
                x = _adapted(b, x, axis, size, combine)
            return x

        return rule

    return {
        f"max_pool{rank}d": maximum,
        f"max_pool{rank}d_with_indices": maximum,
        f"avg_pool{rank}d": average,
        **dict.fromkeys((f"adaptive_avg_pool{rank}d", f"_adaptive_avg_pool{rank}d"), adaptive("mean")),
        f"adaptive_max_pool{rank}d": adaptive("max"),
    }


def _adapted(b: Node, x: Value, axis: int, size: Dim, combine: Literal["mean", "max"]) -> Value:
    shape = shape_of(x)
    source = shape[axis]
    if source % size == 0:
        blocks = b.reshape(x, (*shape[:axis], size, source // size, *shape[axis + 1 :]))
        return x if source == size else b.reduce(blocks, combine, [axis + 1], keep=False)
    if not isinstance(size, int):
        raise Unsupported(f"its result's size varies with {size}, which --dim must then fix or list")
    edges = [(index * source // size, dims.ceil_div((index + 1) * source, size)) for index in range(size)]
    return b.concat([b.reduce(b.slice(x, axis, start, end - start), combine, [axis]) for start, end in edges], axis)


RULES.update(_pools(1) | _pools(2) | _pools(3))


@RULES("batch_norm", "native_batch_norm", "_native_batch_norm_legit_no_training", "_native_batch_norm_legit")
def batch_norm(
    b: Node,
    x: Value,
    eps: float,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
    momentum: Any = None,
) -> Value:
    if running_mean is None or running_var is None:
        running_mean, running_var = (
            indexing.flatten(b, moment) for moment in statistics.moments(b, x, [0, *range(2, tensor(x).rank)])
        )
    else:
        require_inference(training)
    return statistics.batch_norm(b, x, weight, bias, running_mean, running_var, eps)


@RULES("instance_norm")
def instance_norm(
    b: Node,
    x: Value,
    eps: float,
    use_input_stats: bool,
    weight: Value | None = None,
    bias: Value | None = None,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    momentum: Any = None,
) -> Value:
    if use_input_stats:
        return statistics.group_norm(b, x, weight, bias, shape_of(x)[1], eps)
    return batch_norm(b, x, eps, weight, bias, running_mean, running_var)


@RULES("group_norm", "native_group_norm")
def group_norm(
    b: Node,
    x: Value,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    num_groups: int = 0,
    group: int = 0,
    N: Any = None,
    C: Any = None,
    HxW: Any = None,
) -> Value:
    return statistics.group_norm(b, x, weight, bias, num_groups or group, eps)


@RULES("layer_norm", "native_layer_norm")
def layer_norm(
    b: Node,
    x: Value,
    normalized_shape: Shape,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return statistics.layer_norm(b, x, weight, bias, -len(normalized_shape), eps)


@RULES("rms_norm", "_fused_rms_norm")
def rms_norm(
    b: Node, x: Value, normalized_shape: Shape, weight: Value | None = None, eps: float | None = None
) -> Value:
    epsilon = float(np.finfo(np.promote_types(b.dtype, "float32")).eps) if eps is None else eps
    return statistics.layer_norm(b, x, weight, None, -len(normalized_shape), epsilon, centred=False)


def _upsample(how: resampling.Resampling) -> Rule:
    def rule(
        b: Node,
        x: Value,
        output_size: Shape = (),
        align_corners: bool = False,
        scale_factors: Floats = (),
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Value:
        space = shape_of(x)[2:]
        factors = scale_factors or (scales_d, scales_h, scales or scales_w)[-len(space) :]
        sizes = output_size or [
            resampling.scaled(b, size, scale, np.float64) for size, scale in zip(space, scale_factors)
        ]
        pairs = enumerate(zip(sizes, factors, strict=True), 2)
        stretches = [resampling.Stretch(axis, *pair, multiplies=how.mode == "nearest") for axis, pair in pairs]
        if how.mode != "cubic":  # PyTorch copies an axis that keeps its size, whatever its scale
            stretches = [stretch for stretch in stretches if stretch.size != shape_of(x)[stretch.axis]]
        if align_corners and how.antialias:
            raise Unsupported("it smooths with aligned corners")
        aligned = replace(how, coordinate_transformation_mode="align_corners")
        return resampling.resize(b, x, stretches, aligned if align_corners else how)

    return rule


_NEAREST = resampling.Resampling("nearest", "asymmetric", "floor")
_SMOOTH = resampling.Resampling("linear", cubic_coeff_a=-0.5, antialias=True, exclude_outside=True)
_UPSAMPLING = {
    **{f"upsample_nearest{n}d": _NEAREST for n in (1, 2, 3)},
    **{
        f"_upsample_nearest_exact{n}d": replace(_NEAREST, coordinate_transformation_mode="tf_half_pixel_for_nn")
        for n in (1, 2, 3)
    },
    **{f"upsample_{name}": resampling.Resampling("linear") for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": resampling.Resampling("cubic"),
    "_upsample_bilinear2d_aa": _SMOOTH,
    "_upsample_bicubic2d_aa": replace(_SMOOTH, mode="cubic"),
}
RULES.update({name: _upsample(how) for name, how in _UPSAMPLING.items()})


@RULES("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    b: Node, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    modes: tuple[resampling.Mode, ...] = ("linear", "nearest", "cubic")
    borders: tuple[resampling.Border, ...] = ("zeros", "border", "reflection")
    return resampling.grid_sample(b, x, grid, modes[interpolation_mode], borders[padding_mode], align_corners)
