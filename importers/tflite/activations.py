"""Functions of one tensor. On 8-bit values, each is a table of what LiteRT's own arithmetic gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np
import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value, new_block, require, tensor
from intarsia.dialects.nn import fixed_point, integer
from intarsia.dialects.nn.quantized import saturate
from intarsia.dialects.types import F32, F64, I16, I64, Array, Tensor
from intarsia.importers.common import activations, arithmetic
from intarsia.importers.tflite import fixed, int16
from intarsia.importers.tflite.node import BOUNDS, Node, Rule, Rules, is_quantized, refuse_quantized

Real: TypeAlias = Callable[[nn.Builder, Value], Value]
WideLayer: TypeAlias = Callable[[nn.Builder, Value, Tensor], Value]


def _op(kind: type[nn.Unary]) -> Real:
    return lambda b, x: b.apply(kind, x)


def _single(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Evaluates `function` in float64 and rounds the result, so that a table is the same on every machine."""
    return lambda x: function(x.astype(F64)).astype(F32)


_exp = _single(np.exp)


def _either(real: Real, quantized: Callable[[Node], Value] | None = None) -> Callable[[Node], Value]:
    def rule(n: Node) -> Value:
        if quantized and is_quantized(n[0]):
            return quantized(n)
        refuse_quantized(n[0])
        return real(n.b, n[0])

    return rule


def _named(kind: type[nn.NnOp], rule: Callable[[Node], Value]) -> Rule:
    """Lets a user's rule about the float op's kind apply to whatever quantized form `rule` builds."""

    def named(n: Node) -> Value:
        before, value = n.b.block.last_op, rule(n)
        for op in takewhile(lambda op: op is not before, reversed(n.b.block.ops)):
            nn.standing_for(op.results[0], kind.name.removeprefix("nn."))
        return value

    return named


def _unary(kind: type[nn.Unary], quantized: Callable[[Node], Value]) -> Rule:
    return _named(kind, _either(_op(kind), quantized))


def _table(function: Callable[[Array], Any], wide: WideLayer | None = None) -> Callable[[Node], Value]:
    """Makes a rule that tabulates `function`. `wide` replaces it for 16 bits, where LiteRT uses another method."""

    def rule(n: Node) -> Value:
        if n.to.dtype != I16:
            return integer.table(n.b, n[0], n.to, function)
        return wide(n.b, n[0], n.to) if wide else int16.table(n.b, n[0], n.to, function)

    return rule


def _ratio(n: Node, gain: float = 1.0) -> float:
    return integer.scale_of(n[0]) * gain / integer.scale_of(n.to)


def _scaled(steps: Array, ratio: float) -> Array:
    multiplier, shift = fixed_point.factors(abs(ratio))
    return fixed_point.scale(steps, multiplier if ratio > 0 else -multiplier, shift)


def _relu(n: Node) -> Value:
    x, bounds = n[0], BOUNDS[n.operator.kind]
    if not is_quantized(x):
        return n.b.clamp(x, *bounds)
    return integer.clamp(n.b, integer.requantize(n.b, x, n.to), *bounds)


def _leaky_relu(n: Node) -> Value:
    slope = n.options(tflite.LeakyReluOptions).Alpha()
    if not is_quantized(n[0]):
        return activations.leaky_relu(n.b, n[0], slope)
    above, below = _ratio(n), _ratio(n, slope)
    return _lookup(n, lambda steps: np.where(steps >= 0, _scaled(steps, above), _scaled(steps, below)))


def _lookup(n: Node, steps: Callable[[Array], Any]) -> Value:
    return (int16.lookup if n.to.dtype == I16 else integer.lookup)(n.b, n[0], n.to, steps)


def _prelu(n: Node) -> Value:
    b, x, slope = n.b, n[0], n[1]
    if not is_quantized(x):
        return activations.leaky_relu(b, x, slope)
    steps = integer.centred(b, x)
    below = integer.rescale(b, b.mul(steps, integer.centred(b, slope)), n.to, _ratio(n, integer.scale_of(slope)))
    return b.select(b.less(steps, 0), below, integer.rescale(b, x, n.to, _ratio(n)))


def _hard_swish(n: Node) -> Value:
    """Tabulates LiteRT's 16-bit fixed-point hard swish: the rescaled value times a gate that rises from -3 to 3."""
    fine = F32.type(integer.scale_of(n[0])) / 128

    def factors(scale: float) -> tuple[int, int]:
        multiplier, shift = map(int, fixed_point.factors(fine / F32.type(scale)))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), 31 - shift

    (gain, exponent), (slope, gate_exponent) = factors(integer.scale_of(n.to)), factors(3 / 32768)
    require(exponent <= 0, "its result's scale is too small")

    def steps(given: Array) -> Array:
        gate = saturate(given << 7 + min(max(gate_exponent - 1, 0), 32), I16).astype(given.dtype)
        gate = fixed_point.shift_up(gate * slope, 15)
        gate = (
            np.clip(2 * gate, -(2**15), 2**15 - 1)
            if gate_exponent > 0
            else fixed_point.shift_away(gate, -gate_exponent)
        )
        product = ((gate + 2**15) >> 1) * fixed_point.shift_up((given << 7) * gain, 15)
        return fixed_point.shift_away(np.sign(product) * (np.abs(product) >> 15), -exponent)

    return integer.lookup(n.b, n[0], n.to, steps)


def _gelu(n: Node) -> Value:
    is_tanh = n.options(tflite.GeluOptions).Approximate()
    if not is_quantized(n[0]):
        return n.b.emit(nn.Gelu(n[0], "tanh" if is_tanh else "erf"))

    def gelu(x: Array) -> Any:
        if is_tanh:
            return 0.5 * x * (1 + _single(np.tanh)((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))
        return 0.5 * x * _single(np.vectorize(math.erfc))((x.astype(F64) * -math.sqrt(0.5)).astype(F32))

    return _table(gelu)(n)


def _rsqrt(n: Node) -> Value:
    highest = np.iinfo(n.to.dtype).max
    if n.to.dtype == I16:
        return int16.table(n.b, n[0], n.to, lambda x: np.where(x > 0, 1 / np.sqrt(x), highest * n.to.scales.item()))
    gain, gain_shift = fixed_point.factors(1 / (integer.scale_of(n[0]) ** 0.5 * integer.scale_of(n.to)))

    def steps(given: Array) -> Array:
        aside = nn.Builder(new_block())
        folded = fixed.inverse_root(aside, aside.constant(np.maximum(given, 1), I64))
        multipliers, shifts = (np.asarray(nn.constant_of(value)) for value in folded)
        roots = fixed_point.scale(1, multipliers, shifts + 11)
        return np.where(given > 0, fixed_point.scale(roots, gain, gain_shift + 20), 2 * highest + 1)

    return integer.lookup(n.b, n[0], n.to, steps)


def _sqrt(n: Node) -> Value:
    """Tabulates the square root, rounding toward zero as LiteRT's kernel does."""
    given, wanted = (F32.type(integer.scale_of(of)) for of in (n[0], n.to))
    return _lookup(n, lambda steps: np.trunc(np.sqrt(np.maximum(steps, 0).astype(F32) * given) / wanted))


def _log(n: Node) -> Value:
    least = (np.iinfo(n.to.dtype).min - n.to.zero) * integer.scale_of(n.to)
    return _table(lambda x: np.where(x > 0, _single(np.log)(x), least))(n)


def _softmax(n: Node) -> Value:
    beta = n.options(tflite.SoftmaxOptions).Beta()
    if is_quantized(n[0]):
        return (int16.softmax if tensor(n[0]).dtype == I16 else integer.softmax)(n.b, n[0], n.to, beta)
    return n.b.emit(nn.Softmax(n[0] if beta == 1 else n.b.mul(n[0], beta), n.b.axis(n[0], -1)))


RULES: Rules = {
    **dict.fromkeys(BOUNDS.keys() - {"NONE"}, _relu),
    "LEAKY_RELU": _leaky_relu,
    "PRELU": _prelu,
    "GELU": _named(nn.Gelu, _gelu),
    "SOFTMAX": _named(nn.Softmax, _softmax),
    "LOG_SOFTMAX": _either(activations.log_softmax, lambda n: fixed.log_softmax(n.b, n[0], n.to)),
    "HARD_SWISH": _either(activations.hard_swish, _hard_swish),
    "ELU": _either(activations.elu, _table(lambda x: np.where(x < 0, _single(np.expm1)(x), x))),
    "LOGISTIC": _unary(nn.Sigmoid, _table(lambda x: 1 / (1 + _exp(-x)), int16.sigmoid)),
    "TANH": _unary(nn.Tanh, _table(_single(np.tanh), int16.tanh)),
    "EXP": _unary(nn.Exp, _table(_exp)),
    "LOG": _unary(nn.Log, _log),
    "ABS": _unary(nn.Abs, lambda n: _lookup(n, lambda steps: _scaled(np.abs(steps), _ratio(n)))),
    "RSQRT": _either(arithmetic.rsqrt, _rsqrt),
    "SQRT": _unary(nn.Sqrt, _sqrt),
    "SQUARE": _either(arithmetic.square),
    "NEG": _either(_op(nn.Neg)),
    "SIN": _either(_op(nn.Sin)),
    "COS": _either(_op(nn.Cos)),
    "FLOOR": _either(_op(nn.Floor)),
    "CEIL": _either(arithmetic.ceil),
    "ROUND": _either(_op(nn.Round)),
    "SIGN": _either(arithmetic.sign),
}
