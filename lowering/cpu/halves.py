"""Widens float16 arithmetic to float32, so that a float16 model gets the kernels of a float32 one.

A value that passes from one such op to the next is not rounded on the way. It is rounded where it leaves the region,
where the model casts it, and before a discontinuous op, such as a comparison.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Op, Value, ops, tensor, touched
from intarsia.dialects.types import F16, F32, Tensor
from intarsia.lowering.vector.machine import Machine
from intarsia.passes.rewriting import erase_dead

_SEES_ROUNDING = (nn.Floor, nn.Round, nn.Rem, nn.Comparison, nn.Quantize, nn.ArgReduce, nn.TopK)
_LEAST_HALF_WEIGHT = 2.0**-10
"""If a typical channel has no weight this large, much of it would be subnormal in float16 (below 2**-14)."""


def takes_halves(op: nn.Conv | nn.MatMul, machine: Machine) -> bool:
    """Says whether float16 was asked for, and the weights and biases are within its range."""
    if machine.inexact_multiply != "f16" or op.tensor.dtype != F32 or (matrix := cpu.centred_weights(op)) is None:
        return False
    bias, limits = None if op.bias is None else nn.constant_of(op.bias), np.finfo(F16)
    largest = np.maximum(matrix.max(1), -matrix.min(1))
    is_too_large = not largest.max() <= limits.max or (bias is not None and not np.abs(bias).max() <= limits.max)
    return not is_too_large and bool(np.median(largest) >= _LEAST_HALF_WEIGHT)


def widen_halves(block: Block) -> None:
    widening = _Widening()
    for op in ops(block):
        if isinstance(op, nn.NnOp) and any(each.dtype == F16 for each in touched(op)) and cpu.vectorizes(op):
            widening.widen(op)
    erase_dead(ops(block))


@dataclass
class _Widening:
    unrounded: dict[Value, Value] = field(default_factory=dict)
    """Maps each float16 result to the float32 value that it is rounded from."""
    casts: dict[Value, Value] = field(default_factory=dict)

    def widen(self, op: Op) -> None:
        moves_stored_halves = isinstance(op, nn.Movement) and self.unrounded.keys().isdisjoint(op.operands)
        if moves_stored_halves or isinstance(op, nn.Cast | nn.Constant | nn.Yield | nn.Packed):
            return
        b = nn.Builder.before(op)

        def widened(field: object) -> object:
            if isinstance(field, Value) and tensor(field).dtype == F16:
                return self.operand(field, b, rounded=isinstance(op, _SEES_ROUNDING))
            if isinstance(field, tuple) and all(isinstance(each, Value) for each in field):
                return tuple(map(widened, field))
            return field.with_dtype(F32) if isinstance(field, Tensor) and field.dtype == F16 else field

        (wide,) = b.insert(op.updated(**{name: widened(getattr(op, name)) for name in op.fields}))
        result = b.cast(wide, F16) if op.tensor.dtype == F16 else wide
        self.unrounded[result] = wide
        op.value.replace_all_uses_with(result)
        erase_dead([op])

    def operand(self, value: Value, b: nn.Builder, rounded: bool) -> Value:
        if value in self.unrounded and not rounded:
            return self.unrounded[value]
        if value not in self.casts:
            self.casts[value] = b.cast(value, F32)
        return self.casts[value]
