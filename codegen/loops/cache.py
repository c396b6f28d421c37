"""The nest of `nn.cache_attention`, for a processor without vectors."""

from __future__ import annotations

import numpy as np

from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.nest import Nest, Produced
from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.types import F32


def cache_attention(op: nn.CacheAttention, nest: Nest) -> Produced:
    source, elements, (_, count, _, width) = nest.source, nest.elements, op.tensor.shape
    rows, depth = tensor(op.keys).shape[2:]
    source.include("loops/elementary.h")
    scores = nest.scratch(F32)
    with nest.over(op.tensor.shape[:3], rows * (depth + width)) as (batch, row, head):
        given, group = elements.at(op.filled, (batch,)[: tensor(op.filled).rank]), head // op.group_size
        filled = source.let(f"(inta_index)inta_clamp_i64({given}, 0, {source.index(rows)})", 0, dims.upper(rows))
        stop = source.let(dims.maximum(filled - count + row + 1, 0)) if op.causal else filled
        start = source.let(dims.maximum(stop - op.window, 0)) if op.window else 0
        largest, total = source.variable("float", c_literal(np.finfo(F32).min, F32)), source.variable("float", "0")
        with source.loop(start, stop) as t:
            score = source.variable("float", "0")
            with source.loop(0, depth) as k:
                query, key = elements.at(op.query, (batch, row, head, k)), elements.at(op.keys, (batch, group, t, k))
                source.line(f"{score} += {query} * {key};")
            source.line(f"{score} *= {c_literal(op.scale, F32)};")
            if op.softcap:
                cap = c_literal(op.softcap, F32)
                source.line(f"{score} = {cap} * inta_tanh_f32({score} / {cap});")
            if op.mask is not None:
                source.line(f"{score} += {elements.at(op.mask, (batch, head, row, t))};")
            source.line(f"{largest} = inta_max_f32({largest}, {scores}[{source.index(t)}] = {score});")
        with source.loop(start, stop) as t:
            score = f"{scores}[{source.index(t)}]"
            source.line(f"{total} += {score} = inta_exp_f32({score} - {largest});")
        with source.loop(0, width) as column:
            mixed = source.variable("float", "0")
            with source.loop(start, stop) as t:
                value = elements.at(op.values, (batch, group, t, column))
                source.line(f"{mixed} += {scores}[{source.index(t)}] * {value};")
            yield (batch, row, head, column), f"({total} == 0 ? 0 : {mixed} / {total})"
