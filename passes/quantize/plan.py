"""Chooses the ops of a float graph that will run on integers, and the scale of each value between them.

Convolutions and matrix products with constant weights are chosen. Another op with an integer form is chosen if it lies
on an integer path between two of those. At either end of the graph, or next to a float op, it would gain nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
from xdsl.utils.disjoint_set import DisjointSet

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.types import F32, I8, Quant, Tensor
from intarsia.passes.quantize import ranges, stored
from intarsia.passes.quantize.integer_layers import SOFTMAX_SCALE, is_global
from intarsia.passes.quantize.per_channel_weights import channel_axis
from intarsia.passes.quantize.ranges import Histogram, Range
from intarsia.passes.quantize.settings import Settings
from intarsia.passes.quantize.tables import Pointwise


@dataclass
class QuantizationPlan:
    ops: list[Op] = field(default_factory=list)
    """The ops to run on integers, in order."""
    types: dict[Value, Tensor] = field(default_factory=dict)
    """The values to be stored in 8 bits. The other results of `ops` exist only inside a layer."""
    obstacles: dict[Op, str] = field(default_factory=dict)
    """Maps each layer that stays in float to the reason."""

    def operand_type(self, op: Op, value: Value) -> Tensor | None:
        """Returns the quantized type of an integer op's operand. A bias or a scalar stays exact, and has None."""
        if (array := nn.constant_of(value)) is None:
            return self.types.get(value)
        if isinstance(op, nn.Conv | nn.MatMul) and value is op.weight:
            bias = None if op.bias is None else nn.constant_of(op.bias)
            scale = self.types[op.x].scales.item()
            return tensor(value).with_dtype(I8, ranges.weight_quant(array, channel_axis(op), bias, scale))
        if isinstance(op, nn.Add | nn.Sub | nn.Mul) and array.size > 1:
            low, high = float(array.min(initial=0)), float(array.max(initial=ranges.SMALLEST))
            return tensor(value).with_dtype(I8, ranges.activation_quant(low, high))
        return None


def is_layer(op: Op) -> bool:
    return isinstance(op, nn.Conv | nn.MatMul) and op.tensor.dtype == F32


def make_plan(
    graph: nn.Graph, seen: Mapping[Value, Histogram], settings: Settings, kept: Mapping[Op, str]
) -> QuantizationPlan:
    every = [op for op in graph.walk() if isinstance(op, nn.NnOp)]
    plan = QuantizationPlan(
        obstacles={op: why for op in every if is_layer(op) and (why := _weight_obstacle(op))} | dict(kept)
    )
    able: list[Op] = []
    for op in every:
        if op not in plan.obstacles and _has_integer_form(op):
            if not (why := _range_obstacle(op, seen)):
                able.append(op)
            elif is_layer(op):
                plan.obstacles[op] = why
    inputs, outputs = boundary(graph) if settings.io != "float" else ([], [])
    plan.ops = _between_layers(able, inputs, outputs)
    inner = _inside_layers(plan.ops)
    values = [v for op in plan.ops for v in (*_floats(op), *op.results) if v not in inner and tensor(v).dtype == F32]
    plan.types = _choose_types(plan.ops, list(dict.fromkeys([*inputs, *values, *outputs])), seen, settings)
    return plan


def boundary(graph: nn.Graph) -> tuple[list[Value], list[Value]]:
    """Returns the graph's float inputs and outputs."""
    sides = (graph.block.args[: len(graph.inputs)], nn.yielded(graph.block)[: len(graph.outputs)])
    inputs, outputs = ([value for value in side if tensor(value).dtype == F32] for side in sides)
    return inputs, outputs


def keeps_scale(op: Op) -> bool:
    """Checks whether an op's operands and result should share a scale, so that it never rescales."""
    if isinstance(op, nn.Pool):
        return op.combine == "max" or not is_global(op)
    return isinstance(op, nn.Resize) or (bool(stored.chosen_from(op)) and not isinstance(op, Pointwise))


def _floats(op: Op) -> list[Value]:
    """Returns the float operands that are not constants."""
    return [value for value in op.operands if tensor(value).dtype == F32 and nn.constant_of(value) is None]


def _has_integer_form(op: Op) -> bool:
    if isinstance(op, Pointwise):
        varying = {value for value in op.operands if tensor(value).size != 1 or nn.constant_of(value) is None}
        return len(varying) == 1 or isinstance(op, nn.Add | nn.Sub | nn.Mul | nn.Max | nn.Min | nn.Select)
    sums = isinstance(op, nn.Reduce) and op.combine != "prod"
    return is_layer(op) or sums or keeps_scale(op) or isinstance(op, nn.Pool | nn.Softmax)


def _weight_obstacle(op: Op) -> str | None:
    constants = all(nn.constant_of(value) is not None for value in op.operands[1:])
    return None if constants and nn.constant_of(op.operands[0]) is None else "its weights are not float constants"


def _range_obstacle(op: Op, seen: Mapping[Value, Histogram]) -> str | None:
    arrays = (array for value in op.operands if (array := nn.constant_of(value)) is not None)
    if not all(np.abs(array).max(initial=0) < ranges.LARGEST for array in arrays if array.dtype == F32):
        return "its constants hold NaN or infinity"
    if not _floats(op):
        return "it has no float operand"
    for value in (value for value in (*_floats(op), *op.results) if tensor(value).dtype == F32):
        if why := seen[value].obstacle if value in seen else "calibration never ran it":
            return why
    return None


def _between_layers(able: list[Op], inputs: Collection[Value], outputs: Collection[Value]) -> list[Op]:
    available, needed = set(inputs), set(outputs)
    fed = []
    for op in able:
        if is_layer(op) or available.intersection(op.operands):
            fed.append(op)
            available.update(op.results)
    chosen = []
    for op in reversed(fed):
        ends_a_layer = isinstance(op, nn.Clamp) and isinstance(op.x.owner, Op) and is_layer(op.x.owner)
        if is_layer(op) or op.value in needed or ends_a_layer:
            chosen.append(op)
            needed.update(op.operands)
    return chosen[::-1]


def _inside_layers(chosen: list[Op]) -> set[Value]:
    """Returns the values that need no 8-bit type: results that are only clamped or selected, and steps inside a
    table."""
    members, inner = set(chosen), set()
    origins: dict[Value, Value] = {}
    for op in chosen:
        if isinstance(op, nn.Clamp | nn.Select) and (
            fused := [x for x in stored.chosen_from(op) if x.has_one_use() and _computes(x.owner, members, origins)]
        ):
            inner.update(fused)
        elif isinstance(op, Pointwise):
            varying = (value for value in op.operands if tensor(value).size != 1 or nn.constant_of(value) is None)
            if len(sources := {origins.get(value, value) for value in varying}) == 1:
                origins[op.value] = sources.pop()
    steps = (value for value in origins if all(user in members for user in dataflow.users(value)))
    return inner | {value for value in steps if all(user.value in origins for user in dataflow.users(value))}


def _computes(op: object, members: Collection[Op], origins: Collection[Value]) -> bool:
    return isinstance(op, Op) and op in members and op.value not in origins and not keeps_scale(op)


def _choose_types(
    chosen: list[Op], values: list[Value], seen: Mapping[Value, Histogram], settings: Settings
) -> dict[Value, Tensor]:
    sharing, stored_values = DisjointSet(values), set(values)
    for op in filter(keeps_scale, chosen):
        for operand in stored_values.intersection(op.operands):
            sharing.union(op.value, operand)

    # A value that feeds no layer is an output, whose rare extremes matter most, so its range is never clipped.
    feeds_a_layer: set[Value] = set()
    for op in reversed(chosen):
        if is_layer(op) or op.value in feeds_a_layer:
            feeds_a_layer.update(op.operands)

    spans: dict[Value, Range] = {}
    for value in values:
        low, high = seen[value].range(settings if value in feeds_a_layer else Settings("min-max"))
        if isinstance(value.owner, nn.Softmax):
            low, high = 0.0, ranges.STEPS * SOFTMAX_SCALE
        known = spans.get(group := sharing.find(value), (low, high))
        spans[group] = min(low, known[0]), max(high, known[1])
    quants: dict[Value, Quant] = {group: ranges.activation_quant(*span) for group, span in spans.items()}
    return {value: tensor(value).with_dtype(I8, quants[sharing.find(value)]) for value in values}
