"""Makes attention read an exported model's cache in place, with grouped heads and only as far as it is filled."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.host import viewed
from intarsia.dialects.types import F16, F32, I32, I64
from intarsia.passes.base import Pass
from intarsia.passes.matching import number
from intarsia.passes.recognize.attention import DROWNING
from intarsia.passes.rewriting import producer, rewrite
from intarsia.passes.simplify.movement import transpose_as_reshape, transpose_of_transpose
from intarsia.passes.update_in_place import lies_in_state


@dataclass(frozen=True)
class AttendInPlace(Pass):
    """Turns attention over a state, or over an input with new rows joined to it, into `nn.cache_attention`."""

    name = "attend-in-place"

    def run(self, root: Operation) -> None:
        rewrite(
            root, (attend_in_place, read_whole_cache, drop_blind_guard, transpose_of_transpose, transpose_as_reshape)
        )


def attend_in_place(op: nn.Attention, b: nn.Builder) -> Value | None:
    if op.tensor.rank != 4 or op.tensor.dtype not in (F16, F32):
        return None
    keys, values = (_stored(b, value) for value in (op.key, op.values))
    sizes = (op.tensor.shape[1], tensor(keys).shape[1], tensor(keys).shape[3], op.tensor.shape[3])
    if not all(isinstance(size, int) and size > 0 for size in sizes) or not _are_caches(keys, values):
        return None
    rows, mask = tensor(op.key).shape[2], op.mask and b.cast(op.mask, F32)
    is_static = isinstance(rows, int) and mask is not None and tensor(mask).shape[3] == rows
    filled = _unmasked_rows(b, mask) if is_static and mask else b.constant(rows, I64)
    query = b.cast(b.transpose(op.query, (0, 2, 1, 3)), F32)
    mixed = b.emit(nn.CacheAttention(query, keys, values, filled, mask and _widened(b, mask, keys), op.scale))
    return b.transpose(b.cast(mixed, op.tensor.dtype), (0, 2, 1, 3))


def read_whole_cache(op: nn.CacheAttention, b: nn.Builder) -> Value | None:
    """Makes the op read the cache itself, where the importer gave it a copy of the cache's first rows."""
    keys, values = (_stored(b, value) for value in (op.keys, op.values))
    if tensor(keys) == tensor(op.keys) or not _are_caches(keys, values):
        return None
    filled, mask = b.apply(nn.Min, op.filled, tensor(op.keys).shape[2]), op.mask and _widened(b, op.mask, keys)
    return b.emit(op.updated(keys=keys, values=values, filled=filled, mask=mask))


def drop_blind_guard(op: nn.Select, b: nn.Builder) -> Value | None:
    """Drops the select that zeroes a fully masked query, which `nn.cache_attention` does by itself.

    `recognize` adds that select, and it reads all the values.
    """
    is_number, zeros = producer(op.condition, nn.Equal), producer(viewed(op.y), nn.Reduce)
    if not (is_number and is_number.x is is_number.y is op.x and zeros and (scaled := producer(zeros.x, nn.Mul))):
        return None
    mixed = op.x
    while isinstance(mixed.owner, nn.Transpose | nn.Reshape | nn.Cast):
        mixed = mixed.owner.x
    return op.x if producer(mixed, nn.CacheAttention) and number(scaled.y) == 0 else None


def _are_caches(keys: Value, values: Value) -> bool:
    alike = tensor(keys).dtype == tensor(values).dtype and tensor(keys).shape[:3] == tensor(values).shape[:3]
    return alike and _is_cache(keys) and _is_cache(values)


def _widened(b: nn.Builder, mask: Value, keys: Value) -> Value:
    """Pads a mask to one column for each row of the cache. The added columns are never read."""
    columns, rows = tensor(mask).shape[3], tensor(keys).shape[2]
    return mask if columns in (1, rows) else b.emit(nn.Pad(mask, (0, 0, 0, 0), (0, 0, 0, rows - columns)))


def _stored(b: nn.Builder, value: Value) -> Value:
    """Returns keys or values as stored: before their heads were repeated, their type widened, or their rows cut."""
    batch, heads, rows, depth = tensor(value).shape
    if (repeat := producer(viewed(value), nn.Broadcast)) and (groups := _groups(repeat, batch, rows * depth)):
        return _stored(b, b.reshape(viewed(repeat.x), (batch, groups, rows, depth)))
    if (cast := producer(viewed(value), nn.Cast)) and tensor(cast.x).dtype == F16:
        return _stored(b, b.reshape(cast.x, tensor(value).shape))
    cut = producer(value, nn.Slice)
    if cut and not any(cut.starts) and set(cut.steps) == {1}:
        whole = tensor(cut.x).shape
        return _stored(b, cut.x) if (*whole[:2], whole[3]) == (batch, heads, depth) else value
    return value


def _groups(repeat: nn.Broadcast, batch: Dim, head_size: Dim) -> int | None:
    """Returns the original number of heads, if the op repeats each head a fixed number of times."""
    before, after = tensor(repeat.x).shape, repeat.tensor.shape
    match [axis for axis, sizes in enumerate(zip(before, after)) if sizes[0] != sizes[1]]:
        case [axis] if dims.product(after[axis + 1 :]) == head_size and isinstance(after[axis], int):
            groups = dims.product(before[:axis]) // batch
            return groups if isinstance(groups, int) and groups * batch == dims.product(before[:axis]) else None
    return None


def _is_cache(value: Value) -> bool:
    """Checks whether a value is a state, or a graph input with new rows appended or scattered into it."""
    match op := viewed(value).owner:
        case nn.Concat() if op.tensor.shape[op.axis :] == tensor(value).shape[2:]:
            return isinstance(viewed(op.parts[0]).owner, Block)
        case nn.Scatter() if isinstance(viewed(op.x).owner, Block):
            return True
    return lies_in_state(value)


def _unmasked_rows(b: nn.Builder, mask: Value) -> Value:
    """Builds the index past the last row that any query sees. A fully masked query weighs all rows alike, so needs
    all."""
    is_drowned = b.less(mask, b.add(b.reduce(mask, "max", [3]), DROWNING))
    counts = b.select(is_drowned, 0, b.add(b.iota(tensor(mask).shape[3], I32), 1))
    return b.cast(b.reduce(counts, "max", range(4), keep=False), I64)
