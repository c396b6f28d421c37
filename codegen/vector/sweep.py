"""Generates `cpu.sweep`: reductions and normalizations, with the lanes along the reduced axes or across them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from intarsia.codegen.indexing import unravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.codegen.vector.buffers import WORD, Vector, limits
from intarsia.codegen.vector.lanes import Body, Lanes, splat, vector_type
from intarsia.codegen.vector.nests import counted, smaller, spans
from intarsia.codegen.vector.tasks import begin, scratch
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32, I32, DType

_LONG = 32
"""From this many vectors on, a reduction uses four accumulators, to hide the latency of each step."""
_BLOCK = 256
"""Accumulators restart after this many vectors, or about the root of their count, to limit rounding errors."""
_MOST_PASSES, _MOST_PASSED_VECTORS = 16, 200


@dataclass(frozen=True)
class SweepPosition:
    """One vector of a sweep. `place` is its position along the reduced axes, and `slot` its offset in the scratch."""

    lanes: Lanes
    index: Shape
    place: Dim
    slot: Dim


@dataclass(frozen=True)
class Line:
    """The elements that are reduced together. If the lanes run across the reduced axes, each lane has its own line."""

    kernel: cpu.Sweep
    lanes: Lanes
    """The lanes of the line's result."""
    kept: Dim
    """The line's flat index over the axes that are not reduced."""

    @property
    def is_along(self) -> bool:
        return self.kernel.direction == "along"

    def index(self, place: Dim) -> Shape:
        shape, axes = tensor(self.kernel.anchor.x).shape, self.kernel.axes
        swept = iter(unravel(place, [shape[axis] for axis in axes]))
        kept = iter(unravel(self.kept, [size for axis, size in enumerate(shape) if axis not in axes]))
        return tuple(next(swept if axis in axes else kept) for axis in range(len(shape)))

    def steps(self, start: Dim = 0) -> Iterator[SweepPosition]:
        length, width = self.kernel.length, self.kernel.lanes
        for position, count in spans(self.lanes.source, start, length, length, width if self.is_along else 1):
            yield self._step(position, count)

    def _step(self, position: Dim, count: Dim) -> SweepPosition:
        if not self.is_along:
            return SweepPosition(self.lanes, self.index(position), position, position * self.kernel.lanes)
        lanes = self.lanes.body.lanes(count)
        return SweepPosition(lanes, self.index(position + lanes.lane), position, position)

    def fold(self, combine: str, dtype: DType, term: Callable[[SweepPosition], str]) -> str:
        """Reduces `term` over the line by `add`, `mul`, `max` or `min`. Each of the line's lanes gets the result."""
        source, kind, length = self.lanes.source, vector_type(dtype), self.kernel.length
        identity = splat({"add": 0, "mul": 1}.get(combine, nn.extremes(dtype)[combine == "min"]), dtype).text
        width = self.kernel.lanes if self.is_along else 1
        total = source.variable(kind, identity)
        done: Dim = 0
        if dims.upper(length) >= _LONG * width:
            done = length - length % (4 * width)
            block = max(_BLOCK, 4 * math.isqrt(dims.upper(length) // width // 4)) * width
            with source.loop(0, done, block) as start:
                parts = [source.variable(kind, identity) for _ in range(4)]
                with source.loop(start, smaller(source, start + block, done), 4 * width) as position:
                    for number, part in enumerate(parts):
                        step = self._step(position + number * width, width)
                        source.line(f"{part} = {kind}_{combine}({part}, {term(step)});")
                pairs = (f"{kind}_{combine}({', '.join(pair)})" for pair in (parts[:2], parts[2:]))
                source.line(f"{total} = {kind}_{combine}({total}, {kind}_{combine}({', '.join(pairs)}));")
        for step in self.steps(done) if done != length else ():
            text = term(step)
            if self.is_along and step.lanes.count != width:
                text = f"{kind}_select(vi_lanes() < (int32_t)({source.index(step.lanes.count)}), {text}, {identity})"
            source.line(f"{total} = {kind}_{combine}({total}, {text});")
        return source.define(kind, f"{kind}_{combine}_across({total})" if self.is_along else total)

    def read(self, step: SweepPosition) -> Vector:
        return step.lanes.at(self.kernel.anchor.x, step.index)

    def finish(self, total: Vector) -> None:
        self.lanes.finish(self.index(0), self.kernel.anchor.value, total)


@dataclass(frozen=True)
class Saved:
    """A line's floats, kept in the scratch between passes."""

    source: KernelSource
    pointer: str

    def put(self, step: SweepPosition, text: str) -> str:
        name = self.source.define("vf", text)
        self.source.line(f"store_float32((float *){self.pointer} + ({self.source.index(step.slot)}), {name}, LANES);")
        return name

    def get(self, step: SweepPosition) -> str:
        return f"load_float32((float *){self.pointer} + ({self.source.index(step.slot)}), LANES)"


def generate(kernel: cpu.Sweep, source: KernelSource) -> None:
    anchor = kernel.anchor
    saved = Saved(source, scratch(source, kernel).get("row", ""))
    for line in _lines(kernel, Body.of(kernel, source)):
        match anchor:
            case nn.Reduce():
                _reduce(anchor, line)
            case nn.ArgReduce():
                _arg_reduce(anchor, line)
            case nn.Softmax():
                _softmax(anchor, line, saved)
            case nn.LayerNorm():
                _layer_norm(anchor, line, saved)
            case nn.TopK():
                _top_k(anchor, line, saved.pointer)


def _lines(kernel: cpu.Sweep, body: Body) -> Iterator[Line]:
    source, shape = body.source, tensor(kernel.anchor.x).shape
    total = dims.product(size for axis, size in enumerate(shape) if axis not in kernel.axes)
    if kernel.direction == "along":
        kept = [size for axis, size in enumerate(shape) if axis not in kernel.axes]
        last = kept[-1] if kept and dims.upper(dims.product(kept[:-1])) >= 16 else 1
        with source.loop(*begin(source, kernel, total // last)) as task, source.loop(0, last) as inner:
            yield Line(kernel, body.lanes(1), task * last + inner)
        return
    # Lanes stay within the axes after the reduced ones, which are contiguous, unless those are too short.
    after = dims.product(shape[max(kernel.axes, default=-1) + 1 :])
    run = after if dims.upper(after) * 2 > kernel.lanes else total
    vectors = dims.ceil_div(run, kernel.lanes)
    with source.loop(*begin(source, kernel, total // run * vectors)) as task:
        outer, vector = source.unravel(task, (total // run, vectors))
        start = vector * kernel.lanes
        for position, count in spans(source, start, smaller(source, start + kernel.lanes, run), run, kernel.lanes):
            lanes = body.lanes(count)
            yield Line(kernel, lanes, outer * run + position + lanes.lane)


def _count(line: Line) -> str:
    return f"(float)({line.lanes.source.index(line.kernel.length)})"


def _reduce(op: nn.Reduce, line: Line) -> None:
    combine, dtype = {"sum": "add", "mean": "add", "prod": "mul"}.get(op.combine, op.combine), op.tensor.dtype
    total = line.fold(combine, dtype, lambda step: line.read(step).less())
    line.finish(Vector(f"{total} / {_count(line)}" if op.combine == "mean" else total, 0, *limits(dtype)))


def _arg_reduce(op: nn.ArgReduce, line: Line) -> None:
    source, dtype = line.lanes.source, tensor(op.x).dtype

    def place(step: SweepPosition) -> str:
        start = f"(int32_t)({source.index(step.place)})"
        return f"(vi_lanes() + {start})" if line.is_along else f"vi_splat({start})"

    if dtype.itemsize == 1 and dims.upper(line.kernel.length) <= 2**23:  # A value and its index fit one key.
        flip = "~" if op.combine == "max" else ""
        key = line.fold("min", I32, lambda step: f"(vi_shift_left({flip}{line.read(step).less()}, 23) | {place(step)})")
        line.finish(Vector(f"({key} & {2**23 - 1})"))
        return
    best = line.fold(op.combine, dtype, lambda step: line.read(step).less())

    def place_if_best(step: SweepPosition) -> str:
        x = line.read(step).less()
        is_best = f"({x} == {best}) | ({x} != {x})" if dtype == F32 else f"{x} == {best}"
        return f"vi_select({is_best}, {place(step)}, vi_splat({WORD.max}))"

    line.finish(Vector(line.fold("min", I32, place_if_best)))


def _top_k(op: nn.TopK, line: Line, keys: str) -> None:
    source = line.lanes.source
    source.include("vector/include/selection.h")
    pointer, offset = line.lanes.body.output.locate(line.index(0))

    def rank(step: SweepPosition) -> str:
        return f"{'' if op.largest else '~'}{'vi_rank' if tensor(op.x).dtype == F32 else ''}({line.read(step).less()})"

    k, vectors = dims.upper(op.k), dims.ceil_div(dims.upper(line.kernel.length), line.kernel.lanes)
    if k <= _MOST_PASSES and k * vectors <= _MOST_PASSED_VECTORS:
        _select_in_passes(op, line, rank, f"({pointer} + ({source.index(offset)}))")
        return
    best = source.define("ranking", f"{{(int64_t *){keys}, {source.index(dims.minimum(op.k, line.kernel.length))}}}")
    source.line(f"ranking_clear({best});")
    for step in line.steps():
        place = f"{source.index(step.place)}, {source.index(step.lanes.count)}"
        source.line(f"ranking_offer({best}, {rank(step)}, {place});")
    source.line(f"ranking_sort({best}, {pointer} + ({source.index(offset)}));")


def _select_in_passes(op: nn.TopK, line: Line, rank: Callable[[SweepPosition], str], indices: str) -> None:
    """Selects the top `k` in `k` passes over the row. On a short row, that is faster than a heap and its branches."""
    source = line.lanes.source
    last, chosen = source.variable("vi", f"vi_splat({WORD.max})"), source.variable("vi", "vi_splat(-1)")

    def candidates(step: SweepPosition) -> tuple[str, str, str]:
        ranks = source.define("vi", rank(step))
        places = source.define("vi", f"vi_lanes() + (int32_t)({source.index(step.place)})")
        return ranks, places, f"(({ranks} < {last}) | (({ranks} == {last}) & ({places} > {chosen})))"

    def rank_if_left(step: SweepPosition) -> str:
        ranks, _, is_left = candidates(step)
        return f"vi_select({is_left}, {ranks}, vi_splat(INT32_MIN))"

    def place_if_best(step: SweepPosition) -> str:
        ranks, places, is_left = candidates(step)
        return f"vi_select({is_left} & ({ranks} == {best}), {places}, vi_splat({WORD.max}))"

    with counted(source, op.k, unroll=False) as number:
        best = line.fold("max", I32, rank_if_left)
        source.line(f"{chosen} = {line.fold('min', I32, place_if_best)}, {last} = {best};")
        source.line(f"{indices}[{source.index(number)}] = {chosen}[0];")


def _softmax(op: nn.Softmax, line: Line, saved: Saved) -> None:
    largest = line.fold("max", F32, lambda step: saved.put(step, line.read(step).text))
    total = line.fold("add", F32, lambda step: saved.put(step, f"vf_exp_of_negative({saved.get(step)} - {largest})"))
    share = saved.source.define("vf", f"1 / {total}")
    for step in line.steps():
        step.lanes.finish(step.index, op.value, Vector(f"{saved.get(step)} * {share}"))


def _layer_norm(op: nn.LayerNorm, line: Line, saved: Saved) -> None:
    source = saved.source
    total = line.fold("add", F32, lambda step: saved.put(step, line.read(step).text))
    mean = source.define("vf", f"{total} / {_count(line)}" if op.centred else "{0}")

    def square(step: SweepPosition) -> str:
        centred = source.define("vf", f"{saved.get(step)} - {mean}")
        return f"{centred} * {centred}"

    variance = f"{line.fold('add', F32, square)} / {_count(line)}"
    scale = source.define("vf", f"1 / vf_sqrt({variance} + {c_literal(op.epsilon, F32)})")
    for step in line.steps():
        step.lanes.finish(step.index, op.value, Vector(f"({saved.get(step)} - {mean}) * {scale}"))
