"""Defines what all `nn` ops share, and the ops that read no tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.parser import Parser
from xdsl.printer import Printer

from intarsia.dialects import op_syntax, syntax
from intarsia.dialects.base import Op, Tag, Value, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.syntax import Parameter, TensorType
from intarsia.dialects.types import F16, F32, Array, Payload, Tensor

GROUP = Tag[int]("group")
"""Ops with the same group are best run as one kernel."""


class NnOp(Op):
    has_effect: ClassVar[bool] = False
    """Whether it must run even if nothing reads its results."""
    transcendental: ClassVar[bool] = False
    """Whether kernels approximate it with a polynomial, which makes it slow and its last bits vary by backend."""

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        """Computes the op from its operands' stored values, which defines its meaning. The caller casts the result."""
        raise NotImplementedError(self.name)

    @property
    def macs(self) -> Dim:
        return 0


class Constant(NnOp):
    name = "nn.constant"
    payload: Payload
    result: Tensor

    def check(self) -> None:
        array = self.payload.array
        require(
            (array.shape, array.dtype) == (self.result.shape, self.result.dtype), lambda: f"it is not a {self.result}"
        )

    def evaluate(self) -> Array:
        return self.payload.array

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {syntax.payload_text(self.payload, printer)} : {syntax.tensor_text(self.result)}")
        op_syntax.print_tags(printer, self)
        op_syntax.print_source(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        payload, result = syntax.parse_payload(parser)
        properties, attributes = {"payload": Parameter(payload)}, op_syntax.parse_tags(parser)
        op = cls.create(result_types=[TensorType(result)], properties=properties, attributes=attributes)
        op.source = op_syntax.parse_source(parser)
        return op


class Dims(NnOp):
    """Gives integers that are formulas of the symbols. A folded shape computation ends as this op."""

    name = "nn.dims"
    values: Shape
    result: Tensor

    def check(self) -> None:
        require(
            self.result.dtype.kind == "i" and self.result.size == len(self.values), lambda: f"it is not a {self.result}"
        )

    def evaluate(self) -> Array:
        return np.array(self.values, object).reshape(self.result.static_shape)


class Iota(NnOp):
    """Gives the sequence 0, 1, 2, ..."""

    name = "nn.iota"
    result: Tensor

    def check(self) -> None:
        require(self.result.rank == 1 and self.result.dtype.kind in "iu", "its result is a vector of integers")

    def evaluate(self) -> Array:
        return np.arange(*self.result.static_shape)


def is_transcendental(op: object) -> bool:
    return isinstance(op, NnOp) and op.transcendental


def constant_of(value: Value) -> Array | None:
    return value.owner.payload.array if isinstance(value.owner, Constant) else None


def array_of(constant: Value) -> Array:
    """Returns the elements of a value that is known to be constant."""
    assert isinstance(constant.owner, Constant)
    return constant.owner.payload.array


def known(value: Value) -> Array | None:
    """Returns a constant's array, or for `nn.dims` an object array of dimensions, or else None."""
    return value.owner.evaluate() if isinstance(value.owner, Dims) else constant_of(value)


def broadcast_shape(shapes: Iterable[Sequence[Dim]]) -> Shape:
    """Returns the broadcast of shapes, which must have one rank and differ only where one has a 1."""
    shapes = list(shapes)
    sizes = [set(column) - {1} for column in zip(*shapes)]
    if len(set(map(len, shapes))) != 1 or any(len(column) > 1 for column in sizes):
        require(False, f"the shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
    return tuple(column.pop() if column else 1 for column in sizes)


def shape_text(shape: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def require_axis(value: Value, axis: int) -> None:
    require(0 <= axis < tensor(value).rank, lambda: f"{tensor(value)} has no axis {axis}")


def require_per_tensor(value: Value) -> None:
    quant = tensor(value).quant
    require(quant is None or quant.axis is None, "its operand cannot have a scale for each channel")


def replaced(items: Sequence[Dim], axis: int, item: Dim) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def widened(x: Array) -> Array:
    """Widens float16 to float32. Half precision is only a storage format, and arithmetic on it is done in single."""
    return x.astype(F32) if x.dtype == F16 else x
