"""Decides which buffers share their bytes: copies with their sources, views, and results written in place.

One rule decides them all. Two buffers may overlap unless one is written while the other is in use.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from intarsia.dialects import dims, host, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.kernel import Kernel, computed
from intarsia.passes.plan.timeline import LiveBuffer, Timeline


@dataclass(eq=False)
class Storage:
    """Buffers at fixed distances from each other, which are placed as one."""

    buffers: list[LiveBuffer]
    """The buffers, sorted by the step at which they die."""
    low: int
    high: int
    itemsize: int
    anchor: LiveBuffer | None
    """The buffer whose location is fixed, such as an input or a state, if there is one. The others lie within it."""


@dataclass
class Sharing:
    timeline: Timeline
    alignment: int
    storage: dict[LiveBuffer, Storage] = field(default_factory=dict)
    offset: dict[LiveBuffer, int] = field(default_factory=dict)
    views: list[Kernel] = field(default_factory=list)
    """The kernels whose results became views, and which so have nothing left to do."""

    def __post_init__(self) -> None:
        timeline = self.timeline
        for buffer in timeline.buffers:
            of, anchor = buffer.tensor, buffer if buffer.home else None
            self.storage[buffer] = Storage([buffer], 0, of.max_bytes, of.dtype.itemsize, anchor)
            self.offset[buffer] = 0
        for one, other in timeline.ties:
            self._merge(self.storage[one], self.storage[other], self.offset[one] - self.offset[other])
        for copy in timeline.copies:
            self._make_view(timeline.of[copy.value], [(timeline.of[copy.x], 0)])
        for kernel in timeline.kernels:
            parts = [(timeline.of[value], offset) for value, offset in view_of(kernel)]
            if parts and self._make_view(timeline.of[kernel.value], parts):
                self.views.append(kernel)
        for buffer in timeline.buffers:
            source = buffer.overwrites
            if buffer.is_written and source and buffer not in timeline.downloads and not self._is_in_input(source):
                self._join(buffer, [(source, 0)])
        for kernel, scratch in timeline.scratch.items():
            self._lodge(kernel, scratch)

    def storages(self) -> list[Storage]:
        return list(dict.fromkeys(self.storage.values()))

    def _make_view(self, view: LiveBuffer, parts: Sequence[tuple[LiveBuffer, int]]) -> bool:
        # Tries to alias a buffer to its parts, so that nothing has to write it.
        #
        # A call's result may not alias an input, since the runtime assumes that a call writes all its results.
        is_in_input = any(self._is_in_input(part) for part, _ in parts)
        if view in self.timeline.downloads or (view in self.timeline.call_results and is_in_input):
            return False
        view.is_written = False
        view.is_written = not self._join(view, parts)
        return not view.is_written

    def _lodge(self, kernel: Kernel, scratch: LiveBuffer) -> None:
        """Allocates operands and results inside their kernel's scratch, if that takes no more memory.

        An NPU kernel reads and writes them at fixed offsets there (`places_in_scratch`), so this saves it the copies.
        """
        places = [(self.timeline.of[value], offset) for value, offset in kernel.places_in_scratch.items()]
        if places:
            self.storage[scratch].itemsize = self.alignment
        operands = [self.timeline.of[value] for value in kernel.inputs]
        for buffer, offset in places:
            guest, around = self.storage[buffer], self.storage[scratch]
            if guest.anchor or (buffer in operands and (buffer.end > scratch.end or operands.count(buffer) > 1)):
                continue
            shift = self.offset[scratch] + offset - self.offset[buffer]
            joined = max(around.high, guest.high + shift) - min(around.low, guest.low + shift)
            if joined <= max(each.high - each.low for each in (guest, around)) + buffer.tensor.max_bytes:
                scratch.lodgings.add(scratch)
                buffer.lodgings.add(scratch)
                if not self._join(scratch, [(buffer, offset)]):
                    buffer.lodgings.remove(scratch)

    def _is_in_input(self, buffer: LiveBuffer) -> bool:
        anchor = self.storage[buffer].anchor
        return bool(anchor and anchor.home and anchor.home.place == "input")

    def _join(self, buffer: LiveBuffer, parts: Sequence[tuple[LiveBuffer, int]]) -> bool:
        """Aliases each part at its distance in bytes from `buffer`, if all of them can go there. Returns whether they
        can."""
        base = self.storage[buffer]
        shifts = {base: 0}
        for part, distance in parts:
            shift = self.offset[buffer] + distance - self.offset[part]
            if shifts.setdefault(self.storage[part], shift) != shift:
                return False
        if not self._fit(shifts) or any(self._clash(*pair) for pair in _overlapping(shifts)):
            return False
        origin = self.offset[buffer]
        for storage, shift in list(shifts.items())[1:]:
            self._merge(self.storage[buffer], storage, shift + self.offset[buffer] - origin)
        return True

    def _fit(self, shifts: dict[Storage, int]) -> bool:
        """Checks that every element stays aligned, that at most one storage has a home, and that the rest lie within
        it."""
        widest = max(shifts, key=lambda storage: storage.itemsize)
        if any((shift - shifts[widest]) % widest.itemsize for shift in shifts.values()):
            return False
        homes = [(storage, storage.anchor) for storage in shifts if storage.anchor]
        if not homes:
            return True
        (housed, anchor), *others = homes
        if others or anchor.home == host.Location("constant") or widest.itemsize > housed.itemsize:
            return False
        for storage, shift in shifts.items():
            for buffer in storage.buffers if storage is not housed else ():
                first = self.offset[buffer] + shift - shifts[housed] - self.offset[anchor]
                if first < 0 or not dims.at_most(first + _bytes(buffer), _bytes(anchor)):
                    return False
        return True

    def _clash(self, one: Storage, other: Storage, shift: int) -> bool:
        if len(one.buffers) < len(other.buffers):
            return self._clash(other, one, -shift)
        for b in other.buffers:
            for a in one.buffers[bisect.bisect_left(one.buffers, b.start, key=_end) :]:
                distance = self.offset[b] + shift - self.offset[a]
                overlap = -b.tensor.max_bytes < distance < a.tensor.max_bytes
                if overlap and (_clobbers(a, b, distance) or _clobbers(b, a, distance)):
                    return True
        return False

    def _merge(self, one: Storage, other: Storage, shift: int) -> None:
        """Merges two storages, with the origin of `other` at `shift` bytes from the origin of `one`."""
        if len(one.buffers) < len(other.buffers):
            one, other, shift = other, one, -shift
        if one is not other:
            for buffer in other.buffers:
                self.storage[buffer] = one
                self.offset[buffer] += shift
                bisect.insort(one.buffers, buffer, key=_end)
            one.low, one.high = min(one.low, other.low + shift), max(one.high, other.high + shift)
            one.itemsize, one.anchor = max(one.itemsize, other.itemsize), one.anchor or other.anchor


def _end(buffer: LiveBuffer) -> int:
    return buffer.end


def _bytes(buffer: LiveBuffer) -> dims.Dim:
    return buffer.tensor.size * buffer.tensor.dtype.itemsize


def _clobbers(written: LiveBuffer, other: LiveBuffer, distance: int) -> bool:
    if not (written.is_written and other.start <= written.start <= other.end):
        return False
    if any(scratch.start == written.start for scratch in written.lodgings & other.lodgings):
        return False  # The kernel has laid both out itself.
    is_replaced = written.overwrites is other and other.end == written.start
    return distance != 0 or not (is_replaced or written.source is other)


def _overlapping(shifts: dict[Storage, int]) -> Iterator[tuple[Storage, Storage, int]]:
    """Yields the pairs of storages whose extents overlap, each with the distance between their origins."""
    reaching: list[Storage] = []
    for storage in sorted(shifts, key=lambda storage: storage.low + shifts[storage]):
        reaching = [other for other in reaching if other.high + shifts[other] > storage.low + shifts[storage]]
        yield from ((other, storage, shifts[storage] - shifts[other]) for other in reaching)
        reaching.append(storage)


def view_of(kernel: Kernel) -> list[tuple[Value, int]]:
    """Returns the offset from a kernel's result at which each operand would make the kernel a no-op.

    The list is empty unless the kernel only moves contiguous bytes.
    """
    work = [op for op in computed(kernel) if not isinstance(op, nn.Reshape)]
    if len(kernel.results) != 1 or len(work) > 1:
        return []
    result = host.viewed(kernel.outputs[0])
    if work and result.owner is not work[0]:
        return []
    outer: dict[Value, Value] = dict(zip(kernel.block.args, kernel.inputs))
    parts = [(host.viewed(value), offset) for value, offset in (distances(work[0]) if work else [(result, 0)])]
    return [(outer[value], offset) for value, offset in parts] if all(value in outer for value, _ in parts) else []


def distances(op: Op) -> Iterable[tuple[Value, int]]:
    """Returns each operand's offset in bytes from the result of a contiguous concatenation or slice."""
    offsets: list[dims.Dim] = []
    if isinstance(op, nn.Concat) and dims.product(op.tensor.shape[: op.axis]) == 1:
        offsets = [0, *accumulate(tensor(part).size for part in op.parts[:-1])]
    elif isinstance(op, nn.Slice):
        shape = tensor(op.x).shape
        outer = next((axis for axis, size in enumerate(op.sizes) if size != 1), len(shape))
        dense = all(step == 1 or size == 1 for size, step in zip(op.sizes, op.steps))
        if dense and op.sizes[outer + 1 :] == shape[outer + 1 :]:
            offsets = [-sum(start * dims.product(shape[axis + 1 :]) for axis, start in enumerate(op.starts))]
    fixed = [offset * op.tensor.dtype.itemsize for offset in offsets if isinstance(offset, int)]
    return zip(op.operands, fixed) if len(fixed) == len(op.operands) else []
