"""Quantizes a matrix in blocks, from its weights alone."""

from __future__ import annotations

from typing import Literal

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.types import F16, F32, U8, Array

_BLOCKS = {4: (32,), 8: (128, 96, 64, 32)}
"""These are the block sizes for each width. The first that divides a row is used, or else the last. Even in long
blocks, 8-bit weights lose less than rounded activations do, and fewer scales make decoding faster."""
_ELEMENTS_AT_ONCE = 1 << 16
"""The search goes over a piece many times, so a piece should fit the L2 cache."""
_PEAK_CODES = {4: (-8.0, -9.0, -8.6, -8.3, -7.7, -7.4, -7.0), 8: (-128.0,)}
"""The codes that a block's largest weight may map to. One past the range clips it, but gives the rest finer steps."""


def quantize_blocks(matrix: Array, bits: Literal[4, 8]) -> nn.PackedMatrix:
    """Gives each block of a row the scale with the least squared error. Rows are padded with zeros."""
    block = next((size for size in _BLOCKS[bits] if matrix.shape[1] % size == 0), _BLOCKS[bits][-1])
    rows, blocks = len(matrix), -(-matrix.shape[1] // block)
    codes, scales = np.empty((rows, blocks * block * bits // 8), U8), np.empty((rows, blocks), F32)
    stored = F16 if _suits_halves(matrix, bits) else F32
    for start in range(0, rows, step := max(_ELEMENTS_AT_ONCE // (blocks * block), 1)):
        piece = np.pad(matrix[start : start + step].astype(F32), [(0, 0), (0, -matrix.shape[1] % block)])
        # With a block in each column, NumPy's reductions run along whole rows, which is several times faster.
        columns = np.ascontiguousarray(piece.reshape(-1, block).T)
        chosen = _best_scales(columns, bits).astype(stored).astype(F32)
        whole = (_steps(columns, np.where(chosen == 0, 1, chosen), bits) + 2 ** (bits - 1)).astype(U8)
        whole = whole[::2] | whole[1::2] << 4 if bits == 4 else whole
        codes[start : start + step] = whole.T.reshape(len(piece), -1)
        scales[start : start + step] = chosen.reshape(len(piece), -1)
    return nn.PackedMatrix(bits, codes, scales.astype(stored))


def _steps(columns: Array, scales: Array | float, bits: int) -> Array:
    steps = columns / scales
    return np.asarray(np.clip(np.rint(steps, out=steps), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, out=steps))


def _best_scales(columns: Array, bits: Literal[4, 8]) -> Array:
    low, high = columns.min(0), columns.max(0)
    peaks = np.where(-low > high, low, high)
    if len(_PEAK_CODES[bits]) == 1:
        return np.asarray(peaks / _PEAK_CODES[bits][0])
    shares = columns / np.where(peaks == 0, 1, peaks)
    best, most = np.zeros_like(peaks), np.zeros_like(peaks)
    for code in _PEAK_CODES[bits]:
        # For given codes, least squares gives the scale, and the energy that it explains.
        steps = _steps(shares, 1 / code, bits)
        overlap = np.einsum("kb,kb->b", steps, shares)
        scale = overlap / np.maximum(np.einsum("kb,kb->b", steps, steps), 1)
        best, most = np.where(overlap * scale > most, scale, best), np.maximum(overlap * scale, most)
    return np.asarray(best * peaks)


def _suits_halves(matrix: Array, bits: int) -> bool:
    """Checks whether float16 can hold the scales: none may overflow, and only a few near-zero rows may underflow."""
    steps = np.maximum(matrix.max(1), -matrix.min(1)).astype(F32) / 2 ** (bits - 1)
    return bool(steps.max() < 2**15 and ((steps > 0) & (steps < 2**-17)).mean() <= 0.05)
