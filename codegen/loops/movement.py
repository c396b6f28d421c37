"""The element rules of the ops that compute an index: movement, resizing, and the ops that read no tensor."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from intarsia.codegen.guards import guard, guarded, is_refuted, within
from intarsia.codegen.indexing import FOLDS, operand_index, ravel
from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.scalars import call, computed, convert, held, rounded
from intarsia.dialects import nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import F32, I32, I64

if TYPE_CHECKING:
    from intarsia.codegen.loops.elements import Elements, Rule


def _dims(op: nn.Dims, elements: Elements, index: Shape) -> str:
    source, offset, kind = elements.source, ravel(index, op.tensor.shape), held(op.tensor.dtype)
    values = [f"({kind})({source.index(value)})" for value in op.values]
    if isinstance(offset, int):
        return values[offset]
    source.line(f"const {kind} {(name := source.fresh())}[] = {{{', '.join(values)}}};")
    source.line(f"(void){name};")
    return f"{name}[{source.index(offset)}]"


def _iota(op: nn.Iota, elements: Elements, index: Shape) -> str:
    return f"({held(op.tensor.dtype)})({elements.source.index(index[0])})"


def _reindex(op: nn.Reindex, elements: Elements, index: Shape) -> str:
    return elements.at(op.x, operand_index(op, index, elements.source.unravel))


def _concat(op: nn.Concat, elements: Elements, index: Shape) -> str:
    source, position = elements.source, index[op.axis]
    choices = []
    for part in op.parts:
        size = tensor(part).shape[op.axis]
        if size != 0 and not is_refuted(bounds := within((position,), (size,))):
            choices.append((bounds, part, replaced(index, op.axis, position)))
        position -= size
    if len(choices) == 1:
        return elements.at(*choices[0][1:])
    result = source.variable(held(op.tensor.dtype), "0")
    source.line(f"(void){result};")
    for bounds, part, place in choices:
        with guard(source, *bounds):
            source.line(f"{result} = {elements.at(part, place)};")
    return result


def _pad(op: nn.Pad, elements: Elements, index: Shape) -> str:
    source, x = elements.source, tensor(op.x)
    place = tuple(position - before for position, before in zip(index, op.before))
    padded = [axis for axis, amounts in enumerate(zip(op.before, op.after)) if amounts != (0, 0)]
    if op.mode != "constant":
        for axis in padded:
            place = replaced(place, axis, source.named(FOLDS[op.mode](place[axis], x.shape[axis]), x.shape[axis]))
        return elements.at(op.x, place)
    with np.errstate(all="ignore"):
        fill = c_literal(np.array(op.fill).astype(x.dtype).item(), x.dtype)
    if x.size == 0:
        return fill
    bounds = within([place[axis] for axis in padded], [x.shape[axis] for axis in padded])
    return guarded(source, bounds, held(x.dtype), lambda: elements.at(op.x, place), fill)


def _gather(op: nn.Gather, elements: Elements, index: Shape) -> str:
    start, stop = op.axis, op.axis + tensor(op.indices).rank
    position = elements.position(op, op.indices, index[start:stop], tensor(op.x).shape[op.axis])
    return elements.at(op.x, (*index[:start], position, *index[stop:]))


def _samples(op: nn.Resize, elements: Elements, axis: int, position: Dim) -> list[tuple[Dim, str]]:
    """Returns the two positions along one axis that an element interpolates, each with its weight."""
    low, high, weight = op.samples(axis)
    places = [
        elements.source.let(elements.lookup(table.astype(I32), (position,)), int(table.min()), int(table.max()))
        for table in (low, high)
    ]
    one, dtype = ("1024", I32) if op.mode == "bilinear_q10" else ("1.0f", F32)
    second = elements.source.define(held(dtype), elements.per_channel(weight.astype(dtype), (position,)))
    return list(zip(places, (f"({one} - {second})", second)))


def _resize(op: nn.Resize, elements: Elements, index: Shape) -> str:
    batch, space, channel = op.split(index)
    rows, columns = (_samples(op, elements, axis, position) for axis, position in enumerate(space))
    if op.mode == "nearest":
        return elements.at(op.x, op.join(batch, (rows[0][0], columns[0][0]), channel))
    dtype = op.tensor.dtype
    wide = computed(dtype) if dtype.kind == "f" else I64 if op.mode == "bilinear_q10" else F32
    offset = c_literal(op.offset, wide)
    terms = []
    for column, across in columns:
        for row, down in rows:
            corner = elements.at(op.x, op.join(batch, (row, column), channel))
            corner = corner if dtype.kind == "f" else call("add", wide, f"({held(wide)}){corner}", offset)
            terms.append(call("mul", wide, call("mul", wide, corner, down), across))
    total = reduce(lambda a, b: call("add", wide, a, b), terms)
    if dtype.kind == "f":
        return rounded(total, dtype)
    if wide == I64:
        return convert(call("sub", I64, f"inta_shift_half_away({total}, 20)", offset), I64, dtype)
    return convert(f"(inta_trunc_f32({total} + 0.5f) - {offset})", F32, dtype)


RULES: Mapping[type[Op], Rule] = {
    nn.Dims: _dims,
    nn.Iota: _iota,
    nn.Reindex: _reindex,
    nn.Concat: _concat,
    nn.Pad: _pad,
    nn.Gather: _gather,
    nn.Resize: _resize,
}
