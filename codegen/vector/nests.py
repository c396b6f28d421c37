"""Loops over tiles. Each generator here yields once for each copy of the loop body that its caller must emit."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from intarsia.codegen.guards import guard
from intarsia.codegen.source import Source
from intarsia.dialects import dims
from intarsia.dialects.dims import Dim


def smaller(source: Source, a: Dim, b: Dim) -> Dim:
    least = dims.minimum(a, b)
    return least if least in (a, b) else source.let(least)


def larger(source: Source, a: Dim, b: Dim) -> Dim:
    most = dims.maximum(a, b)
    return most if most in (a, b) else source.let(most)


@contextmanager
def counted(source: Source, count: Dim, unroll: bool = True) -> Iterator[Dim]:
    """Opens a loop from 0 to `count`, which is either fully unrolled or not unrolled at all."""
    if isinstance(count, int) and count > 1:
        source.line("UNROLL" if unroll else "ROLLED")
    with source.loop(0, count) as index:
        yield index


def spans(source: Source, start: Dim, stop: Dim, total: Dim, width: int) -> Iterator[tuple[Dim, Dim]]:
    """Yields the start and size of each whole span of `width`, and then of the remainder at the end of `total`.

    `start` is a multiple of `width`, and so is `stop` unless it is `total`.
    """
    rest = total % width
    if dims.upper(total) >= width:
        with source.loop(0, source.named((stop - start) // width, total // width + 1)) as number:
            yield start + number * width, width
    if rest != 0:
        with guard(source, (1, rest), (total, stop)):
            yield source.let(total - rest, 0), source.let(rest)


def tiles(source: Source, start: Dim, stop: Dim, total: Dim, height: int) -> Iterator[tuple[Dim, int]]:
    """Works like `spans`, but every size is a constant. A symbolic remainder is taken two rows at a time, then one."""
    for position, size in spans(source, start, stop, total, height):
        if isinstance(size, int):
            yield position, size
        else:
            for offset, part in spans(source, 0, size, size, 2):
                yield position + offset, part if isinstance(part, int) else 1
