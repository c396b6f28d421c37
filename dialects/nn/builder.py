"""Writes `nn` the way that one writes NumPy. Importers, decompositions and rewrites all build through it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import dims
from intarsia.dialects.base import Op, Value, Values, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn import elementwise as ew
from intarsia.dialects.nn import movement
from intarsia.dialects.nn.core import Iota, NnOp, broadcast_shape, replaced, shape_text
from intarsia.dialects.nn.folding import fold, literal
from intarsia.dialects.nn.linear import MatMul
from intarsia.dialects.nn.quantized import Dequantize
from intarsia.dialects.nn.reduction import Reduce
from intarsia.dialects.types import I64, DType, Quant, Tensor

Operand: TypeAlias = Value | float | dims.Expr
"""A number takes the element type of the value beside it."""


@dataclass
class Builder:
    """Adds ops to `block`, before `anchor` or at the end, and names each `source`. Constant ops fold at once."""

    block: Block
    anchor: Operation | None = None
    source: str = ""

    @staticmethod
    def before(op: Op) -> Builder:
        """Returns a builder that inserts before `op`, and gives its ops the same source name."""
        assert op.parent is not None
        return Builder(op.parent, op, op.source)

    def insert(self, op: Op) -> Values:
        if not op.source:
            op.source = self.source
        if self.anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.anchor)
        return tuple(op.results)

    def emit(self, op: NnOp) -> Value:
        """Inserts an op with one result, or else the constant that it folds to."""
        # A dequantized weight stays visible, for the passes that make integer ops of it.
        if not isinstance(op, Dequantize) and (folded := fold(op)) is not None:
            op.drop_all_references()
            op = folded
        return self.insert(op)[0]

    def constant(self, values: Any, dtype: DType | None = None, quant: Quant | None = None) -> Value:
        """Builds a constant from an array, numbers or dimensions. An array is not copied."""
        array = np.asarray(values)
        dtype = dtype if dtype is not None else I64 if array.dtype == object else array.dtype
        return self.emit(literal(array, Tensor(array.shape, dtype, quant)))

    def full(self, shape: Sequence[Dim], fill: float | Dim, dtype: DType) -> Value:
        return self.broadcast(self.constant(fill, dtype), shape)

    def iota(self, size: Dim, dtype: DType = I64) -> Value:
        return self.emit(Iota(Tensor((size,), dtype)))

    # These elementwise ops broadcast as NumPy does.

    def align(self, *operands: Operand) -> Values:
        """Converts operands to values of the same rank."""
        like = next(tensor(operand) for operand in reversed(operands) if isinstance(operand, Value))
        values = [operand if isinstance(operand, Value) else self._number(operand, like) for operand in operands]
        rank = max(tensor(value).rank for value in values)
        return tuple(self.with_rank(value, rank) for value in values)

    def _number(self, number: float | dims.Expr, like: Tensor) -> Value:
        if isinstance(number, dims.Expr):
            return self.cast(self.constant(number), like.dtype)
        return self.constant(np.array(number, like.dtype), quant=like.quant)

    def apply(self, kind: type[ew.Arithmetic], *operands: Operand) -> Value:
        return self.emit(kind(*self.align(*operands)))

    def add(self, x: Operand, y: Operand) -> Value:
        return self.apply(ew.Add, x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self.apply(ew.Sub, x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self.apply(ew.Mul, x, y)

    def div(self, x: Operand, y: Operand) -> Value:
        return self.apply(ew.Div, x, y)

    def less(self, x: Operand, y: Operand) -> Value:
        return self.apply(ew.Less, x, y)

    def equal(self, x: Operand, y: Operand) -> Value:
        return self.apply(ew.Equal, x, y)

    def select(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self.emit(ew.Select(*self.align(condition, *self.align(x, y))))

    def clamp(self, x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
        return self.emit(ew.Clamp(x, low, high))

    def cast(self, x: Value, dtype: DType, quant: Quant | None = None) -> Value:
        result = tensor(x).with_dtype(dtype, quant)
        return x if result == tensor(x) else self.emit(ew.Cast(x, result))

    # In these movement ops, an axis may count from the end, and an op that would change nothing is left out.

    @staticmethod
    def axis(x: Value, axis: int, extra: int = 0) -> int:
        rank = tensor(x).rank + extra
        require(-rank <= axis < rank, lambda: f"{tensor(x)} has no axis {axis}")
        return int(axis) % rank

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """Reshapes `x`. One size may be -1, and is then inferred."""
        of, sizes = tensor(x), tuple(size if isinstance(size, dims.Expr) else int(size) for size in shape)
        if -1 in sizes:
            others = dims.product(size for size in sizes if size != -1)
            require(sizes.count(-1) == 1 and others != 0, lambda: f"{of} cannot be reshaped to {shape_text(sizes)}")
            sizes = replaced(sizes, sizes.index(-1), of.size // others)
        if sizes == of.shape:
            return x
        quant = of.quant
        if quant and quant.axis is not None:
            channels = (dims.product(of.shape[: quant.axis]), of.shape[quant.axis])
            kept = [axis for axis, size in enumerate(sizes) if (dims.product(sizes[:axis]), size) == channels]
            require(kept, "a reshape cannot split or merge the axis that has a scale for each index")
            quant = replace(quant, axis=kept[0])
        return self.emit(movement.Reshape(x, Tensor(sizes, of.dtype, quant)))

    def with_rank(self, x: Value, rank: int) -> Value:
        return self.reshape(x, (1,) * (rank - tensor(x).rank) + tensor(x).shape)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        shape = list(tensor(x).shape)
        for axis in sorted(self.axis(x, axis, len(axes)) for axis in axes):
            shape.insert(axis, 1)
        return self.reshape(x, shape)

    def squeeze(self, x: Value, *axes: int) -> Value:
        dropped = {self.axis(x, axis) for axis in axes}
        require(
            all(tensor(x).shape[axis] == 1 for axis in dropped), lambda: f"{tensor(x)} is not 1 on axes {list(axes)}"
        )
        return self.reshape(x, (size for axis, size in enumerate(tensor(x).shape) if axis not in dropped))

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        axes = tuple(self.axis(x, axis) for axis in perm)
        return x if axes == tuple(range(tensor(x).rank)) else self.emit(movement.Transpose(x, axes))

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = list(range(tensor(x).rank))
        perm.insert(self.axis(x, target), perm.pop(self.axis(x, source)))
        return self.transpose(x, perm)

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Broadcasts `x` to the common shape of `x` and `shape`."""
        x = self.with_rank(x, len(shape))
        full = broadcast_shape([tensor(x).shape, (1,) * (tensor(x).rank - len(shape)) + tuple(shape)])
        return x if full == tensor(x).shape else self.emit(movement.Broadcast(x, tensor(x).with_shape(full)))

    def slice(self, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
        shape, axis = tensor(x).shape, self.axis(x, axis)
        if (start, size, step) == (0, shape[axis], 1):
            return x
        steps = tuple(step if i == axis else 1 for i in range(len(shape)))
        return self.emit(
            movement.Slice(x, replaced((0,) * len(shape), axis, start), replaced(shape, axis, size), steps)
        )

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(parts, "there is nothing to concatenate")
        return parts[0] if len(parts) == 1 else self.emit(movement.Concat(tuple(parts), self.axis(parts[0], axis)))

    def gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        return self.emit(movement.Gather(x, indices, self.axis(x, axis)))

    def reduce(
        self, x: Value, combine: Literal["sum", "mean", "prod", "max", "min"], axes: Iterable[int], keep: bool = True
    ) -> Value:
        ordered = tuple(sorted({self.axis(x, axis) for axis in axes}))
        reduced = self.emit(Reduce(x, combine, ordered)) if ordered else x
        return reduced if keep else self.squeeze(reduced, *ordered)

    def matmul(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        """Multiplies as NumPy's `matmul` does, including vectors."""
        require(tensor(x).rank and tensor(weight).rank, "a scalar cannot be multiplied as a matrix")
        if tensor(weight).rank == 1:
            return self.squeeze(self.matmul(x, self.unsqueeze(weight, 1), bias), -1)
        if tensor(x).rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(x, 0), weight, bias), -2)
        if tensor(weight).rank > 2:
            x, weight = self.align(x, weight)
        return self.emit(MatMul(x, weight, bias))
