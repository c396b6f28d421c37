"""Keeps weights small, in the file and in memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, Values, tensor
from intarsia.dialects.types import F16, F32, Array, Ints
from intarsia.passes.base import Pass
from intarsia.passes.quantize.blocks import quantize_blocks
from intarsia.passes.rewriting import producer, rewrite

WeightFormat: TypeAlias = Literal["int4", "int8", "float16"]

_BITS: dict[str, nn.Bits] = {"int4": 4, "int8": 8, "float16": 16}
_LEAST_WEIGHTS = 1024
_LEAST_DEPTH = 16
"""Rows are padded to whole blocks, so shorter ones would hardly shrink."""
_LEAST_TIED_BYTES = 1 << 20


@dataclass(frozen=True)
class PackWeights(Pass):
    """Packs the weights of products, convolutions and embeddings in `format`, without calibration.

    With no format, it changes no weight, and only has an embedding share its table with the product that is tied to it.
    """

    name = "pack-weights"
    format: WeightFormat | None = None

    def run(self, root: Operation) -> None:
        packer = _Packer(_BITS[self.format] if self.format else None)
        packer.survey([op for op in root.walk() if isinstance(op, nn.Gather | nn.MatMul)])
        rewrite(root, (packer.embedding, packer.product, packer.convolution, packer.already_packed))


def _floats(weight: Value) -> Array | None:
    """Returns the contents of a float weight, which may be stored narrower than it is used."""
    if tensor(weight).dtype not in (F16, F32):
        return None
    widening = producer(weight, nn.Dequantize) or producer(weight, nn.Cast)
    if widening and (stored := nn.constant_of(widening.x)) is not None:
        return nn.result_of(widening, [stored])
    return nn.constant_of(weight)


def _matrix(op: nn.Gather | nn.MatMul) -> Array | None:
    """Returns the op's weights with one row per token of an embedding, or per output of a product."""
    weight = op.x if isinstance(op, nn.Gather) else op.weight
    if tensor(weight).rank != 2 or (isinstance(op, nn.Gather) and (op.axis != 0 or _gives_factors(op.value))):
        return None
    matrix = _floats(weight)
    return matrix.T if matrix is not None and isinstance(op, nn.MatMul) else matrix


def _gives_factors(rows: Value) -> bool:
    """Checks whether gathered rows do nothing but multiply activations, as the sines of rotary positions do."""
    return all(
        user.x is not user.y and all(nn.known(operand) is None for operand in user.operands)
        if isinstance(user, nn.Mul)
        else isinstance(user, nn.Movement | nn.Cast) and _gives_factors(user.value)
        for user in dataflow.users(rows)
    )


@dataclass(frozen=True, eq=False)
class _EqualMatrices:
    """Compares matrices by value, so that a constant, its transpose and its copies in other graphs are packed once."""

    matrix: Array

    def __hash__(self) -> int:
        rows, depth = self.matrix.shape
        return hash(self.matrix[:: 1 + rows // 8, :: 1 + depth // 8].tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _EqualMatrices) and np.array_equal(self.matrix, other.matrix)


@dataclass
class _Packer:
    bits: nn.Bits | None
    exceptions: dict[_EqualMatrices, nn.Bits] = field(default_factory=dict)
    packed: dict[_EqualMatrices, nn.PackedMatrix | None] = field(default_factory=dict)

    def survey(self, ops: list[nn.Gather | nn.MatMul]) -> None:
        """Finds the matrices that do not get the pass's own number of bits."""
        tables = [_EqualMatrices(m) for op in ops if isinstance(op, nn.Gather) and (m := _matrix(op)) is not None]
        heights = {len(table.matrix) for table in tables}
        heads = [op for op in ops if isinstance(op, nn.MatMul) and tensor(op.weight).shape[-1] in heights]
        for op, matrix in ((op, matrix) for op in heads if (matrix := _matrix(op)) is not None):
            if self.bits is None and matrix.nbytes >= _LEAST_TIED_BYTES and _EqualMatrices(matrix) in tables:
                self.exceptions[_EqualMatrices(matrix)] = 16 if matrix.dtype == F16 else 32
            elif self.bits == 4 and len(matrix) == max(heights) and _is_last_product(op):
                self.exceptions[_EqualMatrices(matrix)] = 8  # No later layer averages away the errors of the logits.
        if self.bits == 4:  # Tables of positions and the like are small, and every token passes through them.
            self.exceptions |= {table: 8 for table in tables if 4 * len(table.matrix) < max(heights)}

    def pack(self, matrix: Array | None, b: nn.Builder) -> tuple[Values, nn.Bits] | None:
        if matrix is None or matrix.size < _LEAST_WEIGHTS or matrix.shape[1] < _LEAST_DEPTH:
            return None
        if (key := _EqualMatrices(matrix)) not in self.packed:
            bits = self.exceptions.get(key, self.bits)
            self.packed[key] = _packed(matrix, bits) if bits else None
        packed = self.packed[key]
        return (tuple(map(b.constant, packed.arrays)), packed.bits) if packed else None

    def embedding(self, op: nn.Gather, b: nn.Builder) -> Value | None:
        if (packed := self.pack(_matrix(op) if self.bits or self.exceptions else None, b)) is None:
            return None
        rows = b.emit(nn.PackedGather(op.indices, *packed))
        return b.cast(b.slice(rows, -1, 0, op.tensor.shape[-1]), op.tensor.dtype)

    def product(self, op: nn.MatMul, b: nn.Builder) -> Value | None:
        packed = self.pack(_matrix(op) if self.bits or self.exceptions else None, b)
        return packed and _product(b, op, op.x, *packed)

    def already_packed(self, op: nn.PackedMatMul, b: nn.Builder) -> Value | None:
        """Lets a product whose weights the model quantized use integer arithmetic, if an integer format is asked for.

        The weights keep their values.
        """
        is_asked = self.bits is not None and max(self.bits, op.bits) <= 8
        return b.emit(op.updated(may_round=True)) if is_asked and not op.may_round else None

    def convolution(self, op: nn.Conv, b: nn.Builder) -> Value | None:
        """Rewrites a dense convolution as a packed product with its input's windows laid side by side (im2col)."""
        if not self.bits or op.groups > 1 or not op.is_channels_last or (weight := _floats(op.weight)) is None:
            return None
        if (packed := self.pack(weight.reshape(len(weight), -1), b)) is None:
            return None
        x = b.emit(nn.Pad(op.x, (0, *op.before, 0), (0, *op.after, 0))) if any(op.before + op.after) else op.x
        return _product(b, op, b.concat([*_taps(b, op, x)], -1), *packed)


def _taps(b: nn.Builder, op: nn.Conv, padded: Value) -> Iterator[Value]:
    sizes, steps = (*op.tensor.shape[:-1], tensor(padded).shape[-1]), (1, *op.strides, 1)
    taps: Iterator[Ints] = itertools.product(*map(range, op.window.kernel))
    for tap in taps:
        starts = (0, *(place * dilation for place, dilation in zip(tap, op.dilations)), 0)
        yield padded if sizes == tensor(padded).shape else b.emit(nn.Slice(padded, starts, sizes, steps))


def _product(b: nn.Builder, op: nn.MatMul | nn.Conv, x: Value, weights: Values, bits: nn.Bits) -> Value:
    return nn.packed_product(b, x, weights, bits, op.bias, may_round=bits <= 8)


def _packed(matrix: Array, bits: nn.Bits) -> nn.PackedMatrix | None:
    """Packs a matrix, or returns None if the format cannot hold its values."""
    if bits == 8 * matrix.itemsize:
        return nn.PackedMatrix(bits, matrix)
    largest = max(matrix.max(), -matrix.min())
    if bits == 4 or bits == 8:
        return quantize_blocks(matrix, bits) if np.isfinite(largest) else None
    return nn.PackedMatrix(bits, matrix.astype(F16)) if largest <= np.finfo(F16).max else None


def _is_last_product(op: Op) -> bool:
    pending, seen = [op], set[Operation]()
    while pending:
        for user in {user for result in pending.pop().results for user in dataflow.users(result)} - seen:
            if isinstance(user, nn.NnOp) and user.macs != 0:
                return False
            seen.add(user)
            pending.append(user)
    return True
