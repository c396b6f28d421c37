"""Loops and indices. A generator here yields once for each copy of the loop body that its caller is to write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from intarsia.codegen.source import KernelSource, Source
from intarsia.dialects import cpu, dims
from intarsia.dialects.dims import Dim, Shape


def unflatten(flat: Dim, shape: Sequence[Dim]) -> Shape:
    """The index of element number `flat`, in a form that `flatten` can put together again."""
    index: list[Dim] = []
    for axis in reversed(range(len(shape))):
        is_leading = all(size == 1 for size in shape[:axis])
        index.append(0 if shape[axis] == 1 else flat if is_leading else flat % shape[axis])
        flat = flat // shape[axis]
    return tuple(reversed(index))


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    flat: Dim = 0
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    whole = sum(coefficient * dims.product(map(_without_mod, monomial)) for monomial, coefficient in dims.terms(flat))
    return whole if _divisions(whole) < _divisions(flat) else flat


def _without_mod(atom: dims.Atom) -> Dim:
    if isinstance(atom, dims.Call) and atom.function == "mod":
        return atom.left - atom.right * (atom.left // atom.right)
    return dims.of(atom)


def _divisions(dim: Dim) -> int:
    return sum(isinstance(atom, dims.Call) for monomial, _ in dims.terms(dim) for atom in monomial)


def smaller(source: Source, a: Dim, b: Dim) -> Dim:
    least = dims.minimum(a, b)
    return least if least in (a, b) else source.let(least)


def larger(source: Source, a: Dim, b: Dim) -> Dim:
    most = dims.maximum(a, b)
    return most if most in (a, b) else source.let(most)


@contextmanager
def counted(source: Source, count: Dim, unroll: bool = True) -> Iterator[Dim]:
    """A loop from 0 that is wholly unrolled, or not at all."""
    if isinstance(count, int) and count > 1:
        source.line("UNROLL" if unroll else "ROLLED")
    with source.loop(0, count) as index:
        yield index


@contextmanager
def provided(source: Source, *inequalities: tuple[Dim, Dim]) -> Iterator[None]:
    """A block that runs if `a <= b` for each pair."""
    tests = [f"{source.index(a)} <= {source.index(b)}" for a, b in unsure(inequalities)]
    with source.block(f"if ({' && '.join(tests)})" if tests else ""):
        yield


def unsure(inequalities: Sequence[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(a, b) for a, b in inequalities if not dims.at_most(a, b)]


def within(index: Sequence[Dim], shape: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    return [pair for position, size in zip(index, shape) for pair in ((0, position), (position, size - 1))]


def spans(source: Source, start: Dim, stop: Dim, total: Dim, width: int) -> Iterator[tuple[Dim, Dim]]:
    """The start and size of each whole span of `width`, and then of what is left at the end of `total`.

    `start` is a multiple of `width`, and so is `stop` unless it is `total`.
    """
    rest = total % width
    if dims.upper(total) >= width:
        with source.loop(0, source.named((stop - start) // width, total // width + 1)) as number:
            yield start + number * width, width
    if rest != 0:
        with provided(source, (1, rest), (total, stop)):
            yield source.let(total - rest, 0), source.let(rest)


def tiles(source: Source, start: Dim, stop: Dim, total: Dim, height: int) -> Iterator[tuple[Dim, int]]:
    """Like `spans`, but every size is a number: a rest that varies is taken two rows at a time, and then one."""
    for position, size in spans(source, start, stop, total, height):
        if isinstance(size, int):
            yield position, size
        else:
            for offset, part in spans(source, 0, size, size, 2):
                yield position + offset, part if isinstance(part, int) else 1


def begin(source: KernelSource, kernel: cpu.Vectorized, tasks: Dim) -> tuple[Dim, Dim]:
    """Starts a kernel of so many tasks, and gives the range of them that this thread does."""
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
    """Each batch that the tasks from `first` to `last` touch, with the range of its `each` tasks among them."""
    if batches == 1:
        yield 0, first, last
        return
    with source.loop(source.let(first // each), smaller(source, dims.ceil_div(last, each), batches)) as batch:
        yield batch, larger(source, first - batch * each, 0), smaller(source, last - batch * each, each)


def scratch(source: Source, kernel: cpu.Vectorized) -> dict[str, str]:
    """A byte pointer to each of the kernel's buffers."""
    offsets = kernel.offsets()
    return {name: source.define("char *", f"(char *)scratch + {offsets[name]}", name) for name in kernel.buffers()}
