"""The kernels of a cache of keys and values: one appends rows to it, and one attends to it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.codegen.gpu.elements import GpuElements
from intarsia.codegen.gpu.source import GpuSource, Launches
from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.generator import finish, result_homes
from intarsia.dialects import dims, gpu, host, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.gpu import QUAD
from intarsia.dialects.types import F32, U32

_LOWEST = c_literal(np.finfo(F32).min, F32)


def append_kernel(kernel: gpu.Append, launches: Launches, record_words: int = 0) -> None:
    """Appends rows to a cache. With a stride of `record_words`, each row and its index also go to the outbox."""
    op, words = kernel.scatter, kernel.row_words
    if op.x not in kernel.block.args or host.location_of(
        kernel.inputs[kernel.block.args.index(op.x)]
    ) != host.location_of(kernel.value):
        elements = GpuElements(source := launches.add())
        with source.items((op.tensor.shape[0], words)) as (row, word):
            _store_word(elements, op, row * words + word, _row_word(elements, op.x, row, word))
    elements = GpuElements(source := launches.add())
    with source.items((tensor(op.indices).shape[0], words)) as (update, word):
        row = elements.position(op, op.indices, (update,), op.tensor.shape[0])
        _store_word(elements, op, row * words + word, bits := _row_word(elements, op.updates, update, word))
        if record_words:
            source.line(f"{source.records()}[{source.index(update * record_words + 1 + word)}] = {bits};")
            with source.where((word,), (1,)):
                source.line(f"{source.records()}[{source.index(update * record_words)}] = {source.index(row)};")


def _row_word(elements: GpuElements, value: Value, row: Dim, word: Dim) -> str:
    source, of = elements.source, tensor(value)
    lanes = 4 // of.dtype.itemsize
    texts = [elements.at(value, (row, *source.unravel(word * lanes + lane, of.shape[1:]))) for lane in range(lanes)]
    return source.define("uint32_t", elements.word(texts, of.dtype))


def _store_word(elements: GpuElements, op: nn.Scatter, offset: Dim, bits: str) -> None:
    source, size = elements.source, op.tensor.dtype.itemsize
    if words := source.viewed(source.result(0), U32):
        return source.line(f"{words}[{source.index(offset)}] = {bits};")
    source.contended.add(source.result(0))
    for lane in range(4 // size):
        source.line(f"{source.result(0)}[{source.index(offset * (4 // size) + lane)}] = {bits} >> {8 * size * lane};")
    return None


def attention_kernel(kernel: gpu.Attention, launches: Launches) -> None:
    op = kernel.stage.anchor
    assert isinstance(op, nn.CacheAttention)
    for is_few, source in launches.by_count(op.tensor.shape[1], QUAD - 1):
        _Attention(kernel, op, source, 1 if is_few else kernel.queries).write()


@dataclass(frozen=True)
class _Query:
    number: Dim
    index: Shape
    """The query's batch entry, row and head."""
    start: Dim
    stop: Dim
    largest: str
    total: str
    mixed: list[str]
    """The accumulators of this work item's columns."""


class _Attention:
    """Writes attention with an online softmax, as in FlashAttention, so that the scores are never stored.

    A work group takes a few queries that share their keys. It goes through the keys in chunks, one key to each item,
    and rescales its accumulators whenever the largest score grows.
    """

    def __init__(self, kernel: gpu.Attention, op: nn.CacheAttention, source: GpuSource, count: int) -> None:
        self.op, self.source, self.elements, self.stage = op, source, GpuElements(source), kernel.stage
        batches, groups, self.rows, depth = tensor(op.keys).shape
        self.depth, self.width, self.places = dims.upper(depth), op.tensor.shape[3], op.tensor.shape[1] * op.group_size
        grid = (batches, groups, dims.ceil_div(self.places, count))
        (self.batch, self.group, tile), self.item = source.in_groups(grid, kernel.group)
        given = self.elements.at(op.filled, (self.batch,)[: tensor(op.filled).rank])
        filled = f"inta_uniform((inta_index)inta_clamp_i64({given}, 0, {source.index(self.rows)}), inta_item)"
        self.filled = source.let(filled, 0, dims.upper(self.rows))
        self.queries = [self._query(tile * count + each) for each in range(count)]
        self.kept = source.local_array("float", count * self.depth)
        self.scores, self.weights = (source.local_array("float", count * source.group) for _ in range(2))

    def _query(self, number: Dim) -> _Query:
        source, op, count = self.source, self.op, self.op.tensor.shape[1]
        row, member = source.unravel(source.let(dims.minimum(number, self.places - 1), 0), (count, op.group_size))
        stop = source.let(dims.maximum(self.filled - count + row + 1, 0)) if op.causal else self.filled
        start = source.let(dims.maximum(stop - op.window, 0)) if op.window else 0
        mixed = [source.variable("float", "0") for _ in range(dims.ceil_div(dims.upper(self.width), source.group))]
        index = (self.batch, row, self.group * op.group_size + member)
        return _Query(
            number, index, start, stop, source.variable("float", _LOWEST), source.variable("float", "0"), mixed
        )

    def write(self) -> None:
        source, stop = self.source, self.queries[-1].stop
        with source.shared_loop(self.item, self.depth) as (_, k):
            for number, query in enumerate(self.queries):
                element = self.elements.at(self.op.query, (*query.index, k))
                source.line(f"{self.kept}[{source.index(number * self.depth + k)}] = {element};")
        source.barrier()
        with source.loop(self.queries[0].start, stop, source.group) as first:
            self._score(first + self.item)
            source.barrier()
            self._weigh()
            source.barrier()
            with source.loop(0, source.let(dims.minimum(stop - first, source.group))) as key:
                self._mix(first, key)
        for query in self.queries:
            for turn, mixed in enumerate(query.mixed):
                with source.where((query.number, column := turn * source.group + self.item), (self.places, self.width)):
                    text = f"({query.total} == 0 ? 0 : {mixed} / {query.total})"
                    finish(self.stage, self.elements, (*query.index, column), text, result_homes(source))

    def _slot(self, array: str, query: int, key: Dim) -> str:
        return f"{array}[{self.source.index(query * self.source.group + key)}]"

    def _score(self, position: Dim) -> None:
        source, op, run = self.source, self.op, 1 if self.depth % QUAD else QUAD
        dots = [source.variable("float", "0") for _ in self.queries]
        with source.where((position,), (self.queries[-1].stop,)), source.loop(0, self.depth // run) as turn:
            for k in (turn * run + lane for lane in range(run)):
                key = self.elements.at(op.keys, (self.batch, self.group, position, k))
                for number, dot in enumerate(dots):
                    source.line(
                        f"{dot} = inta_mad({self.kept}[{source.index(number * self.depth + k)}], {key}, {dot});"
                    )
        for number, (query, dot) in enumerate(zip(self.queries, dots)):
            score = source.variable("float", "-INTA_INF")
            with source.where((position - query.start,), (query.stop - query.start,)):
                source.line(f"{score} = {dot} * {c_literal(op.scale, F32)};")
                if op.softcap:
                    source.line(f"{score} = {(cap := c_literal(op.softcap, F32))} * inta_tanh_f32({score} / {cap});")
                if op.mask is not None:
                    batch, row, head = query.index
                    source.line(f"{score} += {self.elements.at(op.mask, (batch, head, row, position))};")
            source.line(f"{self._slot(self.scores, number, self.item)} = {score};")

    def _weigh(self) -> None:
        source = self.source
        before = [source.define("float", query.largest) for query in self.queries]
        with source.loop(0, source.group) as key:
            for number, query in enumerate(self.queries):
                source.line(f"{query.largest} = inta_max_f32({query.largest}, {self._slot(self.scores, number, key)});")
        for number, (query, earlier) in enumerate(zip(self.queries, before)):
            own = self._slot(self.scores, number, self.item)
            source.line(f"{self._slot(self.weights, number, self.item)} = inta_exp_f32({own} - {query.largest});")
            factor = source.define("float", f"inta_exp_f32({earlier} - {query.largest})")
            for total in (query.total, *query.mixed):
                source.line(f"{total} *= {factor};")

    def _mix(self, first: Dim, key: Dim) -> None:
        source = self.source
        weights = [source.define("float", self._slot(self.weights, number, key)) for number in range(len(self.queries))]
        for query, weight in zip(self.queries, weights):
            source.line(f"{query.total} += {weight};")
        for turn, sums in enumerate(zip(*(query.mixed for query in self.queries))):
            with source.where((column := turn * source.group + self.item,), (self.width,)):
                value = self.elements.at(self.op.values, (self.batch, self.group, first + key, column))
                for total, weight in zip(sums, weights):
                    source.line(f"{total} = inta_mad({weight}, {value}, {total});")
