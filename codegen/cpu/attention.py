"""`cpu.attention`: for each head, pack its keys and values, then take its queries a block at a time."""

from __future__ import annotations

from intarsia.codegen.cpu.matmul import pack_weights
from intarsia.codegen.guards import guard
from intarsia.codegen.indexing import unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.codegen.vector.buffers import Buffer, Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import smaller, spans, tiles
from intarsia.codegen.vector.product import Product, Runs, Weights, pointer_array
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32


def generate(kernel: cpu.Attention, source: KernelSource) -> None:
    op = kernel.find(nn.Attention)
    *heads, queries, _ = op.tensor.shape
    each, count = dims.ceil_div(queries, kernel.tile[0]), dims.product(heads)
    body = Body.of(kernel, source)
    for head, first, last in batched(source, *begin(source, kernel, count * each), each, count):
        stop = queries if last == each else smaller(source, last * kernel.tile[0], queries)
        _attend(body, kernel, unravel(head, heads), first * kernel.tile[0], stop)


def _attend(body: Body, kernel: cpu.Attention, head: Shape, start: Dim, stop: Dim) -> None:
    source, op, floats = body.source, kernel.find(nn.Attention), cpu.Operands(F32)
    buffers, (length, depth), (total, width) = scratch(source, kernel), tensor(op.key).shape[-2:], op.tensor.shape[-2:]
    pitch = dims.ceil_div(length, kernel.panel) * kernel.panel
    scoring = Product(body, kernel, Weights(buffers["keys"], length, depth), Runs(depth, 4 * depth))
    mixing = Product(body, kernel, Weights(buffers["values"], width, length), Runs(length, 4 * pitch))
    queries = Buffer.matrix(buffers["queries"], depth, F32, floats)
    scores = Buffer.matrix(buffers["scores"], pitch, F32, floats, roomy=True)
    query_rows, score_rows = pointer_array(body, buffers["queries"]), pointer_array(body, buffers["scores"])
    pack_weights(scoring, lambda lanes, d, t: lanes.at(op.key, (*head, t, d)))
    pack_weights(mixing, lambda lanes, t, e: lanes.at(op.values, (*head, t, e)))

    with source.loop(start, stop, kernel.block_rows) as top:
        bottom = smaller(source, top + kernel.block_rows, stop)
        with source.loop(top, bottom) as row:
            for position, count in spans(source, 0, depth, depth, kernel.lanes):
                lanes = body.lanes(count)
                query = lanes.at(op.query, (*head, row, position + lanes.lane)).text
                lanes.store(
                    queries, (row - top, position + lanes.lane), Vector(f"{query} * {c_literal(op.scale, F32)}")
                )
        for panel in scoring.panels():
            for row, rows in tiles(source, top, bottom, total, kernel.tile[0]):
                sums = scoring.multiply(panel, rows, query_rows, 4 * depth * (row - top))
                for offset, column, lanes, score in scoring.each_sum(sums, rows, panel):
                    with guard(source, (1, lanes.count)):
                        mask = "" if op.mask is None else f" + {lanes.at(op.mask, (*head, row + offset, column)).text}"
                        lanes.store(scores, (row - top + offset, column), Vector(score.text + mask))
        scales = f"((float *){buffers['scales']})"
        with source.loop(0, bottom - top) as row:
            line = f"(float *){buffers['scores']} + ({source.index(row * pitch)})"
            source.line(f"{scales}[{source.index(row)}] = exponentiate({line}, {source.index(length)});")
        for panel in mixing.panels():
            for row, rows in tiles(source, top, bottom, total, kernel.tile[0]):
                sums = mixing.multiply(panel, rows, score_rows, 4 * pitch * (row - top))
                for offset, column, lanes, mixed in mixing.each_sum(sums, rows, panel, body.is_heavy):
                    scaled = Vector(f"{mixed.text} * {scales}[{source.index(row - top + offset)}]")
                    lanes.finish((*head, row + offset, column), op.value, scaled)
