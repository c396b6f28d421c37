"""Decides what an Ethos-U can run bit-exactly, by the rules of TOSA's integer profile and then of each chip."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import dims, host, nn, npu
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.types import I8, I32, I64, U8
from intarsia.lowering.npu import softmax, spatial
from intarsia.lowering.npu.operators import RULES, shifts_of
from intarsia.lowering.npu.spatial import MAX_AXIS
from intarsia.passes.backend import QUANTIZE, Reason, needs_static_shapes

_USE_U85 = "choose an Ethos-U85 with --backend-option npu.chip=u85-256"

Objections: TypeAlias = Iterator[str]
"""The reasons to decline an op, as clauses. Only the first is reported."""


def decline(op: Op, chip: npu.Chip) -> Reason | None:
    if reason := _mistyped(op) or needs_static_shapes(op):
        return reason
    if type(op) not in RULES:
        return Reason("unsupported", f"{op.kind} has no form in TOSA's integer profile that gives the same bits")
    for text in _ask(op, _EVERY_CHIP):
        return Reason("unsupported", text)
    for text in () if chip.startswith("u85") else _ask(op, _SMALL_CHIPS):
        return Reason("unsupported", f"on an Ethos-{chip[:3].upper()}, {text}", _USE_U85)
    return None


def _ask(op: Op, rules: Mapping[type[Op], Callable[[Any], Objections]]) -> Objections:
    for kind, rule in rules.items():
        yield from rule(op) if isinstance(op, kind) else ()


def _mistyped(op: Op) -> Reason | None:
    for of in touched(op):
        if of.dtype.kind == "f":
            return Reason("type", f"it has {of.dtype} values, and the NPU only integers", QUANTIZE)
        if of.dtype not in (I8, I32) and not (of.dtype == U8 and isinstance(op, nn.Rescale)):
            return Reason("type", f"it has {of.dtype} values, and the NPU takes int8")
    return None


def reach(value: Value, depth: int = 8) -> int:
    """Bounds a value's distance from its zero point. TOSA leaves overflow undefined, whereas `nn` wraps."""
    op, of = value.owner, tensor(value)
    if (array := nn.constant_of(value)) is not None:
        return int(np.abs(array - of.zeros).max(initial=0))
    if of.dtype.itemsize == 1:
        return 255
    if isinstance(op, Block) and isinstance(op.parent_op(), host.Region):
        return 0  # Its readers were checked when they were admitted, before the region was outlined.
    inner = (
        [reach(operand, depth - 1) for operand in op.operands] if depth and of.size != 0 and isinstance(op, Op) else []
    )
    match op if inner else None:
        case nn.Rescale() as rescale:
            return max((inner[0] * m >> shift) + 1 for m, shift in zip(rescale.multipliers, rescale.shifts))
        case nn.Conv() | nn.MatMul() as product:
            return dims.upper(product.macs) // dims.upper(of.size) * inner[0] * inner[1] + sum(inner[2:])
        case nn.Add() | nn.Sub():
            return sum(inner)
        case nn.Mul():
            return math.prod(inner)
        case nn.Reduce(combine="sum") as total:
            return inner[0] * math.prod(tensor(total.x).static_shape[axis] for axis in total.axes)
        case nn.Clamp() as clamp:
            return int(max(map(abs, clamp.bounds)))
        case nn.Cast() | nn.Max() | nn.Min() | nn.Reshape() | nn.Transpose() | nn.Slice() | nn.Concat():
            return max(inner)
    return 2**31


# These rules apply to every chip.


def _shapes(op: Op) -> Objections:
    for of in touched(op):
        if of.rank > npu.MAX_RANK:
            yield f"it has a tensor of rank {of.rank}, and the limit is {npu.MAX_RANK}"
        if not 0 < of.max_bytes < 2**31:
            yield f"it has a tensor of {of.max_bytes} bytes"
        if of.quant and (len(set(of.quant.zeros)) > 1 or (of.dtype == I32 and of.zero)):
            yield "its zero points differ by channel, or are those of 32-bit values"
        if of.dtype.itemsize == 1 and not np.iinfo(of.dtype).min <= of.zero <= np.iinfo(of.dtype).max:
            yield f"its zero point, {of.zero}, is no {of.dtype}"


def _bytes_only(op: Op) -> Objections:
    if tensor(op.operands[0]).dtype != I8 or (op.tensor.dtype != I8 and not isinstance(op, nn.Conv | nn.MatMul)):
        yield "it takes 32-bit values only in arithmetic"


def _image(op: nn.Conv | nn.Pool | nn.Resize) -> Objections:
    if not op.is_channels_last or op.tensor.rank > 4:
        yield "it is not on an image or a signal with its channels last"


def _window(op: nn.Conv | nn.Pool) -> Objections:
    window = spatial.window_of(op)
    if max(*window.spans, *window.strides, *window.before, *window.after) > 8192:
        yield "its window, stride or padding is over 8192"
    if any(after <= -size for after, size in zip(window.after, spatial.image_shape(tensor(op.x))[1:3])):
        yield "it sees only padding"


def _shallow(op: nn.Conv | nn.MatMul) -> Objections:
    if (depth := tensor(op.x).static_shape[-1]) > MAX_AXIS:
        yield f"it sums over {depth} channels, and the limit is {MAX_AXIS}"


def _conv(op: nn.Conv) -> Objections:
    if any(nn.constant_of(operand) is None for operand in op.operands[1:]):
        yield "its weights are computed at run time"
    if op.groups > 1 and tensor(op.weight).shape[-1] != 1:
        yield f"it has {op.groups} groups, and is not depthwise"


def _matmul(op: nn.MatMul) -> Objections:
    if tensor(op.weight).rank > 2 and tensor(op.x).shape[:-2] != tensor(op.weight).shape[:-2]:
        yield "its operands broadcast"
    if op.bias is not None and nn.constant_of(op.bias) is None:
        yield "its bias is computed at run time"


def _pool(op: nn.Pool) -> Objections:
    window = spatial.window_of(op)
    if max(window.dilations) > 1:
        yield "its window is dilated"
    if any(max(pads) >= size for *pads, size in zip(window.before, window.after, window.kernel)):
        yield "its padding is as wide as its window"


def _resize(op: nn.Resize) -> Objections:
    if op.mode == "bilinear" or op.offset:
        yield "it rounds as float32 does, which the NPU cannot reproduce"
    if (
        not all(spatial.ResizeAxis.of(op, axis) for axis in (0, 1))
        or max(*op.size, *tensor(op.x).static_shape[1:3]) >= 16384
    ):
        yield "TOSA has no scale that picks the same samples"


def _rescale(op: nn.Rescale) -> Objections:
    if op.axis not in (None, op.tensor.rank - 1):
        yield "its multipliers are not along the last axis"
    if {tensor(op.x).dtype, op.tensor.dtype} in ({U8}, {U8, I32}):
        yield "it takes uint8 only to or from int8"
    if (shift := min(shifts_of(op))) < 2 or (shift < 32 and reach(op.x) >= 2 ** (shift - 1)):
        yield "its result may overflow 32 bits"


def _arithmetic(op: Op) -> Objections:
    if op.tensor.dtype != I32 or reach(op.value) >= 2**31:
        yield "its result may wrap around, which TOSA leaves undefined"


def _reduce(op: nn.Reduce) -> Objections:
    if op.combine == "prod":
        yield "it is a product"
    yield from _arithmetic(op) if op.combine == "sum" else _bytes_only(op)


def _softmax(op: nn.FixedSoftmax) -> Objections:
    if (length := op.tensor.static_shape[-1]) > softmax.MAX_LENGTH:
        yield f"its rows are {length} long, and the limit is {softmax.MAX_LENGTH}"


def _slice(op: nn.Slice) -> Objections:
    if any(abs(step) > 1 and size != 1 for step, size in zip(op.steps, op.sizes)):
        yield "it skips elements"


def _pad(op: nn.Pad) -> Objections:
    if op.mode != "constant":
        yield f"its mode is {op.mode}"


_EVERY_CHIP: Mapping[Any, Callable[[Any], Objections]] = {
    Op: _shapes,
    nn.Conv | nn.MatMul | nn.Pool | nn.Resize | nn.Table | nn.FixedSoftmax: _bytes_only,
    nn.Conv | nn.Pool | nn.Resize: _image,
    nn.Conv | nn.Pool: _window,
    nn.Conv | nn.MatMul: _shallow,
    nn.Conv: _conv,
    nn.MatMul: _matmul,
    nn.Pool: _pool,
    nn.Resize: _resize,
    nn.Rescale: _rescale,
    nn.Add | nn.Sub | nn.Mul: _arithmetic,
    nn.Reduce: _reduce,
    nn.FixedSoftmax: _softmax,
    nn.Slice: _slice,
    nn.Pad: _pad,
}


# These rules apply to the Ethos-U55 and U65, as `vela --supported-ops-report` describes them.


def _short_axes(op: Op) -> Objections:
    if (longest := max(size for v in (*op.operands, op.value) for size in (1, *tensor(v).static_shape))) > MAX_AXIS:
        yield f"an axis is at most {MAX_AXIS} long, not {longest}"


def _small_window(op: nn.Conv | nn.Pool) -> Objections:
    window = spatial.window_of(op)
    (height, width), (tallest, largest) = window.spans, (64, 4096) if isinstance(op, nn.Conv) else (256, 2**16)
    if max(window.strides) > 3:
        yield f"a stride is at most 3, not {max(window.strides)}"
    if height > tallest or height * width > largest:
        yield f"a window is at most {tallest} high and {largest} in area, not {height} by {width}"
    is_padded_average = isinstance(op, nn.Pool) and op.combine == "average" and not op.count_padding
    if is_padded_average and max(window.before + window.after) > 0 and max(height, width) > 8:
        yield f"a padded average is at most 8 by 8, not {height} by {width}"


def _light_weights(op: nn.Conv | nn.MatMul) -> Objections:
    if (array := nn.constant_of(op.weight)) is not None and array.ndim >= 2:
        filters = array.reshape(len(array), -1) if isinstance(op, nn.Conv) else np.swapaxes(array, -1, -2)
        if np.abs(filters.astype(I64) - tensor(op.weight).zero).sum(-1).max() > 127 * 2**16:
            yield "the sizes of one channel's weights add up to at most 127 * 65536"


def _doubling(op: nn.Resize) -> Objections:
    factors = {target / source for target, source in zip(op.size, tensor(op.x).static_shape[1:3])}
    if op.mode != "nearest" or op.coordinates == "align_corners" or factors not in ({2}, {4}, {8}):
        yield "only repeating each pixel 2, 4 or 8 times gives the same bits"
    if op.tensor.shape[0] != 1:
        yield "one image is resized at a time"


def _small_transpose(op: nn.Transpose) -> Objections:
    sizes = sorted(op.tensor.static_shape)
    if op.tensor.dtype == I32 or (len(sizes) > 3 and math.prod(sizes[2:]) > MAX_AXIS):
        yield f"only bytes are transposed, in up to {MAX_AXIS} planes"


def _no_mirrored_channels(op: nn.Slice) -> Objections:
    if op.steps and op.steps[-1] < 0 and op.sizes[-1] != 1:
        yield "the last axis is never reversed"


def _short_sums(op: nn.Reduce) -> Objections:
    shape = tensor(op.x).static_shape
    for axis in op.axes if op.combine == "sum" else ():
        if axis < len(shape) - 1 and max(math.prod(shape[:axis]), math.prod(shape[axis + 1 :])) > MAX_AXIS:
            yield f"a sum has at most {MAX_AXIS} elements on either side of its axis"


_SMALL_CHIPS: Mapping[Any, Callable[[Any], Objections]] = {
    Op: _short_axes,
    nn.Conv | nn.Pool: _small_window,
    nn.Conv | nn.MatMul: _light_weights,
    nn.Resize: _doubling,
    nn.Transpose: _small_transpose,
    nn.Slice: _no_mirrored_channels,
    nn.Reduce: _short_sums,
}
