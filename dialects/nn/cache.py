"""Defines attention over a cache of keys and values, which `nn.scatter` fills in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn.core import NnOp, broadcast_shape, widened
from intarsia.dialects.nn.reduction import softmax
from intarsia.dialects.types import F16, F32, I64, Array, Tensor


class CacheAttention(NnOp):
    """Attends a query [batch, n, heads, d] to the first `filled` rows of keys and values [batch, groups, t, d|e].

    Neighbouring heads share a group, and the result is [batch, n, heads, e]. `filled` is one integer, or one for each
    batch entry, and is clamped to `t`. `mask` is added to the scores, and broadcasts to [batch, heads, n, t]. A query
    that sees no row, or only rows that are masked with -inf, gives zeros.
    """

    name = "nn.cache_attention"
    query: Value
    keys: Value
    values: Value
    filled: Value
    mask: Value | None = None
    scale: float = 1.0
    causal: bool = False
    """Whether the queries stand at the last `n` filled positions, and see no later one."""
    window: int = 0
    """Unless it is 0, a causal query sees only this many positions, its own included."""
    softcap: float = 0.0
    """Unless it is 0, a scaled score s becomes `softcap * tanh(s / softcap)` before the mask is added."""

    def infer(self) -> Tensors:
        query, keys, values, filled = map(tensor, self.operands[:4])
        require(query.rank == keys.rank == values.rank == 4, "its query, keys and values have four axes")
        require(query.dtype == F32 and keys.dtype == values.dtype in (F16, F32), "it takes float32, or a float16 cache")
        (batch, count, heads, depth), (_, groups, rows, _) = query.shape, keys.shape
        fits = keys.shape == (batch, groups, rows, depth) and values.shape[:3] == keys.shape[:3]
        require(fits, f"{query}, {keys} and {values} do not fit together")
        fixed = all(isinstance(size, int) and size > 0 for size in (heads, groups, depth, values.shape[3]))
        require(fixed and heads % groups == 0, "its heads have fixed sizes, and fall into whole groups")
        require(filled.dtype == I64 and filled.shape in ((), (batch,)), "`filled` is one int64, or a batch of them")
        require(self.window == 0 or (self.window > 0 and self.causal), "only causal attention has a window")
        if self.mask is not None:
            scores, mask = (batch, heads, count, rows), tensor(self.mask)
            require(mask.dtype == F32 and broadcast_shape([scores, mask.shape]) == scores, "its mask does not fit")
        return (Tensor((batch, count, heads, values.shape[3]), F32),)

    @property
    def group_size(self) -> int:
        """How many query heads share one head of keys and values."""
        return dims.upper(tensor(self.query).shape[2] // tensor(self.keys).shape[1])

    @property
    def macs(self) -> Dim:
        return (tensor(self.query).size + self.tensor.size) * tensor(self.keys).shape[2]

    def evaluate(self, query: Array, keys: Array, values: Array, filled: Array, mask: Array | None = None) -> Any:
        batch, count, heads, _ = query.shape
        result = np.zeros((batch, count, heads, values.shape[3]), F32)
        masks = np.broadcast_to(F32.type(0) if mask is None else mask, (batch, heads, count, keys.shape[2]))
        for entry, length in enumerate(np.broadcast_to(filled, batch).clip(0, keys.shape[2])):
            entry_keys, entry_values = (
                widened(cache[entry, :, :length]).repeat(self.group_size, 0) for cache in (keys, values)
            )
            for row in range(count):
                stop = max(length - count + row + 1, 0) if self.causal else length
                seen = slice(max(stop - self.window, 0) if self.window else 0, stop)
                scores = query[entry, row, :, None] @ entry_keys[:, seen].swapaxes(1, 2) * self.scale
                scores = self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores
                scores = scores + masks[entry, :, row, None, seen]
                if stop:
                    weights = np.where((scores == -np.inf).all(-1, keepdims=True), 0, softmax(scores, -1))
                    result[entry, row] = (weights @ entry_values[:, seen])[:, 0]
        return result
