"""Computes filters and Fourier transforms of 8- or 16-bit samples in fixed point.

Their weights are often floats, and their sums can outgrow 32 bits. So the weights are written as a few terms of up to
16 bits, each fitted to what the earlier ones left over, and each with a convolution whose sums cannot overflow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F64, I32, Array, Tensor
from intarsia.passes.quantize.integer_layers import result_axis
from intarsia.passes.quantize.stored import real_constant, stored_of

MAX_CHANNELS = 2
"""Each output reads one signal, real or complex."""
MAX_TERMS = 4
TOLERANCE = 0.25
"""Rounding the weights may move the result by this many quantization steps, on the worst signal."""
_FRACTION_BITS = 5
"""Terms are added up in 32nds of a step."""
_LARGEST_WEIGHT = 2**15 - 1


@dataclass(frozen=True)
class Term:
    whole: Array
    """The integer weights of each output, followed by its bias."""
    units: Array
    """The scale of each output's integers, in quantization steps of the result."""


def is_samples(of: Tensor) -> bool:
    """Checks whether a type has 8 or 16 bits and one positive scale."""
    return of.dtype.itemsize <= 2 and of.quant is not None and of.quant.axis is None and of.quant.scale > 0


def fixed_point_filter(op: Op, to: Tensor, b: nn.Builder) -> Value | None:
    if not isinstance(op, nn.Conv) or (x := stored_of(op.x)) is None or not is_samples(tensor(x)):
        return None
    weights, bias = real_constant(op.weight), np.zeros(()) if op.bias is None else real_constant(op.bias)
    if weights is None or bias is None or weights.ndim != 3 or not 0 < weights.shape[-1] <= MAX_CHANNELS:
        return None
    gain = integer.scale_of(x) / integer.scale_of(to)
    taps = weights.reshape(len(weights), -1).astype(F64) * gain
    real = np.column_stack([taps, np.broadcast_to(bias.astype(F64) / integer.scale_of(to), len(taps))])
    own_units = None if (stored := stored_of(op.weight)) is None else tensor(stored).scales.astype(F64).ravel() * gain
    if not (terms := _terms(real, np.append(np.full(taps.shape[1], integer.reach(tensor(x))), 1), own_units)):
        return None

    b.source = op.source

    def scaled(term: Term, into: Tensor, ratio: float) -> Value:
        whole, offsets = b.constant(term.whole[:, :-1].reshape(weights.shape), I32), term.whole[:, -1]
        offset = b.constant(offsets, I32) if offsets.any() else None
        sums = b.emit(op.updated(x=integer.centred(b, x), weight=whole, bias=offset))
        return integer.rescale(b, sums, into, term.units * ratio, result_axis(op), "single")

    if len(terms) == 1:
        return scaled(terms[0], to, 1)
    total = reduce(b.add, [scaled(term, integer.SUMS, 2**_FRACTION_BITS) for term in terms])
    return integer.rescale(b, total, to, 2.0**-_FRACTION_BITS, rounding="single")


def _terms(real: Array, reaches: Array, own_units: Array | None) -> list[Term] | None:
    """Splits real weights into integer terms, or returns None if they do not fit.

    `reaches` bounds the value that each column multiplies. Quantized weights keep their `own_units` if those fit.
    """
    room = 2**31 - 1 - math.ceil(reaches.sum() / 2)  # Rounding adds up to a half to each weight.
    if room <= 0 or not (np.abs(real) @ reaches < 2 ** (29 - _FRACTION_BITS)).all():
        return None
    terms: list[Term] = []
    while len(terms) < MAX_TERMS:
        units = np.maximum(np.abs(real[:, :-1]).max(1) / _LARGEST_WEIGHT, np.abs(real) @ reaches / room)
        units = np.maximum(units, 2.0**-60 if terms or own_units is None else np.maximum(own_units, 2.0**-60))
        terms.append(Term(np.rint(real / units[:, None]), units))
        real = real - terms[-1].whole * units[:, None]
        if (np.abs(real) @ reaches <= TOLERANCE).all():
            return terms
    return None
