"""Proves that a plan overwrites nothing that is still to be read, and finds the least arena for its order.

It shares no reasoning with the planner: it reads the places back from the IR, and follows the set of live values
backwards along every path, through both sides of each branch, round each loop, and past the devices in flight.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.nn.bands import inputs_outside
from intarsia.dialects.types import I64
from intarsia.passes.base import Pass
from intarsia.passes.plan.base import Regions
from intarsia.passes.plan.check_residents import check_residents
from intarsia.passes.plan.spans import ByteSpan, PlanError, Spans, expect


@dataclass(frozen=True)
class CheckPlan(Pass):
    """Fails unless every planned program is sound."""

    name = "check-plan"

    def run(self, root: Operation) -> None:
        for program in [root] if isinstance(root, host.Program) else root.regions[0].ops:
            if isinstance(program, host.Program):
                check_plan(program)


class Use(NamedTuple):
    """A step, and the aligned bytes of the arena that are in use during it."""

    op: Op
    bytes: int
    written: Sequence[ByteSpan]
    changes: Sequence[tuple[ByteSpan, int]]
    """The changes to the live set, going backward from the next step to this one: +1 or -1 for each value's span."""


def check_plan(program: host.Program) -> int:
    """Checks a plan, and returns the arena's lower bound: the peak of live buffers and scratch. Raises `PlanError`."""
    return max((use.bytes for use in arena_use(program)), default=0)


def arena_use(program: host.Program) -> list[Use]:
    """Checks a plan. Returns its steps in program order, each with the bytes that are in use during it."""
    if program.arena is None:
        raise PlanError(f"@{program.symbol} has no memory plan. Run the plan phase first.")
    regions, inputs, outputs = host.regions(program.parent_op()), len(program.inputs), len(program.outputs)
    arguments, results = program.block.args, nn.yielded(program.block)
    checker = _Checker(regions, program.alignment, {("arena", 0): program.arena})
    homes: list[tuple[host.Place, Sequence[Value]]]
    homes = [("input", arguments[:inputs]), ("output", results[:outputs]), ("state", arguments[inputs:])]
    for place, values in homes:
        for number, value in enumerate(values):
            is_banded = place == "input" and number < inputs_outside(program, program.io_in_arena)
            if place == "state" or not program.io_in_arena or is_banded:
                checker.room[place, number] = tensor(value).max_bytes
                expect(host.location_of(value) == host.Location(place, 0, number), program, f"{place} {number} strays")
    checker.locate(program.block)
    checker.require_together(program, arguments[inputs:], results[outputs:])
    checker.follow(program, results, arguments)

    submits, spaces = (op for op in program.walk() if isinstance(op, host.Submit)), dict(program.spaces)
    writes = {op: _check_device(op, regions, spaces.get(regions[op.callee].driver, 0)) for op in submits}
    check_residents(program.block, regions, writes)
    return checker.uses[::-1]


def _check_device(submit: host.Submit, regions: Regions, room: int) -> list[ByteSpan]:
    """Checks a device region twice: with its arguments left in host memory, and with them copied to the device.

    Returns the bytes that its kernels write in the second case.
    """
    region, edges = regions[submit.callee], (*submit.inputs, *submit.results)
    sizes = [tensor(value).max_bytes for value in edges]
    copied = [ByteSpan("arena", 0, at := host.location_of(v).offset, at + size) for v, size in zip(edges, sizes)]
    lent = [ByteSpan("input" if i < len(submit.inputs) else "output", i, 0, size) for i, size in enumerate(sizes)]
    for each in host.kept_of(region):
        for index in (each.argument, *(() if each.result is None else (len(submit.inputs) + each.result,))):
            copied[index] = lent[index] = ByteSpan("state", each.state, 0, sizes[index])
    for spans in (lent, copied):
        checker = _Checker(regions, 1, {("arena", 0): room} | {span[:2]: span.high for span in lent})
        checker.locate_region(region, spans)
        checker.follow(region, nn.yielded(region.block), region.block.args)
    return [span for use in checker.uses for span in use.written]


class _Live:
    """A set of live values, with a count of how many of them cover each byte."""

    def __init__(self, spans: dict[Value, ByteSpan], others: Iterable[ByteSpan], alignment: int) -> None:
        self.spans, self.alignment = spans, alignment
        self.values: set[Value] = set()
        every = [*spans.values(), *others]
        cuts = sorted({(*s[:2], cut) for span in every for s in (span, self._aligned(span)) for cut in s[2:]})
        self._cell = {cut: cell for cell, cut in enumerate(cuts)}
        self._widths = np.array([(b[2] - a[2]) * (a[0] == b[0] == "arena") for a, b in pairwise(cuts)], I64)
        self._exact, self._rounded = np.zeros((2, len(cuts)), I64)
        self.arena_bytes = 0
        self.changes: list[tuple[ByteSpan, int]] = []

    def _aligned(self, span: ByteSpan) -> ByteSpan:
        low, high = span.low - span.low % self.alignment, span.high + -span.high % self.alignment
        return span._replace(low=low, high=high) if span.low < span.high else span

    def _cells(self, span: ByteSpan) -> slice:
        return slice(self._cell[*span[:2], span.low], self._cell[*span[:2], span.high])

    def cover(self, span: ByteSpan, count: int) -> None:
        self.changes.append((span, count))
        self._exact[self._cells(span)] += count
        cells = self._cells(self._aligned(span))
        self.arena_bytes -= int(self._widths[cells] @ (self._rounded[cells] > 0))
        self._rounded[cells] += count
        self.arena_bytes += int(self._widths[cells] @ (self._rounded[cells] > 0))

    def meets(self, span: ByteSpan) -> bool:
        return bool(self._exact[self._cells(span)].any())

    def add(self, values: Iterable[Value]) -> None:
        for value in set(values) - self.values:
            self.values.add(value)
            self.cover(self.spans[value], 1)

    def remove(self, values: Iterable[Value]) -> None:
        for value in self.values.intersection(values):
            self.values.remove(value)
            self.cover(self.spans[value], -1)


@dataclass
class _Checker(Spans):
    """Propagates liveness backward, and checks that no write lands on a live value."""

    uses: list[Use] = field(default_factory=list)
    live: _Live = field(init=False)

    def follow(self, function: nn.Graph | host.Region, results: Sequence[Value], arguments: Sequence[Value]) -> None:
        self.live = _Live(self.spans, (span for spans in self.scratch.values() for span in spans), self.alignment)
        self.live.add(results)
        self._record(function)
        self._back(function.block)
        self.live.remove(list(self.live.values))
        for value in arguments:
            expect(not self.live.meets(self.spans[value]), function, "two arguments overlap")
            self.live.add([value])
        self._record(function)

    def _back(self, block: Block) -> None:
        for op in reversed(ops(block)[:-1]):
            match op:
                case Kernel() | host.Copy():
                    self._back_write(op, op.operands, op.results)
                case host.CallDelegate():
                    self._back_region(op, self.regions[op.callee], op.inputs)
                case host.Wait():
                    self._back_wait(op)
                case host.Submit():
                    self._back_write(op, op.sources, self._written_apart(op))
                case host.Upload() | host.Download():
                    pass
                case nn.If():
                    self._back_if(op)
                case nn.Loop():
                    self._back_loop(op)
                case _:
                    is_read = any(result in self.live.values for result in op.results)
                    self.live.remove(op.results)
                    self.live.add(op.operands if is_read else ())

    def _back_wait(self, wait: host.Wait) -> None:
        submit, caches = wait.submit, []
        for each in host.kept_of(self.regions[submit.callee]):
            source = submit.sources[each.argument]
            expect(self.spans[source][:3] == ("state", each.state, 0), wait, "what a device keeps is no state")
            if each.result is not None:
                self.require_together(wait, [source], [wait.results[each.result]])
                caches.append(source)
        self.live.add(source for source in submit.sources if source not in caches)
        if fallback := self.fallback(wait):
            self._back_region(wait, fallback, submit.sources)
        self.live.remove([*wait.results, *caches])
        expect(not any(self.live.meets(self.spans[each]) for each in caches), wait, "it appends to live bytes")
        # The device may read and write at any time until this wait, so nothing else may overlap its results.
        self._back_write(wait, submit.sources, self._written_apart(submit))
        self.live.add(self._written_apart(submit))

    def _written_apart(self, submit: host.Submit) -> list[Value]:
        appended = host.appended(self.regions[submit.callee])
        return [home for result, home in enumerate(submit.homes) if result not in appended]

    def _back_write(self, op: Op, reads: Sequence[Value], writes: Sequence[Value]) -> None:
        live = self.live
        live.remove(writes)
        lodged = self._lodged(op)
        spans = [self.spans[value] for value in writes if value not in lodged] + self.scratch.get(op, [])
        replaced = []
        if isinstance(op, Kernel) and op.in_place is not None and writes:
            candidate = reads[op.in_place]
            if self.spans[candidate][:3] == spans[0][:3] and list(reads).count(candidate) == 1:
                replaced = [candidate]
        live.add(value for value in reads if value not in replaced and value not in lodged)
        for index, span in enumerate(spans):
            if index == 1:
                live.add(replaced)
            expect(span.place not in ("input", "constant"), op, f"it writes to an {span.place}")
            expect(
                not live.meets(span),
                op,
                f"it overwrites live bytes, within {span.low} to {span.high} of the {span.place}",
            )
            live.cover(span, 1)
        live.add([*replaced, *(value for value in reads if value in lodged)])
        self._record(op, spans)
        for span in spans:
            live.cover(span, -1)

    def _lodged(self, op: Op) -> set[Value]:
        """Returns the operands and results that already lie where `Kernel.places_in_scratch` wants them.

        They may overlap the scratch, since the kernel would otherwise copy them to or from those very bytes.
        """
        if not isinstance(op, Kernel) or op not in self.scratch:
            return set()
        (scratch,) = self.scratch[op]
        wanted = ((value, self.spans[value], scratch.low + offset) for value, offset in op.places_in_scratch.items())
        return {value for value, span, low in wanted if span[:3] == (*scratch[:2], low) and span.high <= scratch.high}

    def _back_region(self, op: Op, region: host.Region, inputs: Sequence[Value]) -> None:
        wanted = [inner for value, inner in zip(op.results, nn.yielded(region.block)) if value in self.live.values]
        self.live.remove(op.results)
        self.live.add(wanted)
        self._back(region.block)
        read = [value for value, inner in zip(inputs, region.block.args) if inner in self.live.values]
        self.live.remove(region.block.args)
        self.live.add(read)

    def _back_if(self, op: nn.If) -> None:
        self.live.remove(op.results)
        captured = [value for value in dataflow.reads(op) if value not in self.live.values]
        for region in reversed(op.regions):
            self.live.remove(captured)
            self.live.add(nn.yielded(region.block))
            self._back(region.block)
        self.live.add(captured)
        self._record(op)

    def _back_loop(self, op: nn.Loop) -> None:
        body = op.body.block
        self.live.remove(op.results)
        outer = [v for inner in body.ops for v in dataflow.reads(inner) if not op.is_ancestor(v.owner)]
        self.live.add([*outer, *nn.yielded(body)])
        self._back(body)
        self.live.remove(body.args)
        self.live.add(op.operands)
        self._record(op)

    def _record(self, op: Op, written: Sequence[ByteSpan] = ()) -> None:
        self.uses.append(Use(op, self.live.arena_bytes, written, self.live.changes))
        self.live.changes = []
