"""Counts the steps of a kernel of plain loops."""

from __future__ import annotations

import math

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.kernel import Kernel, computed
from intarsia.passes.tally import Tally


def count_loops(kernel: Kernel, tally: Tally) -> None:
    for op in computed(kernel):
        step, count = _step(op)
        tally.add(op.source, **{step: count})
        if isinstance(op, nn.Gather | nn.Scatter):
            tally.add(op.source, scalar_index=dims.upper(tensor(op.indices).size))
        if step == "scalar_product":
            tally.weight_bytes += sum(tensor(x).max_bytes for x in op.operands if isinstance(x.owner, nn.Constant))


def _only_widens(op: nn.Cast | nn.Rescale) -> bool:
    """Checks for a conversion that a load does by itself, for a later op of the same kernel."""
    is_exact = isinstance(op, nn.Cast) or all(factor == 1 << shift for factor, shift in zip(op.multipliers, op.shifts))
    is_stored = any(isinstance(use.operation, nn.Yield) for use in op.value.uses)
    return is_exact and not is_stored and np.can_cast(tensor(op.x).dtype, op.tensor.dtype)


def _step(op: Op) -> tuple[str, int]:
    made = max((dims.upper(tensor(result).size) for result in op.results), default=0)
    match op:
        case nn.NnOp() if op.macs != 0:
            return "scalar_product", dims.upper(op.macs)
        case nn.Reshape() | nn.Truncate():
            return "scalar_move", 0
        case nn.Scatter():
            return "scalar_move", dims.upper(tensor(op.updates).size)
        case nn.Pool():
            return "scalar_reduction", made * math.prod(op.kernel)
        case nn.Div() | nn.Rem() | nn.Sqrt() | nn.Quantize():
            return "scalar_division", made
        case nn.Cast() | nn.Rescale() if _only_widens(op):
            return "scalar_arithmetic", 0
        case nn.Reduce() if op.tensor.dtype.kind != "f":  # A C compiler may reorder these, and so vectorizes them.
            return "scalar_sum", tensor(op.x).max_bytes // 4
        case nn.Rescale() | nn.Resize():
            return "scalar_rescale", made
        case nn.Movement() | nn.PackedGather() | nn.Table():
            return "scalar_move", made
    if nn.is_transcendental(op) or isinstance(op, nn.Softmax | nn.FixedSoftmax):
        return "scalar_function", made
    if isinstance(op, nn.Elementwise) or not op.operands:
        return "scalar_arithmetic", made
    return "scalar_reduction", max(made, *(dims.upper(tensor(value).size) for value in op.operands))
