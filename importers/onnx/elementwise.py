"""Elementwise functions"""

from __future__ import annotations

from typing import Any, Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, F64
from intarsia.importers.common import activations, arithmetic, ratios
from intarsia.importers.onnx import files
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rule, Rules, in_single_precision


def _primitive(kind: type[nn.Arithmetic]) -> Rule:
    def rule(b: Node, *operands: Value) -> Value:
        return b.apply(kind, *operands)

    return rule


def _variadic(kind: type[nn.Binary]) -> Rule:
    def rule(b: Node, *operands: Value) -> Value:
        return arithmetic.fold_over(b, kind, *operands)

    return rule


_SAME_NAME = (
    *(nn.Abs, nn.Neg, nn.Floor, nn.Round, nn.Sqrt, nn.Exp, nn.Log, nn.Sin, nn.Cos, nn.Atan, nn.Tanh, nn.Erf),
    *(nn.Sigmoid, nn.Add, nn.Sub, nn.Mul, nn.Div, nn.Equal, nn.Less, nn.Not, nn.And, nn.Or, nn.Xor),
)

RULES = Rules(
    {kind.__name__: _primitive(kind) for kind in _SAME_NAME}
    | {f"Bitwise{kind.__name__}": _primitive(kind) for kind in (nn.Not, nn.And, nn.Or, nn.Xor)},
    LessOrEqual=_primitive(nn.LessEqual),
    Max=_variadic(nn.Max),
    Min=_variadic(nn.Min),
    Sum=_variadic(nn.Add),
    Where=Node.select,
    Greater=arithmetic.greater,
    GreaterOrEqual=arithmetic.greater_equal,
    Ceil=arithmetic.ceil,
    Sign=arithmetic.sign,
    Reciprocal=arithmetic.reciprocal,
    IsNaN=arithmetic.is_nan,
    IsInf=arithmetic.is_inf,
    Log1p=arithmetic.log1p,
    Expm1=arithmetic.expm1,
    Tan=arithmetic.tan,
    Asin=arithmetic.asin,
    Acos=arithmetic.acos,
    Sinh=arithmetic.sinh,
    Cosh=arithmetic.cosh,
    Asinh=arithmetic.asinh,
    Acosh=arithmetic.acosh,
    Atanh=arithmetic.atanh,
    Relu=activations.relu,
    LeakyRelu=activations.leaky_relu,
    PRelu=activations.leaky_relu,
    ThresholdedRelu=activations.thresholded_relu,
    Gelu=activations.gelu,
    HardSigmoid=activations.hard_sigmoid,
    HardSwish=activations.hard_swish,
    Swish=activations.swish,
    Elu=activations.elu,
    Selu=activations.selu,
    Celu=activations.celu,
    Softplus=activations.softplus,
    Softsign=activations.softsign,
    Mish=activations.mish,
)


@RULES("Shrink")
def shrink(b: Node, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    wide = x if tensor(x).dtype.kind == "f" else b.cast(x, F64)
    above = b.select(b.less(lambd, wide), b.sub(wide, bias), 0)
    return b.cast(b.select(b.less(wide, -lambd), b.add(wide, bias), above), tensor(x).dtype)


@RULES("Mean")
@in_single_precision
def mean(b: Node, *operands: Value) -> Value:
    return b.div(arithmetic.fold_over(b, nn.Add, *operands), len(operands))


@RULES("Clip")
def clip(b: Node, x: Value, min: nn.Operand | None = None, max: nn.Operand | None = None) -> Value:
    return arithmetic.clip(b, x, min, max)


@RULES("Pow")
def power(b: Node, x: Value, exponent: Value) -> Value:
    dtype, other = tensor(x).dtype, tensor(exponent).dtype
    common = dtype if dtype == other or "f" not in other.kind else F64 if dtype.kind != "f" else max(dtype, F32)
    return b.cast(b.apply(nn.Pow, b.cast(x, common), b.cast(exponent, common)), dtype)


@RULES("Mod")
def mod(b: Node, x: Value, y: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return b.apply(nn.Rem, x, y) if fmod else arithmetic.floor_mod(b, x, y)


@RULES("BitShift")
def bit_shift(b: Node, x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return b.apply(nn.ShiftLeft if direction == "LEFT" else nn.ShiftRight, x, count)


@RULES("Cast")
def cast(b: Node, x: Value, *, to: int, saturate: Any = None, round_mode: Any = None) -> Value:
    """Casts `x`. `saturate` and `round_mode` are ignored, since they concern only 8-bit floats."""
    return ratios.cast(b, x, files.dtype_of(to))


@RULES("CastLike")
def cast_like(b: Node, x: Value, like: Value, *, saturate: Any = None, round_mode: Any = None) -> Value:
    return b.cast(x, tensor(like).dtype)


@RULES("BitCast")
def bit_cast(b: Node, x: Value, *, to: int) -> Value:
    source, target = tensor(x).dtype, files.dtype_of(to)
    require(source.itemsize == target.itemsize, f"{source} and {target} differ in width")
    if (fixed := nn.constant_of(x)) is not None:
        return b.constant(fixed.view(target))
    if source == target or "f" not in (source.kind, target.kind):
        return b.cast(x, target)
    if source.itemsize == 2:  # Kernels widen a float16 as they load it, which changes a signalling NaN.
        raise Unsupported("it reinterprets the bits of 16-bit floats")
    return b.emit(nn.Reinterpret(x, tensor(x).with_dtype(target)))
