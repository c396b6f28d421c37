"""The elements that a reduction or a normalization takes together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from intarsia.codegen.indexing import moved
from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops.elements import Elements
from intarsia.codegen.loops.scalars import call, computed, convert, held
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import DType, Ints

FUNCTIONS: Mapping[str, str] = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}


def identity(combine: str, dtype: DType) -> str:
    least, most = nn.extremes(dtype)
    return c_literal({"prod": 1, "max": least, "min": most}.get(combine, 0), dtype)


@dataclass(frozen=True)
class Row:
    """The elements of a value along some axes, from `first`. A subclass shares them among the items of a group."""

    elements: Elements
    value: Value
    axes: Ints
    first: Shape

    @property
    def shape(self) -> Shape:
        return tuple(size if axis in self.axes else 1 for axis, size in enumerate(tensor(self.value).shape))

    @property
    def length(self) -> Dim:
        return dims.product(self.shape)

    def offsets(self) -> AbstractContextManager[Shape]:
        return self.elements.source.loops(self.shape)

    def once(self) -> AbstractContextManager[None]:
        """Wraps code that must run only once for the whole row."""
        return nullcontext()

    @contextmanager
    def each(self, dtype: DType) -> Iterator[tuple[Shape, str]]:
        """Loops over the row, and gives each element's index and its value as a `dtype`."""
        with self.offsets() as offsets:
            index = moved(self.first, offsets)
            yield index, convert(self.elements.at(self.value, index), computed(tensor(self.value).dtype), dtype)

    def fold(self, combine: str, dtype: DType, term: Callable[[str], str] = str, of: DType | None = None) -> str:
        """Reduces `term(element)` over the row into a `dtype`. Elements are first converted to `of`, or to `dtype`."""
        total = self.elements.source.variable(held(dtype), identity(combine, dtype))
        with self.each(of or dtype) as (_, x):
            self.elements.source.line(f"{total} = {call(FUNCTIONS[combine], dtype, total, term(x))};")
        return total
