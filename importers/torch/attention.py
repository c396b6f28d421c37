"""Attention and recurrent layers"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, tensor
from intarsia.dialects.types import BOOL
from intarsia.importers.common import activations, caches, indexing, movement, recurrent
from intarsia.importers.rules import Rule, Rules, shape_of
from intarsia.importers.torch.movement import repeat_interleave
from intarsia.importers.torch.node import Node
from intarsia.importers.torch.views import require_inference, reverse_axes

RULES = Rules()


@RULES("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu")
def attention(
    b: Node,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """Builds attention. A query whose keys are all masked gives zeros, as in PyTorch."""
    require_inference(dropout_p > 0)
    if enable_gqa:
        key, value = (repeat_interleave(b, x, shape_of(query)[-3] // shape_of(x)[-3], -3) for x in (key, value))
    operands = b.align(query, key, value)
    batch = b.common_shape(shape_of(x)[:-2] for x in operands)
    query, key, value = (b.broadcast(x, (*batch, 1, 1)) for x in operands)
    *_, length, depth = shape_of(query)
    scale = tensor(query).with_shape([depth]).static_shape[0] ** -0.5 if scale is None else scale
    if attn_mask is None:
        future = indexing.triangle(b, b.full((length, shape_of(key)[-2]), -math.inf, b.dtype), 1, upper=True)
        return b.attention(query, key, value, b.with_rank(future, len(batch) + 2) if is_causal else None, scale)
    mask = b.with_rank(attn_mask, len(batch) + 2)
    mask = b.select(mask, 0, b.typed(-math.inf)) if tensor(mask).dtype == BOOL else b.typed(mask)
    is_blind = b.equal(b.reduce(mask, "max", [-1]), -math.inf)
    if (fixed := nn.constant_of(is_blind)) is not None and not fixed.any():
        return b.attention(query, key, value, mask, scale)
    return b.select(is_blind, 0, b.attention(query, key, value, b.select(is_blind, 0, mask), scale))


@RULES("intarsia.attention")
def cached_attention(
    b: Node,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    scale: float,
    causal: bool,
    window: int,
    softcap: float,
) -> Value:
    """Builds the operator that importers/huggingface makes a model call."""
    return caches.attend(b, query, key, value, mask, scale=scale, causal=causal, window=window, softcap=softcap)


CellMaker = Callable[[Node, Value, Values, Values], tuple[recurrent.Cell, Value | None]]
"""Takes the recurrent weights, any two biases and any projection. Returns the cell and the bias of its input."""


def _summed(b: Node, biases: Values) -> Value | None:
    return b.add(*biases) if biases else None


def _lstm(b: Node, recurrence: Value, biases: Values, rest: Values) -> tuple[recurrent.Cell, Value | None]:
    return recurrent.Lstm(recurrence, projection=reverse_axes(b, rest[0]) if rest else None), _summed(b, biases)


def _gru(b: Node, recurrence: Value, biases: Values, rest: Values) -> tuple[recurrent.Cell, Value | None]:
    own, recurring = biases or (None, None)
    return recurrent.Gru(recurrence, recurring), own


def _rnn(activation: recurrent.Activation) -> CellMaker:
    return lambda b, recurrence, biases, _: (recurrent.Rnn(recurrence, activation), _summed(b, biases))


def _stacked(make: CellMaker) -> Rule:
    def rule(
        b: Node,
        x: Value,
        hx: Any,
        params: Values,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        require_inference(train and dropout > 0)
        ways, x = 1 + bidirectional, b.move_axis(x, int(batch_first), 0)
        each, finals = len(params) // (num_layers * ways), []
        for layer in range(num_layers):
            outputs = []
            for index in range(layer * ways, (layer + 1) * ways):
                weight, recurrence, *rest = params[index * each :][:each]
                biases = 2 * has_biases
                cell, bias = make(b, reverse_axes(b, recurrence), tuple(rest[:biases]), tuple(rest[biases:]))
                start = [indexing.pick(b, state, 0, index) for state in (hx if isinstance(hx, tuple) else (hx,))]
                y, last = recurrent.recur(b, b.matmul(x, reverse_axes(b, weight), bias), start, cell, index % ways == 1)
                outputs.append(y)
                finals.append(last)
            x = b.concat(outputs, -1)
        return [b.move_axis(x, 0, int(batch_first)), *(movement.stack(b, states) for states in zip(*finals))]

    return rule


def _single(make: CellMaker) -> Rule:
    def rule(
        b: Node, x: Value, hx: Any, w_ih: Value, w_hh: Value, b_ih: Value | None = None, b_hh: Value | None = None
    ) -> Values:
        cell, bias = make(b, reverse_axes(b, w_hh), (b_ih, b_hh) if b_ih and b_hh else (), ())
        return cell(b, b.matmul(x, reverse_axes(b, w_ih), bias), hx if isinstance(hx, tuple) else (hx,))

    return rule


_CELLS = {"lstm": _lstm, "gru": _gru, "rnn_tanh": _rnn(activations.tanh), "rnn_relu": _rnn(activations.relu)}
RULES.update({f"{name}.input": _stacked(make) for name, make in _CELLS.items()})
RULES.update({f"{name}_cell": _single(make) for name, make in _CELLS.items()})
