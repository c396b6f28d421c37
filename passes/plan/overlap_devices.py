"""Turns each call to a device into transfers, a submit and a wait, and puts other work between the last two."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.rewriter import Rewriter

from intarsia.dialects import host, nn
from intarsia.dialects.base import Op
from intarsia.passes.plan.base import ProgramPass, Regions, dependencies, program_blocks, rearrange


@dataclass(frozen=True)
class OverlapDevices(ProgramPass):
    """Submits each device's region as early as it can, and waits only when the host has nothing else to do."""

    name = "overlap-devices"

    def plan(self, program: host.Program, regions: Regions) -> None:
        for block in program_blocks(program.block):
            calls = (op for op in block.ops if isinstance(op, host.CallDelegate))
            drivers: dict[Op, str] = {op: regions[op.callee].driver for op in calls if not regions[op.callee].is_native}
            if not drivers:
                continue
            order = list(_Schedule(dependencies(block, regions), drivers).events())
            halves: dict[Op, Iterator[list[Op]]]
            halves = {call: iter(_split(call)) for call in drivers if isinstance(call, host.CallDelegate)}
            rearrange(block, [step for op in order for step in (next(halves[op]) if op in halves else [op])])
            for call in drivers:
                Rewriter.erase_op(call)


def _split(call: host.CallDelegate) -> tuple[list[Op], list[Op]]:
    """Returns the ops that start a call, and the ops that finish it and take over its uses."""
    uploads = [host.Upload(value) for value in call.inputs]
    submit = host.Submit(tuple(upload.value for upload in uploads), call.callee, call.result_tensors)
    submit.location, submit.attributes = call.location, dict(call.attributes)
    downloads = [host.Download(result) for result in submit.results]
    wait = host.Wait(tuple(download.value for download in downloads))
    for old, new in zip(call.results, wait.results):
        old.replace_all_uses_with(new)
    return [*uploads, submit, *downloads], [wait]


@dataclass
class _Schedule:
    """A list scheduler. A device has at most one region in flight, and none across a branch or a loop."""

    before: Mapping[Op, list[Op]]
    drivers: Mapping[Op, str]
    in_flight: dict[str, Op] = field(default_factory=dict)
    ready: dict[str, list[tuple[int, int, Op]]] = field(default_factory=dict)
    """The ready ops, in one heap for each device and one for the host under the name ''."""

    def __post_init__(self) -> None:
        self.missing = {op: len(earlier) for op, earlier in self.before.items()}
        self.after: dict[Op, list[Op]] = {op: [] for op in self.before}
        for op, earlier in self.before.items():
            for other in earlier:
                self.after[other].append(op)
        self.position = {op: position for position, op in enumerate(self.before)}
        # An op's urgency is the position of the first device call that needs it, so the host feeds devices first.
        self.urgency: dict[Op, int] = {}
        for op in reversed(list(self.before)):
            needs = (self.urgency[later] for later in self.after[op])
            self.urgency[op] = self.position[op] if op in self.drivers else min(needs, default=len(self.before))

    def events(self) -> Iterator[Op]:
        """Yields the ops in order. A device's call comes twice: when it is submitted, and when it is waited for."""
        for op in [op for op, count in self.missing.items() if not count]:
            self._offer(op)
        while self.in_flight or any(self.ready.values()):
            idle = [name for name, heap in self.ready.items() if name and heap and name not in self.in_flight]
            waiting = self.ready.get("")
            if idle:
                self.in_flight[idle[0]] = op = heapq.heappop(self.ready[idle[0]])[-1]
                yield op
                continue
            if waiting and not (self.in_flight and isinstance(waiting[0][-1], nn.If | nn.Loop | nn.Fail)):
                op = heapq.heappop(waiting)[-1]
            else:
                op = self.in_flight.pop(next(iter(self.in_flight)))
            yield op
            self._finish(op)

    def _offer(self, op: Op) -> None:
        heapq.heappush(self.ready.setdefault(self.drivers.get(op, ""), []), (self.urgency[op], self.position[op], op))

    def _finish(self, op: Op) -> None:
        for later in self.after[op]:
            self.missing[later] -= 1
            if not self.missing[later]:
                self._offer(later)
