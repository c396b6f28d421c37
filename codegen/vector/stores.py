"""Joins the stores of neighbouring vectors of narrow results: 8-bit ones, and float16."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from intarsia.codegen.source import Source
from intarsia.codegen.vector.buffers import TensorBuffer, Vector
from intarsia.dialects.dims import Dim
from intarsia.dialects.types import F16

_MOST_VECTORS = 4


@dataclass(frozen=True)
class NarrowStore:
    """A deferred store of one whole vector to `pointer[start]`, by the C function `function`."""

    function: str
    addend: int
    pointer: str
    start: Dim
    lanes: int
    part: str

    @staticmethod
    def of(buffer: TensorBuffer, pointer: str, start: Dim, lanes: int, vector: Vector) -> NarrowStore | None:
        stored, narrowing = buffer.format.dtype, vector.narrowing
        if narrowing and narrowing.is_of_halves:
            function = f"store_{narrowing.form}_halves"
            return NarrowStore(function, 0, pointer, start, lanes, f"(vi){narrowing.text}") if stored == F16 else None
        takes_shorts = narrowing and narrowing.form == "saturated" and lanes == 4
        if narrowing is None or stored.kind not in "iu" or stored.itemsize > (2 if takes_shorts else 1):
            return None
        function = f"store_{narrowing.form}_as_{'bytes' if stored.itemsize == 1 else 'shorts'}"
        return NarrowStore(function, vector.offset - buffer.format.shift, pointer, start, lanes, narrowing.text)

    def follows(self, other: NarrowStore) -> bool:
        if self.function.endswith("halves"):
            alike = self.part == other.part and other.function == "store_lower_halves"
        else:
            alike = (self.function, self.addend) == (other.function, other.addend)
        return alike and self.pointer == other.pointer and self.start - other.start == self.lanes


def write_stores(source: Source, stores: Sequence[NarrowStore]) -> None:
    for run in _runs(stores):
        first, parts = run[0], ", ".join(store.part for store in run)
        source.include(f"vector/include/{'half_sums' if first.function.endswith('halves') else 'stores'}.h")
        address = f"{first.pointer} + ({source.index(first.start)})"
        source.line(f"{first.function}({address}, (const vi[]){{{parts}}}, {len(run)}, {first.addend});")


def _runs(stores: Sequence[NarrowStore]) -> Iterator[list[NarrowStore]]:
    run: list[NarrowStore] = []
    for store in stores:
        if run and (len(run) == _MOST_VECTORS or not store.follows(run[-1])):
            yield run
            run = []
        run.append(store)
    if run:
        yield run
