"""Operators that pick or place elements by indices, which may be known only at run time."""

from __future__ import annotations

import numpy as np
import tflite

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import BOOL, I64
from intarsia.importers.common import indexing, movement
from intarsia.importers.common.arithmetic import clip
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import shape_of
from intarsia.importers.tflite.node import Node, Rule, Rules


def _entry(n: Node, position: int, index: int) -> Value:
    """Returns one element of an index vector. It is a constant if it was packed from one, whatever the others are."""
    vector = n[position]
    if isinstance(vector.owner, nn.Concat) and len(vector.owner.parts) == tensor(vector).size:
        return n.b.cast(n.b.reshape(vector.owner.parts[index], ()), I64)
    return n.b.cast(indexing.pick(n.b, vector, 0, index), I64)


def _size(n: Node, position: int, index: int) -> Dim:
    if (known := nn.known(_entry(n, position, index))) is None:
        raise Unsupported("the size of its result depends on the data")
    size: Dim = known.item()
    return size


def _slice(n: Node) -> Value:
    b, x = n.b, n[0]
    for axis, extent in enumerate(shape_of(x)):
        start, size = _entry(n, 1, axis), _size(n, 2, axis)
        if size != -1 and nn.known(start) is None:
            x = b.gather(x, b.add(b.iota(size), start), axis)
        else:
            first = _size(n, 1, axis)
            x = b.slice(x, axis, first, extent - first if size == -1 else size)
    return x


def _strided_slice(n: Node) -> Value:
    b, x, options, steps = n.b, n[0], n.options(tflite.StridedSliceOptions), n.ints(3)
    axis = 0
    for index, step in enumerate(steps):
        if options.EllipsisMask() >> index & 1:
            axis = tensor(x).rank - sum(not options.NewAxisMask() >> i & 1 for i in range(index + 1, len(steps)))
        elif options.NewAxisMask() >> index & 1:
            x, axis = b.unsqueeze(x, axis), axis + 1
        elif options.ShrinkAxisMask() >> index & 1:
            start = b.constant(0, I64) if options.BeginMask() >> index & 1 else _entry(n, 1, index)
            known = nn.known(start)
            x = b.gather(x, start, axis) if known is None else indexing.pick(b, x, axis, known.item())
        else:
            size = shape_of(x)[axis]
            whole = (0, size) if step > 0 else (size, -size - 1)
            first = whole[0] if options.BeginMask() >> index & 1 else _size(n, 1, index)
            stop = whole[1] if options.EndMask() >> index & 1 else _size(n, 2, index) + first * options.Offset()
            x, axis = movement.sliced(b, x, axis, first, stop, step), axis + 1
    return x


def _gather(n: Node) -> Value:
    b, x, indices, options = n.b, n[0], n[1], n.options(tflite.GatherOptions)
    axis, shared = b.axis(x, options.Axis()), options.BatchDims()
    shared += tensor(indices).rank if shared < 0 else 0
    if not shared:
        return b.gather(x, indices, axis)
    batch = [indexing.positions(b, shape_of(indices), i) for i in range(shared)]
    taken = indexing.take(b, b.move_axis(x, axis, shared), [*batch, indexing.checked(b, indices, shape_of(x)[axis])])
    own, between = tensor(indices).rank, axis - shared
    order = [*range(shared), *range(own, own + between), *range(shared, own), *range(own + between, tensor(taken).rank)]
    return b.transpose(taken, order)


def _embedding(n: Node) -> Value:
    """Looks up rows. 8-bit rows are dequantized after the lookup."""
    b, of = n.b, tensor(n[1])
    if n.to.dtype == of.dtype:
        return b.gather(n[1], n[0])
    rows = b.cast(b.gather(b.cast(n[1], np.dtype("int8")), n[0]), n.to.dtype)
    scales = b.constant(of.scales, n.to.dtype)
    return b.mul(rows, b.gather(scales, n[0]) if of.quant and of.quant.axis == 0 else scales)


def _scatter_nd(n: Node) -> Value:
    updates = n.plain(n[1])
    zeros = n.b.full(n.sizes(2), 0, n.to.dtype)
    return indexing.scatter_nd(n.b, zeros, n[0], updates, "max" if n.to.dtype == BOOL else "add")


def _sparse_to_dense(n: Node) -> Value:
    b, shape = n.b, n.sizes(1)
    background = b.broadcast(b.reshape(n.plain(n[3]), ()), shape)
    return indexing.scatter_nd(b, background, b.reshape(n[0], [-1, len(shape)]), n.plain(n[2]))


def _update_slice(n: Node) -> Value:
    """Writes an update into a tensor. Each start is clamped so that the update fits."""
    b, x, update = n.b, n.plain(n[0]), n.plain(n[1])
    require(tensor(x).rank == tensor(update).rank, f"{tensor(update)} is no part of {tensor(x)}")
    sizes = list(zip(shape_of(x), shape_of(update)))
    leading = max((axis + 1 for axis, (whole, part) in enumerate(sizes) if whole != part), default=0)
    coordinates = [
        b.add(indexing.positions(b, shape_of(update)[:leading], axis), clip(b, _entry(n, 2, axis), 0, whole - part))
        for axis, (whole, part) in enumerate(sizes[:leading])
    ]
    return indexing.put(b, x, coordinates, update) if leading else update


def _one_hot(n: Node) -> Value:
    hot = indexing.one_hot(n.b, n[0], n.sizes(1)[0], n.options(tflite.OneHotOptions).Axis())
    return n.b.select(hot, n.b.reshape(n[2], ()), n.b.reshape(n[3], ()))


def _reverse_sequence(n: Node) -> Value:
    b, x, options = n.b, n[0], n.options(tflite.ReverseSequenceOptions)
    time = indexing.positions(b, shape_of(x), options.SeqDim())
    lengths = indexing.along(b, b.cast(n[1], I64), options.BatchDim(), tensor(x).rank)
    source = b.select(b.less(time, lengths), b.sub(b.sub(lengths, 1), time), time)
    return indexing.gather_elements(b, x, b.broadcast(source, shape_of(x)), options.SeqDim())


def _segments(combine: indexing.Combine) -> Rule:
    """Makes a segment reduction's rule. Negative segments go to an extra last row, which is then cut off."""

    def rule(n: Node) -> Value:
        b, ids, dtype = n.b, n[1], n.to.dtype
        count = n.sizes(2)[0] if len(n.items) > 2 else max(n.ints(1)) + 1
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        empty = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[combine]
        rows = b.full((count + 1, *shape_of(n[0])[tensor(ids).rank :]), empty, dtype)
        return b.slice(indexing.put(b, rows, [b.clamp(ids, -1, dims.upper(count))], n[0], combine), 0, 0, count)

    return rule


RULES: Rules = {
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "GATHER_ND": lambda n: indexing.gather_nd(n.b, n[0], n[1]),
    "EMBEDDING_LOOKUP": _embedding,
    "SCATTER_ND": _scatter_nd,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "ONE_HOT": _one_hot,
    "WHERE": lambda n: n.b.transpose(indexing.nonzero(n.b, n.plain(n[0])), (1, 0)),
    "REVERSE_SEQUENCE": _reverse_sequence,
    "SEGMENT_SUM": _segments("add"),
    "UNSORTED_SEGMENT_SUM": _segments("add"),
    "UNSORTED_SEGMENT_PROD": _segments("mul"),
    "UNSORTED_SEGMENT_MAX": _segments("max"),
    "UNSORTED_SEGMENT_MIN": _segments("min"),
}
