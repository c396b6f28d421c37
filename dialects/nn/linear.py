"""Defines matrix products.

On 8-bit operands, a product subtracts their zero points and gives plain 32-bit sums, which `nn.rescale` requantizes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn.core import NnOp, broadcast_shape, require_per_tensor, widened
from intarsia.dialects.nn.reduction import softmax
from intarsia.dialects.types import F64, I32, I64, Array, DType, Tensor


def accumulator(x: Value, weight: Value, bias: Value | None, channel_axis: int) -> DType:
    """Returns the type in which `x` times `weight` is summed."""
    a, b = tensor(x), tensor(weight)
    narrow = all(t.dtype.kind in "iu" and t.dtype.itemsize == 1 for t in (a, b))
    require(
        narrow or (a.dtype == b.dtype and a.dtype.kind != "b" and not (a.quant or b.quant)),
        f"{a} and {b} differ in type",
    )
    require_per_tensor(x)
    require(b.quant is None or b.quant.axis in (None, channel_axis), "weights have a scale for each output channel")
    expected = Tensor((b.shape[channel_axis],), I32 if narrow else a.dtype)
    require(bias is None or tensor(bias) == expected, f"its bias is a {expected}")
    return expected.dtype


def factor(value: Value, array: Array) -> Array:
    """Converts an operand for BLAS. 8-bit values become doubles, which hold every sum of their products exactly."""
    of = tensor(value)
    return (array - of.zeros).astype(F64) if of.dtype.itemsize == 1 else widened(array)


def finish(total: Array, bias: Array | None, dtype: DType) -> Array:
    if dtype.kind != "f" and total.dtype.kind == "f":
        total = total.astype(I64)
    return total if bias is None else total + bias


class MatMul(NnOp):
    """Multiplies [..., m, k] by [..., k, n], and adds a bias [n]. `weight` is one matrix, or a batch that
    broadcasts."""

    name = "nn.matmul"
    x: Value
    weight: Value
    bias: Value | None = None

    def infer(self) -> Tensors:
        x, weight = tensor(self.x), tensor(self.weight)
        fits = x.rank >= 2 and weight.rank in (2, x.rank) and x.shape[-1] == weight.shape[-2]
        require(fits, f"{x} cannot be multiplied by {weight}")
        batch = x.shape[:-2] if weight.rank == 2 else broadcast_shape([x.shape[:-2], weight.shape[:-2]])
        dtype = accumulator(self.x, self.weight, self.bias, weight.rank - 1)
        return (Tensor((*batch, x.shape[-2], weight.shape[-1]), dtype),)

    @property
    def macs(self) -> Dim:
        return self.tensor.size * tensor(self.x).shape[-1]

    def evaluate(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        return finish(factor(self.x, x) @ factor(self.weight, weight), bias, self.tensor.dtype)


class Attention(NnOp):
    """Computes `softmax(scale * query @ key.T + mask) @ values`, on [..., s, d], [..., t, d] and [..., t, e]."""

    name = "nn.attention"
    query: Value
    key: Value
    values: Value
    mask: Value | None = None
    scale: float = 1.0

    def infer(self) -> Tensors:
        query, key, values = tensor(self.query), tensor(self.key), tensor(self.values)
        require(
            all(tensor(v).dtype == query.dtype and query.dtype.kind == "f" for v in self.operands), "it takes floats"
        )
        fits = query.rank == key.rank >= 2 and key.shape == (*query.shape[:-2], *values.shape[-2:-1], query.shape[-1])
        require(fits and values.shape[:-1] == key.shape[:-1], f"{query}, {key} and {values} do not fit together")
        scores = (*query.shape[:-1], key.shape[-2])
        require(
            self.mask is None or broadcast_shape([scores, tensor(self.mask).shape]) == scores, "its mask is too large"
        )
        return (query.with_shape((*query.shape[:-1], values.shape[-1])),)

    @property
    def macs(self) -> Dim:
        return (tensor(self.query).size + self.tensor.size) * tensor(self.key).shape[-2]

    def evaluate(self, query: Array, key: Array, values: Array, mask: Array | None = None) -> Any:
        scores = widened(query) @ np.swapaxes(widened(key), -1, -2) * self.scale
        return softmax(scores if mask is None else scores + mask, -1) @ values
