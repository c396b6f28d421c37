"""Finds the integer arithmetic that stays within 32-bit words, the widest that a Cortex-M handles quickly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.nn import fixed_point
from intarsia.dialects.types import I8, I16, I32, I64, U8, Array, Tensor

WORD_TYPES = (I8, U8, I16, I32)
_ROOM = 2**31 - 2**18
"""The largest magnitude that leaves room to add a doubled zero point."""


@dataclass(frozen=True)
class WordRescale:
    """Computes an `nn.rescale` bit for bit by the steps below. Each array has an entry for each channel.

    1. Shift left by `left`. 2. Multiply by `multipliers / 2**31`. Round halves upward if `rounds_twice`, and round down
    otherwise. 3. Shift left by `doubled`. That is 1 where step 2 gave the final result, so that step 4 changes nothing.
    4. Shift right by `right`, which is at least 1. Halves go away from zero if `rounds_twice`, and upward otherwise.
    """

    left: Array
    multipliers: Array
    doubled: Array
    right: Array
    rounds_twice: bool

    @staticmethod
    def of(op: nn.Rescale, reach: Any) -> WordRescale | None:
        """Returns None if a step could overflow for operands within `reach` of their zero point."""
        multipliers, shifts, reach = np.broadcast_arrays(np.array(op.multipliers, I64), np.array(op.shifts, I64), reach)
        shifts = np.where(multipliers == 0, 62, shifts)  # Any small factor then gives 0, if `reach` is small too.
        rounds_twice = op.rounding == "double" and bool((shifts > 31).any())
        spare_bits = np.where(multipliers == 0, 0, 31 - np.frexp(multipliers)[1])
        if (rounds_twice and spare_bits.any()) or (reach[multipliers == 0] >= 2**29).any():
            return None
        multipliers, shifts = np.maximum(multipliers << spare_bits, 2**30), shifts + spare_bits
        doubled = ((shifts <= 31) & rounds_twice).astype(I64)
        left = np.maximum(32 - shifts, 0) - doubled
        if (np.ldexp(reach.astype(float), left + doubled) > _ROOM).any():
            return None
        return WordRescale(left, multipliers, doubled, np.maximum(shifts - 31, 1), rounds_twice)

    def for_channels(self, channels: Array) -> WordRescale:
        arrays = (self.left, self.multipliers, self.doubled, self.right)
        left, multipliers, doubled, right = (array[channels] for array in arrays)
        return WordRescale(left, multipliers, doubled, right, self.rounds_twice)


@dataclass(frozen=True)
class Words:
    """Elementwise integer ops that run on the 32-bit lanes of a Cortex-M, and the range of each value in them."""

    ranges: dict[Value, tuple[int, int]]

    @staticmethod
    def of(ops: Sequence[Op]) -> Words | None:
        """Returns None unless every op fits. Each tensor has the last op's shape, or is one row or one element."""
        words = Words({})
        for op in ops:
            if not words._takes(op, ops[-1].tensor):
                return None
            least, most = words.unsaturated(op)
            low, high = words.range_of(op.value)
            if isinstance(op, nn.Rescale):
                least, most = (min(max(bound, low), high) for bound in (least, most))
            words.ranges[op.value] = (least, most) if low <= least and most <= high else (low, high)
        return words

    def range_of(self, value: Value) -> tuple[int, int]:
        if (array := nn.constant_of(value)) is not None:
            return int(array.min()), int(array.max())
        limits = np.iinfo(tensor(value).dtype)
        return self.ranges.get(value, (limits.min, limits.max))

    def rescale(self, op: nn.Rescale) -> WordRescale | None:
        """Returns the steps of a rescale. With one factor for all lanes, the left shift can be a bit or two shorter."""
        reach = max(abs(bound - tensor(op.x).zero) for bound in self.range_of(op.x))
        if (steps := WordRescale.of(op, 0)) is None:
            return None
        return WordRescale.of(op, reach / 2 ** min(steps.left.item(), 1 + (op.multipliers[0] == 2**30)))

    def unsaturated(self, op: Op) -> tuple[int, int]:
        """Returns the range of an op's result before it saturates or wraps around."""
        first, *others = map(self.range_of, op.operands)
        match op:
            case nn.Rescale():
                steps = np.array(first) - tensor(op.x).zero
                scaled = fixed_point.scale(steps, op.multipliers[0], op.shifts[0], op.rounding == "double")
                corners = (scaled + op.result.zero).tolist()
            case nn.Clamp():
                corners = [int(min(max(bound, op.bounds[0]), op.bounds[1])) for bound in first]
            case nn.Add() | nn.Sub() | nn.Mul() | nn.Max() | nn.Min():
                corners = op.function(np.array(first, I64)[:, None], np.array(others[0], I64)).ravel().tolist()
            case _:
                corners = list(first)
        return min(corners), max(corners)

    def _takes(self, op: Op, result: Tensor) -> bool:
        if not isinstance(op, nn.Elementwise) or result.rank == 0 or result.size == 0:
            return False
        for of in touched(op):
            if of.dtype not in WORD_TYPES or (of.quant and of.quant.axis is not None):
                return False
            if of.shape != result.shape and of.size != 1 and not of.size == of.shape[-1] == result.shape[-1]:
                return False
        match op:
            case nn.Rescale():
                return op.axis is None and self.rescale(op) is not None
            case nn.Add() | nn.Sub() | nn.Mul():
                return op.tensor.dtype == I32
        return isinstance(op, nn.Clamp | nn.Max | nn.Min | nn.Table)
