"""Random numbers, from the SplitMix64 generator written in `nn`'s integer ops.

An element's bits are a hash of its index and of a key. The key follows from the seed, the node, and a counter in the
model's state. So each run draws new numbers, `session.reset()` replays them, and every backend draws the same ones.
"""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Builder, Operand
from intarsia.dialects.syntax import TensorType
from intarsia.dialects.types import F32, I32, I64, U64, DType, Tensor
from intarsia.importers.common.arithmetic import affine

_INCREMENT = 0x9E3779B97F4A7C15
_COUNTER = Tensor((), U64)


class PendingKey(nn.NnOp):
    """Stands for the key of one draw, until `seed_draws` has given the graph its counter."""

    name = "import.pending_key"
    result: Tensor
    own_seed: str


def _mixed(b: Builder, z: Value) -> Value:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = affine(b, b.apply(nn.Xor, z, b.apply(nn.ShiftRight, z, shift)), factor)
    return z


def _bits(b: Builder, shape: Shape, seed: object) -> Value:
    (key,) = b.insert(PendingKey(_COUNTER, "" if seed is None else str(seed)))
    return b.reshape(_mixed(b, b.add(b.mul(b.cast(b.iota(dims.product(shape)), U64), _INCREMENT), key)), shape)


def _fraction(b: Builder, bits: Value, dtype: DType) -> Value:
    """Makes a float in [0, 1) of as many leading bits as `dtype` holds exactly."""
    digits = np.finfo(dtype).nmant + 1
    whole = b.cast(b.apply(nn.ShiftRight, bits, 64 - digits), I32 if digits < 32 else I64)
    return b.mul(b.cast(whole, dtype), 2.0**-digits)


def uniform(b: Builder, shape: Shape, dtype: DType, low: float = 0, high: float = 1, seed: object = None) -> Value:
    return affine(b, _fraction(b, _bits(b, shape, seed), dtype), high - low, low)


def normal(b: Builder, shape: Shape, dtype: DType, mean: Operand = 0, scale: Operand = 1, seed: object = None) -> Value:
    """Applies the Box-Muller transform to the two halves of each element's bits."""
    bits = _bits(b, shape, seed)
    first, second = (_fraction(b, half, F32) for half in (bits, b.apply(nn.ShiftLeft, bits, 32)))
    radius = b.apply(nn.Sqrt, b.mul(b.apply(nn.Log, b.sub(1, first)), -2))
    return affine(b, b.cast(b.mul(radius, b.apply(nn.Cos, b.mul(second, 2 * math.pi))), dtype), scale, mean)


def exponential(b: Builder, shape: Shape, seed: object = None) -> Value:
    """Draws exponential float32 numbers with mean 1. None of them is 0, so they are safe as divisors."""
    return b.mul(b.apply(nn.Log, b.clamp(uniform(b, shape, F32, seed=seed), 2.0**-25)), -1)


def integers(b: Builder, shape: Shape, low: Dim, high: Dim) -> Value:
    natural = b.cast(b.apply(nn.ShiftRight, _bits(b, shape, None), 1), I64)
    return affine(b, b.apply(nn.Rem, natural, high - low), None, low)


def bernoulli(b: Builder, shape: Shape, chance: Operand, seed: object = None) -> Value:
    return b.less(uniform(b, shape, F32, seed=seed), b.cast(chance, F32) if isinstance(chance, Value) else chance)


def categorical(b: Builder, weights: Value, count: Dim, seed: object = None) -> Value:
    """Draws `count` indices along the last axis, with replacement and in proportion to `weights`."""
    *rows, classes = tensor(weights).shape
    totals = b.unsqueeze(b.emit(nn.Accumulate(b.cast(weights, F32), "sum", len(rows))), -2)
    drawn = b.mul(b.sub(1, uniform(b, (*rows, count, 1), F32, seed=seed)), b.slice(totals, -1, classes - 1, 1))
    return b.cast(b.reduce(b.cast(b.less(totals, drawn), I32), "sum", [-1], keep=False), I64)


def seed_draws(graph: nn.Graph, seed: int) -> None:
    """Gives a graph that draws random numbers one more state, which counts its runs, and each draw its key."""
    if _draws(graph):
        _count(graph.block, seed, itertools.count())
        graph.states += 1


def _draws(op: Operation) -> bool:
    return any(isinstance(inner, PendingKey) for inner in op.walk())


def _count(block: Block, seed: int, sites: Iterator[int]) -> None:
    """Makes a graph or a loop's body take a counter as its last argument, and yield the next."""
    counter, end = block.insert_arg(TensorType(_COUNTER), len(block.args)), ops(block)[-1]
    _give_keys(block, counter, seed, sites)
    end.operands = [*end.operands, Builder.before(end).add(counter, _INCREMENT)]


def _give_keys(block: Block, counter: Value, seed: int, sites: Iterator[int]) -> None:
    def key(op: Op, chosen: object) -> Value:
        salt = int.from_bytes(hashlib.sha256(f"{chosen} {next(sites)}".encode()).digest()[:8])
        b = Builder.before(op)
        return _mixed(b, b.apply(nn.Xor, counter, salt))

    for op in filter(_draws, ops(block)):
        if isinstance(op, PendingKey):
            results: Sequence[Value] = (key(op, op.own_seed or seed),)
        elif isinstance(op, nn.Loop):
            _count(op.body.block, seed, sites)
            loop = nn.Loop(op.condition, (*op.carried, key(op, seed)), op.detach_region(0))
            results = Builder.before(op).insert(loop)[:-1]
        else:
            for region in op.regions:
                _give_keys(region.block, counter, seed, sites)
            continue
        for old, new in zip(op.results, results):
            old.replace_all_uses_with(new)
        block.erase_op(op)
