"""LiteRT's integer LSTM: 8-bit values and weights, gates in Q3.12 and then Q0.15, and a 16-bit cell."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.nn import Builder, fixed_point, integer
from intarsia.dialects.types import F32, I16, I32, I64, Array, Quant, Tensor
from intarsia.importers.common import movement
from intarsia.importers.rules import shape_of
from intarsia.importers.tflite import file, fixed, int16
from intarsia.importers.tflite.node import Node

GATE = Tensor((), I16, Quant.of(2**-12))
_SHORT = Tensor((), I16)


def scaled_product(b: Builder, x: Value, weight: Value, bias: Value | None, to: Tensor) -> Value:
    return integer.rescale(b, b.matmul(x, weight, bias), to, integer.ratios(x, weight, to))


def _inverse(x: Array, whole: int) -> Array:
    """Computes `2 / (1 + exp(-|x|))` in Q2.13, for an `x` with `whole` integer bits."""
    powers = fixed_point.exp_of_negative(-np.minimum(np.abs(x), 2**15), whole, 15)
    return fixed_point.inverse((powers + 2**15) >> 1, 15)


def _sigmoid(x: Array) -> Array:
    upper = np.minimum(2 * _inverse(x, 3), int16.MOST)
    return np.where(x > 0, upper, np.where(x < 0, int16.MOST - upper, 2**14))


def _tanh(x: Array, whole: int) -> Array:
    return np.asarray(np.sign(x) * np.minimum(4 * (_inverse(x, whole + 1) - 2**13), int16.MOST))


@dataclass(frozen=True)
class Cell:
    recurrence: Value
    exponent: int
    """The cell's scale is 2 to this power."""
    bound: int
    hidden: Tensor
    state: Tensor
    """The type, and so the scale, that the previous output is read with."""

    @staticmethod
    def of(n: Node, recurrence: Value, clip: float) -> Cell:
        scale, intermediates = integer.scale_of(n[19]), file.ints(n.operator.table.IntermediatesAsNumpy())
        exponent = round(math.log2(scale))
        require(len(intermediates) == 5 and -15 <= exponent <= -9, "its scales are not those of an integer LSTM")
        bound = int(min(F32.type(clip) / F32.type(scale), int16.MOST))
        return Cell(recurrence, exponent, bound, n.scope.subgraph.tensors[intermediates[4]].element, tensor(n[18]))

    def __call__(self, b: Builder, x: Value, states: Values) -> Values:
        hidden, cell = b.cast(states[0], self.state.dtype, self.state.quant), states[1]

        def through(x: Value, entries: Array) -> Value:
            return b.cast(int16.gathered(b, x, entries, _SHORT), I32)

        recalled = integer.rescale(
            b, b.matmul(hidden, self.recurrence), integer.SUMS, integer.ratios(hidden, self.recurrence, GATE)
        )
        sums = b.clamp(b.add(b.cast(x, I32), recalled), int16.LEAST, int16.MOST)
        *first, candidate, output = movement.chunks(b, sums, dims.upper(shape_of(x)[-1] // shape_of(cell)[-1]), -1)
        sigmoids = _sigmoid(int16.EVERY_VALUE)
        keep = through(first[-1], sigmoids)
        admit = through(first[0], sigmoids) if len(first) == 2 else b.sub(int16.MOST, keep)
        kept = b.cast(b.mul(keep, b.cast(cell, I32)), I64)
        added = b.cast(b.mul(admit, through(candidate, _tanh(int16.EVERY_VALUE, 3))), I64)
        total = b.add(fixed.shift_away(b, kept, 15), fixed.shift_away(b, added, 30 + self.exponent))
        cell = fixed.stored(b, b.clamp(total, -self.bound, self.bound) if self.bound > 0 else total, tensor(cell))
        shown = b.mul(through(output, sigmoids), through(cell, _tanh(int16.EVERY_VALUE, 15 + self.exponent)))
        shown = integer.rescale(b, shown, self.hidden, F32.type(2**-30 / integer.scale_of(self.hidden)))
        return b.cast(shown, self.state.dtype), cell
