"""Reads a kernel's body as the layer that a Cortex-M's inner loops compute."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.cpu.products import fits_int8
from intarsia.dialects.cpu.words import WordRescale
from intarsia.dialects.dataflow import users
from intarsia.dialects.nn.quantized import is_centring
from intarsia.dialects.stages import Stage, Stages
from intarsia.dialects.types import F32, I8, I16, I32, I64, Array, DType


@dataclass(frozen=True)
class MicroLayer:
    """A product with constant weights, and as much of what follows it as can be done in registers."""

    op: nn.Conv | nn.MatMul
    x: Value
    """The activations as they are stored, before any widening."""
    weights: Array
    """The weights, with one row for each output channel."""
    bias: Array
    """The bias with the input's zero point folded in, so that the loops multiply activations as they are stored."""
    rest: Stage
    """The remaining work. Its anchor is the last op that the loops compute, and its followers form the epilogue."""
    rescale: WordRescale | None = None
    zero: int = 0
    low: float = -math.inf
    high: float = math.inf

    @staticmethod
    def of(body: Block) -> MicroLayer | None:
        stage, *others = Stages.of(body).stages
        op = stage.anchor
        if others or len(nn.yielded(body)) != 1 or not isinstance(op, nn.Conv | nn.MatMul) or op.tensor.size == 0:
            return None
        x, weights = unwidened(op.x), _weights(op)
        bias = np.zeros((), op.tensor.dtype) if op.bias is None else nn.constant_of(op.bias)
        if x.owner is not body or weights is None or bias is None:
            return None
        if tensor(x).dtype == F32:
            return MicroLayer(op, x, weights, np.broadcast_to(bias, len(weights)), stage)._clamped()
        if tensor(x).dtype not in (I8, I16) or op.tensor.dtype not in (I32, I64) or not fits_int8(weights):
            return None
        folded = bias - zero_of(op) * weights.sum(1, I64)
        layer = MicroLayer(op, x, weights.astype(I8), folded.astype(op.tensor.dtype), stage)
        farthest = abs(zero_of(op)) - np.iinfo(tensor(x).dtype).min
        return layer._rescaled(np.abs(bias.astype(float)) + farthest * np.abs(weights).sum(1, I64))

    @property
    def value(self) -> Value:
        assert self.rest.anchor is not None
        return self.rest.anchor.value

    @property
    def epilogue(self) -> list[Op]:
        """The ops that follow `value`, with those that compute their other operands."""
        needed, done = set(self.rest.stored), self.value.owner
        found: list[Op] = []
        assert self.op.parent is not None
        for op in reversed(ops(self.op.parent)):
            if op is not done and not isinstance(op, nn.Constant) and needed.intersection(op.results):
                found.append(op)
                needed.update(op.operands)
        return found[::-1]

    @property
    def has_wide_sums(self) -> bool:
        """Whether the sums need 64 bits. The loops then write 32-bit partial sums, which the epilogue adds up."""
        return self.op.tensor.dtype == I64

    @property
    def stored(self) -> DType:
        """The element type that the loops write."""
        return I32 if self.has_wide_sums else tensor(self.value).dtype

    @property
    def rounds_away(self) -> bool:
        """Whether negative halves need a correction. After a ReLU they do not, since they are clamped anyway."""
        if self.rescale is None or not self.rescale.rounds_twice:
            return False
        return max(self.low, np.iinfo(self.stored).min) < self.zero

    def for_channels(self, channels: Array) -> MicroLayer:
        rescale = self.rescale and self.rescale.for_channels(channels)
        bias = np.zeros(len(channels), I32) if self.has_wide_sums else self.bias[channels]
        return replace(self, weights=self.weights[channels], bias=bias, rescale=rescale)

    def _next(self) -> Op | None:
        following = self.rest.followers[:1]
        return following[0] if following and list(users(self.value)) == list(following) else None

    def _advanced(self) -> MicroLayer:
        return replace(self, rest=Stage(self.rest.stored, self.rest.followers[0], self.rest.followers[1:]))

    def _rescaled(self, reach: Array) -> MicroLayer:
        op = self._next()
        if not isinstance(op, nn.Rescale) or op.axis not in (None, op.result.rank - 1):
            return self
        if op.result.dtype not in (I8, I16) or (op.result.quant and op.result.quant.axis is not None):
            return self
        is_dead = np.broadcast_to(np.array(op.multipliers) == 0, reach.shape)
        if (rescale := WordRescale.of(op, reach * ~is_dead)) is None:
            return self
        weights, bias = self.weights * ~is_dead[:, None], self.bias * ~is_dead
        return replace(self._advanced(), weights=weights, bias=bias, rescale=rescale, zero=op.result.zero)._clamped()

    def _clamped(self) -> MicroLayer:
        if not isinstance(op := self._next(), nn.Clamp):
            return self
        (low, high), (least, most) = op.bounds, nn.extremes(self.stored)
        return replace(self._advanced(), low=low if low > least else -math.inf, high=high if high < most else math.inf)


def widening(value: Value) -> list[Op]:
    """Returns the ops, in order, that only widen 16-bit activations to the accumulator's type."""
    match op := value.owner:
        case nn.Cast() if tensor(op.x).dtype in (I16, I32) and op.tensor.dtype == I64:
            return [*widening(op.x), op]
        case nn.Rescale() if is_centring(op) and tensor(op.x).dtype == I16:
            return [op]
    return []


def unwidened(value: Value) -> Value:
    return chain[0].operands[0] if (chain := widening(value)) else value


def zero_of(op: nn.Conv | nn.MatMul) -> int:
    """Returns the stored activation that stands for 0 in a product."""
    chain = widening(op.x)
    is_centred = isinstance(chain[0], nn.Rescale) if chain else tensor(op.x).dtype.itemsize == 1
    return tensor(unwidened(op.x)).zero if is_centred else 0


def _weights(op: nn.Conv | nn.MatMul) -> Array | None:
    cast = op.weight.owner
    is_widened = isinstance(cast, nn.Cast) and tensor(cast.x).dtype == I8 and cast.tensor.dtype in (I32, I64)
    weights = nn.constant_of(cast.x if isinstance(cast, nn.Cast) and is_widened else op.weight)
    if weights is None or not weights.size or (isinstance(op, nn.MatMul) and weights.ndim > 2):
        return None
    if tensor(op.weight).dtype.itemsize == 1:
        weights = weights.astype(I16) - tensor(op.weight).zeros.astype(I16)
    return weights.T if isinstance(op, nn.MatMul) else weights.reshape(len(weights), -1)
