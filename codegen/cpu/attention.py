"""Generates `cpu.attention`, which packs each head's keys and values, then takes its queries a block at a time."""

from __future__ import annotations

from intarsia.codegen.cpu.matmul import pack_weights
from intarsia.codegen.guards import guard
from intarsia.codegen.indexing import unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.codegen.vector.buffers import TensorBuffer, Vector
from intarsia.codegen.vector.lanes import Body
from intarsia.codegen.vector.nests import counted, smaller, spans, tiles
from intarsia.codegen.vector.product import ProductEmitter, Runs, WeightPanels, pointer_array
from intarsia.codegen.vector.tasks import batched, begin, scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Value, tensor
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
    scoring = ProductEmitter(body, kernel, WeightPanels(buffers["keys"], length, depth), Runs(depth, 4 * depth))
    mixing = ProductEmitter(body, kernel, WeightPanels(buffers["values"], width, length), Runs(length, 4 * pitch))
    queries = TensorBuffer.matrix(buffers["queries"], depth, F32, floats)
    scores = TensorBuffer.matrix(buffers["scores"], pitch, F32, floats, roomy=True)
    query_rows, score_rows = pointer_array(body, buffers["queries"]), pointer_array(body, buffers["scores"])
    if _lies_along_last_axis(op.key) and min(map(dims.upper, (length, depth))) > kernel.lanes // 2:
        _transpose_keys(scoring, op, head)
    else:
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
        sizes = ", ".join(map(source.index, (bottom - top, pitch, length)))
        source.line(f"exponentiate({scales}, (float *){buffers['scores']}, {sizes});")
        for panel in mixing.panels():
            for row, rows in tiles(source, top, bottom, total, kernel.tile[0]):
                sums = mixing.multiply(panel, rows, score_rows, 4 * pitch * (row - top))
                for offset, column, lanes, mixed in mixing.each_sum(sums, rows, panel, body.is_heavy):
                    scaled = Vector(f"{mixed.text} * {scales}[{source.index(row - top + offset)}]")
                    lanes.finish((*head, row + offset, column), op.value, scaled)


def _lies_along_last_axis(value: Value) -> bool:
    """Says whether neighbours on the last axis are neighbours in memory, whatever ops they are read through."""
    axis = tensor(value).rank - 1
    while isinstance(op := value.owner, nn.Transpose | nn.Slice | nn.Reshape | nn.Elementwise):
        value = max(op.operands, key=lambda operand: tensor(operand).max_bytes)
        if isinstance(op, nn.Reshape) and axis != op.tensor.rank - 1:
            return False
        axis = op.perm[axis] if isinstance(op, nn.Transpose) else axis + tensor(value).rank - op.tensor.rank
    return axis == tensor(value).rank - 1


def _transpose_keys(scoring: ProductEmitter, op: nn.Attention, head: Shape) -> None:
    """Packs the keys by transposing squares in registers. Otherwise each lane would take a load of its own."""
    body, source, width, depth = scoring.body, scoring.body.source, scoring.kernel.lanes, scoring.weights.steps
    source.include("vector/include/transpose.h")
    for panel in scoring.panels():
        packed = TensorBuffer.matrix(scoring.weights.pointer, panel.vectors * width, F32, cpu.Operands(F32), roomy=True)
        with counted(source, panel.vectors, unroll=False) as vector:
            for position, count in spans(source, 0, depth, depth, width):
                lanes, whole, rows = body.lanes(count), body.lanes(width), source.fresh("rows")
                source.line(f"vi {rows}[LANES];")
                with counted(source, width) as row:
                    source.line(f"{rows}[{source.index(row)}] = vi_splat(0);")
                    with guard(source, (vector * width + row + 1, panel.width)):
                        key = lanes.at(op.key, (*head, panel.column + vector * width + row, position + lanes.lane))
                        source.line(f"{rows}[{source.index(row)}] = (vi)({key.text});")
                source.line(f"vi_transpose({rows});")
                with counted(source, count) as row:
                    place = (position + row, panel.column * depth + vector * width + whole.lane)
                    whole.store(packed, place, Vector(f"(vf){rows}[{source.index(row)}]"))
