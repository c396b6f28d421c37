"""Reads the bits of numbers as numbers of another type."""

from __future__ import annotations

from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.nn.core import NnOp
from intarsia.dialects.types import Array, Tensor


class Reinterpret(NnOp):
    """Reads the bits of each element as the type of `result`. Only portable kernels do this, so it never fuses."""

    name = "nn.reinterpret"
    x: Value
    result: Tensor

    def infer(self) -> Tensors:
        widths = {tensor(self.x).dtype.itemsize, self.result.dtype.itemsize}
        require(widths in ({4}, {8}), "its two types both have 32 bits, or both 64")
        return (self.result.with_shape(tensor(self.x).shape),)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.result.dtype)
