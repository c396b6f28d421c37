"""One launch of a GPU kernel: its C, its grid of work groups, and the memory that it is given."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from intarsia.codegen.guards import Inequality, guard
from intarsia.codegen.kernel_source import KernelSource, Operand
from intarsia.codegen.literals import c_type
from intarsia.codegen.source import IDENTIFIER
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, gpu, host
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.gpu import QUAD
from intarsia.dialects.types import F32, I32, U32, DType
from intarsia.support.format import ALIGNMENT

FLOAT4, UINT2, UINT4 = np.dtype((F32, 4)), np.dtype((U32, 2)), np.dtype((U32, 4))
_VECTOR_NAMES = {FLOAT4: "float4", UINT2: "uint2", UINT4: "uint4"}
LANES = "xyzw"


class Shared(IntEnum):
    """The buffers that a driver has besides tensors and weights. An operand's target may be one of these."""

    SIZES = -1
    OUTBOX = -2
    """The outbox is read back by the host after a run. Its first word reports a fault."""
    RECORDS = -3
    """The part of the outbox where this kernel records the rows that it appends to a cache."""


@dataclass(frozen=True)
class Pointer:
    """An operand, as a language declares it."""

    name: str
    type_name: str
    size: int
    binding: int
    """Operands that lie in one buffer have one binding."""
    is_written: bool
    is_alone: bool
    """Whether it aliases no other operand, so that it may be declared `restrict`."""
    is_contended: bool
    """Whether several items may store to one of its 32-bit words."""
    is_uniform: bool


@dataclass(frozen=True)
class KernelText:
    """All that a kernel's code depends on. Addresses are no part of it, so layers of one shape share a kernel."""

    body: str
    group: int
    pointers: tuple[Pointer, ...]
    local_arrays: tuple[tuple[str, str, int], ...]


@dataclass
class Launches:
    """The launches that one op of the `gpu` dialect takes."""

    kernel: gpu.GpuKernel
    tables: Tables
    messages: list[str]
    """The blob's faults. The outbox's first word counts them from 1."""
    sources: list[GpuSource] = field(default_factory=list)

    def add(self, is_wanted: Dim = 1) -> GpuSource:
        """Adds a launch, which is left out of the runs whose sizes make `is_wanted` 0."""
        self.sources.append(GpuSource(self, is_wanted))
        return self.sources[-1]

    def by_count(self, count: Dim, most_few: int) -> Iterator[tuple[bool, GpuSource]]:
        """Yields `(True, launch)` for counts up to `most_few`, and `(False, launch)` for larger ones."""
        is_many = dims.minimum(dims.maximum(count - most_few, 0), 1)
        for is_few, is_wanted in ((True, 1 - is_many), (False, is_many)):
            if is_wanted != 0:
                yield is_few, self.add(is_wanted)


class GpuSource(KernelSource):
    """A kernel over a line of `groups` work groups, of `group` items each."""

    def __init__(self, launches: Launches, is_wanted: Dim) -> None:
        super().__init__(launches.kernel, launches.tables)
        self.groups: Dim = 0
        self.group = 0
        self.is_wanted, self._messages = is_wanted, launches.messages
        self.local_arrays: list[tuple[str, str, int]] = []
        self.contended: set[str] = set()
        """Names the operands of which several items may store to one word."""
        self._declarations = ""

    def in_groups(self, grid: Shape, group: int) -> tuple[Shape, Dim]:
        """Makes each index of `grid` a work group. Gives that index, and the item's number in its group."""
        count = dims.product(grid)
        self.groups, self.group = count * self.is_wanted, group
        if dims.upper(count) > gpu.MAX_GROUPS_IN_LINE:
            self.line(f"if (inta_is_spare(inta_group, {self.index(count)})) return;")
        number = self.let("inta_group", 0, dims.upper(count) - 1)
        return self.unravel(number, grid), self.let("inta_item", 0, group - 1)

    @contextmanager
    def items(self, shape: Shape) -> Iterator[Shape]:
        """Makes each index of `shape` an independent work item."""
        count = dims.product(shape)
        (number,), item = self.in_groups((dims.ceil_div(count, gpu.PLAIN_GROUP),), gpu.PLAIN_GROUP)
        with self.where((flat := self.let(number * self.group + item),), (count,)):
            yield self.unravel(flat, shape)

    def where(self, index: Shape, shape: Shape) -> AbstractContextManager[None]:
        """Opens a block for those items whose index lies in the shape."""
        return guard(self, *inside(index, shape))

    @contextmanager
    def shared_loop(self, item: Dim, count: Dim) -> Iterator[tuple[Dim, Dim]]:
        """Deals `count` iterations out to a group's items. Yields this item's turn, and the iteration's number."""
        with self.loop(0, dims.ceil_div(count, self.group)) as turn, self.where((turn * self.group + item,), (count,)):
            yield turn, turn * self.group + item

    def unravel(self, flat: Dim, shape: Sequence[Dim]) -> Shape:
        """Unravels an offset. A quad's four elements share their divisions, which shows that they are neighbours."""
        if shape and (split := in_quads(flat)) and (last := in_quads(shape[-1])) and not last[1]:
            *outer, quad = super().unravel(split[0], (*shape[:-1], last[0]))
            return (*outer, QUAD * quad + split[1])
        return super().unravel(flat, shape)

    def local_array(self, type_name: str, length: int) -> str:
        self.local_arrays.append((self.fresh("l"), type_name, length))
        return self.local_arrays[-1][0]

    def outer_variable(self, type_name: str) -> str:
        """Declares a variable for the whole kernel."""
        self._declarations += f"  {type_name} {(name := self.fresh())} = 0;\n"
        return name

    def barrier(self) -> None:
        self.line("inta_barrier();")

    def size_text(self, number: int) -> str:
        return f"{self._operand(I32, Shared.SIZES)}[{number}]"

    def records(self) -> str:
        return self._operand(U32, Shared.RECORDS, is_written=True)

    def fail(self, message: str) -> None:
        """Reports the first fault of a region. The item goes on, since its group may be waiting at a barrier."""
        if message not in self._messages:
            self._messages.append(message)
        self.contended.add(outbox := self._operand(U32, Shared.OUTBOX, is_written=True))
        self.line(f"if (!{outbox}[0]) {outbox}[0] = {self._messages.index(message) + 1};")

    def viewed(self, pointer: str, dtype: DType) -> str | None:
        """Gives the same memory as wider elements, if it is aligned for them."""
        operand = next(operand for operand in self.operands if operand.name == pointer)
        offset = 0 if isinstance(operand.target, int) else host.location_of(operand.target).offset
        is_aligned = math.gcd(offset, ALIGNMENT) % dtype.itemsize == 0
        return self._operand(dtype, operand.target, operand.is_written) if is_aligned else None

    def body(self) -> tuple[str, list[Operand]]:
        """Gives the statements, and the operands that they use."""
        text = self._declarations + self.statements()
        used = set(IDENTIFIER.findall(text))
        return text, [operand for operand in self.operands if operand.name in used]


def type_name_of(dtype: DType) -> str:
    return _VECTOR_NAMES.get(dtype) or c_type(dtype)


def in_quads(index: Dim, size: int = QUAD) -> tuple[Dim, int] | None:
    """Gives the quotient and the remainder of an index by a quad's size, if the remainder is the same for all items."""
    varying = [coefficient for monomial, coefficient in dims.terms(index) if monomial]
    if any(coefficient % size for coefficient in varying):
        return None
    rest = sum(coefficient for monomial, coefficient in dims.terms(index) if not monomial) % size
    return (index - rest) // size, rest


def inside(index: Sequence[Dim], shape: Sequence[Dim]) -> list[Inequality]:
    """Works like `guards.within`, but a quad that is wholly in or wholly out gets one test for its four elements."""
    tests: list[Inequality] = []
    for position, size in zip(index, shape):
        if (split := in_quads(position)) and (whole := in_quads(size)) and not whole[1]:
            position, size = split[0], whole[0]
        tests += [(0, position), (position, size - 1)]
    return tests
