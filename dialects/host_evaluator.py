"""Runs a module in NumPy at any phase from outlining on. It follows values, and ignores where they are planned."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from intarsia.dialects import host, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.types import Array


@dataclass
class HostEvaluator(Evaluator):
    regions: Mapping[str, host.Region] = field(default_factory=dict)

    def step(self, op: Op, arrays: list[Array]) -> list[Array]:
        match op:
            case host.Call():
                return self.run(self.regions[op.callee].block, arrays)
            case host.Move() | host.Wait():
                return arrays
        return super().step(op, arrays)


def evaluate(
    graph: nn.Graph, inputs: Mapping[str, Array], watch: Callable[[Value, Array], None] | None = None
) -> dict[str, Array]:
    """Computes the outputs of a graph or a program in a module, on its first run."""
    states = [np.zeros(tensor(v).static_shape, tensor(v).dtype) for v in graph.block.args[len(graph.inputs) :]]
    evaluator = HostEvaluator(watch, regions=host.regions(graph.parent_op()))
    return dict(
        zip(graph.outputs, evaluator.run(graph.block, [*(np.asarray(inputs[n]) for n in graph.inputs), *states]))
    )
