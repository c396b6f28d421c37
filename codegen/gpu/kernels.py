"""The kernels in which a work item needs no tile: maps, rows and windows."""

from __future__ import annotations

from functools import partial

from intarsia.codegen.gpu.source import GpuSource, GroupNest, ItemNest
from intarsia.codegen.guards import guarded, within
from intarsia.codegen.loops import Elements, write_stages
from intarsia.codegen.loops.generator import finish, result_homes, store
from intarsia.codegen.loops.products import average, biased, tap_ranges
from intarsia.codegen.loops.scalars import call, convert
from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.stages import Stages
from intarsia.dialects.types import F32


def map_kernel(kernel: gpu.Map, source: GpuSource) -> None:
    if not isinstance(kernel.stage.anchor, nn.Concat | None):
        write_stages(Stages.of(kernel.block), ItemNest(source))
    elif kernel.vector == 1:
        with source.items(tensor(kernel.outputs[0]).shape) as index:
            store(Elements(source), dict.fromkeys(kernel.outputs, index), result_homes(source))
    else:
        _map_vectors(kernel, source)


def _map_vectors(kernel: gpu.Map, source: GpuSource) -> None:
    """An operand of the result's shape is loaded as a vector. The load is dropped if nothing reads it there."""
    elements, result = Elements(source), kernel.tensor
    with source.items((result.size // gpu.QUAD,)) as (quad,):
        places = [source.unravel(gpu.QUAD * quad + lane, result.shape) for lane in range(gpu.QUAD)]
        for operand in kernel.block.args:
            if tensor(operand) == result:
                vector = source.define("float4", f"vload4({source.index(quad)}, {source.pointer(operand)})")
                for lane, place in enumerate(places):
                    elements.bind(operand, place, f"{vector}.s{lane}")
        lanes = ", ".join(elements.at(kernel.outputs[0], place) for place in places)
        source.line(f"vstore4((float4)({lanes}), {source.index(quad)}, {source.result(0)});")


def rows_kernel(kernel: gpu.Rows, source: GpuSource) -> None:
    write_stages(Stages.of(kernel.block), GroupNest(source, kernel.group))


def window_kernel(kernel: gpu.Window, source: GpuSource) -> None:
    stage, elements = kernel.stage, Elements(source)
    op = stage.anchor
    assert isinstance(op, nn.Conv | nn.Pool)
    window, space = op.window, op.split(tensor(op.x).shape)[1]
    batches, (height, width), channels = op.split(op.tensor.shape)
    is_max = isinstance(op, nn.Pool) and op.combine == "max"
    function, nothing = ("max", "-INTA_INF") if is_max else ("add", "0.0f")
    with source.items(op.join(batches, (height, dims.ceil_div(width, kernel.width)), channels)) as item:
        batch, (y, run), channel = op.split(item)
        plane = channel // (channels // op.split(tensor(op.x).shape)[2])
        totals = {run * kernel.width + lane: source.variable("float", nothing) for lane in range(kernel.width)}
        (first, stop), _ = tap_ranges(source, window, space, (y, 0))
        with source.loop(first, stop) as down:
            loaded: dict[dims.Dim, str] = {}
            for across in range(window.kernel[1]):
                for x, total in totals.items():
                    column = window.input_position(1, x, across)
                    if column not in loaded:
                        load = partial(
                            elements.at, op.x, op.join(batch, (window.input_position(0, y, down), column), plane)
                        )
                        loaded[column] = guarded(source, within((column,), space[1:]), "float", load, nothing)
                    if isinstance(op, nn.Conv):
                        weight = elements.at(op.weight, (channel, down, across, 0))
                        source.line(f"{total} = mad({loaded[column]}, {weight}, {total});")
                    else:
                        source.line(f"{total} = {call(function, F32, total, loaded[column])};")
        for x, total in totals.items():
            with source.where((x,), (width,)):
                text = _window_result(op, elements, total, (y, x), channel)
                finish(stage, elements, op.join(batch, (y, x), channel), text, result_homes(source))


def _window_result(op: nn.Conv | nn.Pool, elements: Elements, total: str, place: dims.Shape, channel: dims.Dim) -> str:
    if isinstance(op, nn.Conv):
        return biased(op, elements, total, F32, channel)
    if op.combine == "max":
        return convert(total, F32, op.tensor.dtype)
    ranges = tap_ranges(elements.source, op.window, op.split(tensor(op.x).shape)[1], place)
    return average(op, elements.source, total, F32, ranges)
