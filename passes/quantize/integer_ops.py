"""Rewrites float ops between a dequantize and a quantize as the integer ops that they stand for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import F32, Tensor
from intarsia.passes.base import Pass
from intarsia.passes.quantize import stored
from intarsia.passes.quantize.dynamic import dynamic_product
from intarsia.passes.quantize.filters import fixed_point_filter, is_samples
from intarsia.passes.quantize.integer_layers import integer_layer, requantized
from intarsia.passes.quantize.tables import is_activation, tabulate
from intarsia.passes.rewriting import rewrite, sole_producer
from intarsia.support.errors import ShapeError

MAX_DEPTH = 16
"""How many ops that only move or choose values may lie between a layer and its quantize."""


@dataclass(frozen=True)
class IntegerOps(Pass):
    """Rewrites dequantize, float op, quantize into integer ops, each within one step of the float op's result.

    Layers take 8 bits, and filters of signals 8 or 16. What has no integer form stays in float.
    """

    name = "integer-ops"

    def run(self, root: Operation) -> None:
        rewrite(root, [_dequantize_later, _compare_stored, _compute_on_integers, dynamic_product])


def _dequantize_later(
    op: nn.Movement | nn.Clamp | nn.Pool | nn.Resize | nn.Reduce | nn.Max | nn.Min, b: nn.Builder
) -> Value | None:
    """Moves a dequantize past an op that only selects elements, which can as well select among the stored ones."""
    sources = stored.chosen_from(op)
    operands = [x for source in sources if (x := stored.stored_of(source))]
    types = {(tensor(x).dtype, tensor(x).quant) for x in operands}
    if len(operands) < len(sources) or len(types) != 1 or isinstance(op, nn.Broadcast):
        return None
    of = tensor(operands[0])
    if not (is_samples(of) or isinstance(op, nn.Reshape | nn.Transpose)):
        return None
    if any(stored.rounded(np.array(n), of).item() != n for n in stored.numbers_in(op).values()):
        return None
    try:
        return b.emit(nn.Dequantize(stored.choose_stored(op, operands, b), op.tensor))
    except ShapeError:  # A reshape merges the axis of the scales.
        return None


def _compare_stored(op: nn.Comparison, b: nn.Builder) -> Value | None:
    """Compares stored integers in place of a dequantized value and a constant that it can represent exactly, such as
    0."""
    x = stored.stored_of(op.x) or stored.stored_of(op.y)
    numbers = next((array for array in map(nn.constant_of, op.operands) if array is not None), None)
    if x is None or numbers is None or not is_activation(of := tensor(x)):
        return None
    if not np.array_equal(stored.rounded(numbers, of), numbers):
        return None
    constant = b.constant(stored.quantized(numbers, of), quant=of.quant)
    return b.apply(type(op), *((x, constant) if stored.stored_of(op.x) else (constant, x)))


def _compute_on_integers(op: nn.Quantize, b: nn.Builder) -> Value | None:
    # Replaces a quantize, and the float ops before it, with integer ops.
    #
    # LiteRT's quantize, which rounds away from zero, is left alone: the float ops before it must stay bit-exact.
    if op.rounding != "half_even" or not is_samples(op.tensor) or tensor(op.x).dtype != F32:
        return None
    try:
        return _quantized(op.x, op.tensor, b, MAX_DEPTH)
    except ShapeError:  # The scales are too far apart for fixed point, or a weight's lie on another axis.
        return None


def _quantized(value: Value, to: Tensor, b: nn.Builder, depth: int) -> Value | None:
    """Builds `value` in the element type of `to` without any float op, or returns None."""
    if (numbers := stored.real_constant(value)) is not None:
        return b.constant(stored.quantized(numbers, to.with_shape(numbers.shape)), quant=to.quant)
    if x := stored.stored_of(value):
        return requantized(x, to, b) if is_samples(tensor(x)) else None
    if not isinstance(op := value.owner, nn.NnOp):
        return None
    b.source = op.source or b.source
    is_plain_clamp = isinstance(op, nn.Clamp) and stored.stored_of(op.x)
    if not is_plain_clamp and (table := tabulate(value, to, b)):
        return table
    if not sole_producer(value, nn.NnOp) or depth == 0:  # With another user, the float op would have to stay too.
        return None
    if not (sources := stored.chosen_from(op)):
        return (integer_layer(op, to, b) if is_activation(to) else None) or fixed_point_filter(op, to, b)
    # Quantizing is monotonic, so it can come before an op that only selects elements.
    operands = [x for source in sources if (x := _quantized(source, to, b, depth - 1))]
    b.source = op.source or b.source
    return stored.choose_stored(op, operands, b) if len(operands) == len(sources) else None
