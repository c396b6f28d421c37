"""Defines the ops that move values between floats, stored integers and 32-bit accumulators."""

from __future__ import annotations

from typing import Any, Literal, TypeGuard

import numpy as np

from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.nn import fixed_point
from intarsia.dialects.nn.core import NnOp, require_axis, widened
from intarsia.dialects.nn.elementwise import Conversion
from intarsia.dialects.types import F32, F64, I32, I64, Array, DType, Ints, Payload, Tensor


def saturate(x: Array, dtype: DType) -> Array:
    return np.asarray(np.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


class Quantize(Conversion):
    """Computes `saturate(round(x / scale) + zero)`, with the division in float32. NaN becomes the zero point."""

    name = "nn.quantize"
    rounding: Literal["half_even", "half_away"] = "half_even"

    def check(self) -> None:
        require(tensor(self.x).dtype.kind == "f" and self.result.quant, "it makes a quantized value of a float")

    def evaluate(self, x: Array) -> Array:
        steps = np.nan_to_num((widened(x) / self.result.scales).astype(F64))
        whole = np.rint(steps) if self.rounding == "half_even" else np.trunc(steps + np.copysign(0.5, steps))
        return saturate(whole + self.result.zeros, self.result.dtype)


class Dequantize(Conversion):
    """Computes `(x - zero) * scale`, in float32."""

    name = "nn.dequantize"

    def check(self) -> None:
        require(tensor(self.x).quant and self.result.dtype.kind == "f", "it makes a float of a quantized value")

    def evaluate(self, x: Array) -> Any:
        return (x - tensor(self.x).zeros).astype(F32) * tensor(self.x).scales


class Rescale(Conversion):
    """Computes `saturate((x - zero) * multiplier / 2**shift + the result's zero)` in exact integer arithmetic.

    There is one multiplier and shift in all, or one for each index of `axis`. A plain integer has zero point 0.
    `single` rounding takes halves upward. `double` does so down to a shift of 31, and then takes the rest of the shift
    with halves going away from zero, as LiteRT's convolutions do.
    """

    name = "nn.rescale"
    multipliers: Ints
    shifts: Ints
    rounding: Literal["single", "double"]
    axis: int | None = None

    def check(self) -> None:
        x = tensor(self.x)
        require(all(t.dtype.kind in "iu" and t.dtype.itemsize <= 4 for t in (x, self.result)), "it takes integers")
        if self.axis is not None:
            require_axis(self.x, self.axis)
        channels = 1 if self.axis is None else x.shape[self.axis]
        require(len(self.multipliers) == len(self.shifts) == channels, f"it needs {channels} multipliers and shifts")
        require(all(0 <= multiplier < 2**31 for multiplier in self.multipliers), "multipliers are in [0, 2**31)")
        require(all(1 <= shift <= 62 for shift in self.shifts), "shifts are in [1, 62]")

    @property
    def widens(self) -> bool:
        """Whether the op widens stored values to plain 32-bit words, which is how an integer layer begins."""
        return tensor(self.x).dtype.itemsize < 4 and self.result.dtype == I32 and not self.result.quant

    def factors(self) -> tuple[Array, Array]:
        """Returns the multipliers and shifts, shaped to broadcast against the operand."""
        shape = [-1 if axis == self.axis else 1 for axis in range(self.result.rank)]
        return np.array(self.multipliers, I64).reshape(shape), np.array(self.shifts, I64).reshape(shape)

    def evaluate(self, x: Array) -> Array:
        scaled = fixed_point.scale(x - tensor(self.x).zeros, *self.factors(), twice=self.rounding == "double")
        return saturate(scaled + self.result.zeros, self.result.dtype)


def is_centring(op: object) -> TypeGuard[Rescale]:
    """Checks whether an op only subtracts the zero point, into 32 bits."""
    return isinstance(op, Rescale) and op.widens and op.axis is None and op.multipliers[0] == 2 ** op.shifts[0]


class Table(Conversion):
    """Computes any function of an 8-bit value as `entries[x - least]`, where `least` is the lowest value of its
    type."""

    name = "nn.table"
    entries: Payload

    def check(self) -> None:
        x, entries = tensor(self.x), self.entries.array
        require(x.dtype.kind in "iu" and x.dtype.itemsize == 1, "its operand is 8 bits wide")
        require(
            (entries.shape, entries.dtype) == ((256,), self.result.dtype), f"it has 256 {self.result.dtype} entries"
        )

    def evaluate(self, x: Array) -> Any:
        return self.entries.array[x.astype(I64) - np.iinfo(x.dtype).min]


class FixedSoftmax(NnOp):
    """Computes LiteRT's softmax of 8-bit values along the last axis.

    The result spans its type, from 0 to just under 1. `powers[d]` is the exponential, in Q0.31, of a value `d` steps
    below the largest of its row.
    """

    name = "nn.fixed_softmax"
    x: Value
    result: Tensor
    powers: Payload

    def infer(self) -> Tensors:
        return (self.result.with_shape(tensor(self.x).shape),)

    def check(self) -> None:
        x, powers = tensor(self.x), self.powers.array
        require(x.rank and x.dtype.kind in "iu" and x.dtype.itemsize == 1, "its operand is a row of 8-bit values")
        require(self.result.dtype.kind in "iu" and self.result.dtype.itemsize <= 2, "its result has 8 or 16 bits")
        require((powers.shape, powers.dtype) == ((256,), I32), "it has 256 int32 powers")
        require(powers[0] == fixed_point.ONE and powers.min() >= 0, "its powers fall from 1 to 0")

    def evaluate(self, x: Array) -> Array:
        limits = np.iinfo(self.result.dtype)
        powers = self.powers.array[x.max(-1, keepdims=True, initial=np.iinfo(x.dtype).min) - x.astype(I64)].astype(I64)
        total = fixed_point.shift_up(powers, 12).sum(-1, keepdims=True)
        width = np.frexp(total)[1].astype(I64)
        share = fixed_point.multiply(powers, fixed_point.reciprocal((total << 62 - width) >> 31))
        return saturate(fixed_point.shift_up(share, width + 11 - limits.bits) + limits.min, self.result.dtype)
