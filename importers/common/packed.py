"""Weights that a model stores block-quantized, and that stay so."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value
from intarsia.dialects.nn.packed import BLOCK_MULTIPLE
from intarsia.dialects.types import F32, I16, I64, Array, Tensor


def dequantized(b: nn.Builder, stored: Array, scales: Array, zeros: Array | None, block: int) -> Value | None:
    """Gives `scales * (stored - zeros)` in float32, for a matrix of 8-bit integers with blocks along its rows.

    It takes 4 bits if its values fit them. It is None if its blocks are too short, or too ragged, to stay packed.
    """
    if stored.ndim != 2 or stored.dtype.itemsize != 1 or not stored.size:
        return None
    depth = stored.shape[1]
    block = depth + -depth % BLOCK_MULTIPLE if block >= depth else block
    blocks = -(-depth // block)
    if block % BLOCK_MULTIPLE or scales.shape != (len(stored), blocks):
        return None
    is_signed = stored.dtype.kind == "i"
    bits: nn.Bits = 4 if stored.min() >= -8 * is_signed and stored.max() < 16 - 8 * is_signed else 8
    offset = 2 ** (bits - 1) * is_signed
    codes = np.pad(stored.astype(I16) + offset, [(0, 0), (0, blocks * block - depth)])
    zeros = np.broadcast_to(np.asarray(0 if zeros is None else zeros, F32) + offset, scales.shape)
    return b.slice(unpacked(b, nn.PackedMatrix.of_codes(bits, codes, scales, zeros)), 1, 0, depth)


def unpacked(b: nn.Builder, matrix: nn.PackedMatrix) -> Value:
    """Every row of the matrix. The `recognize` pass folds this into the products and embeddings that read it."""
    rows = b.insert(nn.Iota(Tensor((len(matrix.codes),), I64)))[0]
    return b.emit(nn.PackedGather(rows, tuple(map(b.constant, matrix.arrays)), matrix.bits))
