"""Gives every buffer its place, and writes the places into the IR."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from intarsia.dialects import host, nn
from intarsia.dialects.base import Op, Value, ops
from intarsia.dialects.kernel import Kernel
from intarsia.passes.plan.base import ProgramPass, Regions
from intarsia.passes.plan.copies import erase_idle_copies, insert_copies
from intarsia.passes.plan.packing import Rectangle, pack
from intarsia.passes.plan.sharing import Sharing, Storage
from intarsia.passes.plan.state_writes import mark_state_writes
from intarsia.passes.plan.timeline import FOREVER, LiveBuffer, Timeline
from intarsia.support.errors import OptionError
from intarsia.support.format import ALIGNMENT


@dataclass(frozen=True)
class AssignMemory(ProgramPass):
    """Plans one arena for the program and its native regions, and one space for each device.

    With `io_in_arena`, the inputs and outputs are in the arena too, and a run may overwrite its inputs.
    """

    name = "assign-memory"
    alignment: int = ALIGNMENT
    io_in_arena: bool = False

    def plan(self, program: host.Program, regions: Regions) -> None:
        if self.alignment not in (8, 16, 32, 64):
            raise OptionError(f"The alignment cannot be {self.alignment}. Choose 8, 16, 32 or 64.")
        insert_copies(program)
        timeline = Timeline(regions)
        timeline.add_program(program, self.io_in_arena)
        layout = _Layout(Sharing(timeline, self.alignment))

        submits: dict[str, list[host.Submit]] = {}
        for op in program.walk():
            if isinstance(op, host.Submit):
                submits.setdefault(regions[op.callee].driver, []).append(op)
            elif isinstance(op, Op) and not isinstance(op, host.Upload | nn.Constant | nn.Reshape):
                values = program.block.args if op is program else op.results
                _mark(op, (layout.location(timeline.of[value]) for value in values))
        spaces = {driver: _plan_device(own, regions) for driver, own in submits.items()}
        for region in host.called(program, regions):
            if region.is_native:
                layout.mark_region(region)
        erase_idle_copies(program)
        mark_state_writes(program, regions)
        program.arena, program.spaces = layout.size, tuple(sorted(spaces.items()))
        program.alignment, program.io_in_arena = self.alignment, self.io_in_arena


def _plan_device(submits: Sequence[host.Submit], regions: Regions) -> int:
    """Plans one device's regions, which take turns in its space. Returns the bytes that they need.

    A resident tensor has one buffer, which is live from the first region that has it to the last.
    """
    timeline, held = Timeline(regions), dict[tuple[Block | None, Value], LiveBuffer]()
    edges: dict[host.Submit, list[LiveBuffer]] = {}
    kept: dict[LiveBuffer, host.Location] = {}
    for submit in submits:
        region = regions[submit.callee]
        keys = [(submit.parent, host.viewed(v)) for v in (*submit.sources, *submit.arrivals)]
        resident = {at: held[keys[at]] for at, each in enumerate(submit.uploads) if each.resident and keys[at] in held}
        edges[submit] = buffers = timeline.add_device_region(region, resident)
        kept |= {buffers[each.argument]: host.Location("state", index=each.state) for each in host.kept_of(region)}
        for key, buffer in zip(keys, buffers):
            if buffer not in kept:
                held.setdefault(key, buffer)
    ends = {buffer: buffer.end for buffers in edges.values() for buffer in buffers}
    for buffer in ends:
        buffer.end = FOREVER  # The buffer may be the host's own memory, which nothing may overwrite.
    sharing = Sharing(timeline, ALIGNMENT)
    for buffer, end in ends.items():
        buffer.end = end
    layout = _Layout(sharing, holds_homes=True, elsewhere=kept)
    for submit, buffers in edges.items():
        places = [kept.get(buffer) or host.Location("device", layout.offset(buffer)) for buffer in buffers]
        for upload, place in zip(submit.uploads, places):
            _mark(upload, [place])
        _mark(submit, places[len(submit.inputs) :])
        layout.mark_region(regions[submit.callee])
    return layout.size


def _mark(op: Operation, locations: Iterable[host.Location]) -> None:
    host.AT.set(op, tuple(location.mark for location in locations) or None)


class _Layout:
    """Assigns offsets to the buffers of one memory space.

    A buffer with a `home`, such as an input, normally takes no room in it. A device needs its own copy of a region's
    arguments and results, so `holds_homes` gives room to those too, except to the kept caches in `elsewhere`.
    """

    def __init__(
        self, sharing: Sharing, holds_homes: bool = False, elsewhere: Container[LiveBuffer | None] = ()
    ) -> None:
        self.sharing, self.alignment, self.views = sharing, sharing.alignment, set(sharing.views)
        storages = [storage for storage in sharing.storages() if holds_homes or storage.anchor is None]
        storages = [storage for storage in storages if storage.anchor not in elsewhere]
        offsets, self.size = pack([self._shape(storage) for storage in storages])
        self._origins = {storage: offset - self._floor(storage) for storage, offset in zip(storages, offsets)}

    def _floor(self, storage: Storage) -> int:
        return storage.low - storage.low % storage.itemsize

    def _shape(self, storage: Storage) -> list[Rectangle]:
        if storage.anchor and storage.anchor.home == host.Location("constant"):
            return []
        rectangles = []
        for buffer in storage.buffers:
            low = self.sharing.offset[buffer] - self._floor(storage)
            if (high := low + buffer.tensor.max_bytes) > low:
                rectangles.append(
                    Rectangle(buffer.start, buffer.end, low - low % self.alignment, high + -high % self.alignment)
                )
        return _disjoint(rectangles)

    def offset(self, buffer: LiveBuffer) -> int:
        return self._origins[self.sharing.storage[buffer]] + self.sharing.offset[buffer]

    def location(self, buffer: LiveBuffer) -> host.Location:
        anchor = self.sharing.storage[buffer].anchor
        if anchor is None or anchor.home is None:
            return host.Location("arena", self.offset(buffer))
        return replace(anchor.home, offset=self.sharing.offset[buffer] - self.sharing.offset[anchor])

    def mark_region(self, region: host.Region) -> None:
        sharing, of = self.sharing, self.sharing.timeline.of
        edges = [of[value] for value in (*region.block.args, *nn.yielded(region.block))]
        own = {buffer: index for index, buffer in reversed(list(enumerate(edges)))}
        kin = {sharing.storage[buffer]: index for buffer, index in own.items() if sharing.storage[buffer].anchor}

        def location(value: Value) -> host.Location:
            index = own.get(of[value], kin.get(sharing.storage[of[value]]))
            if index is None:
                return self.location(of[value])
            return host.Location("argument", sharing.offset[of[value]] - sharing.offset[edges[index]], index)

        for kernel in (op for op in ops(region.block) if isinstance(op, Kernel)):
            locations = list(map(location, kernel.results))
            if kernel in self.views:
                _dissolve(kernel, locations)
                continue
            _mark(kernel, locations)
            scratch = sharing.timeline.scratch.get(kernel)
            host.SCRATCH_AT.set(kernel, self.offset(scratch) if scratch else None)


def _dissolve(view: Kernel, locations: Sequence[host.Location]) -> None:
    """Replaces a kernel that has become a view with its ops, which then only record what the result is a view of."""
    (result,), (*body, last) = view.outputs, ops(view.block)
    for op in body:
        if not isinstance(op, nn.Reshape | nn.Constant):
            _mark(op, locations)
    view.value.replace_all_uses_with(result)
    Rewriter.erase_op(last)
    Rewriter.inline_block(view.block, InsertPoint.before(view), view.inputs)
    Rewriter.erase_op(view)


def _disjoint(rectangles: Sequence[Rectangle]) -> list[Rectangle]:
    """Returns a few disjoint rectangles that cover the same area as the given ones."""
    if len(rectangles) < 2:
        return list(rectangles)
    pending = sorted(rectangles, reverse=True)
    present: list[Rectangle] = []
    since: dict[tuple[int, int], int] = {}
    result = []
    for step in sorted({step for r in rectangles for step in (r.start, r.end + 1)}):
        present = [r for r in present if r.end >= step]
        while pending and pending[-1].start == step:
            present.append(pending.pop())
        runs: list[tuple[int, int]] = []
        for low, high in sorted((r.low, r.high) for r in present):
            if runs and low <= runs[-1][1]:
                runs[-1] = runs[-1][0], max(runs[-1][1], high)
            else:
                runs.append((low, high))
        result += [Rectangle(start, step - 1, *run) for run, start in since.items() if run not in runs]
        since = {run: since.get(run, step) for run in runs}
    return result
