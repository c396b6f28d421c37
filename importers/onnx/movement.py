"""Reshaping, slicing and joining"""

from __future__ import annotations

from typing import Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I64, Ints
from intarsia.importers.common import arithmetic, indexing, movement
from intarsia.importers.onnx.node import Item, Node
from intarsia.importers.rules import Rules, ranked, shape_of

RULES = Rules(DepthToSpace=movement.depth_to_space, SpaceToDepth=movement.space_to_depth)


@RULES("Identity")
def identity(b: Node, x: Item = None) -> list[Item]:
    return [x]


@RULES("Reshape")
def reshape(b: Node, x: Value, shape: Shape, *, allowzero: bool = False) -> Value:
    copied = [axis for axis, size in enumerate(shape) if size == 0 and not allowzero]
    require(all(axis < tensor(x).rank for axis in copied), f"{tensor(x)} has too few axes to copy a size from")
    return b.reshape(x, (shape_of(x)[axis] if axis in copied else size for axis, size in enumerate(shape)))


@RULES("Flatten")
def flatten(b: Node, x: Value, *, axis: int = 1) -> Value:
    require(abs(axis) <= tensor(x).rank, f"{tensor(x)} has no axis {axis}")
    return b.reshape(x, (dims.product(shape_of(x)[:axis]), dims.product(shape_of(x)[axis:])))


@RULES("Squeeze")
def squeeze(b: Node, x: Value, axes: Ints | None = None) -> Value:
    return b.squeeze_ones(x) if axes is None else b.squeeze(x, *axes)


@RULES("Unsqueeze")
def unsqueeze(b: Node, x: Value, axes: Ints) -> Value:
    return b.unsqueeze(x, *axes)


@RULES("Transpose")
def transpose(b: Node, x: Value, *, perm: Ints | None = None) -> Value:
    return b.transpose(x, reversed(range(tensor(x).rank)) if perm is None else perm)


@RULES("Expand")
def expand(b: Node, x: Value, shape: Shape) -> Value:
    return b.broadcast(x, shape)


@RULES("Tile")
def tile(b: Node, x: Value, repeats: Shape) -> Value:
    return movement.tile(b, x, repeats)


@RULES("Concat")
def concat(b: Node, *parts: Value, axis: int) -> Value:
    return b.concat([part for part in parts if tensor(part).size != 0] or parts, axis)


@RULES("Split")
def split(b: Node, x: Value, split: Shape = (), *, axis: int = 0, num_outputs: int = 0) -> Values:
    if split:
        return movement.split(b, x, split, axis)
    require(num_outputs in (0, len(b.outputs)), f"it has {len(b.outputs)} outputs")
    return movement.chunks(b, x, len(b.outputs), axis)


@RULES("Pad")
def pad(
    b: Node,
    x: Value,
    pads: Shape,
    value: nn.Operand = 0,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Value:
    everywhere = range(tensor(x).rank)
    padded = everywhere if axes is None else [b.axis(x, axis) for axis in axes]
    require(len(pads) == 2 * len(padded), f"it needs {2 * len(padded)} amounts")
    before, after = (dict(zip(padded, side)) for side in (pads, pads[len(padded) :]))
    return movement.pad(
        b, x, [before.get(i, 0) for i in everywhere], [after.get(i, 0) for i in everywhere], mode, value
    )


@RULES("Slice")
def slice_(b: Node, x: Value, starts: Value | Ints, ends: Value | Ints, axes: Ints = (), steps: Ints = ()) -> Value:
    starts, ends = (b.cast(v, I64) if isinstance(v, Value) else b.constant(v, I64) for v in (starts, ends))
    (count,) = ranked(starts, 1)
    axes = axes or tuple(range(dims.upper(count)))
    require(shape_of(ends) == (count,) == (len(axes),) and len(steps) in (0, count), "its lists differ in length")
    for index, (axis, step) in enumerate(zip(axes, steps or (1,) * len(axes))):
        start, end = _entry(b, starts, index), _entry(b, ends, index)
        if (first := nn.known(start)) is not None and (last := nn.known(end)) is not None:
            x = movement.sliced(b, x, axis, first.item(), last.item(), step)
        else:
            x = _slice_by_data(b, x, b.axis(x, axis), start, end, step)
    return x


def _entry(b: Node, vector: Value, index: int) -> Value:
    """Returns one entry of a vector. It looks through a concatenation, so that a known entry stays known."""
    for part in vector.owner.parts if isinstance(vector.owner, nn.Concat) else (vector,):
        if index < (size := dims.upper(tensor(part).size)):
            return indexing.pick(b, part, 0, index)
        index -= size
    raise IndexError(index)


def _slice_by_data(b: Node, x: Value, axis: int, start: Value, end: Value, step: int) -> Value:
    size = shape_of(x)[axis]
    require(step, "a step cannot be 0")
    if (
        step == 1
        and (length := _distance(start, end)) is not None
        and dims.lower(length) > 0
        and dims.at_most(length, size)
    ):
        return b.gather(x, b.add(b.iota(length), start), axis)  # a window that moves, as in x[i : i + 1]
    is_prefix = step == 1 and nn.constant_of(start) == 0
    start, end = (b.select(b.less(bound, 0), b.add(bound, size), bound) for bound in (start, end))
    last = size if step > 0 else size - 1
    start, end = arithmetic.clip(b, start, 0, last), arithmetic.clip(b, end, 0 if step > 0 else -1, last)
    span = b.sub(end, start) if step > 0 else b.sub(start, end)
    count = b.div(b.add(span, abs(step) - 1), abs(step))
    if is_prefix:
        return b.truncate(x, count, axis)
    offsets = b.truncate(b.iota(dims.ceil_div(size, abs(step))), count)
    return b.gather(x, arithmetic.affine(b, offsets, step, start), axis)


def _distance(start: Value, end: Value) -> Dim | None:
    """Returns `end - start` if both are one value plus a known offset, and otherwise None."""

    def parts(value: Value) -> tuple[Value, Dim]:
        match value.owner:
            case nn.Reshape(x=x):
                return parts(x)
            case nn.Add(x=x, y=y):
                for varying, amount in ((x, nn.known(y)), (y, nn.known(x))):
                    if amount is not None and amount.size == 1:
                        base, offset = parts(varying)
                        return base, offset + amount.item()
        return value, 0

    (first, low), (second, high) = parts(start), parts(end)
    return high - low if first is second else None
