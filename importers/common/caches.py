"""Caches of keys and values, which a model keeps in its state and fills in place."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, ops, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F32, I64, DType, Tensor
from intarsia.importers.common.states import add_state, replace_input, set_state
from intarsia.support.format import POSITION_STATE


def attend(
    b: nn.Builder,
    query: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    filled: Value | None = None,
    **options: Any,
) -> Value:
    """Attends from a query [batch, heads, n, d] to the first `filled` rows, or all. Returns [batch, n, heads, e]."""
    filled = filled or b.constant(tensor(keys).shape[2], I64)
    mask = None if mask is None or _is_zero(mask) else b.with_rank(mask, 4)
    return b.emit(nn.CacheAttention(b.transpose(query, (0, 2, 1, 3)), keys, values, filled, mask, **options))


def _is_zero(value: Value) -> bool:
    if isinstance(value.owner, nn.Reindex):
        return _is_zero(value.owner.x)
    return (fixed := nn.constant_of(value)) is not None and not fixed.any()


def write_rows(b: nn.Builder, cache: Value, rows: Value, positions: Value, appends: bool = False) -> Value:
    """Returns the cache [batch, groups, t, d] with `rows` [batch, groups, n, d] at `positions` [batch or 1, n]."""
    batch, groups, length, depth = tensor(cache).shape
    starts = b.reshape(b.mul(b.iota(batch * groups), length), (batch, 1, groups))
    indices = b.reshape(b.add(starts, b.unsqueeze(positions, 2)), (-1,))
    # The rows are taken token by token, which is how a projection leaves them.
    updates = b.reshape(b.cast(b.transpose(rows, (0, 2, 1, 3)), tensor(cache).dtype), (-1, depth))
    written = b.emit(nn.Scatter(b.reshape(cache, (-1, depth)), indices, updates, appends=appends))
    return b.reshape(written, tensor(cache).shape)


@dataclass(frozen=True)
class Context:
    """The part of a graph's caches that one run appends to."""

    graph: nn.Graph
    length: int
    positions: Value
    """The positions [1, n] of this run's tokens."""
    filled: Value
    """How many positions are filled after this run. Its op is the last of those that `of` adds."""

    @staticmethod
    def of(graph: nn.Graph, length: int, count: Dim) -> Context:
        """Adds the state that counts positions. A run whose `count` tokens do not fit fails before it writes."""
        b = nn.Builder(graph.block, graph.block.first_op, "context")
        # Other state cannot be taken back to an earlier position, so a session may not rewind such a model.
        is_alone = graph.block.args[len(graph.inputs) :] == nn.yielded(graph.block)[len(graph.outputs) :]
        name = POSITION_STATE if is_alone else "filled"
        start = add_state(graph, name, Tensor((), I64))
        fault = (
            f"The context is full: it holds {length} positions. Rewind or reset the session, "
            "or compile with a larger --context."
        )
        positions = b.emit(nn.WrapIndex(b.add(b.iota(count), start), length, fault))
        row = b.unsqueeze(positions, 0)
        # The count follows from the checked positions, so that it stays as it was even where no journal undoes a run.
        set_state(graph, name, filled := b.add(b.reshape(b.slice(positions, 0, count - 1, 1), ()), 1))
        return Context(graph, length, row, filled)

    def append(self, b: nn.Builder, name: str, rows: Value, dtype: DType) -> Value:
        """Adds a cache called `name` to the state, and returns it with this run's `rows` [batch, groups, n, d]."""
        batch, groups, _, depth = tensor(rows).shape
        of = Tensor((batch, groups, self.length, depth), np.dtype(dtype))
        require(of.is_static, f"a cache cannot be a {of}: its batch size must be fixed")
        cache = write_rows(b, add_state(self.graph, name, of), rows, self.positions, appends=True)
        set_state(self.graph, name, cache)
        return cache


def keep_cache(graph: nn.Graph, context: int, dtype: DType = F32, positions: str = "position_ids") -> None:
    """Makes a causal model of n tokens continue from its earlier runs, for `context` tokens in all.

    Each causal `nn.cache_attention` gets a cache, and the input `positions` is counted by the graph itself.
    """
    given = tensor(graph.block.args[graph.inputs.index(positions)])
    kept = Context.of(graph, context, given.shape[-1])
    assert isinstance(kept.filled.owner, nn.NnOp)
    b = nn.Builder(graph.block, kept.filled.owner, "context")
    replace_input(graph, positions, b.broadcast(b.cast(b.reshape(kept.positions, (-1,)), given.dtype), given.shape))
    layers = [op for op in ops(graph.block) if isinstance(op, nn.CacheAttention) and op.causal]
    for number, op in enumerate(layers):
        b = nn.Builder.before(op)
        op.keys = kept.append(b, f"keys{number}", op.keys, dtype)
        op.values = kept.append(b, f"values{number}", op.values, dtype)
        op.filled = kept.filled
