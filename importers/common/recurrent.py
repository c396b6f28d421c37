"""Recurrent layers on [time, batch, features]. The inputs of all steps are projected in one matrix product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values
from intarsia.dialects.nn import Builder
from intarsia.dialects.types import I64
from intarsia.importers.common import activations, indexing, loops, movement
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.rules import ranked, shape_of

Activation: TypeAlias = Callable[[Builder, Value], Value]
Cell: TypeAlias = Callable[[Builder, Value, Values], Values]
"""Maps one step's projected input and the states to the next states, of which the first is the output."""


Product: TypeAlias = Callable[[Any, Value, Value], Value]
"""Takes a builder, and multiplies activations by a matrix of weights."""


def plain_product(b: Builder, x: Value, weight: Value) -> Value:
    return b.matmul(x, weight)


def recur(
    b: Builder,
    projected: Value,
    states: Sequence[Value],
    cell: Cell,
    reverse: bool = False,
    lengths: Value | None = None,
) -> tuple[Value, Values]:
    """Returns every step's output, and the last states. Past its length, a sequence keeps its states and gives 0."""
    steps, *_ = ranked(projected, 3)
    ends = None if lengths is None else b.unsqueeze(b.cast(lengths, I64), 1)

    def body(b: Builder, index: Value, states: Values) -> loops.IterationResult:
        time = b.sub(steps - 1, index) if reverse else index
        fixed = nn.constant_of(time)
        x = b.gather(projected, time) if fixed is None else indexing.pick(b, projected, 0, fixed.item())
        following = cell(b, x, states)
        if ends is None:
            return loops.IterationResult(following, following[:1])
        live = b.less(time, ends)
        return loops.IterationResult(
            [b.select(live, new, old) for new, old in zip(following, states)], [b.select(live, following[0], 0)]
        )

    last, (outputs,) = loops.scan(b, steps, states, body)
    return movement.flip(b, outputs, 0) if reverse else outputs, last


@dataclass(frozen=True)
class Rnn:
    recurrence: Value
    """The recurrent weights, as [hidden, hidden]."""
    activation: Activation = activations.tanh

    def __call__(self, b: Builder, x: Value, states: Values) -> Values:
        return (self.activation(b, b.add(b.matmul(states[0], self.recurrence), x)),)


@dataclass(frozen=True)
class Lstm:
    """An LSTM cell, whose two states are the output and the cell state."""

    recurrence: Value
    """The recurrent weights, as [output, 4 * hidden]."""
    order: str = "ifgo"
    """The order of the input, forget and output gates and the candidate g in the weights."""
    gate: Activation = activations.sigmoid
    candidate: Activation = activations.tanh
    output: Activation = activations.tanh
    peepholes: tuple[Value, Value, Value] | None = None
    """The peephole weights of the input, forget and output gates."""
    coupled: bool = False
    """Whether the forget gate is 1 minus the input gate."""
    projection: Value | None = None
    """The weights that project the output, as [hidden, output]."""
    product: Product = plain_product

    def __call__(self, b: Builder, x: Value, states: Values) -> Values:
        hidden, cell = states
        sums = dict(zip(self.order, movement.chunks(b, b.add(self.product(b, hidden, self.recurrence), x), 4, -1)))

        def gate(name: str, cell: Value) -> Value:
            peek = None if self.peepholes is None else b.mul(cell, self.peepholes["ifo".index(name)])
            return self.gate(b, affine(b, sums[name], None, peek))

        admit = gate("i", cell)
        keep = b.sub(1, admit) if self.coupled else gate("f", cell)
        cell = b.add(b.mul(keep, cell), b.mul(admit, self.candidate(b, sums["g"])))
        hidden = b.mul(gate("o", cell), self.output(b, cell))
        return hidden if self.projection is None else b.matmul(hidden, self.projection), cell


@dataclass(frozen=True)
class Gru:
    recurrence: Value
    """The recurrent weights, as [hidden, 3 * hidden]."""
    bias: Value | None = None
    order: str = "rzn"
    """The order of the reset and update gates in the weights. The candidate n is always last."""
    gate: Activation = activations.sigmoid
    candidate: Activation = activations.tanh
    reset_after: bool = True
    """Whether the reset gate is applied after the recurrent product, rather than before it."""

    def __call__(self, b: Builder, x: Value, states: Values) -> Values:
        (hidden,), size = states, shape_of(states[0])[-1]

        def product(operand: Value, first: int, count: int) -> Value:
            bias = None if self.bias is None else b.slice(self.bias, 0, first * size, count * size)
            return b.matmul(operand, b.slice(self.recurrence, 1, first * size, count * size), bias)

        count = 3 if self.reset_after else 2
        inputs = dict(zip(self.order, movement.chunks(b, x, 3, -1)))
        sums = dict(zip(self.order, movement.chunks(b, product(hidden, 0, count), count, -1)))
        reset, update = (self.gate(b, b.add(inputs[name], sums[name])) for name in "rz")
        recalled = b.mul(reset, sums["n"]) if self.reset_after else product(b.mul(reset, hidden), 2, 1)
        candidate = self.candidate(b, b.add(inputs["n"], recalled))
        return (b.add(candidate, b.mul(update, b.sub(hidden, candidate))),)
