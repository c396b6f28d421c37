"""Imports weights that a model stores block-quantized, and keeps them packed."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.nn.packed import BLOCK_MULTIPLE
from intarsia.dialects.types import F32, I16, I64, Array, Tensor


def dequantized(b: nn.Builder, stored: Array, scales: Array, zeros: Array | None, block: int, axis: int = -1) -> Value:
    """Gives `scales * (stored - zeros)` in float32, where each `block` elements along `axis` share a scale and a zero.

    A matrix of bytes whose blocks suit the kernels stays packed, in 4 bits if its values fit them. The `recognize`
    pass then folds its unpacking into the products and embeddings that read it. Anything else is widened here.
    """
    require(stored.ndim > 0 and -stored.ndim <= axis < stored.ndim and block > 0, "its blocks lie along no axis")
    counts = [-(-size // block) if i == axis % stored.ndim else size for i, size in enumerate(stored.shape)]
    for part in (scales, scales if zeros is None else zeros):
        require(part.size == np.prod(counts), f"its blocks need {counts} scales and zeros, and not {list(part.shape)}")
    stored, scales, zeros = (
        np.moveaxis(array, axis, -1)
        for array in (stored, scales.reshape(counts), np.zeros(counts, F32) if zeros is None else zeros.reshape(counts))
    )
    if matrix := _packed(stored, scales, zeros.astype(F32), block):
        rows = b.insert(nn.Iota(Tensor((len(stored),), I64)))[0]
        (padded,) = b.insert(nn.PackedGather(rows, tuple(map(b.constant, matrix.arrays)), matrix.bits))
        return b.move_axis(b.slice(padded, 1, 0, stored.shape[1]), 1, axis % 2)
    blocks = np.arange(stored.shape[-1]) // block
    floats = (stored.astype(F32) - zeros.astype(F32)[..., blocks]) * scales.astype(F32)[..., blocks]
    return b.constant(np.moveaxis(floats, -1, axis))


def _packed(stored: Array, scales: Array, zeros: Array, block: int) -> nn.PackedMatrix | None:
    if stored.ndim != 2 or stored.dtype.itemsize != 1 or stored.dtype.kind not in "iu" or not stored.size:
        return None
    depth, is_signed = stored.shape[1], stored.dtype.kind == "i"
    block = depth + -depth % BLOCK_MULTIPLE if block >= depth else block
    if block % BLOCK_MULTIPLE:
        return None
    bits: nn.Bits = 4 if stored.min() >= -8 * is_signed and stored.max() < 16 - 8 * is_signed else 8
    offset = 2 ** (bits - 1) * is_signed
    codes = np.pad(stored.astype(I16) + offset, [(0, 0), (0, -depth % block)])
    return nn.PackedMatrix.of_codes(bits, codes, scales, zeros + offset)


def product(b: nn.Builder, x: Value, weight: Value, bias: Value | None, may_round: bool) -> Value:
    """Multiplies `x` by the transpose of a `dequantized` matrix.

    `may_round` says that the model lets `x` be rounded.
    """
    rows = weight.owner.x.owner if isinstance(weight.owner, nn.Slice) else weight.owner
    if not isinstance(rows, nn.PackedGather):
        return b.matmul(x, b.cast(b.transpose(weight, (1, 0)), tensor(x).dtype), bias)
    require(tensor(x).shape[-1:] == tensor(weight).shape[1:], f"{tensor(x)} does not fit weights of {tensor(weight)}")
    return nn.packed_product(b, x, rows.weights, rows.bits, bias, may_round)
