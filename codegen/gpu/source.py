"""One OpenCL kernel, and the loop generator's nests as they lie over its work items."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from intarsia.codegen.guards import guard, within
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_type
from intarsia.codegen.loops import Elements, Nest
from intarsia.codegen.loops.row import FUNCTIONS, Row
from intarsia.codegen.loops.scalars import call, held
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, gpu
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F32, DType, Ints

_PLAIN_GROUP = 64
_SHORT_SHARE = 32


class GpuSource(KernelSource):
    """A kernel over a line of `groups` work groups, of `group` items each."""

    def __init__(self, kernel: gpu.GpuKernel, tables: Tables) -> None:
        super().__init__(kernel, tables)
        self.groups, self.group = 0, _PLAIN_GROUP
        self._local_arrays: list[str] = []

    @contextmanager
    def items(self, shape: Shape) -> Iterator[Shape]:
        """Makes each index of `shape` a work item that needs nothing of the others."""
        count = dims.upper(dims.product(shape))
        self.groups = dims.ceil_div(count, self.group)
        with self.where((item := self.let("get_global_id(0)", 0, self.groups * self.group - 1),), (count,)):
            yield self.unravel(item, shape)

    def in_groups(self, grid: Ints, group: int) -> tuple[Shape, Dim]:
        """Makes each index of `grid` a work group. Gives that index, and the item's number in its group."""
        self.groups, self.group = math.prod(grid), group
        index = self.unravel(self.let("get_group_id(0)", 0, self.groups - 1), grid)
        return index, self.let("get_local_id(0)", 0, group - 1)

    def where(self, index: Shape, shape: Shape) -> AbstractContextManager[None]:
        """A block for those items whose index lies in the shape."""
        return guard(self, *within(index, shape))

    @contextmanager
    def shared_loop(self, item: Dim, count: int) -> Iterator[tuple[Dim, Dim]]:
        """The items of a group take turns at `count` things. Gives this item's turn, and the thing's number."""
        with self.loop(0, dims.ceil_div(count, self.group)) as turn, self.where((turn * self.group + item,), (count,)):
            yield turn, turn * self.group + item

    def local_array(self, type_name: str, length: int) -> str:
        self._local_arrays.append(f"  local {type_name} {(name := self.fresh('l'))}[{length}];\n")
        return name

    def barrier(self) -> None:
        self.line("barrier(CLK_LOCAL_MEM_FENCE);")

    def fail(self, message: str) -> None:
        """Only indices that are known to be in range are admitted."""
        self.line("return;")

    def text(self, name: str) -> str:
        """Each operand is a buffer and an offset in bytes, since a sub-buffer must be aligned."""
        parameters, pointers = [], ""
        for operand in self.operands:
            parameters.append(
                f"global {self.parameter(operand, 'uchar', f'{operand.name}_in')}, ulong {operand.name}_at"
            )
            pointer = f"global {'const ' * (not operand.is_written)}{c_type(operand.dtype)} *"
            pointers += f"  {pointer}{operand.name} = ({pointer})({operand.name}_in + {operand.name}_at);\n"
        return (
            f"kernel __attribute__((reqd_work_group_size({self.group}, 1, 1)))\n"
            f"void {name}({', '.join(parameters)}) {{\n{''.join(self._local_arrays)}{pointers}{self.statements()}}}\n"
        )


class ItemNest(Nest):
    """A work item for each element, or for each row."""

    max_strip, widest = 1, F32

    def __init__(self, source: GpuSource) -> None:
        super().__init__(Elements(source), is_parallel=True)
        self.grid = source

    @contextmanager
    def over(self, shape: Shape, work: Dim = 1) -> Iterator[Shape]:
        with self.grid.items(shape) as index:
            yield index


class GroupNest(ItemNest):
    """A work group for each row."""

    def __init__(self, source: GpuSource, group: int) -> None:
        super().__init__(source)
        self.group = group

    @contextmanager
    def rows(self, value: Value, axes: Ints, work: int) -> Iterator[Row]:
        others = tuple(1 if axis in axes else size for axis, size in enumerate(tensor(value).static_shape))
        first, item = self.grid.in_groups(others, self.group)
        yield _SharedRow(self.elements, value, axes, first, self.grid, item)


@dataclass(frozen=True)
class _SharedRow(Row):
    source: GpuSource
    item: Dim

    @contextmanager
    def offsets(self) -> Iterator[Shape]:
        with self.source.shared_loop(self.item, dims.upper(self.length)) as (_, number):
            yield self.source.unravel(number, self.shape)

    def once(self) -> AbstractContextManager[None]:
        return self.source.where((self.item,), (1,))

    def fold(self, combine: str, dtype: DType, term: Callable[[str], str] = str, of: DType | None = None) -> str:
        """Each item combines its share, and a tree in local memory combines those."""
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
        """Kahan's sum stands in for the doubles that a GPU lacks."""
        source = self.source
        total, excess = source.variable("float", "0"), source.variable("float", "0")
        with self.each(F32) as (_, x):
            addend = source.define("float", f"({term(x)}) - {excess}")
            reached = source.define("float", f"{total} + {addend}")
            source.line(f"{excess} = isfinite({reached}) ? ({reached} - {total}) - {addend} : 0, {total} = {reached};")
        return total
