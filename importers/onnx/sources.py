"""Constants, shapes and ranges"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, F64, I64
from intarsia.importers.common import arithmetic, indexing, ratios, room
from intarsia.importers.onnx import files
from intarsia.importers.onnx.node import Node, Stored
from intarsia.importers.rules import Rules, in_single_precision, ranked, shape_of

RULES = Rules()


@RULES("Constant")
def constant(
    b: Node,
    *,
    value: Stored | None = None,
    sparse_value: Stored | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    if (stored := value or sparse_value) is not None:
        return b.stored(stored)
    forms = ((value_float, F32), (value_floats, F32), (value_int, I64), (value_ints, I64))
    (array,) = (np.array(numbers, dtype) for numbers, dtype in forms if numbers is not None)
    return b.constant(array)


@RULES("ConstantOfShape")
def constant_of_shape(b: Node, shape: Value, *, value: Stored | None = None) -> Value:
    sizes = room.shape_from(b, room.entries(b, shape))
    return b.broadcast(b.constant(0, F32) if value is None else b.reshape(b.stored(value), ()), sizes)


@RULES("Shape")
def shape(b: Node, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return b.constant(shape_of(x)[start:end], I64)


@RULES("Size")
def size(b: Node, x: Value) -> Value:
    return b.constant(tensor(x).size, I64)


@RULES("EyeLike")
def eye_like(b: Node, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = (indexing.positions(b, ranked(x, 2), axis) for axis in (0, 1))
    return b.cast(b.equal(b.add(rows, k), columns), files.dtype_of(dtype) if dtype else tensor(x).dtype)


@RULES("Range")
@in_single_precision
def range_(b: Node, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    start, limit, delta = (b.reshape(value, ()) for value in (start, limit, delta))
    dtype = tensor(start).dtype
    span, step = nn.known(b.sub(limit, start)), nn.constant_of(delta)
    if span is None or step is None:
        exact = b.div(b.cast(b.sub(limit, start), F64), b.cast(delta, F64))
        indices = counted(b, ratios.cast(b, arithmetic.ceil(b, exact), I64))
    else:
        length, stride = span.item(), step.item()
        require(stride, "its step is 0")
        if dtype.kind == "f":
            indices = b.iota(max(math.ceil(length / stride), 0))
        else:
            indices = b.iota(dims.maximum(dims.ceil_div(length if stride > 0 else -length, abs(stride)), 0))
    gain, offset = (None if nn.constant_of(v) == neutral else v for v, neutral in ((delta, 1), (start, 0)))
    return arithmetic.affine(b, b.cast(indices, dtype), gain, offset)


def counted(b: Node, count: Value) -> Value:
    """Returns 0, 1, ... up to a count that may be known only at run time."""
    if (fixed := nn.known(count)) is not None:
        return b.iota(dims.maximum(fixed.item(), 0))
    room.check_room(b, count)
    return b.truncate(b.iota(room.room_for(b)), count)
