"""The ops that read their operand at other indices: movement, pooling and resizing."""

from __future__ import annotations

from intarsia.codegen.guards import guard, unproved, within
from intarsia.codegen.indexing import FOLDS, operand_index
from intarsia.codegen.vector.buffers import Vector, limits
from intarsia.codegen.vector.lanes import Lanes, pull, splat, vector_type
from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32, I32, Array


@pull.register
def _reindex(op: nn.Reindex, lanes: Lanes, index: Shape) -> Vector:
    return lanes.at(op.x, operand_index(op, index))


@pull.register
def _concat(op: nn.Concat, lanes: Lanes, index: Shape) -> Vector:
    found = lanes.source.variable(vector_type(op.tensor.dtype), "{0}")
    position = index[op.axis]
    if lanes.varies(position):
        return lanes.one_by_one(op.value, index)
    for part in op.parts:
        size = tensor(part).shape[op.axis]
        with guard(lanes.source, *within([position], [size])):
            vector = lanes.at(part, (*index[: op.axis], position, *index[op.axis + 1 :]))
            lanes.source.line(f"{found} = {vector.less()};")
        position = position - size
    return Vector(found, 0, *limits(op.tensor.dtype))


@pull.register
def _pad(op: nn.Pad, lanes: Lanes, index: Shape) -> Vector:
    if op.mode != "constant":
        return _repeat(op, lanes, index)
    source, shape, kind = lanes.source, tensor(op.x).shape, vector_type(op.tensor.dtype)
    inner = [position - before for position, before in zip(index, op.before)]
    padded = [axis for axis in range(len(shape)) if shape[axis] != op.tensor.shape[axis]]
    crossing = [axis for axis in padded if lanes.varies(inner[axis])]
    bounds = within(
        [inner[axis] for axis in padded if axis not in crossing], [shape[a] for a in padded if a not in crossing]
    )
    inside = lanes
    if crossing:  # The lanes that are inside come first, if the padding is all at the end.
        start = inner[crossing[0]] - lanes.lane
        if len(crossing) > 1 or op.before[crossing[0]] != 0 or lanes.varies(start):
            return lanes.one_by_one(op.value, index)
        count = source.let(
            source.index(dims.minimum(shape[crossing[0]] - start, lanes.count)), -(2**40), dims.upper(lanes.count)
        )
        inside = lanes.body.lanes(count)
        bounds.append((1, count))
    found = source.variable(kind, splat(op.fill, op.tensor.dtype).text)
    with guard(source, *bounds):
        vector = inside.at(op.x, tuple(inner)).less()
        if crossing:
            vector = f"{kind}_select(vi_lanes() < (int32_t)({source.index(inside.count)}), {vector}, {found})"
        source.line(f"{found} = {vector};")
    return Vector(found, 0, *limits(op.tensor.dtype))


def _repeat(op: nn.Pad, lanes: Lanes, index: Shape) -> Vector:
    """Pads by repeating elements. Only vectors that reach into the padding fold their index, which may divide."""
    source, shape = lanes.source, tensor(op.x).shape
    inner = tuple(position - before for position, before in zip(index, op.before))
    padded = [axis for axis in range(len(shape)) if shape[axis] != op.tensor.shape[axis]]
    crossing = [axis for axis in padded if lanes.varies(inner[axis])]
    if any(lanes.varies(inner[axis] - lanes.lane) for axis in crossing):
        return lanes.one_by_one(op.value, index)
    ends = [lanes.in_lane(inner[axis], lane) for axis in padded for lane in (0, lanes.count - 1)]
    bounds = unproved(list(dict.fromkeys(within(ends, [shape[axis] for axis in padded for _ in range(2)]))))
    if not bounds:
        return lanes.at(op.x, inner)
    found = source.variable(vector_type(op.tensor.dtype), "{0}")
    with guard(source, *bounds):
        source.line(f"{found} = {lanes.at(op.x, inner).less()};")
    with source.block("else"):
        if crossing:
            vector = lanes.one_by_one(op.value, index)
        else:
            folded = (
                source.named(FOLDS[op.mode](position, size), size) if axis in padded else position
                for axis, (position, size) in enumerate(zip(inner, shape))
            )
            vector = lanes.at(op.x, tuple(folded))
        source.line(f"{found} = {vector.less()};")
    return Vector(found, 0, *limits(op.tensor.dtype))


@pull.register
def _pool(op: nn.Pool, lanes: Lanes, index: Shape) -> Vector:
    batch, *place, channel = index
    if any(map(lanes.varies, place)):
        return lanes.one_by_one(op.value, index)
    source, x, kind = lanes.source, tensor(op.x), vector_type(op.tensor.dtype)
    is_max = op.combine == "max"
    total = source.variable(kind, splat(nn.extremes(x.dtype)[0] if is_max else 0, x.dtype).text)
    seen_count = None if is_max or (kind == "vf" and op.count_padding) else source.variable("int32_t", "0")
    with source.loops(op.kernel) as tap:
        seen = op.window.input_index(place, tap)
        with guard(source, *(within(seen, x.shape[1:-1]) if any(op.before + op.after) else ())):
            vector = lanes.at(op.x, (batch, *seen, channel)).less(0 if is_max else -op.offset)
            source.line(f"{total} = {kind}_{'max' if is_max else 'add'}({total}, {vector});")
            if seen_count:
                source.line(f"{seen_count}++;")
    if is_max:
        return Vector(total, 0, *limits(x.dtype))
    count = str(dims.product(op.kernel)) if op.count_padding else seen_count
    if kind == "vf":
        return Vector(f"{total} / (float){count}")
    total = source.define("vi", f"{total} + ({count} - {seen_count}) * {x.zero + op.offset}")
    rounded = f"vi_divide(vi_abs({total}) + {count} / 2, {count} + !{count})"
    return Vector(f"vi_select({total} < 0, -{rounded}, {rounded})", -op.offset, *limits(x.dtype))


@pull.register
def _resize(op: nn.Resize, lanes: Lanes, index: Shape) -> Vector:
    batch, row, column, channel = index
    if lanes.varies(row) or lanes.varies(column):
        return lanes.one_by_one(op.value, index)
    source, x = lanes.source, tensor(op.x)
    (tops, bottoms, downs), (lefts, rights, acrosses) = op.samples(0), op.samples(1)

    def sampled(table: Array, position: Dim) -> Dim:
        entry = f"{source.constant(table.astype(I32))}[{source.index(position)}]"
        return source.let(entry, int(table.min()), int(table.max()))

    top, bottom, left, right = (
        sampled(tops, row),
        sampled(bottoms, row),
        sampled(lefts, column),
        sampled(rights, column),
    )
    if op.mode == "nearest":
        return lanes.at(op.x, (batch, top, left, channel))
    fixed = op.mode == "bilinear_q10"
    one, dtype = (1024, I32) if fixed else (1, F32)

    def weight(table: Array, position: Dim) -> str:
        return source.define(vector_type(dtype), lanes.constant(table.astype(dtype), (position,)).text)

    def corner(at_row: Dim, at_column: Dim) -> str:
        text = lanes.at(op.x, (batch, at_row, at_column, channel)).less(-op.offset)
        return text if fixed or x.dtype == F32 else f"vf_of({text})"

    vertical = ((top, weight(one - downs, row)), (bottom, weight(downs, row)))
    horizontal = ((left, weight(one - acrosses, column)), (right, weight(acrosses, column)))
    products = (f"{corner(r, c)} * {down} * {across}" for c, across in horizontal for r, down in vertical)
    total = source.define(vector_type(dtype), " + ".join(products))
    if x.dtype == F32:
        return Vector(total)
    rounded = f"(({total} + {2**19} + ({total} >> 31)) >> 20)" if fixed else f"vi_of({total} + 0.5f)"
    return Vector(rounded, -op.offset, *limits(x.dtype))
