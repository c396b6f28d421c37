"""Reserves room for data-dependent sizes that have no static bound, and fails the runs that need more."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I64
from intarsia.importers.common import indexing, loops
from intarsia.importers.rules import Emitter
from intarsia.importers.sizes import UNBOUNDED

_MORE_ROOM = f"Set that with --dim {UNBOUNDED}=SIZE."


def room_for(b: Emitter, room: int | None = None) -> int:
    """Gives the room that is planned for one size, and tells the user of it."""
    room = room or b.room
    note = "Node '%s' has a size that only data bounds, and gets room for %d entries. %s"
    if not b.is_trial:
        logging.getLogger("intarsia").warning(note, b.source, room, _MORE_ROOM)
    return room


def check_room(b: Emitter, count: Value, room: int | None = None) -> None:
    room = room or b.room
    loops.fail_if(b, b.less(room, count), f"Node '{b.source}' needs more than its room of {room} entries. {_MORE_ROOM}")


def entries(b: Emitter, vector: Value) -> list[Any]:
    """Splits a vector into its entries: numbers or symbolic sizes where they are known, and otherwise values."""
    if (fixed := nn.known(vector)) is not None:
        return list(fixed.ravel().tolist())
    if isinstance(vector.owner, nn.Concat):
        return [entry for part in vector.owner.parts for entry in entries(b, part)]
    (count,) = tensor(vector).static_shape
    return [indexing.pick(b, vector, 0, index) for index in range(count)]


def shape_from(b: Emitter, sizes: Sequence[Dim | Value], proportions: Shape | None = None) -> Shape:
    """Returns a shape with a new symbol for each size that depends on data.

    The symbols' bounds are in the ratio of `proportions`, and allow the tensor about `room ** 2` elements.
    """
    weights = {i: dims.upper(proportions[i]) if proportions else 1 for i, n in enumerate(sizes) if isinstance(n, Value)}
    least = math.prod(max(weights[i] if isinstance(n, Value) else dims.upper(n), 1) for i, n in enumerate(sizes))
    growth = (b.room**2 / least) ** (1 / max(len(weights), 1))

    def symbol(count: Value, weight: int) -> Dim:
        count, room = b.cast(count, I64), max(weight, min(round(weight * growth), b.room), 1)
        loops.fail_if(b, b.less(count, 0), f"Node '{b.source}' is given a negative size.")
        check_room(b, count, room_for(b, room))
        return b.size_from(count, room)

    return tuple(symbol(size, weights[i]) if isinstance(size, Value) else size for i, size in enumerate(sizes))


def repeated_indices(b: Emitter, counts: Value, total: Dim | None = None) -> Value:
    """Lists each index of `counts` as often as its count says, as a speech model stretches phonemes to frames."""
    counts = b.cast(counts, I64)
    if (fixed := nn.constant_of(counts)) is not None:
        return b.constant(np.arange(fixed.size).repeat(fixed))
    negatives = b.reduce(b.cast(b.less(counts, 0), I64), "sum", [0], keep=False)
    loops.fail_if(b, b.less(0, negatives), f"Node '{b.source}' cannot repeat a negative number of times.")
    count = b.reduce(counts, "sum", [0], keep=False)
    if total is None:
        check_room(b, count)
        total = b.size_from(count, room_for(b))
    else:
        loops.fail_if(b, b.apply(nn.Not, b.equal(count, total)), f"The repeats of node '{b.source}' miss their total.")
    ends = b.emit(nn.Accumulate(counts, "sum", 0))
    steps = b.emit(nn.Scatter(b.full([total + 1], 0, I64), ends, b.full(tensor(counts).shape, 1, I64), "add"))
    return b.emit(nn.Accumulate(b.slice(steps, 0, 0, total), "sum", 0))
