"""Operators that rearrange elements in a way that is known at compile time, and those that make tensors."""

from __future__ import annotations

import itertools

import numpy as np
import tflite

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import fixed_point, integer
from intarsia.dialects.types import F32, U8, Tensor
from intarsia.importers.common import movement
from intarsia.importers.refusals import Unsupported
from intarsia.importers.tflite import file
from intarsia.importers.tflite.node import Node, Rules, is_quantized


def _reshape(n: Node) -> Value:
    if (given := n.optional(1)) is not None and tensor(given).rank == 1:
        return n.b.reshape(n[0], n.sizes(1))
    shape = file.ints(n.options(tflite.ReshapeOptions).NewShapeAsNumpy())
    return n.b.reshape(n[0], () if shape == (0,) else shape)


def _squeeze(n: Node) -> Value:
    axes = file.ints(n.options(tflite.SqueezeOptions).SqueezeDimsAsNumpy())
    return n.b.squeeze(n[0], *axes) if axes else n.b.squeeze_ones(n[0])


def _as_result(n: Node, x: Value) -> Value:
    """Gives a part the result's scale. LiteRT requantizes only uint8 parts, and does so in float32."""
    if tensor(x).dtype != U8 or not is_quantized(x) or n.to.quant in (None, tensor(x).quant):
        return n.b.cast(x, tensor(x).dtype, n.to.quant)
    scale, zero = F32.type(integer.scale_of(x)) * (1 / F32.type(integer.scale_of(n.to))), tensor(x).zero
    return integer.lookup(
        n.b, x, n.to, lambda steps: fixed_point.round_away((steps + zero).astype(F32) * scale - zero * scale)
    )


def _concatenate(n: Node) -> Value:
    options = n.options(tflite.ConcatenationOptions)
    return n.activated(n.b.concat([_as_result(n, x) for x in n.inputs], options.Axis()), options)


def _pack(n: Node) -> Value:
    axis = n.options(tflite.PackOptions).Axis()
    return n.b.concat([n.b.unsqueeze(n.b.cast(x, tensor(x).dtype, n.to.quant), axis) for x in n.inputs], axis)


def _unpack(n: Node) -> list[Value]:
    axis = n.b.axis(n[0], n.options(tflite.UnpackOptions).Axis())
    return [n.b.squeeze(piece, axis) for piece in movement.split(n.b, n[0], [1] * len(n.operator.outputs), axis)]


def _split(n: Node) -> Values:
    axis, count = n.b.axis(n[1], *n.ints(0)), len(n.operator.outputs)
    return movement.split(n.b, n[1], [tensor(n[1]).shape[axis] // count] * count, axis)


def _split_sizes(n: Node) -> Values:
    axis, sizes = n.b.axis(n[0], *n.ints(2)), n.sizes(1)
    rest = tensor(n[0]).shape[axis] - sum(size for size in sizes if size != -1)
    return movement.split(n.b, n[0], [rest if size == -1 else size for size in sizes], axis)


def _padded(b: nn.Builder, x: Value, amounts: Shape, fill: nn.Operand) -> Value:
    return movement.pad(b, x, amounts[::2], amounts[1::2], fill=fill)


def _pad(n: Node) -> Value:
    fill = n.optional(2)
    return _padded(n.b, n[0], n.sizes(1), n.to.zero if fill is None else n.b.reshape(fill, ()))


def _mirror_pad(n: Node) -> Value:
    amounts, is_reflect = n.sizes(1), n.options(tflite.MirrorPadOptions).Mode() == tflite.MirrorPadMode.REFLECT
    return n.b.emit(nn.Pad(n[0], amounts[::2], amounts[1::2], "reflect" if is_reflect else "symmetric"))


def _space_to_depth(n: Node) -> Value:
    b, block = n.b, n.options(tflite.SpaceToDepthOptions).BlockSize()
    batch, height, width, channels = tensor(n[0]).shape
    cut = b.reshape(n[0], [batch, height // block, block, width // block, block * channels])
    return b.reshape(b.move_axis(cut, 2, 3), [batch, height // block, width // block, block * block * channels])


def _depth_to_space(n: Node) -> Value:
    b, block = n.b, n.options(tflite.DepthToSpaceOptions).BlockSize()
    batch, height, width, channels = tensor(n[0]).shape
    cut = b.reshape(n[0], [batch, height, width, block, channels // block])
    return b.reshape(b.move_axis(cut, 3, 2), [batch, height * block, width * block, channels // block**2])


def _space_to_batch(n: Node) -> Value:
    b, blocks = n.b, n.ints(1)
    x = _padded(b, n[0], (0, 0, *n.sizes(2), 0, 0), n.to.zero)
    batch, *space, channels = tensor(x).shape
    coarse = [size // block for size, block in zip(space, blocks, strict=True)]
    cut = b.reshape(x, [batch, *itertools.chain(*zip(coarse, blocks)), channels])
    last = tensor(cut).rank - 1
    moved = b.transpose(cut, [*range(2, last, 2), 0, *range(1, last, 2), last])
    return b.reshape(moved, [batch * dims.product(blocks), *coarse, channels])


def _batch_to_space(n: Node) -> Value:
    b, blocks, crops = n.b, n.ints(1), n.sizes(2)
    batch, *space, channels = tensor(n[0]).shape
    count, batch = len(blocks), batch // dims.product(blocks)
    cut = b.reshape(n[0], [*blocks, batch, *space, channels])
    moved = b.transpose(cut, [count, *itertools.chain(*((count + 1 + i, i) for i in range(count))), 2 * count + 1])
    x = b.reshape(moved, [batch, *(size * block for size, block in zip(space, blocks, strict=True)), channels])
    for axis, (before, after) in enumerate(zip(crops[::2], crops[1::2]), 1):
        x = b.slice(x, axis, before, tensor(x).shape[axis] - before - after)
    return x


def _range(n: Node) -> Value:
    start, limit, step = (n.array(position).item() for position in range(3))
    if isinstance(step, dims.Expr):
        raise Unsupported("its step depends on a variable dimension")
    if n.to.dtype.kind == "f":
        count: Dim = int(np.ceil(F32.type(limit - start) / F32.type(step)))
    else:
        count = dims.ceil_div((limit - start) * (1 if step > 0 else -1), abs(step))
    return n.b.add(n.b.mul(n.b.cast(n.b.iota(dims.maximum(count, 0)), n.to.dtype), step), start)


def _broadcast_shapes(n: Node) -> Value:
    shapes = n.sizes(0), n.sizes(1)
    rank = max(map(len, shapes))
    return n.b.constant(nn.broadcast_shape((1,) * (rank - len(shape)) + shape for shape in shapes), n.to.dtype)


def _diagonal(b: nn.Builder, values: Value, rest: nn.Operand, of: Tensor) -> Value:
    rows, columns = of.shape[-2:]
    on_it = b.equal(b.unsqueeze(b.iota(rows), 1), b.iota(columns))
    amounts = (0,) * (2 * tensor(values).rank - 1) + (columns - tensor(values).shape[-1],)
    return b.select(on_it, b.unsqueeze(_padded(b, values, amounts, 0), -2), rest)


def _matrix_diag(n: Node) -> Value:
    of = tensor(n[0])
    return _diagonal(n.b, n.plain(n[0]), 0, of.with_shape((*of.shape, of.shape[-1])))


RULES: Rules = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda n: n.b.unsqueeze(n[0], *n.ints(1)),
    "TRANSPOSE": lambda n: n.b.transpose(n[0], n.ints(1)),
    "CONCATENATION": _concatenate,
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": _split,
    "SPLIT_V": _split_sizes,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "REVERSE_V2": lambda n: movement.flip(n.b, n[0], *n.ints(1)),
    "TILE": lambda n: movement.tile(n.b, n[0], n.sizes(1)),
    "BROADCAST_TO": lambda n: n.b.broadcast(n[0], n.sizes(1)),
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "MATRIX_DIAG": _matrix_diag,
    "MATRIX_SET_DIAG": lambda n: _diagonal(n.b, n.plain(n[1]), n.plain(n[0]), tensor(n[0])),
    "SHAPE": lambda n: n.b.constant(tensor(n[0]).shape, n.to.dtype),
    "RANK": lambda n: n.b.constant(tensor(n[0]).rank, n.to.dtype),
    "BROADCAST_ARGS": _broadcast_shapes,
    "FILL": lambda n: n.b.broadcast(n.b.reshape(n[1], ()), n.sizes(0)),
    "ZEROS_LIKE": lambda n: n.b.full(tensor(n[0]).shape, 0, n.to.dtype),
    "RANGE": _range,
}
