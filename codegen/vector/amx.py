"""Generates products on AMX's tile registers, as calls to include/amx.h."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from intarsia.codegen.source import Source
from intarsia.dialects import cpu


@contextmanager
def tiles_of(source: Source, kernel: cpu.Vectorized) -> Iterator[None]:
    """Configures the tile registers around a block of code, if the kernel or one of its stages uses AMX."""
    if not any(isinstance(op, cpu.Tiled) and op.amx for op in kernel.walk()):
        yield
        return
    source.include("vector/include/amx.h")
    source.line("tile_shapes before;")
    source.line("const int is_granted = has_amx(frame);")
    source.line("if (is_granted) begin_amx(&before);")
    yield
    source.line("if (is_granted) end_amx(&before);")


def multiply(source: Source, kind: str, vectors: int, fields: Sequence[str]) -> str:
    """Accumulates one tile into an array, and returns its name.

    `fields` initialize the C struct `amx_product`, beginning with its member `rows`.
    """
    sums, product = source.fresh("sums"), ", ".join([str(int(kind == "vf")), str(vectors), *fields])
    source.line(f"{kind} {sums}[{cpu.AMX_TILE[0] * vectors}];")
    source.line(f"multiply_on_amx({sums}, is_granted, (amx_product){{{product}}});")
    return sums
