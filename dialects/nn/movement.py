"""Defines the ops that move elements and compute none."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.base import Tensors, Value, Values, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn.core import NnOp, broadcast_shape, replaced, require_axis, require_per_tensor, shape_text
from intarsia.dialects.nn.elementwise import wrap_indices
from intarsia.dialects.types import Array, Ints, Tensor


class Movement(NnOp):
    """Each result element is one element of an operand, found from its index."""


class Reindex(Movement):
    """A movement of one operand, whose index follows from the result's index with no test and no lookup."""

    x: Value


class Reshape(Reindex):
    name = "nn.reshape"
    result: Tensor

    def check(self) -> None:
        x, result = tensor(self.x), self.result
        require(x.size == result.size and x.dtype == result.dtype, lambda: f"{x} cannot be reshaped to {result}")
        require(_channels(x) == _channels(result), "a reshape keeps every element's scale")

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.result.static_shape)


def _channels(of: Tensor) -> object:
    if of.quant is None or of.quant.axis is None:
        return of.quant
    return of.quant.scales, of.quant.zeros, dims.product(of.shape[: of.quant.axis])


class Transpose(Reindex):
    """Axis `i` of the result is axis `perm[i]` of `x`."""

    name = "nn.transpose"
    perm: Ints

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(
            sorted(self.perm) == list(range(x.rank)), lambda: f"{list(self.perm)} is no permutation of the axes of {x}"
        )
        return (x.transposed(self.perm),)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)


class Broadcast(Reindex):
    name = "nn.broadcast"
    result: Tensor

    def infer(self) -> Tensors:
        shape = broadcast_shape([tensor(self.x).shape, self.result.shape])
        require(shape == self.result.shape, lambda: f"{tensor(self.x)} does not broadcast to {self.result}")
        return (tensor(self.x).with_shape(shape),)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.result.static_shape)


class Slice(Reindex):
    """Takes `sizes` elements from `starts`, `steps` apart, along each axis. A step may be negative."""

    name = "nn.slice"
    starts: Shape
    sizes: Shape
    steps: Ints

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(len(self.starts) == len(self.sizes) == len(self.steps) == x.rank, f"it needs {x.rank} of everything")
        for extent, start, size, step in zip(x.shape, self.starts, self.sizes, self.steps):
            for index in (start, start + (size - 1) * step) if dims.lower(size) > 0 else ():
                require(
                    step and not dims.at_most(index, -1) and not dims.at_most(extent, index), lambda: f"it leaves {x}"
                )
        return (x.with_shape(self.sizes),)

    def evaluate(self, x: Array) -> Array:
        for axis, (start, size, step) in enumerate(zip(self.starts, self.tensor.static_shape, self.steps)):
            assert isinstance(start, int)
            x = x[(slice(None),) * axis + (slice(start, None, step),)][(slice(None),) * axis + (slice(size),)]
        return x


class Concat(Movement):
    name = "nn.concat"
    parts: Values
    axis: int

    def infer(self) -> Tensors:
        require(self.parts, "it needs an operand")
        for part in self.parts:
            require_axis(part, self.axis)
            require_per_tensor(part)
        parts = [tensor(part) for part in self.parts]
        sections = {part.with_shape(replaced(part.shape, self.axis, 1)) for part in parts}
        require(len(sections) == 1, lambda: f"{' and '.join(map(str, parts[:4]))} do not join on axis {self.axis}")
        return (parts[0].with_shape(replaced(parts[0].shape, self.axis, sum(p.shape[self.axis] for p in parts))),)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


class Pad(Movement):
    """Pads `x` in one of NumPy's modes. `fill` is a stored value."""

    name = "nn.pad"
    x: Value
    before: Shape
    after: Shape
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant"
    fill: float = 0

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(len(self.before) == len(self.after) == x.rank, f"it needs {x.rank} amounts on each side")
        require(all(dims.upper(amount) >= 0 for amount in self.before + self.after), "amounts are not negative")
        require(self.mode == "constant" or x.size != 0, "there is nothing to repeat")
        return (x.with_shape(map(sum, zip(self.before, x.shape, self.after))),)

    def evaluate(self, x: Array) -> Any:
        options: Any = {"constant_values": np.array(self.fill).astype(x.dtype)} if self.mode == "constant" else {}
        return np.pad(x, np.array([self.before, self.after]).T, self.mode, **options) if x.ndim else x


class Gather(Movement):
    """Gathers along `axis`, as NumPy's `take` does. A negative index counts from the end, and one out of range fails
    the run."""

    name = "nn.gather"
    x: Value
    indices: Value
    axis: int

    def infer(self) -> Tensors:
        x, indices = tensor(self.x), tensor(self.indices)
        require_axis(self.x, self.axis)
        require_per_tensor(self.x)
        require(indices.dtype.kind in "iu", "indices are integers")
        return (x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :]),)

    def evaluate(self, x: Array, indices: Array) -> Any:
        return x.take(wrap_indices(self, indices, x.shape[self.axis]), self.axis)


class Scatter(NnOp):
    """Gives `x` with each `updates[i]` in turn combined into `x[indices[i]]`. Indices are checked as in `nn.gather`."""

    name = "nn.scatter"
    x: Value
    indices: Value
    updates: Value
    combine: Literal["replace", "add", "mul", "max", "min"] = "replace"
    appends: bool = False
    """Whether the op writes past the filled part of a cache, so that a failed run has nothing to restore."""

    def infer(self) -> Tensors:
        x, indices = tensor(self.x), tensor(self.indices)
        require(x.rank and indices.rank == 1 and indices.dtype.kind in "iu", "its indices are a vector of integers")
        rows = indices.shape + x.shape[1:]
        require(tensor(self.updates) == x.with_shape(rows), f"its updates are {x.dtype}{shape_text(rows)}")
        return (x,)

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result, rows = x.copy(), wrap_indices(self, indices, len(x))
        if self.combine == "replace":
            result[rows] = updates
        else:
            combine: Any = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[self.combine]
            combine.at(result, rows, updates)
        return result


class Truncate(NnOp):
    """Keeps the first `count` entries along `axis`. It is the only op whose result's size depends on data.

    It gives its symbol `length` the value of `count`, clamped to the axis. Every op that mentions the symbol comes
    after it, which `dataflow` knows.
    """

    name = "nn.truncate"
    has_effect = True
    x: Value
    count: Value
    axis: int
    length: Dim

    @property
    def symbol(self) -> dims.Symbol:
        (symbol,) = dims.symbols(self.length)
        return symbol

    def infer(self) -> Tensors:
        x, count = tensor(self.x), tensor(self.count)
        require_axis(self.x, self.axis)
        require(count.size == 1 and count.dtype.kind in "iu", "its count is one integer")
        require(len(dims.symbols(self.length)) == 1 and self.length == dims.of(self.symbol), "its length is a symbol")
        require(
            self.symbol.low == 0 and self.symbol.high >= dims.upper(x.shape[self.axis]), "its symbol spans the axis"
        )
        return (x.with_shape(replaced(x.shape, self.axis, self.length)),)

    def evaluate(self, x: Array, count: Array) -> Array:
        return x[(slice(None),) * self.axis + (slice(max(count.item(), 0)),)]
