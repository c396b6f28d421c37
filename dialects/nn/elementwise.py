"""Defines the ops whose every result element comes from the same index of each operand.

Operands have one rank and broadcast along their axes of size 1. Integers wrap around.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn.core import NnOp, broadcast_shape, require_per_tensor, widened
from intarsia.dialects.types import BOOL, F64, I64, Array, Tensor
from intarsia.support.errors import RunError

FLOATS, INTEGERS, NUMBERS, BITS, ALL = "f", "iu", "iuf", "biu", "biuf"


class Elementwise(NnOp):
    @property
    def shape(self) -> Shape:
        return broadcast_shape(tensor(operand).shape for operand in self.operands)


class Arithmetic(Elementwise):
    """A function of operands that have one element type."""

    function: ClassVar[Callable[..., Any]]
    kinds: ClassVar[str] = FLOATS
    takes_quantized: ClassVar[bool] = False
    commutes: ClassVar[bool] = False

    def infer(self) -> Tensors:
        first, *others = map(tensor, self.operands)
        require(first.dtype.kind in self.kinds, lambda: f"it does not take {first.dtype}")
        require(first.quant is None or self.takes_quantized, "it does not take quantized values")
        odd = [other for other in others if (other.dtype, other.quant) != (first.dtype, first.quant)]
        require(not odd, lambda: f"{first} and {odd[0]} differ in type")
        return (first.with_shape(self.shape),)

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        return type(self).function(*map(widened, arrays))


class Unary(Arithmetic):
    x: Value


class Transcendental(Unary):
    transcendental = True


class Binary(Arithmetic):
    x: Value
    y: Value


class Comparison(Binary):
    kinds, takes_quantized = ALL, True

    def infer(self) -> Tensors:
        return (super().infer()[0].with_dtype(BOOL),)


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), F64)


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    if x.dtype.kind != "i":
        return x**y
    return np.where(y >= 0, x ** np.maximum(y, 0), np.where(np.abs(x) == 1, x ** (y & 1), 0))


class Abs(Unary):
    name, function, kinds = "nn.abs", np.abs, NUMBERS


class Neg(Unary):
    name, function, kinds = "nn.neg", np.negative, NUMBERS


class Not(Unary):
    name, function, kinds = "nn.not", np.invert, BITS


class Floor(Unary):
    name, function = "nn.floor", np.floor


class Round(Unary):
    """Rounds to the nearest integer, with ties to even."""

    name, function = "nn.round", np.rint


class Sqrt(Unary):
    name, function = "nn.sqrt", np.sqrt


class Exp(Transcendental):
    name, function = "nn.exp", np.exp


class Log(Transcendental):
    name, function = "nn.log", np.log


class Sin(Transcendental):
    name, function = "nn.sin", np.sin


class Cos(Transcendental):
    name, function = "nn.cos", np.cos


class Atan(Transcendental):
    name, function = "nn.atan", np.arctan


class Tanh(Transcendental):
    name, function = "nn.tanh", np.tanh


class Erf(Transcendental):
    name, function = "nn.erf", erf


class Sigmoid(Transcendental):
    name = "nn.sigmoid"

    def evaluate(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x.astype(F64)))


class Gelu(Transcendental):
    name = "nn.gelu"
    form: Literal["erf", "tanh"] = "erf"

    def evaluate(self, x: Array) -> Any:
        x = x.astype(F64)
        gate = erf(x / math.sqrt(2)) if self.form == "erf" else np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        return 0.5 * x * (1 + gate)


class Clamp(Unary):
    """Computes `min(max(x, low), high)`, and keeps NaN. The bounds of a quantized value are stored integers."""

    name, kinds, takes_quantized = "nn.clamp", NUMBERS, True
    low: float = -math.inf
    high: float = math.inf

    @property
    def bounds(self) -> tuple[float, float]:
        """The bounds `low` and `high`, as values of the element type."""
        dtype = tensor(self.x).dtype
        if dtype.kind == "f":
            return self.low, self.high
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return int(min(max(self.low, least), most)), int(min(max(self.high, least), most))

    def evaluate(self, x: Array) -> Any:
        low, high = self.bounds
        return np.minimum(np.maximum(x, low), high)


class Add(Binary):
    name, function, kinds, commutes = "nn.add", np.add, NUMBERS, True


class Sub(Binary):
    name, function, kinds = "nn.sub", np.subtract, NUMBERS


class Mul(Binary):
    name, function, kinds, commutes = "nn.mul", np.multiply, NUMBERS, True


class Div(Binary):
    """Divides. An integer quotient rounds toward zero, and is 0 if the divisor is 0."""

    name, function, kinds = "nn.div", _divide, NUMBERS


class Rem(Binary):
    """Gives the remainder with the sign of `x`, as in C. An integer remainder is 0 if the divisor is 0."""

    name, function, kinds = "nn.rem", np.fmod, NUMBERS


class Pow(Binary):
    name, function, kinds, transcendental = "nn.pow", _power, NUMBERS, True


class Max(Binary):
    """Gives the larger operand, or NaN if either is NaN."""

    name, function, kinds, takes_quantized, commutes = "nn.max", np.maximum, NUMBERS, True, True


class Min(Binary):
    """Gives the smaller operand, or NaN if either is NaN."""

    name, function, kinds, takes_quantized, commutes = "nn.min", np.minimum, NUMBERS, True, True


class And(Binary):
    name, function, kinds, commutes = "nn.and", np.bitwise_and, BITS, True


class Or(Binary):
    name, function, kinds, commutes = "nn.or", np.bitwise_or, BITS, True


class Xor(Binary):
    name, function, kinds, commutes = "nn.xor", np.bitwise_xor, BITS, True


class ShiftLeft(Binary):
    """A count outside the type's width shifts every bit out."""

    name, function, kinds = "nn.shift_left", np.left_shift, INTEGERS


class ShiftRight(Binary):
    """Shifts right, arithmetically on signed types. A count outside the type's width shifts every bit out."""

    name, function, kinds = "nn.shift_right", np.right_shift, INTEGERS


class Equal(Comparison):
    name, function, commutes = "nn.equal", np.equal, True


class Less(Comparison):
    name, function = "nn.less", np.less


class LessEqual(Comparison):
    name, function = "nn.less_equal", np.less_equal


class Select(Elementwise):
    name = "nn.select"
    condition: Value
    x: Value
    y: Value

    def infer(self) -> Tensors:
        x, y = tensor(self.x), tensor(self.y)
        require(tensor(self.condition).dtype == BOOL, "its condition is boolean")
        require((x.dtype, x.quant) == (y.dtype, y.quant), f"{x} and {y} differ in type")
        require_per_tensor(self.x)
        return (x.with_shape(self.shape),)

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)


class Conversion(Elementwise):
    """Changes the element type to that of `result`."""

    x: Value
    result: Tensor

    def infer(self) -> Tensors:
        return (self.result.with_shape(tensor(self.x).shape),)


class Cast(Conversion):
    """Converts stored values, and ignores scales.

    Floats become integers toward zero, saturating, and NaN becomes 0. Narrower integers keep the low bits.
    """

    name = "nn.cast"

    def evaluate(self, x: Array) -> Any:
        to = self.result.dtype
        if x.dtype.kind != "f" or to.kind not in INTEGERS:
            return x.astype(to)
        least, most = np.iinfo(to).min, np.iinfo(to).max
        x = np.nan_to_num(x.astype(F64))
        return np.where(x >= most, to.type(most), np.where(x <= least, to.type(least), x.astype(to)))


class WrapIndex(Elementwise):
    """Counts a negative index from the end, and fails the run on one outside `size`."""

    name = "nn.wrap_index"
    x: Value
    size: Dim
    fault: str = ""
    """The message of the failed run, if there is more to say than that an index is out of range."""

    def infer(self) -> Tensors:
        require(tensor(self.x).dtype.kind in INTEGERS, "indices are integers")
        return (tensor(self.x).with_dtype(I64),)

    def evaluate(self, x: Array) -> Array:
        assert isinstance(self.size, int)
        return wrap_indices(self, x, self.size)


def wrap_indices(op: NnOp, indices: Array, size: int) -> Array:
    if ((indices < -size) | (indices >= size)).any():
        raise RunError(index_fault(op))
    return np.where(indices < 0, indices.astype(I64) + size, indices.astype(I64))


def index_fault(op: NnOp) -> str:
    if isinstance(op, WrapIndex) and op.fault:
        return op.fault
    return f"An index of node '{op.source or op.kind}' is out of range. Check the model's inputs."
