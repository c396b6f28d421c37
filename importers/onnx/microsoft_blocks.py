"""ONNX Runtime's block-quantized weights (`com.microsoft`)"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, U8, Array
from intarsia.importers.common import packed
from intarsia.importers.onnx.node import Node
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Rules

RULES = Rules()

_ROUNDS_TO_BYTES = 4
"""The `accuracy_level` at which ONNX Runtime itself rounds the activations to 8 bits."""


def _fixed(value: Value) -> Array:
    if (array := nn.constant_of(value)) is None:
        raise Unsupported("its weights are not constants")
    return array


def _fields(stored: Array, bits: int) -> Array:
    """Unpacks the bit fields of each byte along the last axis, low bits first."""
    fields = np.stack([stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1)
    return fields.reshape(*stored.shape[:-1], -1)


def _zeros(zeros: Value | None, scales: Array, bits: int) -> Array:
    """Reads the zero points. Those in bytes are packed as the weights are, with each row padded to a whole byte."""
    if zeros is None:
        return np.full(scales.shape, 1 << bits - 1, U8)
    rows = _fixed(zeros).reshape(*scales.shape[:-1], -1)
    return _fields(rows, bits)[..., : scales.shape[-1]] if rows.dtype == U8 else rows


@RULES("com.microsoft.MatMulNBits")
def matmul_n_bits(
    b: Node,
    x: Value,
    weight: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
) -> Value:
    codes, gains = _fields(_fixed(weight).reshape(N, -1), bits)[:, :K], _fixed(scales).reshape(N, -1)
    require(codes.shape[1] == K > 0 and block_size > 0, f"its weights do not have {K} rows")
    middles = _zeros(zeros, gains, bits)
    if groups is not None:  # GPTQ orders the columns by their activations, and names the block of each.
        blocks = _fixed(groups)[:K]
        order = np.argsort(blocks, kind="stable")
        if not np.array_equal(blocks[order], np.arange(K) // block_size):
            gains, middles, block_size = gains[:, blocks], middles[:, blocks], 1
        elif (order != np.arange(K)).any():
            x, codes = b.gather(x, b.constant(order), tensor(x).rank - 1), codes[:, order]
    matrix = packed.dequantized(b, codes, gains, middles, block_size)
    return packed.product(b, x, matrix, bias, may_round=accuracy_level == _ROUNDS_TO_BYTES)


@RULES("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    b: Node,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Literal[2, 4, 8] = 4,
) -> Value:
    codes, gains, middles = _fixed(table), _fixed(scales), None if zeros is None else _fixed(zeros)
    if codes.dtype == U8 and table not in b.scope.model.narrow:
        codes, middles = _fields(codes, bits), _zeros(zeros, gains, bits)
    whole = packed.dequantized(b, codes, gains.astype(F32), middles, block_size, quantize_axis)
    return b.cast(b.gather(whole, indices, b.axis(whole, gather_axis)), gains.dtype)


_BNB_LEVELS = (
    np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel(),
    np.ravel(
        [
            [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0],
            [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1],
        ]
    ),
)
"""The value of each 4-bit code of bitsandbytes, in its formats FP4 and NF4."""


@RULES("com.microsoft.MatMulBnb4")
def matmul_bitsandbytes(
    b: Node,
    x: Value,
    stored: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: Literal[0, 1],
    transB: Literal[1] = 1,
    training_mode: Any = None,
) -> Value:
    """Widens the weights to floats, since their levels are uneven. The high half of each byte comes first."""
    pairs, gains = _fixed(stored), _fixed(scales)
    codes = np.stack([pairs.ravel() >> 4, pairs.ravel() & 15], -1).ravel()[: N * K]
    weight = _BNB_LEVELS[quant_type].astype(F32)[codes] * gains.ravel().repeat(block_size)[: N * K]
    return b.matmul(x, b.constant(weight.reshape(N, K).T, tensor(x).dtype))
