"""Generates `cpu.map`, which computes each vector of its result through all of its ops at once."""

from __future__ import annotations

from intarsia.codegen.indexing import unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import smaller, spans
from intarsia.codegen.vector.tasks import begin
from intarsia.codegen.vector.transposes import Squares
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim

_CHUNK = 1024
"""A long row is split into tasks of this many elements."""


def generate(kernel: cpu.Map, source: KernelSource) -> None:
    body, shape = Body.of(kernel, source), kernel.tensor.shape
    if isinstance(root := kernel.outputs[0].owner, nn.Concat):
        _concatenate(body, root)
        return
    if squares := Squares.of(body):
        _transpose(squares)
        return
    split = max(len(shape) - kernel.merged, 0)
    outer, inner = shape[:split], shape[split:]
    length = dims.product(inner)
    chunks = dims.ceil_div(length, _CHUNK) if kernel.parallel and dims.upper(dims.product(outer)) < 16 else 1
    # The innermost outer axis gets its own loop, which saves the divisions that would find each pixel's index.
    pixels = outer[-1:] if dims.upper(dims.product(outer[:-1])) >= 16 else ()
    tasks = (*outer[: len(outer) - len(pixels)], chunks)
    with source.loop(*begin(source, kernel, dims.product(tasks))) as task:
        *row, chunk = source.unravel(task, tasks)
        start, stop = (0, length) if chunks == 1 else (chunk * _CHUNK, smaller(source, (chunk + 1) * _CHUNK, length))
        with source.loops(pixels) as pixel:
            for position, count in spans(source, start, stop, length, kernel.lanes):
                lanes = body.lanes(count)
                lanes.finish((*row, *pixel, *unravel(position + lanes.lane, inner)))


def _transpose(squares: Squares) -> None:
    source, kernel, length = squares.body.source, squares.body.kernel, squares.sides[0]
    tasks = (*squares.others, dims.ceil_div(length, kernel.lanes))
    with source.loop(*begin(source, kernel, dims.product(tasks))) as task:
        *outer, strip = source.unravel(task, tasks)
        squares.write(tuple(outer), strip * kernel.lanes, smaller(source, (strip + 1) * kernel.lanes, length))


def _concatenate(body: Body, op: nn.Concat) -> None:
    """Writes a concatenation. Each part has its own loop, so no vector straddles two."""
    source, outer = body.source, op.tensor.shape[: op.axis]
    with source.loop(*begin(source, body.kernel, dims.product(outer))) as task:
        row = unravel(task, outer)
        offset: Dim = 0
        for part in op.parts:
            inner = tensor(part).shape[op.axis :]
            length = dims.product(inner)
            for position, count in spans(source, 0, length, length, body.kernel.lanes):
                lanes = body.lanes(count)
                along, *rest = unravel(position + lanes.lane, inner)
                lanes.store(body.output, (*row, offset + along, *rest), lanes.at(part, (*row, along, *rest)))
            offset = offset + inner[0]
