"""Schedules the kernels that multiply no matrices: elementwise maps, and sweeps that reduce an axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.lowering.vector.machine import PARALLEL_CYCLES, Machine

_TRANSCENDENTAL_CYCLES = 10
_RANKING_CYCLES = 200
"""The cycles that a top-k spends in its heap for each element that it keeps."""
_VECTOR_CYCLES: Mapping[type[Op], float] = {
    **dict.fromkeys((nn.Table, nn.Softmax, nn.Resize), _TRANSCENDENTAL_CYCLES),
    **dict.fromkeys((nn.Rescale, nn.Div, nn.Sqrt, nn.Quantize, nn.LayerNorm, nn.Transpose), 4),
}


@dataclass(frozen=True)
class Schedule:
    kind: type[cpu.Vectorized]
    cycles: float
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def arguments(self, machine: Machine) -> dict[str, Any]:
        return {
            "lanes": machine.lanes,
            "fused": machine.fused,
            "fixed_point": machine.fixed_point,
            "parallel": self.cycles >= PARALLEL_CYCLES,
            **self.parameters,
        }


def map_or_sweep(group: Sequence[Op], machine: Machine) -> Schedule:
    """Schedules a group as a sweep if one of its ops reduces an axis, and as a map otherwise."""
    for op in group:
        if isinstance(op, nn.Reduce | nn.ArgReduce | nn.Softmax | nn.LayerNorm):
            return _sweep(op, group, machine)
        if isinstance(op, nn.TopK):
            cycles = vectors_of(op.x, machine) + _RANKING_CYCLES * dims.upper(op.tensor.size)
            return Schedule(cpu.Sweep, cycles + elementwise_cycles(group, machine), {"direction": "along"})
    return Schedule(cpu.Map, elementwise_cycles(group, machine), {"merged": _merged_axes(group, machine)})


def sizes_of(value: Value) -> list[int]:
    """Returns a value's shape at the bounds of its sizes."""
    return [dims.upper(size) for size in tensor(value).shape]


def vectors_of(value: Value, machine: Machine) -> int:
    *leading, last = (1, *sizes_of(value))
    return int(np.prod(leading)) * machine.vectors(last)


def elementwise_cycles(group: Sequence[Op], machine: Machine) -> float:
    def each(op: Op) -> float:
        if isinstance(op, nn.Pool):
            return float(np.prod(op.kernel))
        return _TRANSCENDENTAL_CYCLES if nn.is_transcendental(op) else _VECTOR_CYCLES.get(type(op), 0.5)

    return sum(each(op) * vectors_of(op.value, machine) for op in group) + vectors_of(group[-1].value, machine)


def _sweep(op: nn.Reduce | nn.ArgReduce | nn.Softmax | nn.LayerNorm, group: Sequence[Op], machine: Machine) -> Schedule:
    shape = [dims.upper(size) for size in tensor(op.x).shape]
    axes = op.axes if isinstance(op, nn.Reduce) else (len(shape) - 1,) if isinstance(op, nn.LayerNorm) else (op.axis,)
    length, last = (
        np.prod([shape[axis] for axis in axes]),
        max((i for i, size in enumerate(shape) if size > 1), default=-1),
    )
    along = last in axes and (length > machine.lanes // 2 or length == np.prod(shape))
    cycles = elementwise_cycles(group, machine) + vectors_of(op.x, machine)
    return Schedule(cpu.Sweep, cycles, {"direction": "along" if along else "across"})


def _keeps_rows(op: nn.Gather, length: dims.Dim) -> bool:
    return op.axis < tensor(op.x).rank - 1 and op.tensor.shape[-1] == length


def _merged_axes(group: Sequence[Op], machine: Machine) -> int:
    """Counts the trailing axes to flatten into one loop.

    Axes are merged while every operand either has them whole or broadcasts along them. They are also merged until the
    loop fills more than half a vector.
    """
    shape = group[-1].tensor.shape
    if any(isinstance(op, nn.Pool | nn.Resize) for op in group) or not shape:
        return 1
    if shape[-1] != 1 and any(isinstance(op, nn.Gather) and _keeps_rows(op, shape[-1]) for op in group):
        return 1  # One index then serves all lanes.
    inside = {op.value for op in group}
    read = [value for op in group for value in op.operands if value not in inside]

    def is_contiguous(count: int) -> bool:
        if not all(isinstance(op, nn.Elementwise | nn.Broadcast) for op in group):
            return False
        repeats = (1,) * (count - 1) + shape[-1:] if shape[-1] % machine.lanes != 0 else None
        return all(
            tensor(value).shape[-count:] in (shape[-count:], (1,) * count)
            or (
                tensor(value).shape[-count:] == repeats
                and tensor(value).size == shape[-1]
                and isinstance(value.owner, nn.Constant)
            )
            for value in read
        )

    count = 1
    while count < len(shape):
        if not is_contiguous(count + 1) and dims.upper(dims.product(shape[-count:])) > machine.lanes // 2:
            break
        count += 1
    return count
