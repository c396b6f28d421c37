"""Defines the ops on a packed weight matrix, which is block-quantized to 4 or 8 bits, or in half precision.

The matrix is [rows, depth]: a row belongs to one output of a product, or to one token of an embedding. Each row is cut
into blocks of equal length, and element `k` of row `r` is `scales[r, b] * (code - zeros[r, b])`, where `b` is the
block of `k`. The operands that hold it are:

    codes   u8[rows, depth * bits / 8]     row by row; at 4 bits, an even `k` is in the low half of its byte
    scales  f16 or f32[rows, blocks]       a block's length is a multiple of 16
    zeros   u8 or f32[rows, blocks]        if left out, each is 2 ** (bits - 1)

At 16 or 32 bits, the one operand is the matrix itself, in floats.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from intarsia.dialects.base import Tensors, Value, Values, require, tensor, tensors_of
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn.builder import Builder
from intarsia.dialects.nn.core import NnOp, constant_of
from intarsia.dialects.nn.elementwise import wrap_indices
from intarsia.dialects.types import F16, F32, U8, Array, Tensor

Bits: TypeAlias = Literal[4, 8, 16, 32]
BLOCK_MULTIPLE = 16
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class PackedMatrix:
    """The arrays that hold a packed matrix."""

    bits: Bits
    codes: Array
    scales: Array | None = None
    zeros: Array | None = None

    @staticmethod
    def of_codes(bits: Bits, codes: Array, scales: Array, zeros: Array | None = None) -> PackedMatrix:
        """Packs unsigned codes [rows, depth], and stores the scales and zeros in the least room that is exact."""
        codes = codes.astype(U8, copy=False)
        return PackedMatrix.of_bytes(bits, codes[:, ::2] | codes[:, 1::2] << 4 if bits == 4 else codes, scales, zeros)

    @staticmethod
    def of_bytes(bits: Bits, codes: Array, scales: Array, zeros: Array | None = None) -> PackedMatrix:
        """Does what `of_codes` does, for codes that are already packed into bytes."""
        with np.errstate(all="ignore"):
            scales = scales.astype(F16 if np.array_equal(scales.astype(F16), scales) else F32, copy=False)
            if zeros is None or (zeros == 2 ** (bits - 1)).all():
                return PackedMatrix(bits, codes, scales)
            return PackedMatrix(bits, codes, scales, zeros.astype(U8 if (zeros.astype(U8) == zeros).all() else F32))

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(array for array in (self.codes, self.scales, self.zeros) if array is not None)

    def unpack(self, rows: Array | slice = slice(None)) -> Array:
        """Returns the given rows in float32."""
        codes = self.codes[rows]
        if self.scales is None:
            return codes.astype(F32)
        if self.bits == 4:
            codes = np.stack([codes & 15, codes >> 4], -1)
        scales = self.scales[rows].astype(F32)[..., None]
        zeros = 2 ** (self.bits - 1) if self.zeros is None else self.zeros[rows].astype(F32)[..., None]
        depth = self.codes.shape[1] * 8 // self.bits
        blocks = codes.reshape(*scales.shape[:-1], depth // self.scales.shape[1]).astype(F32)
        return np.asarray((blocks - zeros) * scales).reshape(*scales.shape[:-2], depth)


class Packed(NnOp):
    """An op whose operands after the first hold a packed matrix. They are constants."""

    x: Value
    weights: Values
    bits: Bits = 4

    @property
    def rows(self) -> int:
        return tensor(self.weights[0]).static_shape[0]

    @property
    def depth(self) -> int:
        codes = tensor(self.weights[0])
        return codes.static_shape[1] * 8 * codes.dtype.itemsize // self.bits

    @property
    def block(self) -> int:
        """How many elements share a scale."""
        return self.depth // tensor(self.weights[1]).static_shape[1] if self.bits <= 8 else self.depth

    @property
    def matrix(self) -> PackedMatrix:
        arrays = [array for value in self.weights if (array := constant_of(value)) is not None]
        require(len(arrays) == len(self.weights), f"the weights of {self.name} must be constants")
        return PackedMatrix(self.bits, *arrays)

    def check_weights(self) -> None:
        parts = tensors_of(self.weights)
        require(parts and all(part.rank == 2 and part.is_static and part.size for part in parts), "it needs a matrix")
        if self.bits > 8:
            require([part.dtype for part in parts] == [np.dtype(f"float{self.bits}")], "its matrix is of floats")
            return
        require(len(parts) in (2, 3), "its weights are codes, scales and perhaps zeros")
        codes, scales, *zeros = parts
        require(codes.dtype == U8 and scales.dtype in (F16, F32), "its codes are bytes, and its scales are floats")
        whole = self.depth % (scales.static_shape[1] * BLOCK_MULTIPLE) == 0 and scales.shape[0] == self.rows
        require(whole, f"{scales} does not cut the rows of {codes} into blocks of a multiple of {BLOCK_MULTIPLE}")
        require(all(z.shape == scales.shape and z.dtype in (U8, F32) for z in zeros), "it has a zero for each scale")


class PackedMatMul(Packed):
    """Multiplies floats [..., k] by the transpose of a packed matrix [n, depth], whose columns past `k` are padding."""

    name = "nn.packed_matmul"
    may_round: bool = False
    """Whether a backend may round `x` to 8 bits with a scale for every 32 elements, or both sides to bfloat16."""

    def infer(self) -> Tensors:
        self.check_weights()
        x = tensor(self.x)
        fits = x.dtype == F32 and x.rank > 0 and isinstance(x.shape[-1], int) and 0 < x.shape[-1] <= self.depth
        require(fits, f"{x} cannot be multiplied by rows of {self.depth} floats")
        return (x.with_shape((*x.shape[:-1], self.rows)),)

    @property
    def macs(self) -> Dim:
        return self.tensor.size * tensor(self.x).shape[-1]

    def evaluate(self, x: Array, *weights: Array) -> Any:
        matrix = PackedMatrix(self.bits, *weights)
        parts = (matrix.unpack(slice(start, start + _ROWS_AT_ONCE)) for start in range(0, self.rows, _ROWS_AT_ONCE))
        return np.concatenate([x @ part[:, : x.shape[-1]].T for part in parts], -1)


class PackedGather(Packed):
    """Gathers the rows `x` of a packed matrix, in float32. The indices are checked as in `nn.gather`."""

    name = "nn.packed_gather"

    def infer(self) -> Tensors:
        self.check_weights()
        require(tensor(self.x).dtype.kind in "iu", "indices are integers")
        return (Tensor((*tensor(self.x).shape, self.depth), F32),)

    def evaluate(self, x: Array, *weights: Array) -> Any:
        return PackedMatrix(self.bits, *weights).unpack(wrap_indices(self, x, self.rows))


def packed_product(b: Builder, x: Value, weights: Values, bits: Bits, bias: Value | None, may_round: bool) -> Value:
    """Builds a packed product in place of `Builder.matmul`. It takes floats of any width, and computes in float32."""
    y = b.emit(PackedMatMul(b.cast(x, F32), weights, bits, may_round))
    return b.cast(y if bias is None else b.add(y, b.cast(bias, F32)), tensor(x).dtype)
