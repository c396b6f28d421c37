"""Joins the stores of neighbouring vectors of 8-bit results, on processors whose vectors have four lanes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from intarsia.codegen.source import Source
from intarsia.codegen.vector.buffers import Buffer, Vector
from intarsia.dialects.dims import Dim

LANES = 4
_MOST_VECTORS = 4


@dataclass(frozen=True)
class NarrowStore:
    """One whole vector on its way to `pointer[start]`, by the function of stores.h that is named."""

    function: str
    addend: int
    pointer: str
    start: Dim
    part: str

    @staticmethod
    def of(buffer: Buffer, pointer: str, start: Dim, vector: Vector) -> NarrowStore | None:
        stored, narrowing = buffer.format.dtype, vector.narrowing
        if narrowing is None or stored.kind not in "iu" or stored.itemsize > (1 if narrowing.form == "top" else 2):
            return None
        function = f"store_{narrowing.form}_as_{'bytes' if stored.itemsize == 1 else 'shorts'}"
        return NarrowStore(function, vector.offset - buffer.format.shift, pointer, start, narrowing.text)

    def follows(self, other: NarrowStore) -> bool:
        alike = (self.function, self.addend, self.pointer) == (other.function, other.addend, other.pointer)
        return alike and self.start - other.start == LANES


def write_stores(source: Source, stores: Sequence[NarrowStore]) -> None:
    for run in _runs(stores):
        source.include("vector/include/stores.h")
        first, parts = run[0], ", ".join(store.part for store in run)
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
