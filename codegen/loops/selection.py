"""The loop nests of scatter, top-k, non-max suppression and row input, which write their results directly."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from intarsia.codegen.indexing import ravel
from intarsia.codegen.loops.nest import Nest
from intarsia.codegen.loops.scalars import call
from intarsia.codegen.source import Source
from intarsia.dialects import dims, host, nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import BOOL, I32

_ON_BOOLEANS: Mapping[str, str] = {"add": "or", "mul": "and"}


def _scatter(op: nn.Scatter, nest: Nest, result: str) -> None:
    source, elements, x = nest.source, nest.elements, op.tensor
    is_argument = op.x in source.kernel.block.args
    with (
        source.block(f"if ({source.pointer(op.x)} != {result})" if is_argument else ""),
        source.loops(x.shape) as index,
    ):
        elements.store(result, ravel(index, x.shape), x.dtype, elements.at(op.x, index))
    with source.loop(0, tensor(op.indices).shape[0]) as update:
        row = elements.position(op, op.indices, (update,), x.shape[0])
        length = dims.product(x.shape[1:])
        start, size = f"{result} + ({source.index(row * length)})", source.index(length * x.dtype.itemsize)
        if host.PRESERVES.get(source.kernel):
            source.line(f"if (frame->preserve) frame->preserve(frame, {start}, (size_t)({size}));")
        if op.combine == "replace" and op.updates in source.kernel.block.args:
            given = f"{source.pointer(op.updates)} + ({source.index(update * length)})"
            source.line(f"__builtin_memcpy({start}, {given}, (size_t)({size}));")
            return
        with source.loops(x.shape[1:]) as rest:
            offset, text = ravel((row, *rest), x.shape), elements.at(op.updates, (update, *rest))
            if op.combine != "replace":
                function = _ON_BOOLEANS.get(op.combine, op.combine) if x.dtype == BOOL else op.combine
                text = call(function, x.dtype, elements.load(result, offset, x.dtype), text)
            elements.store(result, offset, x.dtype, text)


@dataclass(frozen=True)
class _Heap:
    """A heap of indices in the result's own memory, with the worst of them at the root."""

    source: Source
    items: str
    is_better: Callable[[str, str], str]

    def sink(self, item: str, start: str, size: str) -> None:
        """Puts `item` where it belongs, at `start` or below."""
        source, items = self.source, self.items
        hole, child = source.variable("inta_index", start), source.fresh()
        with source.block(f"for (inta_index {child}; ({child} = 2 * {hole} + 1) < {size}; {hole} = {child})"):
            with source.block(f"if ({child} + 1 < {size})"):
                source.line(f"{child} += {self.is_better(f'{items}[{child}]', f'{items}[{child} + 1]')};")
            source.line(f"if ({self.is_better(f'{items}[{child}]', item)}) break;")
            source.line(f"{items}[{hole}] = {items}[{child}];")
        source.line(f"{items}[{hole}] = {item};")


def _top_k(op: nn.TopK, nest: Nest, result: str) -> None:
    source, x = nest.source, tensor(op.x)
    length, k = x.shape[-1], dims.minimum(op.k, x.shape[-1])
    with nest.over(x.shape[:-1], 8 * length) as row:

        def is_better(first: str, second: str) -> str:
            i, j = (source.let(f"(inta_index){text}", 0, max(dims.upper(length) - 1, 1)) for text in (first, second))
            a, b = (nest.elements.at(op.x, (*row, place)) for place in ((j, i) if op.largest else (i, j)))
            wins, loses = call("sorts_before", x.dtype, a, b), call("sorts_before", x.dtype, b, a)
            return f"({wins} || (!{loses} && {source.index(i)} < {source.index(j)}))"

        items = source.define("int64_t *", f"{result} + {source.index(ravel((*row, 0), op.tensor.shape))}")
        heap, size = _Heap(source, items, is_better), source.define("inta_index", source.index(k))
        with source.loop(0, k) as done:
            item = source.define("inta_index", source.index(k - 1 - done))
            heap.sink(item, item, size)
        with source.loop(k, length) as candidate, source.block(f"if ({size} > 0)"):
            item = source.define("inta_index", source.index(candidate))
            with source.block(f"if ({is_better(item, f'{items}[0]')})"):
                heap.sink(item, "0", size)
        with source.loop(1, k) as done:
            last = source.define("inta_index", source.index(k - done))
            item = source.define("int64_t", f"{items}[{last}]")
            source.line(f"{items}[{last}] = {items}[0];")
            heap.sink(item, "0", last)


def _suppress(op: nn.Suppress, nest: Nest, result: str) -> None:
    source, elements, boxes = nest.source, nest.elements, tensor(op.boxes).shape[1]
    overlap, least = (elements.at(limit, (0,) * tensor(limit).rank) for limit in (op.iou_threshold, op.score_threshold))
    candidates = nest.scratch(I32)

    def box(row: Shape, number: str) -> tuple[str, str]:
        """Returns C for a box's score and its corners."""
        place = source.let(number, 0, max(dims.upper(boxes) - 1, 1))
        corners = ", ".join(elements.at(op.boxes, (row[0], place, corner)) for corner in range(4))
        return elements.at(op.scores, (*row, place)), f"inta_box_of({corners})"

    with nest.over(op.tensor.shape[:2], 8 * boxes) as row:
        left, i = source.variable("inta_index", "0"), source.fresh("i")
        with source.block(f"for (inta_index {i} = 0; {i} < {source.index(boxes)}; {i}++)"):
            source.line(f"if ({box(row, i)[0]} > {least}) {candidates}[{left}++] = (int32_t){i};")
        with source.loop(0, op.limit) as slot:
            best, best_score = source.variable("inta_index", "-1"), source.variable("float", "-INTA_INF")
            with source.block(f"for (inta_index {i} = 0; {i} < {left}; {i}++)"):
                score = box(row, f"{candidates}[{i}]")[0]
                source.line(f"if ({score} > {best_score}) {best_score} = {score}, {best} = {candidates}[{i}];")
            source.line(f"{result}[{source.index(ravel((*row, slot), op.tensor.shape))}] = {best};")
            with source.block(f"if ({best} >= 0)"):
                chosen, kept = source.define("inta_box", box(row, best)[1]), source.variable("inta_index", "0")
                with source.block(f"for (inta_index {i} = 0; {i} < {left}; {i}++)"):
                    is_covered = f"inta_overlap({chosen}, {box(row, f'{candidates}[{i}]')[1]}) > {overlap}"
                    with source.block(f"if ({candidates}[{i}] != {best} && !({is_covered}))"):
                        source.line(f"{candidates}[{kept}++] = {candidates}[{i}];")
                source.line(f"{left} = {kept};")


def _read_rows(op: nn.ReadRows, nest: Nest, result: str) -> None:
    """Reads a band of input rows through INTA_READ_ROWS, which firmware defines as the application's function."""
    source, row = nest.source, dims.product(op.tensor.shape[2:])
    if op.previous is not None and op.kept:
        tail = f"{source.pointer(op.previous)} + {tensor(op.previous).size - op.kept * row}"
        source.line(f"__builtin_memcpy({result}, {tail}, {op.kept * row * op.tensor.dtype.itemsize});")
    with source.loop(op.kept, op.rows, op.band) as at:
        count = dims.minimum(op.rows - at, op.band)
        arguments = f"{source.index(op.first + at)}, {source.index(count)}, {result} + {source.index(at * row)}"
        with source.block(f"if (INTA_READ_ROWS({arguments}))"):
            source.fail("The application did not give the input's rows.")


WRITERS: Mapping[type[Op], Callable[[Any, Nest, str], None]] = {
    nn.Scatter: _scatter,
    nn.ReadRows: _read_rows,
    nn.TopK: _top_k,
    nn.Suppress: _suppress,
}
