"""The loop nest around an anchor op: which loops become tasks, and how many results accumulate side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_type
from intarsia.codegen.loops.elements import Elements
from intarsia.codegen.loops.row import Row
from intarsia.codegen.loops.scalars import computed, held
from intarsia.codegen.source import Source
from intarsia.dialects import dims
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.types import F64, DType, Ints

Produced: TypeAlias = Iterator[tuple[Shape, str]]
"""Yields an anchor's element, as an index and a C expression, from inside the loops that compute it."""
Producer: TypeAlias = Callable[[Any, "Nest"], Produced]

_TASK_WORK = 16384
"""The least work in a task, in inner-loop steps. It is enough to pay for handing the task to a thread."""
SHORT_SUM = 256


@dataclass(frozen=True)
class Strip:
    """Up to `width` neighbouring results along one axis, from `first`, which are accumulated together."""

    source: Source
    first: Shape
    axis: int | None
    width: int
    count: Dim

    def accumulators(self, dtype: DType, initial: str) -> str:
        self.source.line(f"{held(dtype)} {(name := self.source.fresh())}[{self.width}];")
        with self.source.loop(0, self.width) as lane:
            self.source.line(f"{name}[{self.source.index(lane)}] = {initial};")
        return name

    @contextmanager
    def lanes(self, accumulators: str) -> Iterator[tuple[Shape, str]]:
        """Loops over the strip, and gives each element's index and its accumulator."""
        with self.source.loop(0, self.count) as lane:
            index = self.first if self.axis is None else replaced(self.first, self.axis, self.first[self.axis] + lane)
            yield index, f"{accumulators}[{self.source.index(lane)}]"


@dataclass
class Nest:
    """Writes loop nests for a processor with threads. A subclass maps the same loops onto another, such as a GPU."""

    max_strip: ClassVar[int] = 16
    widest: ClassVar[DType] = F64

    elements: Elements
    is_parallel: bool

    @property
    def source(self) -> KernelSource:
        return self.elements.source

    @contextmanager
    def over(self, shape: Shape, work: Dim = 1) -> Iterator[Shape]:
        """Opens the outermost loops, whose iterations are independent and take about `work` steps each."""
        source, inner = self.source, max(dims.upper(work), 1)
        for axis in reversed(range(len(shape) if self.is_parallel else 0)):
            if inner * dims.upper(shape[axis]) >= _TASK_WORK:
                chunk = dims.ceil_div(_TASK_WORK, inner)
                with source.task_loop((*shape[:axis], dims.ceil_div(shape[axis], chunk))) as (*outer, task):
                    count = 1 if chunk == 1 else dims.minimum(chunk, shape[axis] - task * chunk)
                    with source.loops((source.let(count), *shape[axis + 1 :])) as (step, *rest):
                        yield (*outer, task * chunk + step, *rest)
                return
            inner *= dims.upper(shape[axis])
        with source.loops(shape) as index:
            yield index

    @contextmanager
    def strips(self, shape: Shape, axis: int | None, work: Dim, unit: Dim | None = None) -> Iterator[Strip]:
        """Works like `over`, in strips along `axis`. If it can, a strip stays within a run of `unit` elements."""
        width = 1 if axis is None else self.strip_width(unit or shape[axis])
        with self.over(self.in_strips(shape, axis, width), work * width) as index:
            yield self.strip(shape, index, axis, width)

    @contextmanager
    def rows(self, value: Value, axes: Ints, work: int) -> Iterator[Row]:
        """Loops over the rows of `value`, which span `axes`. `work` is the number of steps for each element."""
        shape = tensor(value).shape
        others = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        with self.over(others, dims.product(shape[axis] for axis in axes) * work) as first:
            yield Row(self.elements, value, axes, first)

    def strip_width(self, size: Dim) -> int:
        """Chooses a strip width that divides `size`, unless that would be too narrow for vectors."""
        widest = max(min(self.max_strip, dims.upper(size)), 1)
        return next((width for width in (widest, 12, 8) if width <= widest and size % width == 0), widest)

    @staticmethod
    def in_strips(shape: Shape, axis: int | None, width: int) -> Shape:
        return shape if axis is None else replaced(shape, axis, dims.ceil_div(shape[axis], width))

    def strip(self, shape: Shape, index: Shape, axis: int | None, width: int) -> Strip:
        if axis is None or width == 1:
            return Strip(self.source, index, None, 1, 1)
        start = index[axis] * width
        count = width if shape[axis] % width == 0 else self.source.let(dims.minimum(width, shape[axis] - start))
        return Strip(self.source, replaced(index, axis, start), axis, width, count)

    def sum_type(self, dtype: DType, terms: Dim, short: int = SHORT_SUM) -> DType:
        """Chooses an accumulator type. Long float sums are widened, so that their error does not grow with length."""
        return self.wide(dtype) if dims.upper(terms) > short else computed(dtype)

    def wide(self, dtype: DType) -> DType:
        return self.widest if dtype.kind == "f" else dtype

    def scratch(self, dtype: DType, offset: int = 0) -> str:
        return self.source.define(f"{c_type(dtype)} *", f"({c_type(dtype)} *)((uint8_t *)scratch + {offset})", "s")
