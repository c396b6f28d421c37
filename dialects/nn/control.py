"""Defines the graph, and the control flow inside it. The regions of `if` and `loop` may read values from outside."""

from __future__ import annotations

from typing import Self

from xdsl.ir import Block, OpTraits, Region
from xdsl.parser import Parser
from xdsl.traits import IsTerminator

from intarsia.dialects.base import Function, Tensors, Value, Values, require, tensor, tensors_of
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn.core import NnOp
from intarsia.dialects.types import BOOL
from intarsia.support.errors import RunError


class Yield(NnOp):
    """Ends a body, in every dialect."""

    name = "nn.yield"
    traits = OpTraits(lambda: (IsTerminator(),))
    has_effect = True
    values: Values

    def infer(self) -> Tensors:
        return ()


def yielded(block: Block) -> Values:
    require(isinstance(block.last_op, Yield), "a body ends with nn.yield")
    assert block.last_op is not None
    return tuple(block.last_op.operands)


def _require_condition(value: Value) -> None:
    require(tensor(value).dtype == BOOL and tensor(value).size == 1, "a condition is one boolean")


class Graph(Function):
    """One way to run an entry point of a model. An entry has one graph, or one for each listed shape.

    The last `states` arguments and results are carried from one run to the next, and start as zeros.
    """

    name = "nn.graph"
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    states: int = 0
    guards: tuple[tuple[Dim, str], ...] = ()
    """Each guard is a formula and a message. A run whose input sizes make the formula positive is refused with it."""
    entry: str = ""
    """The entry point that the graph runs. A model with only one need not name it."""
    state_names: tuple[str, ...] = ()
    """The names of the states. Entry points share the states whose names are equal."""

    @property
    def named_states(self) -> tuple[str, ...]:
        """The name of each state. One that has none is named after its number, and belongs to this entry alone."""
        names = (*self.state_names, *[""] * (self.states - len(self.state_names)))
        return tuple(name or f"{self.entry}.state{number}".removeprefix(".") for number, name in enumerate(names))

    def check(self) -> None:
        arguments, results = tensors_of(self.block.args), tensors_of(yielded(self.block))
        require(len(arguments) == len(set(self.inputs)) + self.states, "each input has a name of its own")
        require(len(results) == len(self.outputs) + self.states, "each output has a name")
        require(arguments[len(self.inputs) :] == results[len(self.outputs) :], "a state keeps its type")
        require(len(set(self.named_states)) == self.states, "each state has a name of its own")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        graph = super().parse(parser)
        block = graph.block
        if isinstance(graph.states, int) and isinstance(block.last_op, Yield):  # The text may leave the names out.
            inputs = block.args[: len(block.args) - graph.states]
            graph.inputs = graph.inputs or tuple(value.name_hint or f"input{value.index}" for value in inputs)
            graph.outputs = graph.outputs or tuple(f"output{i}" for i in range(len(yielded(block)) - graph.states))
        return graph


class If(NnOp):
    name = "nn.if"
    condition: Value
    then: Region
    otherwise: Region

    def infer(self) -> Tensors:
        _require_condition(self.condition)
        first, second = (tensors_of(yielded(region.block)) for region in self.regions)
        require(
            first == second, f"one branch gives {', '.join(map(str, first))}, the other {', '.join(map(str, second))}"
        )
        require(not self.then.block.args and not self.otherwise.block.args, "its branches take no arguments")
        return first


class Loop(NnOp):
    """While `condition` holds, `body` takes the carried values and yields the next condition and values."""

    name = "nn.loop"
    condition: Value
    carried: Values
    body: Region

    def infer(self) -> Tensors:
        results, carried = yielded(self.body.block), tensors_of(self.carried)
        require(results, "its body yields a condition")
        _require_condition(self.condition)
        _require_condition(results[0])
        require(
            tensors_of(self.body.block.args) == carried == tensors_of(results[1:]), "carried values keep their types"
        )
        return carried


class Fail(NnOp):
    """Ends the run with an error. It stands for a branch that is invalid at the compiled shapes."""

    name = "nn.fail"
    has_effect = True
    message: str
    result_tensors: Tensors = ()

    def evaluate(self) -> None:
        raise RunError(self.message)
