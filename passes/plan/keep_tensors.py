"""Finds the tensors that can stay on a device from one of its regions to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from intarsia.dialects import host, nn
from intarsia.dialects.base import Value
from intarsia.passes.plan.base import ProgramPass, Regions, program_blocks

Edges: TypeAlias = tuple[Sequence[Value | None], Sequence[Value | None]]
"""The host values that a call takes, and those that it gives. None stands for one that is not in the device's space."""


@dataclass(frozen=True)
class KeepTensors(ProgramPass):
    """Marks the uploads of what a device has already, and the downloads of what only that device reads.

    The tensor keeps its place in host memory, so a fallback can take over at any region.
    """

    name = "keep-tensors"

    def plan(self, program: host.Program, regions: Regions) -> None:
        for block in program_blocks(program.block):
            submits: dict[str, list[host.Submit]] = {}
            for op in block.ops:
                if isinstance(op, host.Submit) and host.KEEPS_TENSORS.get(regions[op.callee]):
                    submits.setdefault(regions[op.callee].driver, []).append(op)
            for own in submits.values():
                for submit, marks in zip(own, residents([_edges(each, regions[each.callee]) for each in own])):
                    transfers: list[host.Upload | host.Download] = [*submit.uploads, *submit.downloads]
                    for transfer, is_resident in zip(transfers, marks):
                        transfer.resident = is_resident


def residents(calls: Sequence[Edges]) -> list[list[bool]]:
    """Takes one block's calls to one device, in order. Says of each input, and then each result, whether it stays."""
    held, reads, marks = set[Value](), Counter[Value](), list[list[bool]]()
    for inputs, results in calls:
        origins = [value and host.viewed(value) for value in inputs]
        # A region's arguments may not overlap, so a value that it takes twice is uploaded for the second.
        marks.append([origin in held and origin not in origins[:at] for at, origin in enumerate(origins)])
        reads.update(origin for origin, stays in zip(origins, marks[-1]) if origin and stays)
        held.update(filter(None, (*origins, *results)))
    return [
        [*own, *(value is not None and reads[value] == _count_reads(value) > 0 for value in results)]
        for own, (_, results) in zip(marks, calls)
    ]


def _count_reads(value: Value) -> int:
    users = (use.operation for use in value.uses)
    return sum(_count_reads(op.value) if isinstance(op, nn.Reshape) else 1 for op in users)


def _edges(submit: host.Submit, region: host.Region) -> Edges:
    caches, appended = {each.argument for each in host.kept_of(region)}, host.appended(region)
    inputs = [None if at in caches else value for at, value in enumerate(submit.sources)]
    return inputs, [None if at in appended else value for at, value in enumerate(submit.arrivals)]
