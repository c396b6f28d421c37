"""Recurrent layers"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.importers.common import activations, indexing, movement, recurrent
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.common.recurrent import Activation, Cell, Product
from intarsia.importers.guarding import fit
from intarsia.importers.onnx import microsoft_quantized, retired
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Attributes, Floats, Rule, Rules, ranked, shape_of

RULES = Rules()


_ACTIVATIONS: dict[str, Rule] = {
    "relu": activations.relu,
    "tanh": activations.tanh,
    "sigmoid": activations.sigmoid,
    "leakyrelu": activations.leaky_relu,
    "thresholdedrelu": activations.thresholded_relu,
    "hardsigmoid": activations.hard_sigmoid,
    "elu": activations.elu,
    "softsign": activations.softsign,
    "softplus": activations.softplus,
    "affine": retired.linear_function,
    "scaledtanh": retired.scaled_tanh,
}


@dataclass(frozen=True)
class RecurrentAttributes(Attributes):
    hidden_size: int | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    layout: Literal[0, 1] = 0
    clip: float | None = None
    activations: Any = ()
    activation_alpha: Floats = ()
    activation_beta: Floats = ()

    @property
    def reversals(self) -> tuple[bool, ...]:
        return (False, True) if self.direction == "bidirectional" else (self.direction == "reverse",)

    def functions(self, *defaults: str) -> list[list[Activation]]:
        """Returns each direction's activations. Each consumes as many alphas and betas as it has parameters."""
        supply = {"alpha": iter(self.activation_alpha), "beta": iter(self.activation_beta)}
        names = self.activations or defaults * 2
        functions = [self._activation(name.lower(), supply) for name in names]
        return [functions[index * len(defaults) :][: len(defaults)] for index in range(len(self.reversals))]

    def _activation(self, name: str, supply: dict[str, Iterator[float]]) -> Activation:
        if (function := _ACTIVATIONS.get(name)) is None:
            raise Unsupported(f"it has the activation {name}")
        keys = [key for key in supply if key in inspect.signature(function).parameters]
        given = {key: number for key in keys if (number := next(supply[key], None)) is not None}
        return lambda b, x: function(b, x, **given)

    def clipped(self, function: Activation) -> Activation:
        limit = self.clip
        return function if limit is None else lambda b, x: function(b, b.clamp(x, -limit, limit))

    def run(
        self,
        b: Node,
        x: Value,
        weights: Value,
        recurrences: Value,
        lengths: Value | None,
        initial: Sequence[Value | None],
        cell: Callable[[int, Value], tuple[Cell, Value | None]],
        products: Sequence[Product] = (),
    ) -> list[Value]:
        """Runs the layer in each direction.

        `cell` takes a direction and its recurrent weights, and returns the cell and the bias of its input. If given,
        `products` replace the plain product of the input with each direction's weights.
        """
        ranked(x, 3)
        *_, hidden = ranked(recurrences, 3)
        x = b.move_axis(x, self.layout, 0)
        shape = (len(self.reversals), shape_of(x)[1], hidden)
        states = [b.full(shape, 0, tensor(x).dtype) if s is None else b.move_axis(s, self.layout, 0) for s in initial]
        states = [fit(b, state, shape) for state in states]
        require(
            all(shape_of(state) == shape for state in states), f"its states should be {tensor(x).with_shape(shape)}"
        )
        require(self.hidden_size in (None, hidden), f"its weights are not of size {self.hidden_size}")
        passes = []
        for index, reverse in enumerate(self.reversals):
            weight, recurrence = (b.transpose(indexing.pick(b, w, 0, index), (1, 0)) for w in (weights, recurrences))
            step, bias = cell(index, recurrence)
            start = [indexing.pick(b, state, 0, index) for state in states]
            projected = affine(b, products[index](b, x, weight), None, bias) if products else b.matmul(x, weight, bias)
            outputs, last = recurrent.recur(b, projected, start, step, reverse, lengths)
            passes.append((outputs, *last))
        every, *final = zip(*passes)
        y = movement.stack(b, every, 1)
        return [b.move_axis(y, 2, 0) if self.layout else y, *(movement.stack(b, state, self.layout) for state in final)]


def _biases(b: Node, biases: Value | None, direction: int) -> Sequence[Value]:
    """Returns one direction's input bias and recurrent bias, or nothing if the layer has no biases."""
    return () if biases is None else movement.chunks(b, indexing.pick(b, biases, 0, direction), 2, 0)


def _summed(b: Node, biases: Value | None, direction: int) -> Value | None:
    return biases and b.apply(nn.Add, *_biases(b, biases, direction))


@RULES("RNN")
def rnn(
    b: Node,
    x: Value,
    weights: Value,
    recurrences: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    layer: RecurrentAttributes,
) -> list[Value]:
    def cell(direction: int, recurrence: Value) -> tuple[Cell, Value | None]:
        (activation,) = layer.functions("tanh")[direction]
        return recurrent.Rnn(recurrence, layer.clipped(activation)), _summed(b, biases, direction)

    return layer.run(b, x, weights, recurrences, lengths, [hidden], cell)


@RULES("GRU")
def gru(
    b: Node,
    x: Value,
    weights: Value,
    recurrences: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: bool = False,
    layer: RecurrentAttributes,
) -> list[Value]:
    def cell(direction: int, recurrence: Value) -> tuple[Cell, Value | None]:
        gate, candidate = map(layer.clipped, layer.functions("sigmoid", "tanh")[direction])
        own, recurring = _biases(b, biases, direction) or (None, None)
        return recurrent.Gru(recurrence, recurring, "zrn", gate, candidate, linear_before_reset), own

    return layer.run(b, x, weights, recurrences, lengths, [hidden], cell)


@RULES("LSTM")
def lstm(
    b: Node,
    x: Value,
    weights: Value,
    recurrences: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: bool = False,
    layer: RecurrentAttributes,
) -> list[Value]:
    cell = _lstm_cells(b, biases, peepholes, input_forget, layer, [recurrent.plain_product] * 2)
    return layer.run(b, x, weights, recurrences, lengths, [hidden, memory], cell)


@RULES("com.microsoft.DynamicQuantizeLSTM")
def dynamically_quantized_lstm(
    b: Node,
    x: Value,
    weights: Value,
    recurrences: Value,
    biases: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    memory: Value | None,
    peepholes: Value | None,
    *scales_and_zeros: Value,
    input_forget: bool = False,
    layer: RecurrentAttributes,
) -> list[Value]:
    """Quantizes the whole input once, and the hidden state in each step, as ONNX Runtime does."""

    def products(scale: Value, zero: Value) -> Iterator[Product]:
        for direction in range(len(layer.reversals)):
            own_scale, own_zero = (indexing.pick(b, value, 0, direction) for value in (scale, zero))
            yield partial(microsoft_quantized.dynamic_quantize_matmul, scale=own_scale, zero=own_zero)

    weights, recurrences = (b.transpose(stored, (0, 2, 1)) for stored in (weights, recurrences))
    cell = _lstm_cells(b, biases, peepholes, input_forget, layer, list(products(*scales_and_zeros[2:])))
    return layer.run(b, x, weights, recurrences, lengths, [hidden, memory], cell, list(products(*scales_and_zeros[:2])))


def _lstm_cells(
    b: Node,
    biases: Value | None,
    peepholes: Value | None,
    coupled: bool,
    layer: RecurrentAttributes,
    products: Sequence[Product],
) -> Callable[[int, Value], tuple[Cell, Value | None]]:
    def cell(direction: int, recurrence: Value) -> tuple[Cell, Value | None]:
        gate, candidate, output = layer.functions("sigmoid", "tanh", "tanh")[direction]
        peeks = None
        if peepholes is not None:
            i, o, f = movement.chunks(b, indexing.pick(b, peepholes, 0, direction), 3, 0)
            peeks = (i, f, o)
        functions = layer.clipped(gate), layer.clipped(candidate), output
        made = recurrent.Lstm(recurrence, "iofg", *functions, peeks, coupled, product=products[direction])
        return made, _summed(b, biases, direction)

    return cell
