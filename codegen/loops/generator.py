"""Writes the nests of a kernel's body, one for each of its stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from intarsia.codegen.indexing import ravel, reshaped
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.loops import packed, products, reductions
from intarsia.codegen.loops.cache import cache_attention
from intarsia.codegen.loops.custom import call_kernel
from intarsia.codegen.loops.elements import Elements, rule_for
from intarsia.codegen.loops.nest import Nest, Produced, Producer
from intarsia.codegen.loops.selection import WRITERS
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.stages import WORKS_IN_MEMORY, Stage, Stages
from intarsia.dialects.types import I64, U64


def generate(kernel: Kernel, source: KernelSource) -> None:
    """Plain loops for any kernel. Its `scratch` and `in_place` must be as `dialects.stages` allows."""
    stages = Stages.of(kernel.block)
    write_stages(stages, Nest(Elements(source), stages.is_parallel))


def result_homes(source: KernelSource) -> dict[Value, list[str]]:
    """Returns the pointers at which each of the body's outputs is stored."""
    homes: dict[Value, list[str]] = {}
    for position, value in enumerate(source.kernel.outputs):
        homes.setdefault(value, []).append(source.result(position))
    return homes


def write_stages(stages: Stages, nest: Nest) -> None:
    homes = result_homes(nest.source)
    homes |= {value: [nest.scratch(tensor(value).dtype, offset)] for value, offset in stages.spills.items()}
    for stage in stages.stages:
        if isinstance(stage.anchor, nn.Truncate):
            _set_length(stage.anchor, nest)
        if any(tensor(value).size != 0 for value in stage.stored):
            _write_stage(stage, nest, homes)
        nest.elements.in_memory |= {value: homes[value][0] for value in stage.stored}


def _write_stage(stage: Stage, nest: Nest, homes: Mapping[Value, list[str]]) -> None:
    elements, anchor = nest.elements, stage.anchor
    if anchor is None:
        with nest.over(tensor(stage.stored[0]).shape, len(nest.source.kernel.block.ops)) as index:
            store(elements, dict.fromkeys(stage.stored, index), homes)
    elif isinstance(anchor, WORKS_IN_MEMORY):
        first, *copies = homes[anchor.value]
        rule_for(anchor, _WRITERS)(anchor, nest, first)
        elements.in_memory[anchor.value] = first
        if copies:
            with nest.source.loops(anchor.tensor.shape) as index:
                store(elements, {anchor.value: index}, {anchor.value: copies})
    else:
        for index, text in rule_for(anchor, PRODUCERS)(anchor, nest):
            with nest.source.block():
                finish(stage, elements, index, text, homes)


def finish(stage: Stage, elements: Elements, index: Shape, text: str, homes: Mapping[Value, list[str]]) -> None:
    """Runs the epilogue: takes one element of the anchor through the ops that follow it, and stores the results."""
    assert stage.anchor is not None
    elements.bind(stage.anchor.value, index, text)
    places: dict[Value, Shape] = {stage.anchor.value: index}
    for op in stage.followers:
        place = before = next(places[operand] for operand in op.operands if operand in places)
        if isinstance(op, nn.Reshape | nn.Transpose):
            if isinstance(op, nn.Reshape):
                place = reshaped(before, tensor(op.x).shape, op.tensor.shape, elements.source.unravel)
            else:
                place = tuple(before[axis] for axis in op.perm)
            elements.bind(op.value, place, elements.at(op.x, before))
        places[op.value] = place
    store(elements, {value: places[value] for value in stage.stored}, homes)


def store(elements: Elements, places: Mapping[Value, Shape], homes: Mapping[Value, list[str]]) -> None:
    texts = {value: elements.at(value, index) for value, index in places.items()}
    for value, text in texts.items():
        for pointer in homes[value]:
            elements.store(pointer, ravel(places[value], tensor(value).shape), tensor(value).dtype, text)


def _concat(op: nn.Concat, nest: Nest) -> Produced:
    shape = op.tensor.shape
    with nest.over(shape[: op.axis], dims.product(shape[op.axis :])) as outer:
        start: Dim = 0
        for part in op.parts:
            if tensor(part).size != 0:
                with nest.source.loops(tensor(part).shape[op.axis :]) as (along, *rest):
                    yield (*outer, start + along, *rest), nest.elements.at(part, (*outer, along, *rest))
            start += tensor(part).shape[op.axis]


def _set_length(op: nn.Truncate, nest: Nest) -> None:
    source, count = nest.source, tensor(op.count)
    given, most = nest.elements.at(op.count, (0,) * count.rank), source.index(tensor(op.x).shape[op.axis])
    kind = U64 if count.dtype == U64 else I64
    source.set_size(op.symbol, f"inta_clamp_{kind.kind}64({given}, 0, {most})")


def _truncate(op: nn.Truncate, nest: Nest) -> Produced:
    with nest.over(op.tensor.shape) as index:
        yield index, nest.elements.at(op.x, index)


PRODUCERS: Mapping[type[Op], Producer] = {
    **products.PRODUCERS,
    **reductions.PRODUCERS,
    nn.CacheAttention: cache_attention,
    nn.Concat: _concat,
    nn.PackedMatMul: packed.matmul,
    nn.Truncate: _truncate,
}
_WRITERS: Mapping[type[Op], Callable[[Any, Nest, str], None]] = {**WRITERS, nn.Custom: call_kernel}
