"""Describes convolutions and matrix products as one kind of problem, and the instructions that multiply them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F16, F32, I8, I16, I32, I64, U8, U16, Array, DType, Tensor

Multiply: TypeAlias = Literal[
    "f32", "f16", "bf16", "i16", "i16_crossed", "u8_pairs", "u8_quads", "u8_dot", "i8_dot", "i8_pairs", "i8_matrix"
]
"""How a kernel multiplies. Each name has a `MultiplyStep` below, and a `multiply_NAME` in multiply.h.

`i16` works on values less their zero points, and `i16_crossed` trades half of its multiplications for additions.
`u8_pairs` adds two products in 16 bits first, and `u8_quads` four, so weights that could overflow there are split.
The `dot` forms are VNNI's and Arm's dot-product instructions.
`i8_pairs` is for an Arm without them: it adds two products in 16 bits, so no weight may be -128. `i8_matrix` is
Arm's `smmla`. `f16` and `bf16` round float32 operands to 16 bits, and are used only on request.
"""

BF16 = U16
"""NumPy has no bfloat16, so floats that are stored in this type are bfloat16's bits."""
AMX_TILE, AMX_STEPS = (32, 2), 16
"""The rows and vectors that AMX sums at once, and the steps that one of its instructions takes."""
SPLITS_WEIGHTS: tuple[Multiply, ...] = ("u8_pairs", "u8_quads", "u8_dot", "i8_dot")
"""These take any 9-bit weights, since further steps add the few that do not fit."""
LONGEST_HALF_SUM = 128
"""A float16 sum takes at most this many terms, and is then added to a float32 one."""


@dataclass(frozen=True)
class MultiplyStep:
    """One step of the inner loop, which multiplies `depth` consecutive elements of a row by each column's weights."""

    activations: DType
    depth: int
    weight_bytes: int = 4
    """The bytes that one column's packed weights take in a step."""
    sums: DType = I32
    rows: int = 1
    """The rows that one instruction takes. A tile has accumulators for a multiple of this."""
    vectors: int = 1
    """The vectors of columns that one accumulator register holds."""
    in_halves: bool = False
    """Whether a vector's weights are stored as the first half of each column's, and then the second half."""
    sums_shorts: bool = False
    """Whether unsigned bytes' products are added in 16 bits first, so that even 8-bit weights may not fit."""


MULTIPLY_STEPS: Mapping[Multiply, MultiplyStep] = {
    "f32": MultiplyStep(F32, 1, sums=F32),
    "f16": MultiplyStep(F16, 1, weight_bytes=2, sums=F32, vectors=2),
    "bf16": MultiplyStep(BF16, 2, sums=F32),
    "i16": MultiplyStep(I16, 2),
    "i16_crossed": MultiplyStep(I16, 4, weight_bytes=8, in_halves=True),
    "u8_pairs": MultiplyStep(U8, 4, sums_shorts=True),
    "u8_quads": MultiplyStep(U8, 8, weight_bytes=8, in_halves=True, sums_shorts=True),
    "u8_dot": MultiplyStep(U8, 4),
    "i8_dot": MultiplyStep(I8, 4),
    "i8_pairs": MultiplyStep(I8, 4, in_halves=True),
    "i8_matrix": MultiplyStep(I8, 8, weight_bytes=8, rows=2),
}


@dataclass(frozen=True)
class Operands:
    """The format in which a kernel reads activations: as `dtype`, minus `shift`. A real 0 is stored as `fill`."""

    dtype: DType
    shift: int = 0
    fill: int = 0
    per_step: int = field(default=1, compare=False)
    """The elements of a row that one step takes. Kernels that differ only in this can read the same buffer."""

    @staticmethod
    def of(x: Tensor, multiply: Multiply) -> Operands:
        step = MULTIPLY_STEPS[multiply]
        dtype = step.activations
        shift = x.zero if dtype.itemsize > 1 else int(np.iinfo(x.dtype).min - np.iinfo(dtype).min)
        return Operands(dtype, shift, x.zero - shift, step.depth)

    @property
    def step_bytes(self) -> int:
        return self.per_step * self.dtype.itemsize

    def steps(self, elements: Dim) -> Dim:
        return dims.ceil_div(elements, self.per_step)


@dataclass(frozen=True)
class ProductShape:
    """A problem is `batches` products of [rows, depth] by [depth, columns]. A convolution's batches are its groups."""

    batches: Dim
    rows: Dim
    depth: Dim
    columns: Dim


def problem_of(op: nn.Conv | nn.MatMul) -> ProductShape:
    weight, result = tensor(op.weight).shape, op.tensor.shape
    if isinstance(op, nn.Conv):
        return ProductShape(op.groups, dims.product(result[:-1]), dims.product(weight[1:]), weight[0] // op.groups)
    if len(weight) == 2:
        return ProductShape(1, dims.product(result[:-1]), *weight)
    return ProductShape(dims.product(result[:-2]), result[-2], *weight[-2:])


def centred_weights(op: nn.Conv | nn.MatMul) -> Array | None:
    """Returns the weights minus their zero points as [batches, depth, columns], if they can be packed in advance."""
    weights = nn.constant_of(op.weight)
    if weights is None or (isinstance(op, nn.MatMul) and weights.ndim > 2):
        return None
    if weights.dtype.kind != "f":
        weights = weights.astype(I16) - tensor(op.weight).zeros.astype(I16)
    if isinstance(op, nn.MatMul):
        return weights[None]
    return weights.reshape(op.groups, len(weights) // op.groups, -1).swapaxes(1, 2)


def sum_bounds(op: nn.Conv | nn.MatMul) -> tuple[Array, Array] | None:
    """Returns the least and greatest sum of each channel of an integer product, or None if it could overflow."""
    matrix, x = centred_weights(op), tensor(op.x)
    bias = np.zeros((), I32) if op.bias is None else nn.constant_of(op.bias)
    if matrix is None or bias is None or x.dtype.kind == "f":
        return None
    down, up = np.iinfo(x.dtype).min - x.zero, np.iinfo(x.dtype).max - x.zero
    down, up = min(down, 0), max(up, 0)  # Padding contributes 0.
    positive = np.maximum(matrix, 0).sum(1, I64).ravel()
    negative = matrix.sum(1, I64).ravel() - positive
    least, most = bias + positive * down + negative * up, bias + positive * up + negative * down
    return (least, most) if max(-least.min(), most.max()) < 2**31 else None


def fits_int8(weights: Array) -> bool:
    return bool(weights.min() >= -128 and weights.max() <= 127)


def fitting_part(steps: Array, multiply: Multiply) -> Array:
    """Returns as much of each weight as one step can take. The last axis holds whole steps.

    That is 8 bits. Where products are added in 16 bits, 255 times the positive weights of such a sum has to fit them,
    and so does 255 times the negative ones. Each sum takes one pair of neighbours from every four weights of a step.
    """
    part: Array = np.clip(steps, -128, 127, order="C")
    if (step := MULTIPLY_STEPS[multiply]).sums_shorts:
        pairs, above, below = part.reshape(-1, step.depth // 4, 2, 2), 128, -128
        for word, neighbour in np.ndindex(step.depth // 4, 2):
            pairs[:, word, :, neighbour] = taken = np.clip(pairs[:, word, :, neighbour], below, above)
            above, below = above - np.maximum(taken, 0), below - np.minimum(taken, 0)
    return part


def narrowest(weights: Array) -> DType:
    """Returns int8 or float16 if that holds all of these floats exactly, and otherwise their own type."""
    with np.errstate(over="ignore", invalid="ignore"):
        for dtype in (I8, F16):
            if all(np.array_equal(part.astype(dtype), part) for part in (weights.flat[:64], weights)):
                return dtype
    return weights.dtype
