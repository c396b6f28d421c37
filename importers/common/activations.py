"""Activation functions. Parameters have ONNX's names and defaults."""

from __future__ import annotations

from typing import Literal

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.dialects.nn import Builder, Operand
from intarsia.importers.common.arithmetic import affine, expm1, log1p, negate
from intarsia.importers.rules import in_single_precision


def relu(b: Builder, x: Value) -> Value:
    return b.clamp(x, 0)


def sigmoid(b: Builder, x: Value) -> Value:
    return b.apply(nn.Sigmoid, x)


def tanh(b: Builder, x: Value) -> Value:
    return b.apply(nn.Tanh, x)


def gelu(b: Builder, x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    return b.emit(nn.Gelu(x, "tanh" if approximate == "tanh" else "erf"))


def leaky_relu(b: Builder, x: Value, alpha: Operand = 0.01) -> Value:
    """Computes a leaky ReLU, or a PReLU if `alpha` is a tensor."""
    return b.select(b.less(x, 0), b.mul(x, alpha), x)


def thresholded_relu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.select(b.less(alpha, x), x, 0)


@in_single_precision
def hard_sigmoid(b: Builder, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return b.clamp(affine(b, x, alpha, beta), 0, 1)


@in_single_precision
def hard_swish(b: Builder, x: Value) -> Value:
    return b.mul(x, hard_sigmoid(b, x, 1 / 6))


@in_single_precision
def swish(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.mul(x, sigmoid(b, affine(b, x, alpha)))


@in_single_precision
def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.select(b.less(x, 0), affine(b, expm1(b, x), alpha), x)


@in_single_precision
def selu(b: Builder, x: Value, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return b.mul(elu(b, x, alpha), gamma)


@in_single_precision
def celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.select(b.less(x, 0), affine(b, expm1(b, b.div(x, alpha)), alpha), x)


@in_single_precision
def softplus(b: Builder, x: Value) -> Value:
    return b.add(relu(b, x), log1p(b, b.apply(nn.Exp, negate(b, b.apply(nn.Abs, x)))))


@in_single_precision
def softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.apply(nn.Abs, x), 1))


@in_single_precision
def mish(b: Builder, x: Value) -> Value:
    return b.mul(x, tanh(b, softplus(b, x)))


def softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    return b.emit(nn.Softmax(x, b.axis(x, axis)))


@in_single_precision
def log_softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    shifted = b.sub(x, b.reduce(x, "max", [axis]))
    return b.sub(shifted, b.apply(nn.Log, b.reduce(b.apply(nn.Exp, shifted), "sum", [axis])))
