"""Represents any chain of reshapes and transposes as a strided view of the stored tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import Ints
from intarsia.support.limits import MAX_RANK

T = TypeVar("T")


class Run(NamedTuple):
    """A run is `size` elements of the stored tensor, `stride` apart."""

    size: Dim
    stride: Dim


Runs = tuple[Run, ...]


def permuted(items: Sequence[T], order: Iterable[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> Ints:
    return tuple(map(order.index, range(len(order))))


@dataclass(frozen=True)
class View:
    stored: Value
    axes: tuple[Runs, ...]
    """The runs that each axis steps through, outermost first. An axis of size 1 has none, and a merged axis several."""
    order: Ints
    """The order of the axes that is nearest to how they are stored."""

    @staticmethod
    def of(value: Value) -> View:
        axes = tuple(_coalesced([run]) for run in _dense(tensor(value).shape))
        return View(value, axes, tuple(range(len(axes))))

    @property
    def shape(self) -> Shape:
        return tuple(dims.product(run.size for run in runs) for runs in self.axes)

    @property
    def runs(self) -> Runs:
        """The runs of the whole view, in row-major order. A view with at most one is a reshape of the stored tensor."""
        return _coalesced(run for runs in self.axes for run in runs)

    def transposed(self, perm: Ints) -> View:
        return View(self.stored, permuted(self.axes, perm), permuted(inverse(perm), self.order))

    def reshaped(self, shape: Shape) -> View | None:
        """Returns the view with a new shape, or None if the new axes cut across its runs."""
        pending, axes = list(self.runs[::-1]), []
        for size in shape:
            runs = []
            while size != 1 and pending:
                run = pending.pop()
                if size % run.size == 0:
                    runs.append(run)
                    size //= run.size
                elif run.size % size == 0:
                    pending.append(Run(run.size // size, run.stride))
                    runs.append(Run(size, run.stride * pending[-1].size))
                    size = 1
                else:
                    return None
            axes.append(tuple(runs))
        if sum(map(len, axes)) > MAX_RANK:
            return None
        storage, places = in_storage_order([run for runs in axes for run in runs]), [-1]
        for axis in axes:  # An axis of size 1 stays right after its neighbour.
            places.append(min(map(storage.index, axis), default=places[-1]))
        return View(self.stored, tuple(axes), tuple(sorted(range(len(axes)), key=lambda axis: places[axis + 1])))

    def moved(self, b: nn.Builder) -> Value:
        """Materializes the view with one transpose, in whichever shape needs the fewest reshapes."""
        if len(self.transposed(self.order).runs) <= 1:
            return b.transpose(b.reshape(self.stored, permuted(self.shape, self.order)), inverse(self.order))
        runs, whole = self.runs, _dense(tensor(self.stored).shape)
        if not {run.stride for run in runs} <= {axis.stride for axis in whole}:
            whole = in_storage_order(runs)
        starts, places = {run.stride: place for place, run in enumerate(runs)}, [0] * len(whole)
        place = 0
        for index, axis in reversed(list(enumerate(whole))):
            place = starts.get(axis.stride, place)
            places[index] = -1 if axis.size == 1 else place
        source = b.reshape(self.stored, (axis.size for axis in whole))
        return b.transpose(source, sorted(range(len(whole)), key=places.__getitem__))


def in_storage_order(runs: Sequence[Run]) -> Runs:
    """Sorts runs that cover a tensor. Symbolic strides cannot be compared, but each follows from the one before."""
    by_stride, ordered = {run.stride: run for run in runs}, []
    stride: Dim = 1
    for _ in runs:
        ordered.append(by_stride[stride])
        stride *= ordered[-1].size
    return tuple(ordered[::-1])


def _dense(shape: Shape) -> Runs:
    return tuple(Run(size, dims.product(shape[axis + 1 :])) for axis, size in enumerate(shape))


def _coalesced(runs: Iterable[Run]) -> Runs:
    merged: list[Run] = []
    for run in runs:
        if run.size == 1:
            continue
        if merged and merged[-1].stride == run.size * run.stride:
            run = Run(merged.pop().size * run.size, run.stride)
        merged.append(run)
    return tuple(merged)
