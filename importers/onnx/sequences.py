"""Sequences and optionals, which are resolved during import"""

from __future__ import annotations

from typing import Any

import onnx

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.types import BOOL, I64
from intarsia.importers.common import movement
from intarsia.importers.onnx.node import Item, Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, shape_of

RULES = Rules()


@RULES("SequenceConstruct", "SequenceEmpty")
def construct(b: Node, *parts: Value, dtype: Any = None) -> list[Values]:
    return [parts]


@RULES("SequenceLength")
def length(b: Node, sequence: Values) -> Value:
    return b.constant(len(sequence), I64)


def _require_position(position: int, count: int, extra: int = 0) -> None:
    require(-count <= position < count + extra, f"a sequence of {count} has no position {position}")


@RULES("SequenceAt")
def at(b: Node, sequence: Values, position: Value) -> Value:
    if (fixed := nn.constant_of(position)) is not None:
        _require_position(fixed.item(), len(sequence))
        return sequence[int(fixed.item())]
    if len(set(map(tensor, sequence))) != 1:
        raise Unsupported("it chooses at run time among tensors of different shapes")
    return b.gather(movement.stack(b, sequence), b.reshape(position, ()))


@RULES("SequenceInsert")
def insert(b: Node, sequence: Values, x: Value, position: int | None = None) -> list[Values]:
    position = len(sequence) if position is None else position
    _require_position(position, len(sequence), 1)
    return [(*sequence[:position], x, *sequence[position:])]


@RULES("SequenceErase")
def erase(b: Node, sequence: Values, position: int = -1) -> list[Values]:
    _require_position(position, len(sequence))
    return [sequence[:position] + sequence[position:][1:]]


@RULES("SequenceMap")
def map_(b: Node, sequence: Values, *others: Item, body: onnx.GraphProto) -> list[tuple[Item, ...]]:
    rows = [
        b.run(body, [x, *(other[index] if isinstance(other, tuple) else other for other in others)])
        for index, x in enumerate(sequence)
    ]
    return list(zip(*rows)) or [()] * len(body.output)


@RULES("ConcatFromSequence")
def concat(b: Node, sequence: Values, *, axis: int, new_axis: bool = False) -> Value:
    return movement.stack(b, sequence, axis) if new_axis else b.concat(sequence, axis)


@RULES("SplitToSequence")
def split(b: Node, x: Value, sizes: Value | None = None, *, axis: int = 0, keepdims: bool = True) -> list[Values]:
    if (known := nn.known(sizes or b.constant(1))) is None:
        raise Unsupported("its sizes are computed from data")
    total = shape_of(x)[b.axis(x, axis)]
    parts = movement.split(b, x, known.tolist() if known.ndim else movement.even_sizes(total, known.item()), axis)
    return [parts if keepdims or sizes is not None else tuple(b.squeeze(part, axis) for part in parts)]


@RULES("Optional", "OptionalGetElement")
def optional(b: Node, x: Item = None, *, type: Any = None) -> list[Item]:
    return [x]


@RULES("OptionalHasElement")
def has_element(b: Node, x: Item = None) -> Value:
    return b.constant(x is not None, BOOL)
