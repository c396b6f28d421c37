"""Elementwise functions"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Literal

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import Builder, Operand
from intarsia.dialects.types import BOOL, F16, F32, I64, DType
from intarsia.importers.common import activations, arithmetic, indexing, movement
from intarsia.importers.rules import Rule, Rules
from intarsia.importers.torch.node import Node

Unary = Callable[[Builder, Value], Value]
Binary = Callable[[Builder, Value, Value], Value]


def _primitive(kind: type[nn.Arithmetic], on_booleans: type[nn.Binary] | None = None) -> Callable[..., Value]:
    return lambda b, *xs: b.apply(on_booleans if on_booleans and tensor(xs[0]).dtype == BOOL else kind, *xs)


def _rounding(function: Unary) -> Unary:
    return lambda b, x: function(b, x) if tensor(x).dtype.kind == "f" else x


def _working(dtype: DType) -> DType:
    """Returns the type to compute in. PyTorch does float16 arithmetic in float32, scalars included."""
    return F32 if dtype == F16 else dtype


def _unary(function: Unary) -> Rule:
    def rule(b: Node, x: Value) -> Value:
        return function(b, b.typed(x))

    return rule


def _binary(function: Binary) -> Rule:
    def rule(b: Node, x: Operand, other: Operand) -> Value:
        return function(b, b.typed(x, _working(b.dtype)), b.typed(other, _working(b.dtype)))

    return rule


def promoted(*operands: Operand) -> DType:
    """Returns the type that PyTorch promotes the operands to.

    The highest kind wins. Within it, tensors with axes count first, then those without, and Python numbers last.
    """

    def rank(operand: Operand) -> tuple[int, int, DType]:
        if isinstance(operand, Value):
            dtype, weight = tensor(operand).dtype, 2 if tensor(operand).rank else 1
        else:
            dtype, weight = BOOL if isinstance(operand, bool) else F32 if isinstance(operand, float) else I64, 0
        return "bif".index(dtype.kind.replace("u", "i")), weight, dtype

    ranks = list(map(rank, operands))
    best = max(each[:2] for each in ranks)
    return reduce(np.promote_types, (each[2] for each in ranks if each[:2] == best))


def _comparison(function: Binary) -> Rule:
    def rule(b: Node, x: Value, other: Operand) -> Value:
        dtype = promoted(x, other)
        return function(b, b.typed(x, dtype), b.typed(other, dtype))

    return rule


_PRIMITIVES = (nn.Abs, nn.Neg, nn.Sqrt, nn.Exp, nn.Log, nn.Sin, nn.Cos, nn.Atan, nn.Tanh, nn.Erf, nn.Sigmoid)
_NAMESAKES: tuple[Unary, ...] = (
    *(arithmetic.square, arithmetic.reciprocal, arithmetic.rsqrt, arithmetic.sign, arithmetic.log1p, arithmetic.expm1),
    *(arithmetic.tan, arithmetic.asin, arithmetic.acos, arithmetic.sinh, arithmetic.cosh),
    *(arithmetic.asinh, arithmetic.acosh, arithmetic.atanh, activations.relu, activations.selu, activations.mish),
)
_UNARY: Mapping[str, Unary] = {
    **{kind.__name__.lower(): _primitive(kind) for kind in _PRIMITIVES},
    **{function.__name__: function for function in _NAMESAKES},
    **dict.fromkeys(("logical_not", "bitwise_not"), _primitive(nn.Not)),
    "floor": _rounding(_primitive(nn.Floor)),
    "round": _rounding(_primitive(nn.Round)),
    "ceil": _rounding(arithmetic.ceil),
    "trunc": _rounding(arithmetic.trunc),
    "log2": lambda b, x: b.mul(b.apply(nn.Log, x), 1 / math.log(2)),
    "log10": lambda b, x: b.mul(b.apply(nn.Log, x), 1 / math.log(10)),
    "exp2": lambda b, x: b.apply(nn.Pow, 2, x),
    "relu6": lambda b, x: b.clamp(x, 0, 6),
    "silu": activations.swish,
    "hardswish": activations.hard_swish,
    "hardsigmoid": lambda b, x: activations.hard_sigmoid(b, x, 1 / 6),
    "log_sigmoid": lambda b, x: b.apply(nn.Neg, activations.softplus(b, b.apply(nn.Neg, x))),
}
_BINARY: Mapping[str, Binary] = {
    **dict.fromkeys(("mul", "multiply"), _primitive(nn.Mul, nn.And)),
    **dict.fromkeys(("maximum", "max.other"), _primitive(nn.Max, nn.Or)),
    **dict.fromkeys(("minimum", "min.other"), _primitive(nn.Min, nn.And)),
    **{
        spelling.format(kind.__name__.lower()): _primitive(kind)
        for kind in (nn.And, nn.Or, nn.Xor)
        for spelling in ("logical_{}", "bitwise_{}", "__{}__")
    },
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), _primitive(nn.ShiftLeft)),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), _primitive(nn.ShiftRight)),
    "fmod": _primitive(nn.Rem),
    "remainder": arithmetic.floor_mod,
    "floor_divide": arithmetic.floor_div,
    "atan2": arithmetic.atan2,
}
COMPARISONS: Mapping[str, Binary] = {
    "eq": Builder.equal,
    "ne": arithmetic.not_equal,
    "lt": Builder.less,
    "le": _primitive(nn.LessEqual),
    "gt": arithmetic.greater,
    "ge": arithmetic.greater_equal,
}

RULES = Rules(
    {name: _unary(function) for name, function in _UNARY.items()}
    | {name: _binary(function) for name, function in _BINARY.items()}
    | {name: _comparison(function) for name, function in COMPARISONS.items()},
    isnan=arithmetic.is_nan,
    isinf=arithmetic.is_inf,
    gelu=activations.gelu,
    celu=activations.celu,
)


def _pair(b: Node, x: Operand, other: Operand, alpha: Operand = 1) -> tuple[Value, Value]:
    dtype = _working(b.dtype)
    return b.typed(x, dtype), arithmetic.affine(b, b.typed(other, dtype), alpha)


@RULES("add")
def add(b: Node, x: Value, other: Operand, alpha: Operand = 1) -> Value:
    return b.apply(nn.Or if b.dtype == BOOL else nn.Add, *_pair(b, x, other, alpha))


@RULES("sub")
def sub(b: Node, x: Value, other: Operand, alpha: Operand = 1) -> Value:
    return b.sub(*_pair(b, x, other, alpha))


@RULES("rsub")
def rsub(b: Node, x: Value, other: Operand, alpha: Operand = 1) -> Value:
    return b.sub(*_pair(b, other, x, alpha))


@RULES("div", "true_divide")
def div(b: Node, x: Value, other: Operand, rounding_mode: Literal["floor", "trunc"] | None = None) -> Value:
    if rounding_mode == "floor":
        return arithmetic.floor_div(b, *_pair(b, x, other))
    quotient = b.div(*_pair(b, x, other))
    return _UNARY["trunc"](b, quotient) if rounding_mode else quotient


@RULES("pow")
def power(b: Node, x: Operand, exponent: Operand) -> Value:
    return b.apply(nn.Pow, *_pair(b, x, exponent))


@RULES("addcmul")
def addcmul(b: Node, x: Value, tensor1: Value, tensor2: Value, value: float = 1) -> Value:
    return add(b, x, b.mul(*_pair(b, tensor1, tensor2)), value)


@RULES("lerp")
def lerp(b: Node, x: Value, end: Value, weight: Operand) -> Value:
    return b.add(x, b.mul(b.sub(end, x), b.typed(weight)))


@RULES("where")
def where(b: Node, condition: Value, self: Operand, other: Operand) -> Value:
    return b.select(b.cast(condition, BOOL), b.typed(self), b.typed(other))


@RULES("masked_fill")
def masked_fill(b: Node, x: Value, mask: Value, value: Operand) -> Value:
    return where(b, mask, value, x)


@RULES("clamp", "clip", "clamp_min", "clamp_max")
def clamp(b: Node, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    return arithmetic.clip(b, b.typed(x), *(None if bound is None else b.typed(bound) for bound in (min, max)))


@RULES("hardtanh")
def hardtanh(b: Node, x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return b.clamp(x, min_val, max_val)


@RULES("threshold")
def threshold(b: Node, x: Value, threshold: float, value: float) -> Value:
    return b.select(b.apply(nn.LessEqual, x, threshold), value, x)


@RULES("leaky_relu")
def leaky_relu(b: Node, x: Value, negative_slope: float = 0.01) -> Value:
    return activations.leaky_relu(b, x, negative_slope)


@RULES("prelu")
def prelu(b: Node, x: Value, weight: Value) -> Value:
    rank = tensor(x).rank
    return activations.leaky_relu(b, x, indexing.along(b, weight, 1, rank) if rank else b.reshape(weight, ()))


@RULES("elu")
def elu(b: Node, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    below = arithmetic.affine(b, arithmetic.expm1(b, arithmetic.affine(b, x, input_scale)), alpha)
    return arithmetic.affine(b, b.select(b.less(x, 0), below, x), scale)


@RULES("softplus")
def softplus(b: Node, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    steep = arithmetic.affine(b, x, beta)
    return b.select(b.less(threshold, steep), x, arithmetic.affine(b, activations.softplus(b, steep), 1 / beta))


@RULES("glu")
def glu(b: Node, x: Value, dim: int = -1) -> Value:
    signal, gate = movement.chunks(b, x, 2, dim)
    return b.mul(signal, activations.sigmoid(b, gate))


@RULES("isfinite")
def isfinite(b: Node, x: Value) -> Value:
    return b.apply(nn.Not, b.apply(nn.Or, arithmetic.is_nan(b, x), arithmetic.is_inf(b, x)))


@RULES("nan_to_num")
def nan_to_num(b: Node, x: Value, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> Value:
    if b.dtype.kind != "f":
        return x
    most = float(np.finfo(b.dtype).max)
    y = b.select(b.equal(x, math.inf), most if posinf is None else posinf, x)
    y = b.select(b.equal(x, -math.inf), -most if neginf is None else neginf, y)
    return b.select(arithmetic.is_nan(b, x), nan, y)
