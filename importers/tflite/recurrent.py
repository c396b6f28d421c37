"""Recurrent layers, whose state is in variable tensors. Their weights are floats, hybrid, or those of `lstm_int8`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, tensor
from intarsia.dialects.nn import Builder, integer
from intarsia.dialects.types import I32, Quant
from intarsia.importers.common import indexing, movement, recurrent
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import ranked, shape_of
from intarsia.importers.tflite import hybrid, lstm_int8
from intarsia.importers.tflite.node import Node, Rules, activate, is_quantized, refuse_quantized


def _present(n: Node, first: int, count: int = 4) -> list[Value]:
    return [value for position in range(first, first + count) if (value := n.optional(position)) is not None]


def _joined(b: Builder, weights: Sequence[Value]) -> Value:
    """Joins matrices [outputs, inputs], which may each have a scale, into one of [inputs, outputs]."""
    quant = None
    if is_quantized(weights[0]):
        quant = Quant.of([integer.scale_of(w) for w in weights for _ in range(tensor(w).static_shape[0])], 0, 0)
    rows = b.concat([b.cast(weight, tensor(weight).dtype) for weight in weights], 0)
    return b.transpose(b.cast(rows, tensor(rows).dtype, quant), (1, 0))


def _product(b: Builder, x: Value, weight: Value, bias: Value | None, options: Any) -> Value:
    if hybrid.is_hybrid(x, weight):
        return affine(b, hybrid.matmul(b, x, weight, options.AsymmetricQuantizeInputs()), None, bias)
    return b.matmul(x, weight, bias)


def _clipped(b: Builder, x: Value, bound: float) -> Value:
    return b.clamp(x, -bound, bound) if bound > 0 else x


@dataclass(frozen=True)
class _Lstm:
    """An LSTM cell with gates in the order i, f, g, o. A missing input gate is 1 minus the forget gate."""

    options: Any
    gates: str
    recurrence: Value
    peepholes: dict[str, Value]
    norms: dict[str, tuple[Value, Value]]
    """The gain and the bias that follow a gate's normalization."""
    projection: tuple[Value, Value | None] | None

    def __call__(self, b: Builder, x: Value, states: Values) -> Values:
        hidden, cell = states
        total = b.add(_product(b, hidden, self.recurrence, None, self.options), x)
        sums = dict(zip(self.gates, movement.chunks(b, total, len(self.gates), -1)))

        def gate(name: str, cell: Value) -> Value:
            y = b.add(sums[name], b.mul(cell, self.peepholes[name])) if name in self.peepholes else sums[name]
            y = affine(b, b.emit(nn.LayerNorm(y, 1e-8)), *self.norms[name]) if self.norms else y
            return activate(b, y, self.options) if name == "g" else b.apply(nn.Sigmoid, y)

        keep = gate("f", cell)
        admit = gate("i", cell) if "i" in sums else b.sub(1, keep)
        cell = _clipped(b, b.add(b.mul(keep, cell), b.mul(admit, gate("g", cell))), self.options.CellClip())
        hidden = b.mul(gate("o", cell), activate(b, cell, self.options))
        if self.projection:
            hidden = _clipped(b, _product(b, hidden, *self.projection, self.options), self.options.ProjClip())
        return hidden, cell


def _lstm_cell(n: Node, x: Value, options: Any, first: int, norms: Sequence[Value]) -> tuple[Value, recurrent.Cell]:
    """Returns the projected inputs and the cell, for the 17 weights that start at input `first`."""
    b, weights, biases = n.b, _present(n, first), _present(n, first + 11)
    gates = "ifgo"[-len(weights) :]
    peepholes = dict(zip(gates.replace("g", ""), map(n.real, _present(n, first + 8, 3))))
    projection = n.optional(first + 15)
    cell = _Lstm(
        options,
        gates,
        _joined(b, _present(n, first + 4)),
        peepholes,
        dict(zip(gates, zip(norms, biases))),
        None if projection is None else (_joined(b, [projection]), n.optional(first + 16)),
    )
    return _product(b, x, _joined(b, weights), None if norms else b.concat(biases, 0), options), cell


def _run(n: Node, projected: Value, cell: recurrent.Cell, states: Sequence[int], reverse: bool = False) -> Value:
    b = n.b
    start = [b.reshape(n.plain(n[position]), [shape_of(projected)[1], -1]) for position in states]
    outputs, last = recurrent.recur(b, projected, start, cell, reverse)
    for position, value in zip(states, last):
        n.assign(position, b.reshape(value, shape_of(n[position])))
    return outputs


def _in_time(n: Node, options: Any, layer: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """Runs a layer that takes and gives [time, batch, features]."""
    b, x = n.b, n[0]
    if not hasattr(options, "TimeMajor"):
        return [b.squeeze(y, 0) for y in layer(b.unsqueeze(x, 0))] if tensor(x).rank == 2 else [*layer(x)]
    order = (0, 1, 2) if options.TimeMajor() else (1, 0, 2)
    return [b.transpose(y, order) for y in layer(b.transpose(x, order))]


def _lstm(n: Node, options: Any) -> list[Value]:
    if getattr(options, "KernelType", lambda: 0)() or getattr(options, "DiagonalRecurrentTensors", lambda: 0)():
        raise Unsupported("it has the basic kernel, or diagonal recurrent weights")

    def layer(x: Value) -> list[Value]:
        if not is_quantized(x):
            return [_run(n, *_lstm_cell(n, x, options, 1, _present(n, 20)), (18, 19))]
        if _present(n, 9, 3) or _present(n, 16, 1) or _present(n, 20):
            raise Unsupported("it is an integer LSTM with peepholes, a projection or normalization")
        weights, recurrence = _joined(n.b, _present(n, 1)), _joined(n.b, _present(n, 5))
        projected = lstm_int8.scaled_product(n.b, x, weights, n.b.concat(_present(n, 12), 0), lstm_int8.GATE)
        return [_run(n, projected, lstm_int8.Cell.of(n, recurrence, options.CellClip()), (18, 19))]

    return _in_time(n, options, layer)


def _rnn_layer(n: Node, x: Value, options: Any, first: int, reverse: bool = False) -> Value:
    refuse_quantized(x)
    recurrence = _joined(n.b, [n[first + 1]])

    def cell(b: Builder, x: Value, states: Values) -> Values:
        return (activate(b, b.add(_product(b, states[0], recurrence, None, options), x), options),)

    return _run(n, _product(n.b, x, _joined(n.b, [n[first]]), n[first + 2], options), cell, [first + 3], reverse)


def _rnn(n: Node, options: Any) -> list[Value]:
    return _in_time(n, options, lambda x: [_rnn_layer(n, x, options, 1)])


def _both_ways(n: Node, options: Any, auxiliary: int, layer: Callable[[Value, bool], Value]) -> list[Value]:
    refuse_quantized(n[0])
    if any(tensor(value).size for value in _present(n, auxiliary, 1)):
        raise Unsupported("it has an auxiliary input")
    outputs = _in_time(n, options, lambda x: [layer(x, False), layer(x, True)])
    return [n.b.concat(outputs, -1)] if options.MergeOutputs() else outputs


def _bidirectional_lstm(n: Node) -> list[Value]:
    options = n.options(tflite.BidirectionalSequenceLSTMOptions)

    def layer(x: Value, back: bool) -> Value:
        return _run(n, *_lstm_cell(n, x, options, 18 if back else 1, ()), (37, 38) if back else (35, 36), back)

    return _both_ways(n, options, 39, layer)


def _bidirectional_rnn(n: Node) -> list[Value]:
    options = n.options(tflite.BidirectionalSequenceRNNOptions)
    return _both_ways(n, options, 9, lambda x, back: _rnn_layer(n, x, options, 5 if back else 1, back))


def _svdf(n: Node) -> Value:
    """Builds an SVDF layer, whose filters each keep their recent activations and weight them by age."""
    b, options = n.b, n.options(tflite.SVDFOptions)
    (batch, _), (filters, memory) = ranked(n[0], 2), ranked(n[2], 2)
    if is_quantized(n[0]):
        newest = lstm_int8.scaled_product(b, n[0], _joined(b, [n[1]]), None, tensor(n[4]))
    else:
        newest = _product(b, n[0], _joined(b, [n[1]]), None, options)
    older = b.slice(b.reshape(n[4], [batch, filters, memory]), 2, 1, memory - 1)
    state = b.concat([older, b.unsqueeze(newest, 2)], 2)
    n.assign(4, indexing.merge(b, state, 1, 3))
    wide = (lambda x: b.cast(x, I32)) if is_quantized(n[0]) else n.real
    terms = b.reshape(b.mul(wide(state), wide(n[2])), [batch, -1, options.Rank() * memory])
    y = affine(b, b.reduce(terms, "sum", [2], keep=False), None, n.optional(3))
    if is_quantized(n[0]):
        return integer.rescale(b, y, n.to, integer.ratios(state, n[2], n.to))
    return activate(b, y, options)


RULES: Rules = {
    "LSTM": lambda n: _lstm(n, n.options(tflite.LSTMOptions)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda n: _lstm(n, n.options(tflite.UnidirectionalSequenceLSTMOptions)),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "RNN": lambda n: _rnn(n, n.options(tflite.RNNOptions)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda n: _rnn(n, n.options(tflite.SequenceRNNOptions)),
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional_rnn,
    "SVDF": _svdf,
}
