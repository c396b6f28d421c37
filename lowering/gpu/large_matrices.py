"""Cuts a product whose weights would not fit one of a device's buffers."""

from __future__ import annotations

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor

_COLUMNS = 64
"""Each part's width is a multiple of this, so that its tiles are whole."""
_MOST_PADDING = 256
"""A tile pads its terms by less than this."""


def columns_that_fit(op: nn.NnOp, most_bytes: int) -> int:
    """Gives how many columns of a product's constant matrix one buffer holds, or 0 if it is no such product."""
    if isinstance(op, nn.PackedMatMul):
        column = sum(tensor(each).max_bytes for each in op.weights) // op.rows + 4 * _COLUMNS
    elif isinstance(op, nn.MatMul) and nn.constant_of(op.weight) is not None and tensor(op.weight).rank == 2:
        column = 0 if tensor(op.weight).quant else 4 * (dims.upper(tensor(op.weight).shape[0]) + _MOST_PADDING)
    else:
        return 0
    return column and most_bytes // column // _COLUMNS * _COLUMNS


def split_columns(op: nn.NnOp, b: nn.Builder, most_bytes: int) -> Value | None:
    step = columns_that_fit(op, most_bytes)
    if not step or (columns := dims.upper(op.tensor.shape[-1])) <= step:
        return None

    def cut(value: Value, axis: int, start: int) -> Value:
        if (array := nn.constant_of(value)) is None:
            return b.slice(value, axis, start, min(step, columns - start))
        return b.constant(array[(slice(None),) * axis + (slice(start, start + step),)])

    def part(start: int) -> Value:
        if isinstance(op, nn.PackedMatMul):
            return b.emit(op.updated(weights=tuple(cut(each, 0, start) for each in op.weights)))
        assert isinstance(op, nn.MatMul)
        return b.matmul(op.x, cut(op.weight, 1, start), None if op.bias is None else cut(op.bias, 0, start))

    return b.concat([part(start) for start in range(0, columns, step)], op.tensor.rank - 1)
