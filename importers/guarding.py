"""Builds ops whose operands' sizes must be equal, but have formulas that cannot be proved so.

The builder assumes that they are, and slices one operand to the other's formula, which changes nothing in a run where
the assumption holds. `importers/guards.py` then proves the assumption, or refuses the runs that break it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Tensors, Value, Values, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Operand
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.nn.elementwise import Arithmetic


class Assumption(nn.NnOp):
    """Assumes that `shortfall` is not positive. This op lasts only until the import ends, so it is in no dialect."""

    name = "import.assumption"
    has_effect = True
    shortfall: Dim
    complaint: str

    def infer(self) -> Tensors:
        return ()


def distance(a: Dim, b: Dim) -> Dim:
    return dims.maximum(a - b, b - a)


def fit(b: nn.Builder, x: Value, shape: Sequence[Dim]) -> Value:
    """Gives `x` the sizes of `shape` wherever the two can be equal. Its consumer reports any other mismatch."""
    own = tensor(x).shape
    if len(own) != len(shape):
        return x
    fitted = tuple(wanted if _can_equal(size, wanted) else size for size, wanted in zip(own, shape))
    if fitted == own:
        return x
    for size, wanted in zip(own, fitted):
        if size != wanted:
            b.insert(Assumption(distance(size, wanted), "the sizes of its operands differ"))
    return b.emit(nn.Slice(x, (0,) * len(own), fitted, (1,) * len(own)))


class GuardingBuilder(nn.Builder):
    @staticmethod
    def common_shape(shapes: Iterable[Shape]) -> Shape:
        """Gives the shape that shapes of one rank broadcast to, if their sizes agree."""
        return tuple(_simplest(size for size in column if dims.upper(size) != 1) for column in zip(*shapes))

    def broadcastable(self, *operands: Value) -> Values:
        """Fits values of one rank to each other, along the axes on which they do not broadcast."""
        shapes = [tensor(x).shape for x in operands]
        if len(set(shapes)) == 1:
            return operands
        common = self.common_shape(shapes)
        return tuple(fit(self, x, _within(shape, common)) for x, shape in zip(operands, shapes))

    def apply(self, kind: type[Arithmetic], *operands: Operand) -> Value:
        return super().apply(kind, *self.broadcastable(*self.align(*operands)))

    def select(self, condition: Value, x: Operand, y: Operand) -> Value:
        return super().select(*self.broadcastable(*self.align(condition, *self.align(x, y))))

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        x = self.with_rank(x, len(shape))
        target = (1,) * (tensor(x).rank - len(shape)) + tuple(shape)
        return super().broadcast(fit(self, x, _within(tensor(x).shape, target)), shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shapes = [tensor(part).shape for part in parts]
        if len({len(shape) for shape in shapes}) == 1 and len(parts) > 1:
            along, common = self.axis(parts[0], axis), tuple(map(_simplest, zip(*shapes)))
            parts = [fit(self, part, replaced(common, along, shape[along])) for part, shape in zip(parts, shapes)]
        return super().concat(parts, axis)

    def squeeze(self, x: Value, *axes: int) -> Value:
        dropped = {self.axis(x, axis) for axis in axes}
        shape = [1 if axis in dropped else size for axis, size in enumerate(tensor(x).shape)]
        return super().squeeze(fit(self, x, shape), *axes)

    def squeeze_ones(self, x: Value) -> Value:
        """Drops every axis of size 1. The rank cannot vary, so a symbolic size is assumed not to be 1."""
        shape = tensor(x).shape
        for size in shape:
            if size != 1 and _can_equal(size, 1):
                self.insert(Assumption(1 - distance(size, 1), "it would drop an axis that is 1 only in some runs"))
        return self.squeeze(x, *(axis for axis, size in enumerate(shape) if size == 1))

    def attention(self, query: Value, key: Value, values: Value, mask: Value | None, scale: float) -> Value:
        *batch, length, depth = tensor(query).shape
        key = fit(self, key, (*batch, tensor(key).shape[-2], depth))
        values = fit(self, values, (*tensor(key).shape[:-1], tensor(values).shape[-1]))
        if mask is not None:
            mask = fit(self, mask, _within(tensor(mask).shape, (*batch, length, tensor(key).shape[-2])))
        return self.emit(nn.Attention(query, key, values, mask, scale))

    def matmul(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        if tensor(x).rank >= 2 and tensor(weight).rank >= 2:
            if tensor(weight).rank > 2:
                x, weight = self.align(x, weight)
            (*outer, rows, depth), (*others, reach, columns) = tensor(x).shape, tensor(weight).shape
            if others:
                batch = self.common_shape((tuple(outer), tuple(others)))
                outer, others = list(_within(outer, batch)), list(_within(others, batch))
            inner = _simplest((depth, reach))
            x, weight = fit(self, x, (*outer, rows, inner)), fit(self, weight, (*others, inner, columns))
        return super().matmul(x, weight, bias)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        own, sizes = tensor(x).shape, tuple(size if isinstance(size, dims.Expr) else int(size) for size in shape)
        if tensor(x).is_static and all(isinstance(size, int) for size in sizes):
            return super().reshape(x, sizes)
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes = replaced(sizes, sizes.index(-1), _left_over(own, [size for size in sizes if size != -1]))
        if -1 not in sizes and tensor(x).size != dims.product(sizes):
            head = _shared_length(own, sizes)
            tail = _shared_length(own[head:][::-1], sizes[head:][::-1])
            before, after = own[:head], own[len(own) - tail :]
            have, want = (dims.product(side[head : len(side) - tail]) for side in (own, sizes))
            if _can_equal(have, want):
                x = fit(self, super().reshape(x, (*before, have, *after)), (*before, want, *after))
        return super().reshape(x, sizes)


def _can_equal(a: Dim, b: Dim) -> bool:
    return dims.lower(a - b) <= 0 <= dims.upper(a - b)


def _simplest(sizes: Iterable[Dim]) -> Dim:
    """Chooses among sizes that are to be equal: a number, or else the one that needs the least memory."""
    return min(
        sizes, key=lambda size: (not isinstance(size, int), dims.upper(size), len(repr(size)), repr(size)), default=1
    )


def _within(shape: Sequence[Dim], target: Sequence[Dim]) -> Shape:
    """Returns the shape that an operand needs to broadcast to `target`. A size that cannot exceed 1 counts as 1."""
    return tuple(
        size if wanted in (1, size) else 1 if dims.upper(size) == 1 else wanted for size, wanted in zip(shape, target)
    )


def _left_over(shape: Shape, others: Sequence[Dim]) -> Dim:
    """Returns the size that -1 stands for in a reshape. Sizes on both sides cancel first, since they may be 0."""
    kept, divisors = list(shape), []
    for size in others:
        if size in kept:
            kept.remove(size)
        else:
            divisors.append(size)
    return dims.product(kept) // dims.product(divisors)


def _shared_length(a: Shape, b: Shape) -> int:
    return next((axis for axis, (one, other) in enumerate(zip(a, b)) if one != other), min(len(a), len(b)))
