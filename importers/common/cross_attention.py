"""Caches that an encoder's entry fills once, and that a decoder's entry then attends to in every step.

The encoder's graph returns its own result, then the keys and values that the decoder's layers project from it. The
decoder's graph takes each of those outputs, at its largest size, as the input `source_NAME`.
"""

from __future__ import annotations

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, ops, tensor
from intarsia.dialects.types import I64, DType, Tensor
from intarsia.importers import sweep
from intarsia.importers.common.caches import keep_cache, write_rows
from intarsia.importers.common.states import add_state, remove_input, remove_output, set_state
from intarsia.support.errors import ModelError
from intarsia.support.format import POSITION_STATE

_LENGTH = "source_length"


def connect(encode: nn.Graph, decode: nn.Graph, context: int, dtype: DType) -> None:
    """Passes the encoder's keys and values through state, and gives the decoder its own caches of `context` tokens."""
    inputs = dict(zip(decode.inputs, decode.block.args))
    sources = {name: inputs[f"source_{name}"] for name in encode.outputs}
    length = tensor(nn.yielded(encode.block)[len(encode.outputs) - 1]).shape[2]
    caches: dict[Value, Value] = {}
    for name in encode.outputs[1:]:
        of = tensor(sources[name]).with_dtype(dtype)
        _fill(encode, f"source_{name}", of, remove_output(encode, name))
        caches[sources[name]] = add_state(decode, f"source_{name}", of)
    for name, count in ((_LENGTH, length), (POSITION_STATE, 0)):
        add_state(encode, name, Tensor((), I64))
        set_state(encode, name, nn.Builder(encode.block, encode.block.last_op, "context").constant(count, I64))

    filled = _checked_length(decode, dims.upper(length))
    for op in (op for op in ops(decode.block) if isinstance(op, nn.CacheAttention)):
        if op.causal:
            op.keys, op.values = _unpadded(op.keys), _unpadded(op.values)
        elif op.keys in caches and op.values in caches:
            op.keys, op.values, op.filled = caches[op.keys], caches[op.values], filled
    keep_cache(decode, context, dtype)
    sweep(decode.block)
    if any(source.first_use for source in sources.values()):
        raise ModelError("The decoder reads the encoder's output elsewhere than in its attention.")
    for name in sources:
        remove_input(decode, f"source_{name}")


def _fill(encode: nn.Graph, name: str, of: Tensor, rows: Value) -> None:
    assert isinstance(rows.owner, nn.NnOp)
    b, cache = nn.Builder(encode.block, rows.owner.next_op, rows.owner.source), add_state(encode, name, of)
    if tensor(rows).shape == of.shape:
        set_state(encode, name, b.cast(rows, of.dtype))
    else:
        set_state(encode, name, write_rows(b, cache, rows, b.with_rank(b.iota(tensor(rows).shape[2]), 2)))


def _checked_length(decode: nn.Graph, rows: int) -> Value:
    """Gives the number of rows that the encoder has filled. A run fails if there are none."""
    b = nn.Builder(decode.block, decode.block.first_op, "context")
    unfilled = b.sub(rows, add_state(decode, _LENGTH, Tensor((), I64)))
    return b.sub(rows, b.emit(nn.WrapIndex(unfilled, rows, "Nothing is encoded yet. Run the entry 'encode' first.")))


def _unpadded(rows: Value) -> Value:
    """Strips the zeros that were appended to the decoder's rows to give its masks a column for each position."""
    if not isinstance(rows.owner, nn.Concat):
        raise ModelError("The decoder changes its keys or values after it has cached them.")
    return rows.owner.parts[0]
