"""Generates `cpu.chain`, which runs several layers depth first.

Each thread takes a band of the last stage's rows. Before each of those rows, every earlier stage computes just the rows
that it needs, into that stage's ring buffer.
"""

from __future__ import annotations

from collections.abc import Mapping

from intarsia.codegen.cpu.rings import RingMemory
from intarsia.codegen.cpu.stages import write_row
from intarsia.codegen.cpu.winograd_rows import PatchRing
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector import amx
from intarsia.codegen.vector.buffers import TensorBuffer
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim


def generate(kernel: cpu.Chain, source: KernelSource) -> None:
    with amx.tiles_of(source, kernel):
        _run_bands(kernel, source)


def _run_bands(kernel: cpu.Chain, source: KernelSource) -> None:
    outer, (images, height, _, _) = Body.of(kernel, source), kernel.tensor.shape
    tasks = begin(source, kernel, images * height)
    pointers = scratch(source, kernel)
    rings = {
        value: RingMemory(source, ring, pointer, kernel.lanes)
        for (value, ring), pointer in zip(kernel.rings.items(), pointers.values())
    }
    patch_rings: dict[cpu.Vectorized, PatchRing] = {
        stage: PatchRing(rings[read], stage.patches, pointers[f"patches{index}"])
        for index, stage in enumerate(kernel.stages)
        if isinstance(stage, cpu.Conv) and stage.patches and (read := cpu.convolved(stage))
    }
    for memory in rings.values():
        memory.pad()
    for patch_ring in patch_rings.values():
        patch_ring.pad()
    buffers = {**outer.buffers, **{value: memory.buffer(tensor(value).dtype) for value, memory in rings.items()}}

    def run(stage: cpu.Vectorized, output: TensorBuffer, image: Dim, row: Dim) -> None:
        body = Body(
            source, stage, {inner: buffers[value] for inner, value in zip(stage.block.args, stage.inputs)}, output
        )
        read = rings.get(cpu.convolved(stage) or stage.value) if stage.anchors else None
        write_row(body, patch_rings.get(stage, read), rings.get(stage.value), pointers, image, row)
        for reader, patch_ring in patch_rings.items():
            if cpu.convolved(reader) is stage.value:
                patch_ring.spread(row)

    *earlier, last = kernel.stages
    for image, top, bottom in batched(source, *tasks, height, images):
        made = {
            value: source.variable("inta_index", source.index(dims.maximum(ring.pace * top - ring.lag, 0)), "made")
            for value, ring in kernel.rings.items()
        }
        with source.loop(top - _warm_up(kernel.rings), bottom) as turn:
            for stage in earlier:
                ring, count = rings[stage.value].ring, made[stage.value]
                needed = source.index(dims.minimum(ring.pace * turn + ring.lead, ring.shape[1]))
                with source.block(f"for (; {count} < {needed}; {count}++)"):
                    run(stage, buffers[stage.value], image, source.local(count, 0, dims.upper(ring.shape[1]) - 1))
            with source.block(f"if ({source.index(turn)} >= {source.index(top)})"):
                run(last, outer.output, image, source.let(turn, 0))


def _warm_up(rings: Mapping[Value, cpu.Ring]) -> int:
    """Counts the iterations that run before a band's first row, to fill the rings at their usual pace."""
    return max((dims.ceil_div(ring.lead + ring.lag, ring.pace) - 1 for ring in rings.values()), default=0)
