"""Maps the loop generator's nests onto a GPU's work items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from intarsia.codegen.gpu.elements import GpuElements
from intarsia.codegen.gpu.source import GpuSource
from intarsia.codegen.loops import Nest
from intarsia.codegen.loops.row import FUNCTIONS, Row
from intarsia.codegen.loops.scalars import call, held
from intarsia.dialects import dims
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32, DType, Ints

_SHORT_SHARE = 32


class ItemNest(Nest):
    """A nest with one work item for each element, or for each row."""

    max_strip, widest = 1, F32

    def __init__(self, source: GpuSource) -> None:
        super().__init__(GpuElements(source), is_parallel=True)
        self.grid = source

    @contextmanager
    def over(self, shape: Shape, work: Dim = 1) -> Iterator[Shape]:
        with self.grid.items(shape) as index:
            yield index


class GroupNest(ItemNest):
    """A nest with one work group for each row."""

    def __init__(self, source: GpuSource, group: int) -> None:
        super().__init__(source)
        self.group = group

    @contextmanager
    def rows(self, value: Value, axes: Ints, work: int) -> Iterator[Row]:
        others = tuple(1 if axis in axes else size for axis, size in enumerate(tensor(value).shape))
        first, item = self.grid.in_groups(others, self.group)
        yield _SharedRow(self.elements, value, axes, first, self.grid, item)


@dataclass(frozen=True)
class _SharedRow(Row):
    source: GpuSource
    item: Dim

    @contextmanager
    def offsets(self) -> Iterator[Shape]:
        with self.source.shared_loop(self.item, self.length) as (_, number):
            yield self.source.unravel(number, self.shape)

    def once(self) -> AbstractContextManager[None]:
        return self.source.where((self.item,), (1,))

    def fold(self, combine: str, dtype: DType, term: Callable[[str], str] = str, of: DType | None = None) -> str:
        """Reduces the row. Each item reduces its share, and a tree in local memory combines the partial results."""
        source, item = self.source, self.source.index(self.item)
        is_long_sum = (
            FUNCTIONS[combine] == "add" and dtype == F32 and dims.upper(self.length) > _SHORT_SHARE * source.group
        )
        share = self._compensated_sum(term) if is_long_sum else super().fold(combine, dtype, term, of)
        shares, reach = source.local_array(held(dtype), source.group), source.fresh("i")
        source.line(f"{shares}[{item}] = {share};")
        source.barrier()
        with source.block(f"for (inta_index {reach} = {source.group // 2}; {reach} > 0; {reach} /= 2)"):
            both = call(FUNCTIONS[combine], dtype, f"{shares}[{item}]", f"{shares}[{item} + {reach}]")
            source.line(f"if ({item} < {reach}) {shares}[{item}] = {both};")
            source.barrier()
        return source.define(held(dtype), f"{shares}[0]")

    def _compensated_sum(self, term: Callable[[str], str]) -> str:
        """Sums with Kahan's compensation, which stands in for the doubles that a GPU lacks."""
        source = self.source
        total, excess = source.variable("float", "0"), source.variable("float", "0")
        with self.each(F32) as (_, x):
            addend = source.define("float", f"({term(x)}) - {excess}")
            reached = source.define("float", f"{total} + {addend}")
            source.line(f"{excess} = inta_abs_f32({reached}) < INTA_INF ? ({reached} - {total}) - {addend} : 0;")
            source.line(f"{total} = {reached};")
        return total
