"""Writes composite ops in primitives, for a backend that lacks them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Value, ops, tensor
from intarsia.dialects.types import F16, F32
from intarsia.passes.base import Pass
from intarsia.passes.rewriting import rewrite


@dataclass(frozen=True)
class Decompose(Pass):
    """Replaces composite ops, all of them or those of the given `kinds`, with primitives."""

    name = "decompose"
    kinds: tuple[Literal["attention", "composite", "gelu", "layer_norm", "sigmoid", "softmax"], ...] = ()

    def run(self, root: Operation) -> None:
        def chosen(op: nn.NnOp, b: nn.Builder) -> Value | None:
            return decomposed(op, b) if not self.kinds or op.kind in self.kinds else None

        rewrite(root, (chosen,))


def decomposed(op: nn.NnOp, b: nn.Builder) -> Value | None:
    """Builds the value of a composite from simpler ops. Decomposed attention still contains a softmax."""
    if isinstance(op, nn.Composite):
        copies: dict[Value, Value] = dict(zip(op.body.block.args, op.inputs))
        for inner in ops(op.body.block)[:-1]:
            b.insert(inner.clone(copies))
        return copies[nn.yielded(op.body.block)[0]]
    if (decomposition := _DECOMPOSITIONS.get(type(op))) is None:
        return None
    operands = (b.cast(operand, F32) if tensor(operand).dtype == F16 else operand for operand in op.operands)
    return b.cast(decomposition(op, b, *operands), op.tensor.dtype)


def _softmax(op: nn.Softmax, b: nn.Builder, x: Value) -> Value:
    powers = b.apply(nn.Exp, b.sub(x, b.reduce(x, "max", [op.axis])))
    return b.div(powers, b.reduce(powers, "sum", [op.axis]))


def _layer_norm(op: nn.LayerNorm, b: nn.Builder, x: Value) -> Value:
    if op.centred:
        x = b.sub(x, b.reduce(x, "mean", [-1]))
    return b.div(x, b.apply(nn.Sqrt, b.add(b.reduce(b.mul(x, x), "mean", [-1]), op.epsilon)))


def _gelu(op: nn.Gelu, b: nn.Builder, x: Value) -> Value:
    if op.form == "erf":
        gate = b.apply(nn.Erf, b.mul(x, math.sqrt(0.5)))
    else:
        cubic = b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715))
        gate = b.apply(nn.Tanh, b.mul(cubic, math.sqrt(2 / math.pi)))
    return b.mul(b.mul(x, 0.5), b.add(gate, 1))


def _sigmoid(op: nn.Sigmoid, b: nn.Builder, x: Value) -> Value:
    return b.div(1, b.add(b.apply(nn.Exp, b.apply(nn.Neg, x)), 1))


def _attention(
    op: nn.Attention, b: nn.Builder, query: Value, key: Value, values: Value, mask: Value | None = None
) -> Value:
    scores = b.mul(b.matmul(query, b.move_axis(key, -1, -2)), op.scale)
    weights = b.emit(nn.Softmax(scores if mask is None else b.add(scores, mask), op.tensor.rank - 1))
    return b.matmul(weights, values)


_DECOMPOSITIONS: Mapping[type[Any], Callable[..., Value]] = {
    nn.Attention: _attention,
    nn.Gelu: _gelu,
    nn.LayerNorm: _layer_norm,
    nn.Sigmoid: _sigmoid,
    nn.Softmax: _softmax,
}
