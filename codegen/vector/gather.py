"""`nn.gather` on vectors. Lanes that share an index read one run of memory, and the others read one element each."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.indexing import ravel
from intarsia.codegen.vector.buffers import Vector, limits
from intarsia.codegen.vector.lanes import Lanes, pull, vector_type
from intarsia.codegen.vector.nests import counted
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I32, I64


@pull.register
def _gather(op: nn.Gather, lanes: Lanes, index: Shape) -> Vector:
    source, end = lanes.source, op.axis + tensor(op.indices).rank
    before, place, after = index[: op.axis], index[op.axis : end], index[end:]
    size = tensor(op.x).shape[op.axis]

    def position(text: str) -> Dim:
        return source.let(text, 0, dims.upper(size) - 1)

    if not any(map(lanes.varies, place)):
        shared = _positions(op, op.indices, size, lanes.body.lanes(1), place)
        return lanes.at(op.x, (*before, position(f"{shared}[0]"), *after))
    positions, kind = _positions(op, op.indices, size, lanes, place), vector_type(op.tensor.dtype)
    x, buffer = tensor(op.x), lanes.body.buffers.get(_unshaped(op.x))
    if buffer and x.dtype.itemsize == 4 and x.max_bytes < 2**31 and not any(map(lanes.varies, (*before, *after))):
        pointer, _ = buffer.locate((0,) * tensor(_unshaped(op.x)).rank)
        start, stride = ravel((*before, 0, *after), x.shape), dims.product(x.shape[op.axis + 1 :])
        words = f"{pointer} + ({source.index(start)})"
        offsets = f"vi_mul({positions}, vi_splat({source.index(stride)}))"
        return buffer.decode(f"({kind})vi_gather({words}, {offsets}, {source.index(lanes.count)})")
    found = source.variable(kind, "{0}")
    with counted(source, lanes.count) as lane:
        wanted = (*before, position(f"{positions}[{source.index(lane)}]"), *after)
        single = lanes.body.lanes(1).at(op.x, tuple(lanes.in_lane(each, lane) for each in wanted))
        source.line(f"{found}[{source.index(lane)}] = {single.less()}[0];")
    return Vector(found, 0, *limits(op.tensor.dtype))


def _unshaped(value: Value) -> Value:
    return _unshaped(value.owner.x) if isinstance(value.owner, nn.Reshape) else value


@pull.register
def _wrap_index(op: nn.WrapIndex, lanes: Lanes, index: Shape) -> Vector:
    return Vector(_positions(op, op.x, op.size, lanes, index))


def _positions(op: nn.Gather | nn.WrapIndex, indices: Value, size: Dim, lanes: Lanes, place: Shape) -> str:
    """Returns a C vector of the op's indices, with negative ones wrapped. One out of range fails the run."""
    key = ("positions", indices, size, place, lanes.count)
    return lanes.source.recall(key) or lanes.source.remember(key, _checked(op, indices, size, lanes, place))


def _checked(op: nn.Gather | nn.WrapIndex, indices: Value, size: Dim, lanes: Lanes, place: Shape) -> str:
    source, known = lanes.source, nn.constant_of(indices)
    source.include("vector/include/selection.h")
    if known is not None and isinstance(size, int) and -size <= int(known.min()) and int(known.max()) < size:
        return source.define("vi", lanes.constant((known.astype(I64) % size).astype(I32), place).text)
    if known is not None:
        given = lanes.constant(np.clip(known.astype(I64), *limits(I32)).astype(I32), place).text
    elif tensor(indices).dtype == I64 and indices in lanes.body.buffers:
        given, offset = source.variable("vi", "{0}"), ravel(place, tensor(indices).shape)
        pointer = lanes.body.buffers[indices].locate(place)[0]
        with counted(source, lanes.count) as lane:
            element = f"{pointer}[{source.index(lanes.in_lane(offset, lane))}]"
            source.line(f"{given}[{source.index(lane)}] = saturated_index({element});")
    else:
        given = lanes.at(indices, place).less()
    wrapped = source.define("vi", f"vi_wrap_indices({given}, (int32_t)({source.index(size)}))")
    outside = f"vi_any(({wrapped} < 0) & (vi_lanes() < (int32_t)({source.index(lanes.count)})))"
    with source.block(f"if ({f'{wrapped}[0] < 0' if lanes.count == 1 else outside})"):
        source.fail(nn.index_fault(op))
    return wrapped
