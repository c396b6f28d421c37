"""Random numbers"""

from __future__ import annotations

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Operand
from intarsia.dialects.types import F32
from intarsia.importers.common import noise
from intarsia.importers.rules import Rules, shape_of
from intarsia.importers.torch.node import Node

RULES = Rules()


@RULES("rand")
def rand(b: Node, size: Shape, generator: None = None) -> Value:
    return noise.uniform(b, size, b.dtype)


@RULES("rand_like", "uniform")
def uniform(b: Node, x: Value, from_: float = 0.0, to: float = 1.0, generator: None = None) -> Value:
    return noise.uniform(b, shape_of(x), b.dtype, from_, to)


@RULES("randn")
def randn(b: Node, size: Shape, generator: None = None) -> Value:
    return noise.normal(b, size, b.dtype)


@RULES("randn_like", "normal.default", "normal_functional")
def normal_like(b: Node, x: Value, mean: float = 0.0, std: float = 1.0, generator: None = None) -> Value:
    return noise.normal(b, shape_of(x), b.dtype, mean, std)


@RULES("normal")
def normal(b: Node, mean: Operand, std: Operand = 1.0, size: Shape = (), generator: None = None) -> Value:
    mean, std = b.align(b.typed(mean), b.typed(std))
    return noise.normal(b, size or nn.broadcast_shape([shape_of(mean), shape_of(std)]), b.dtype, mean, std)


@RULES("randint.default", "randint.generator")
def randint_below(b: Node, high: Dim, size: Shape, generator: None = None) -> Value:
    return noise.integers(b, size, 0, high)


@RULES("randint")
def randint(b: Node, low: Dim, high: Dim, size: Shape, generator: None = None) -> Value:
    return noise.integers(b, size, low, high)


@RULES("randint_like")
def randint_like(b: Node, x: Value, high: Dim, low: Dim = 0, generator: None = None) -> Value:
    return noise.integers(b, shape_of(x), low, high)


@RULES("randperm")
def randperm(b: Node, n: Dim, generator: None = None) -> Value:
    return b.emit(nn.TopK(noise.integers(b, (n,), 0, 2**62), n))


@RULES("exponential")
def exponential(b: Node, x: Value, lambd: float = 1.0, generator: None = None) -> Value:
    return b.div(noise.exponential(b, shape_of(x)), lambd)


@RULES("bernoulli.default")
def bernoulli_of(b: Node, chances: Value, generator: None = None) -> Value:
    return noise.bernoulli(b, shape_of(chances), chances)


@RULES("bernoulli")
def bernoulli(b: Node, x: Value, p: Operand = 0.5, generator: None = None) -> Value:
    return noise.bernoulli(b, shape_of(x), p)


@RULES("multinomial")
def multinomial(b: Node, weights: Value, num_samples: Dim, replacement: bool = False, generator: None = None) -> Value:
    if replacement or num_samples == 1:
        return noise.categorical(b, weights, num_samples)
    # Each class waits an exponential time at its weight's rate, and the first to arrive are drawn.
    return b.emit(nn.TopK(b.div(b.cast(weights, F32), noise.exponential(b, tensor(weights).shape)), num_samples))
