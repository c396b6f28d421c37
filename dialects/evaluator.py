"""Runs IR in NumPy, one op at a time: for folding, calibration and verification, never for an artifact."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import Block, OpResult, SSAValues

from intarsia.dialects import dataflow, dims, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.syntax import Parameter, TensorType
from intarsia.dialects.types import Array, Tensor
from intarsia.support.errors import RunError


@dataclass
class Evaluator:
    watch: Callable[[Value, Array], None] | None = None
    """A callback that sees every result as it is computed."""
    sizes: dict[dims.Symbol, int] = field(default_factory=dict)
    values: dict[Value, Array] = field(default_factory=dict)
    run_kernel: ClassVar[Callable[[Any, Sequence[Array]], Array]] = nn.result_of
    """Computes a user's operator from its C source. The compile driver sets this, since a dialect cannot compile."""

    def run(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        for argument, array in zip(block.args, arguments, strict=True):
            self.values[argument] = array
            for dim, size in zip(tensor(argument).shape, array.shape):
                self.sizes |= {symbol: size for symbol in dims.symbols(dim) if dim == dims.of(symbol)}
        for shortfall, message in graph.guards if isinstance(graph := block.parent_op(), nn.Graph) else ():
            if dims.lower(dims.substitute(shortfall, self.sizes)) > 0:
                raise RunError(message)
        *steps, _ = ops(block)
        results = nn.yielded(block)
        last_reader = {value: op for op in steps for value in dataflow.reads(op)}
        own = {result for op in steps for result in op.results} - set(results)
        for op in steps:
            for result, array in zip(op.results, self.step(op, [self.values[value] for value in op.operands])):
                self.values[result] = array
                if self.watch:
                    self.watch(result, array)
            for value in dataflow.reads(op):
                if value in own and last_reader[value] is op:
                    del self.values[value]
        return [self.values[value] for value in results]

    def step(self, op: Op, arrays: list[Array]) -> list[Array]:
        """Computes the results of one op. A subclass adds the ops of other dialects."""
        match op:
            case Kernel():
                return self.run(op.block, arrays)
            case nn.Composite():
                return self.run(op.body.block, arrays)
            case nn.Custom() if op.code:
                return [Evaluator.run_kernel(self._at_these_sizes(op), arrays)]
            case nn.If():
                return self.run((op.then if arrays[0].item() else op.otherwise).block, [])
            case nn.Loop():
                while arrays[0].item():
                    arrays = self.run(op.body.block, arrays[1:])
                return arrays[1:]
            case nn.Truncate():
                kept = op.evaluate(*arrays)
                self.sizes[op.symbol] = kept.shape[op.axis]
                return [kept]
        assert isinstance(op, nn.NnOp), op.name
        return [nn.result_of(self._at_these_sizes(op), arrays)]

    def _at_these_sizes(self, op: nn.NnOp) -> nn.NnOp:
        """Returns a copy of the op with the current sizes substituted for the symbols in its parameters and results."""
        if not self.sizes:
            return op
        twin = copy.copy(op)
        twin.properties = {name: Parameter(self._concrete(getattr(op, name))) for name in op.properties}
        twin.results = SSAValues(OpResult(TensorType(self._concrete(tensor(r))), twin, r.index) for r in op.results)
        return twin

    def _concrete(self, value: Any) -> Any:
        match value:
            case dims.Expr():
                return dims.substitute(value, self.sizes)
            case Tensor():
                return value.with_shape(self._concrete(value.shape))
            case tuple():
                return tuple(map(self._concrete, value))
        return value


def evaluate(
    graph: nn.Graph, inputs: Mapping[str, Array], watch: Callable[[Value, Array], None] | None = None
) -> dict[str, Array]:
    """Computes a graph's outputs on its first run, when every state is zero."""
    states = [tensor(value) for value in graph.block.args[len(graph.inputs) :]]
    arguments = [np.asarray(inputs[name]) for name in graph.inputs] + [
        np.zeros(s.static_shape, s.dtype) for s in states
    ]
    return dict(zip(graph.outputs, Evaluator(watch).run(graph.block, arguments)))
