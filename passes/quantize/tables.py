"""Turns elementwise work on one 8-bit value and scalars into a lookup table of 256 entries."""

from __future__ import annotations

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import Array, Payload, Tensor
from intarsia.passes.quantize.stored import dequantized, quantized, real_constant, stored_of

MAX_OPS = 64
Pointwise = nn.Arithmetic | nn.Select


def tabulate(value: Value, to: Tensor, b: nn.Builder) -> Value | None:
    """Builds the quantized `value` as one table. Its entries are the float ops' own results, so no bit changes."""
    sources: set[Value] = set()
    outcomes: dict[Value, Array | None] = {}

    def every_outcome(of: Value) -> Array | None:
        if of not in outcomes:
            outcomes[of] = None
            outcomes[of] = work_out(of) if len(outcomes) <= MAX_OPS else None
        return outcomes[of]

    def work_out(of: Value) -> Array | None:
        if tensor(of).size == 1 and (number := real_constant(of)) is not None:
            return number.astype(tensor(of).dtype).ravel()
        if is_activation(tensor(of)):  # A comparison reads the stored values.
            sources.add(of)
            return integer.stored_values(tensor(of)).astype(tensor(of).dtype)
        if (x := stored_of(of)) is not None and is_activation(tensor(x)):
            sources.add(x)
            return dequantized(integer.stored_values(tensor(x)), tensor(x).with_shape([256]))
        if not isinstance(of.owner, Pointwise):
            return None
        arrays = [array for operand in of.owner.operands if (array := every_outcome(operand)) is not None]
        return nn.result_of(of.owner, arrays) if len(arrays) == len(of.owner.operands) else None

    if (results := every_outcome(value)) is None or len(sources) != 1:
        return None
    entries = quantized(results, to.with_shape([256]))
    table = b.emit(nn.Table(sources.pop(), to.with_shape(tensor(value).shape), Payload(entries)))
    return nn.standing_for(table, *(of.owner.kind for of in outcomes if isinstance(of.owner, Pointwise)))


def is_activation(of: Tensor) -> bool:
    """Checks whether integer layers can take a type: it has 8 bits and one positive scale."""
    return of.dtype.itemsize == 1 and of.quant is not None and of.quant.axis is None and of.quant.scale > 0
