"""ONNX Runtime's fused embeddings and self-attention, in float and quantized (`com.microsoft`)"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, I32, Ints
from intarsia.importers.common import arithmetic, indexing, movement, statistics
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.onnx import microsoft_quantized, quantized
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Attributes, Rules, ranked, shape_of

RULES = Rules()


def _embedded(b: Node, rows: list[Value], gain: Value, bias: Value, mask: Value | None, epsilon: float) -> list[Value]:
    """Gives the normalized sum of the rows, the length of each sequence, and the sum itself."""
    total = arithmetic.fold_over(b, nn.Add, *rows)
    is_used = b.full((shape_of(total)[0], 1), 0, I32) if mask is None else b.cast(b.equal(mask, 1), I32)
    return [statistics.layer_norm(b, total, gain, bias, -1, epsilon), b.reduce(is_used, "sum", [1], False), total]


@RULES("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    b: Node,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gain: Value,
    bias: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Any = None,
) -> list[Value]:
    lookups = (words, ids), (positions, position_ids or b.iota(ranked(ids, 2)[1])), (segments, segment_ids)
    return _embedded(b, [b.gather(table, at) for table, at in lookups if table and at], gain, bias, mask, epsilon)


@RULES("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    b: Node, ids: Value, segment_ids: Value | None, *operands: Value | None, epsilon: float = 1e-12
) -> list[Value]:
    """Takes three tables, the gain and the bias, then the mask, then a scale and a zero point for each of the five."""
    require(len(operands) == 16, "it takes 18 inputs")
    places = ids, b.iota(ranked(ids, 2)[1]), segment_ids
    stored = [*(table and at and b.gather(table, at) for table, at in zip(operands, places)), *operands[3:5]]
    parameters = zip(stored, operands[6:11], operands[11:])
    *rows, gain, bias = (quantized.dequantize(b, x, scale, zero) for x, scale, zero in parameters if x and scale)
    return _embedded(b, rows, gain, bias, operands[5], epsilon)[:2]


@dataclass(frozen=True)
class SelfAttention(Attributes):
    num_heads: int
    qkv_hidden_sizes: Ints = ()
    unidirectional: bool = False
    scale: float = 0.0
    mask_filter_value: float = -10000.0
    do_rotary: Literal[0] = 0
    past_present_share_buffer: Literal[0] = 0

    def attend(
        self, b: Node, projected: Value, mask: Value | None, past: Value | None, addend: Value | None = None
    ) -> list[Value]:
        """Gives the result, and the cache: the keys and the values, stacked."""
        (batch, length, _), dtype, sizes = ranked(projected, 3), tensor(projected).dtype, self.qkv_hidden_sizes
        parts = movement.split(b, projected, sizes, 2) if sizes else movement.chunks(b, projected, 3, 2)
        query, *seen = (b.move_axis(b.reshape(part, (batch, length, self.num_heads, -1)), 2, 1) for part in parts)
        if past is not None:
            seen = [b.concat([indexing.pick(b, past, 0, index), new], 2) for index, new in enumerate(seen)]
        (key, values), total = seen, shape_of(seen[0])[2]
        if mask is not None:
            allowed = _allowed(b, mask, batch, total)
            addend = affine(b, b.select(allowed, 0, b.constant(self.mask_filter_value, dtype)), None, addend)
        if self.unidirectional:
            is_later = b.less(b.add(b.unsqueeze(b.iota(length), 1), total - length), b.iota(total))
            addend = affine(b, b.with_rank(b.select(is_later, b.constant(-math.inf, dtype), 0), 4), None, addend)
        scale = self.scale or tensor(query).with_shape(shape_of(query)[-1:]).static_shape[0] ** -0.5
        y = indexing.merge(b, b.move_axis(b.attention(query, key, values, addend, scale), 1, 2), 2, 4)
        return [y, movement.stack(b, seen)] if b.wants(1) else [y]


def _allowed(b: Node, mask: Value, batch: dims.Dim, total: dims.Dim) -> Value:
    """Decodes a mask that holds the sequences' ends, or their ends and then their starts, or a flag for each key."""
    if shape_of(mask) in ((batch,), (2 * batch,)):
        places, bounds = b.iota(total, tensor(mask).dtype), b.reshape(mask, (-1, 1, 1, 1))
        before_end = b.less(places, b.slice(bounds, 0, 0, batch))
        if shape_of(mask) == (batch,):
            return before_end
        return b.apply(nn.And, before_end, b.apply(nn.LessEqual, b.slice(bounds, 0, batch, batch), places))
    if tensor(mask).rank not in (2, 3):
        raise Unsupported(f"its mask is {tensor(mask)}")
    return b.less(0, b.unsqueeze(mask, *range(1, 5 - tensor(mask).rank)))


@RULES("com.microsoft.Attention")
def attention(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    how: SelfAttention,
) -> list[Value]:
    return how.attend(b, b.matmul(x, weight, bias), mask, past, attention_bias)


@RULES("com.microsoft.QAttention")
def quantized_attention(
    b: Node,
    x: Value,
    weight: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    how: SelfAttention,
) -> list[Value]:
    projected = microsoft_quantized.matmul_integer_to_float(
        b, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    return how.attend(b, projected, mask, past)


@RULES("com.microsoft.RelativePositionBias")
def relative_position_bias(
    b: Node, table: Value, queries: dims.Dim, keys: dims.Dim, *, max_distance: int, is_bidirectional: bool = False
) -> Value:
    """Looks up T5's bias for each distance. Short distances have a bucket each, and long ones logarithmic buckets."""
    offsets = np.arange(-max_distance, max_distance + 1)
    count = tensor(table).static_shape[0] // (1 + is_bidirectional)
    distances, exact = np.abs(offsets) if is_bidirectional else (-offsets).clip(0), count // 2
    far = np.log(distances.clip(1) / exact, dtype=F32) / F32.type(math.log(max_distance / exact)) * (count - exact)
    buckets = np.where(distances < exact, distances, (exact + far.astype(I32)).clip(max=count - 1))
    biases = b.gather(table, b.constant(buckets + count * (offsets > 0) * is_bidirectional, I32))
    offset = b.clamp(b.sub(b.iota(keys), b.unsqueeze(b.iota(queries), 1)), -max_distance, max_distance)
    return b.unsqueeze(b.gather(b.transpose(biases, (1, 0)), b.add(offset, max_distance), 1), 0)
