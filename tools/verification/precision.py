"""Measures what `--precision` costs, as how far each output moves from the float32 model's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from intarsia.codegen.vector.packing import as_bfloats
from intarsia.dialects import nn
from intarsia.dialects.base import Op
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.target import Precision
from intarsia.dialects.types import F16, F32, U32, Array
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import Options
from intarsia.tools.verification.comparison import Arrays, Reference, arguments

REDUCED_TOLERANCE = 0.05
"""Rounding moves a deep network's outputs by a percent or two. More than this is an overflow, or a fault."""

_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def loosened(reference: Reference, precision: Precision, tolerance: float | None) -> Reference:
    """Widens a reference's tolerance for the precision's rounding, and for the discrete choices that it may flip."""
    if tolerance is not None:
        return replace(reference, tolerance=tolerance)
    return replace(reference, tolerance=REDUCED_TOLERANCE, jitter=_EPSILONS[precision])


def cost_of(precision: Precision, answers: Sequence[tuple[Reference, Arrays]], options: Mapping[str, Any]) -> str:
    """Describes the precision's error in a sentence. If this machine computes in float32, the evaluator models it."""
    if Configuration(Options.of(options)).lowers_precision:
        return f"In {precision}, {_errors(answers)}."
    modelled = _errors([(reference, _rounded_answer(reference, precision)) for reference, _ in answers])
    return (
        f"That run was in float32. With each product's operands and result rounded to {precision}, {modelled}. "
        "A device rounds its sums too, which can double that."
    )


def _errors(answers: Sequence[tuple[Reference, Arrays]]) -> str:
    """Says how far off each output is, in the run where it is furthest."""
    shares: dict[str, float] = {}
    for reference, actual in answers:
        for name in reference.outputs:
            shares[name] = max(shares.get(name, 0), reference.share_of_error(name, actual[name]))
    return ", ".join(
        f"'{name}' is off by up to {100 * share:.2g}% of its largest value" for name, share in shares.items()
    )


def _rounded_answer(reference: Reference, precision: Precision) -> Arrays:
    """Evaluates the model with the operands and results of its products rounded, and their sums left exact."""
    graph = reference.graph
    return dict(zip(graph.outputs, _Rounding(precision).run(graph.block, arguments(graph, reference.inputs))))


class _Rounding(Evaluator):
    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self.precision = precision

    def step(self, op: Op, arrays: list[Array]) -> list[Array]:
        if not isinstance(op, nn.Conv | nn.MatMul) or op.tensor.dtype != F32:
            return super().step(op, arrays)
        with np.errstate(over="ignore", invalid="ignore"):
            return self._rounded(super().step(op, self._rounded(arrays)))

    def _rounded(self, arrays: list[Array]) -> list[Array]:
        if self.precision == "float16":
            return [array.astype(F16).astype(F32) for array in arrays]
        return [np.where(np.isnan(array), array, (as_bfloats(array).astype(U32) << 16).view(F32)) for array in arrays]
