"""Builds a block of `npu` ops from `nn` values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import nn, npu
from intarsia.dialects.base import Op, Value, new_block, ops, tensor
from intarsia.dialects.types import I32, Array, DType, Ints, Payload, Tensor


@dataclass
class TosaWriter:
    """Builds `npu` ops. It reshapes a value only on demand, so that Vela sees a rescale right after its product."""

    block: Block = field(default_factory=new_block)
    twins: dict[Value, Value] = field(default_factory=dict)
    """Maps each `nn` value to the `npu` value that holds its elements, perhaps in another shape."""
    origins: dict[Value, Op] = field(default_factory=dict)
    """Maps each `npu` value to the `nn` op that it helps to compute."""
    current: Op | None = None

    def emit(self, op: Op) -> Value:
        self.block.add_op(op)
        if self.current is not None:
            op.source, self.origins[op.value] = self.current.source, self.current
        return op.value

    def drop_unused(self) -> None:
        """Erases unused operators, which are left when a rule bypasses the op that produces its operand."""
        for op in reversed(ops(self.block)[:-1]):
            if not op.value.uses:
                self.origins.pop(op.value, None)
                self.block.erase_op(op)

    def constant(self, array: Array) -> Value:
        return self.emit(nn.Constant(Payload(array), Tensor(array.shape, array.dtype)))

    def reshaped(self, x: Value, shape: Ints) -> Value:
        return x if tensor(x).shape == shape else self.emit(npu.Reshape(x, tensor(x).with_shape(shape)))

    def take(self, value: Value, shape: Ints = ()) -> Value:
        """Returns the `npu` value for an `nn` value, in the given shape or else in its own."""
        shape = shape or npu.plain(tensor(value)).static_shape
        if (array := nn.constant_of(value)) is not None:
            return self.constant(array.reshape(shape))
        return self.reshaped(self.twins[value], shape)

    def as_it_is(self, value: Value) -> Value:
        return self.twins[value] if value in self.twins else self.take(value)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if tensor(x).dtype == dtype else self.emit(npu.Cast(x, tensor(x).with_dtype(dtype)))

    def apply(self, kind: type[npu.Binary], x: Value | int, y: Value | int, **parameters: Any) -> Value:
        rank = max(tensor(v).rank for v in (x, y) if not isinstance(v, int))
        operands = (self.constant(np.full((1,) * rank, v, I32)) if isinstance(v, int) else v for v in (x, y))
        return self.emit(kind(*operands, **parameters))

    def moved(self, x: Value, dtype: DType, zeros: Ints = (0, 0)) -> Value:
        """Converts `x` to `dtype` with saturation, moving its zero point from `zeros[0]` to `zeros[1]`."""
        return self.emit(npu.Rescale(x, tensor(x).with_dtype(dtype), (2**30,), (30,), zeros))
