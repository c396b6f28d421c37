"""Starts a vector kernel: its headers, the tasks of this thread, and its scratch."""

from __future__ import annotations

from collections.abc import Iterator

from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.source import Source
from intarsia.codegen.vector.nests import larger, smaller
from intarsia.dialects import cpu, dims
from intarsia.dialects.dims import Dim


def begin(source: KernelSource, kernel: cpu.Vectorized, tasks: Dim) -> tuple[Dim, Dim]:
    """Starts a kernel that has `tasks` tasks, and returns the range of them that this thread runs."""
    for header in ("math.h", "multiply.h"):
        source.include(f"vector/include/{header}")
    source.line(
        f'_Static_assert(LANES == {kernel.lanes} && FUSED >= {kernel.fused:d}, "scheduled for another processor");'
    )
    if not kernel.parallel or tasks == 1:
        return 0, tasks
    source.tasks = tasks
    return source.local("first", 0, dims.upper(tasks)), source.local("last", 0, dims.upper(tasks))


def batched(source: Source, first: Dim, last: Dim, each: Dim, batches: Dim) -> Iterator[tuple[Dim, Dim, Dim]]:
    """Loops over the batches of `each` tasks that `first` to `last` touch, and yields each with its task range."""
    if batches == 1:
        yield 0, first, last
        return
    with source.loop(source.let(first // each), smaller(source, dims.ceil_div(last, each), batches)) as batch:
        yield batch, larger(source, first - batch * each, 0), smaller(source, last - batch * each, each)


def scratch(source: Source, kernel: cpu.Vectorized) -> dict[str, str]:
    """Returns a byte pointer to each of the kernel's scratch buffers."""
    offsets = kernel.offsets()
    return {name: source.define("char *", f"(char *)scratch + {offsets[name]}", name) for name in kernel.buffers()}
