"""The element of each op that finds it by its index: movement, resizing, and the ops that read no tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from intarsia.codegen.loops.indexing import ravel, reshaped
from intarsia.codegen.loops.scalars import call, computed, convert, held, rounded
from intarsia.codegen.source import Source, c_literal
from intarsia.dialects import dims, nn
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


def _reshape(op: nn.Reshape, elements: Elements, index: Shape) -> str:
    return elements.at(op.x, reshaped(elements.source, index, op.tensor.shape, tensor(op.x).shape))


def _transpose(op: nn.Transpose, elements: Elements, index: Shape) -> str:
    return elements.at(op.x, tuple(index[op.perm.index(axis)] for axis in range(len(index))))


def _broadcast(op: nn.Broadcast, elements: Elements, index: Shape) -> str:
    return elements.at(op.x, index)


def _slice(op: nn.Slice, elements: Elements, index: Shape) -> str:
    return elements.at(op.x, tuple(start + step * i for start, step, i in zip(op.starts, op.steps, index)))


def inside(source: Source, index: Shape, shape: Shape) -> str | None:
    """The test of whether an index lies in a shape: empty if it is sure to, and None if it is sure not to."""
    tests = []
    for position, size in zip(index, shape):
        if size == 0 or dims.at_most(position, -1) or dims.at_most(size, position):
            return None
        if not dims.at_most(0, position):
            tests.append(f"{source.index(position)} >= 0")
        if not dims.at_most(position + 1, size):
            tests.append(f"{source.index(position - size)} < 0")
    return " && ".join(tests)


def guarded(source: Source, test: str | None, type_name: str, element: Callable[[], str], otherwise: str) -> str:
    """An element that is only worked out where a test of `inside` holds."""
    if not test:
        return otherwise if test is None else element()
    result = source.variable(type_name, otherwise)
    source.line(f"(void){result};")
    with source.block(f"if ({test})"):
        source.line(f"{result} = {element()};")
    return result


def _concat(op: nn.Concat, elements: Elements, index: Shape) -> str:
    source, position = elements.source, index[op.axis]
    choices = []
    for part in op.parts:
        size = tensor(part).shape[op.axis]
        if (test := inside(source, (position,), (size,))) is not None:
            choices.append((test, part, replaced(index, op.axis, position)))
        position -= size
    if len(choices) == 1:
        return elements.at(*choices[0][1:])
    result = source.variable(held(op.tensor.dtype), "0")
    source.line(f"(void){result};")
    for test, part, place in choices:
        with source.block(f"if ({test or 1})"):
            source.line(f"{result} = {elements.at(part, place)};")
    return result


def _mirrored(position: Dim, period: Dim, turn: Dim) -> Dim:
    return dims.minimum(position % period, turn - position % period)


_FOLDS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "edge": lambda position, size: dims.minimum(dims.maximum(position, 0), size - 1),
    "wrap": lambda position, size: position % size,
    "reflect": lambda position, size: _mirrored(position, dims.maximum(2 * size - 2, 1), 2 * size - 2),
    "symmetric": lambda position, size: _mirrored(position, 2 * size, 2 * size - 1),
}


def _pad(op: nn.Pad, elements: Elements, index: Shape) -> str:
    source, x = elements.source, tensor(op.x)
    place = tuple(position - before for position, before in zip(index, op.before))
    padded = [axis for axis, amounts in enumerate(zip(op.before, op.after)) if amounts != (0, 0)]
    if op.mode != "constant":
        for axis in padded:
            place = replaced(place, axis, source.named(_FOLDS[op.mode](place[axis], x.shape[axis]), x.shape[axis]))
        return elements.at(op.x, place)
    with np.errstate(all="ignore"):
        fill = c_literal(np.array(op.fill).astype(x.dtype).item(), x.dtype)
    test = inside(source, tuple(place[axis] for axis in padded), tuple(x.shape[axis] for axis in padded))
    return guarded(source, test, held(x.dtype), lambda: elements.at(op.x, place), fill)


def _gather(op: nn.Gather, elements: Elements, index: Shape) -> str:
    start, stop = op.axis, op.axis + tensor(op.indices).rank
    position = elements.position(op, op.indices, index[start:stop], tensor(op.x).shape[op.axis])
    return elements.at(op.x, (*index[:start], position, *index[stop:]))


def _samples(op: nn.Resize, elements: Elements, axis: int, position: Dim) -> list[tuple[Dim, str]]:
    """Along one axis, the two places that an element mixes, each with its weight."""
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
    nn.Reshape: _reshape,
    nn.Transpose: _transpose,
    nn.Broadcast: _broadcast,
    nn.Slice: _slice,
    nn.Concat: _concat,
    nn.Pad: _pad,
    nn.Gather: _gather,
    nn.Resize: _resize,
}
