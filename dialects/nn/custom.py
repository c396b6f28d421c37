"""Defines the ops that stand for one whole operator of the source model, at the user's request."""

from __future__ import annotations

from typing import Any, TypeAlias

from xdsl.ir import OpTraits, Region
from xdsl.traits import IsolatedFromAbove

from intarsia.dialects import dims
from intarsia.dialects.base import Tensors, Values, ops, require, tensors_of
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn.control import yielded
from intarsia.dialects.nn.core import NnOp
from intarsia.support.errors import RunError

Settings: TypeAlias = tuple[tuple[str, object], ...]
"""The names and values of an operator's attributes."""


class Composite(NnOp):
    """Holds an operator that was kept whole for a backend to take. On any other backend, its body runs instead."""

    name = "nn.composite"
    traits = OpTraits(lambda: (IsolatedFromAbove(),))
    inputs: Values
    body: Region
    operator: str
    settings: Settings = ()

    def infer(self) -> Tensors:
        require(tensors_of(self.body.block.args) == tensors_of(self.inputs), "its body takes its operands")
        require(len(yielded(self.body.block)) == 1, "its body gives one result")
        return tensors_of(yielded(self.body.block))

    @property
    def macs(self) -> Dim:
        return sum(op.macs for op in ops(self.body.block) if isinstance(op, NnOp))


class Custom(NnOp):
    """Gives result `output` of a user's operator, which only their backend or their C `code` can compute.

    The C `function` is called with a pointer to each input and each of `outputs`, and then with `arguments`.
    """

    name = "nn.custom"
    inputs: Values
    operator: str
    outputs: Tensors
    output: int = 0
    settings: Settings = ()
    code: str = ""
    function: str = ""
    arguments: tuple[float | dims.Expr, ...] = ()

    def infer(self) -> Tensors:
        require(0 <= self.output < len(self.outputs), f"it has no output {self.output}")
        is_named = self.function.isidentifier() and self.function.isascii()
        require(is_named or not self.code, f"'{self.function}' is not the name of a C function")
        return (self.outputs[self.output],)

    def evaluate(self, *arrays: Any, **_: Any) -> Any:
        raise RunError(f"The operator {self.operator} runs only on its backend. Give it a kernel or a decomposition.")


def needs_a_backend(op: object) -> bool:
    """Checks whether the CPU has no way to compute an op."""
    return isinstance(op, Custom) and not op.code
