"""The attention operators that ONNX Runtime's exporters of language models write (`com.microsoft`)"""

from __future__ import annotations

import math
from typing import Any, Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32, I64
from intarsia.importers.common import caches, indexing, movement
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.common.loops import fail_if
from intarsia.importers.guarding import fit
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules, ranked, shape_of

RULES = Rules()


def _heads(b: Node, x: Value, count: int) -> Value:
    """Splits [batch, n, width] into `count` heads, as [batch, heads, n, d]."""
    batch, length, width = ranked(x, 3)
    require(count > 0 and isinstance(width, int) and width % count == 0, f"{tensor(x)} does not hold {count} heads")
    return b.transpose(b.reshape(x, (batch, length, count, width // count)), (0, 2, 1, 3))


def _rotated(b: Node, x: Value, positions: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Rotates the leading pairs in each row of [batch, heads, n, d] by the angles of `positions` [batch or 1, n]."""
    *outer, depth = ranked(x, 4)
    pairs = ranked(cosines, 2)[1]
    require(dims.at_most(2 * pairs, depth), f"it has angles for {pairs} pairs, and rows of {depth}")
    cosine, sine = (b.unsqueeze(b.gather(table, positions), 1) for table in (cosines, sines))
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    real, imaginary = (b.slice(x, -1, start, pairs, step) for start in starts)
    turned = [b.sub(b.mul(real, cosine), b.mul(imaginary, sine)), b.add(b.mul(imaginary, cosine), b.mul(real, sine))]
    turned = [b.reshape(movement.stack(b, turned, -1), (*outer, 2 * pairs))] if interleaved else turned
    rest = [] if depth == 2 * pairs else [b.slice(x, -1, 2 * pairs, depth - 2 * pairs)]
    return b.concat([*turned, *rest], -1)


def _counted_from(b: Node, starts: Value, count: Dim) -> Value:
    return b.add(b.reshape(b.cast(starts, I64), (-1, 1)), b.iota(count))


@RULES("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    b: Node,
    x: Value,
    position_ids: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: Literal[0] = 0,
    scale: Any = 1.0,
) -> Value:
    """Applies rotary embeddings. It ignores `scale`, as ONNX Runtime does."""
    if rotary_embedding_dim:
        cosines, sines = (b.slice(table, 1, 0, rotary_embedding_dim // 2) for table in (cosines, sines))
    is_flat = tensor(x).rank == 3
    rows = _heads(b, x, num_heads or dims.upper(shape_of(x)[2] // (2 * ranked(cosines, 2)[1]))) if is_flat else x
    positions = position_ids if tensor(position_ids).rank == 2 else _counted_from(b, position_ids, ranked(rows, 4)[2])
    y = _rotated(b, rows, positions, cosines, sines, interleaved)
    return b.reshape(b.transpose(y, (0, 2, 1, 3)), shape_of(x)) if is_flat else y


@RULES("com.microsoft.GroupQueryAttention")
def group_query_attention(
    b: Node,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    *others: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: Literal[0, -1] = 0,
    qk_output: Literal[0] = 0,
    sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Value]:
    """Attends to a cache, in which each batch entry's new rows end at its last position.

    A first prompt may be padded on the right.
    """
    if any(others):
        raise Unsupported("it has head sinks, scales, norms or lengths of padded chunks")
    if key is None or value is None:
        packed = _heads(b, query, num_heads + 2 * kv_num_heads)
        query, key, value = movement.split(b, packed, (num_heads, kv_num_heads, kv_num_heads), 1)
    else:
        query, key, value = _heads(b, query, num_heads), _heads(b, key, kv_num_heads), _heads(b, value, kv_num_heads)
    batch, _, count, _ = shape_of(query)
    lengths = b.reshape(b.add(b.cast(last_positions, I64), 1), (batch,))
    filled = b.apply(nn.Max, lengths, count) if causal else lengths
    positions = _counted_from(b, b.apply(nn.Max, b.sub(lengths, count), 0), count)
    if do_rotary:
        require(cosines is not None and sines is not None, "it rotates, and has no angles")
        assert cosines is not None and sines is not None
        places = positions if position_ids is None else position_ids
        query, key = (_rotated(b, x, places, cosines, sines, rotary_interleaved) for x in (query, key))

    past = 0 if past_key is None else ranked(past_key, 4)[2]
    total = None if (fixed := nn.known(total_length)) is None else fixed.item()
    if b.scope.model.keeps_past and isinstance(past, int) and past:
        total = past  # The cache is static, and cannot grow.
    if b.scope.model.keeps_past and total == past + count and past_key and past_value:
        fault = "GroupQueryAttention got lengths that are not those of the session's cache."
        fail_if(b, b.less(b.reduce(lengths, "min", [0]), total), fault)
        keys, values = presents = [b.concat(parts, 2) for parts in ((past_key, key), (past_value, value))]
    else:
        rows = past + count if total is None else dims.maximum(total, past)
        checked = b.emit(nn.WrapIndex(positions, rows, "GroupQueryAttention got lengths that exceed its cache."))
        keys, values = presents = [_written(b, *pair, checked, rows) for pair in ((past_key, key), (past_value, value))]
        if total is None:
            rows = b.size_from(b.apply(nn.Max, b.cast(total_length, I64), past), dims.upper(rows))
            presents = [b.slice(cache, 2, 0, rows) for cache in presents]
    if attention_bias is not None:
        attention_bias = movement.pad_axis(b, attention_bias, 3, 0, shape_of(keys)[2] - ranked(attention_bias, 4)[3])
    options = {"causal": causal, "window": max(local_window_size, 0), "softcap": softcap}
    return [_attended(b, query, keys, values, attention_bias, scale, filled=filled, **options), *presents]


def _written(b: Node, past: Value | None, rows: Value, positions: Value, length: Dim) -> Value:
    batch, groups, _, depth = shape_of(rows)
    if past is None:
        return caches.write_rows(b, b.full((batch, groups, length, depth), 0, tensor(rows).dtype), rows, positions)
    return caches.write_rows(b, movement.pad_axis(b, past, 2, 0, length - shape_of(past)[2]), rows, positions)


def _attended(
    b: Node, query: Value, keys: Value, values: Value, mask: Value | None, scale: float, **options: Any
) -> Value:
    """Returns the attention's result as [batch, n, heads * e], in the query's type."""
    scale = scale or dims.upper(shape_of(query)[3]) ** -0.5
    mixed = caches.attend(b, b.cast(query, F32), keys, values, mask and b.cast(mask, F32), scale=scale, **options)
    return b.cast(indexing.merge(b, mixed, 2, 4), tensor(query).dtype)


@RULES("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    b: Node,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *others: Value | None,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: bool = False,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    """Builds attention. Keys and values that are already split into heads get no bias."""
    if key is None or value is None or any(others) or b.wants(3):
        raise Unsupported("it has packed operands or a shared buffer, or gives its scores")
    parts, start = [], 0
    for x in (query, key, value):
        width = shape_of(x)[-1] * (num_heads if tensor(x).rank == 4 else 1)
        own = None if bias is None else b.slice(bias, 0, start, width)
        parts.append(x if tensor(x).rank == 4 else _heads(b, affine(b, x, None, own), num_heads))
        start += width  # type: ignore[assignment]
    query, keys, values = parts
    if past_key and past_value:
        keys, values = b.concat([past_key, keys], 2), b.concat([past_value, values], 2)
    (batch, _, count, depth), rows = shape_of(query), shape_of(keys)[2]
    mask = attention_bias
    if key_padding_mask is not None:
        padding = b.constant(mask_filter_value, tensor(query).dtype)
        mask = affine(b, b.select(_unpadded(b, key_padding_mask, batch, rows), 0, padding), None, mask)
    if mask is not None:
        mask = fit(b, mask, (*ranked(mask, 4)[:3], rows))
    if past_key:
        return [_attended(b, query, keys, values, mask, scale, causal=unidirectional), keys, values]
    if unidirectional:
        future = indexing.triangle(b, b.full((1, 1, count, rows), -math.inf, tensor(query).dtype), 1, upper=True)
        mask = affine(b, future, None, mask)
    mixed = b.attention(query, keys, values, mask, scale or dims.upper(depth) ** -0.5)
    return [indexing.merge(b, b.transpose(mixed, (0, 2, 1, 3)), 2, 4), keys, values]


def _unpadded(b: Node, mask: Value, batch: Dim, rows: Dim) -> Value:
    """Reads a mask of lengths [batch], or of flags [batch, t] or [batch, n, t]."""
    if shape_of(mask) == (batch,):
        return b.unsqueeze(b.less(b.iota(rows, tensor(mask).dtype), b.unsqueeze(mask, 1)), 1, 2)
    if tensor(mask).rank not in (2, 3):
        raise Unsupported(f"its mask is {tensor(mask)}")
    return b.unsqueeze(b.less(0, mask), *range(1, 5 - tensor(mask).rank))
