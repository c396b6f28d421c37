"""Simplifies the ops that only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.passes.rewriting import Rule, has_channel_parameters, producer, sole_producer


def idle_movement(op: nn.Reshape | nn.Broadcast | nn.Pad | nn.Slice, b: nn.Builder) -> Value | None:
    moves = isinstance(op, nn.Slice) and any(step != 1 and size != 1 for step, size in zip(op.steps, op.sizes))
    return op.x if tensor(op.x) == op.tensor and not moves else None


def reshape_of_reshape(op: nn.Reshape, b: nn.Builder) -> Value | None:
    return b.emit(op.updated(x=inner.x)) if (inner := producer(op.x, nn.Reshape)) else None


def broadcast_of_broadcast(op: nn.Broadcast, b: nn.Builder) -> Value | None:
    return b.emit(op.updated(x=inner.x)) if (inner := producer(op.x, nn.Broadcast)) else None


def transpose_of_transpose(op: nn.Transpose, b: nn.Builder) -> Value | None:
    inner = producer(op.x, nn.Transpose)
    return b.transpose(inner.x, (inner.perm[axis] for axis in op.perm)) if inner else None


def transpose_as_reshape(op: nn.Transpose, b: nn.Builder) -> Value | None:
    moved = [axis for axis in op.perm if tensor(op.x).shape[axis] != 1]
    return b.emit(nn.Reshape(op.x, op.tensor)) if moved == sorted(moved) else None


def slice_of_slice(op: nn.Slice, b: nn.Builder) -> Value | None:
    if (inner := producer(op.x, nn.Slice)) is None:
        return None
    starts = tuple(first + step * second for first, step, second in zip(inner.starts, inner.steps, op.starts))
    steps = tuple(first * second for first, second in zip(inner.steps, op.steps))
    return b.emit(nn.Slice(inner.x, starts, op.sizes, steps))


def slice_of_concat(op: nn.Slice, b: nn.Builder) -> Value | None:
    """Slices one part of a concatenation directly, if the slice lies within that part."""
    if (concat := producer(op.x, nn.Concat)) is None or op.steps[concat.axis] != 1:
        return None
    axis, start = concat.axis, op.starts[concat.axis]
    for part in concat.parts:
        length = tensor(part).shape[axis]
        if dims.at_most(0, start) and dims.at_most(start + op.sizes[axis], length):
            return b.emit(op.updated(x=part, starts=(*op.starts[:axis], start, *op.starts[axis + 1 :])))
        start -= length
    return None


def flatten_concat(op: nn.Concat, b: nn.Builder) -> Value | None:
    """Drops empty parts, and takes in the parts of a concatenation along the same axis."""
    parts: list[Value] = []
    for part in op.parts:
        if (inner := sole_producer(part, nn.Concat)) and inner.axis == op.axis:
            parts += inner.parts
        elif tensor(part).shape[op.axis] != 0:
            parts.append(part)
    return b.concat(parts, op.axis) if len(parts) == 1 or (parts and tuple(parts) != op.parts) else None


def gather_as_slice(op: nn.Gather, b: nn.Builder) -> Value | None:
    """Turns a gather into a slice if its indices are constant, evenly spaced, and certainly in range."""
    indices, length = nn.constant_of(op.indices), tensor(op.x).shape[op.axis]
    if indices is None or not indices.size:
        return None
    least, most, sure = int(indices.min()), int(indices.max()), dims.lower(length)
    steps = {second - first for first, second in pairwise(map(int, indices.flat))} or {1}
    if least < -sure or most >= sure or least < 0 <= most or len(steps) > 1 or steps == {0}:
        return None
    start = int(indices.flat[0]) + (length if least < 0 else 0)
    return b.reshape(b.slice(op.x, op.axis, start, indices.size, steps.pop()), op.tensor.shape)


def pad_after_unsqueeze(op: nn.Reshape, b: nn.Builder) -> Value | None:
    """Brings the padding of a signal next to the 2-d convolution that can absorb it."""
    pad = sole_producer(op.x, nn.Pad)
    if pad is None or has_channel_parameters(op) or _long(pad.tensor.shape) != _long(op.tensor.shape):
        return None
    padded = pad.tensor.shape
    if any(size == 1 and inner != 1 for size, inner in zip(padded, tensor(pad.x).shape)):
        return None

    def respaced(values: Sequence[Dim], filler: int) -> Shape:
        kept = (value for value, size in zip(values, padded) if size != 1)
        return tuple(filler if size == 1 else next(kept) for size in op.tensor.shape)

    x = b.reshape(pad.x, respaced(tensor(pad.x).shape, 1))
    return b.emit(pad.updated(x=x, before=respaced(pad.before, 0), after=respaced(pad.after, 0)))


def _long(shape: Shape) -> list[Dim]:
    return [size for size in shape if size != 1]


RULES: tuple[Rule, ...] = (
    idle_movement,
    reshape_of_reshape,
    broadcast_of_broadcast,
    transpose_of_transpose,
    transpose_as_reshape,
    slice_of_slice,
    slice_of_concat,
    flatten_concat,
    gather_as_slice,
    pad_after_unsqueeze,
)
