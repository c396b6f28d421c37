"""Proves that each tensor which a plan leaves on a device is still there when a later region reads it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from xdsl.ir import Block, Operation

from intarsia.dialects import host, nn
from intarsia.dialects.base import Value, ops, tensor
from intarsia.passes.plan.base import Regions
from intarsia.passes.plan.spans import ByteSpan, expect

Writes: TypeAlias = Mapping[host.Submit, Sequence[ByteSpan]]
"""The bytes that the kernels of each submitted region write."""


def check_residents(block: Block, regions: Regions, writes: Writes) -> None:
    """Follows what each device's space holds through a block. An inner block may count on nothing from outside it."""
    held: dict[str, set[tuple[Value, ByteSpan]]] = {}
    running: dict[str, int] = {}

    def overwrite(submit: host.Submit, spans: Sequence[ByteSpan]) -> set[tuple[Value, ByteSpan]]:
        """Forgets the tensors in these bytes of a submit's device, and returns those that it still holds."""
        own = held.setdefault(regions[submit.callee].driver, set())
        own -= {each for each in own if any(_overlap(each[1], span) for span in spans)}
        return own

    for op in ops(block):
        if isinstance(op, host.Submit):
            driver, arguments = regions[op.callee].driver, _placed(op.sources, op.inputs)
            expect(not (running.get(driver) and any(each.resident for each in op.uploads)), op, "its device is busy")
            running[driver] = running.get(driver, 0) + 1
            there = overwrite(op, _uploaded(op))
            for upload, argument in zip(op.uploads, arguments):
                expect(not upload.resident or argument in there, op, "a resident operand is not on the device")
            there.update(arguments)
            overwrite(op, writes[op]).update(_placed(op.arrivals, op.results))
        elif isinstance(op, host.Wait):
            running[regions[op.submit.callee].driver] -= 1
            for download, value in zip(op.submit.downloads, op.results):
                is_unread = all(_stays(reader, regions[op.submit.callee], regions) for reader in _readers(value))
                expect(not download.resident or is_unread, op, "the host reads a resident result")
        for inner in op.regions:
            check_residents(inner.block, regions, writes)
            for submit in (each for each in inner.walk() if isinstance(each, host.Submit)):
                overwrite(submit, [*_uploaded(submit), *writes[submit]])


def _placed(values: Iterable[Value], on_device: Iterable[Value]) -> list[tuple[Value, ByteSpan]]:
    return [(host.viewed(value), _span(there, host.viewed(value))) for value, there in zip(values, on_device)]


def _uploaded(submit: host.Submit) -> list[ByteSpan]:
    return [_span(upload.value, upload.x) for upload in submit.uploads if not upload.resident]


def _span(on_device: Value, value: Value) -> ByteSpan:
    at = host.location_of(on_device)
    place = "arena" if at.place == "device" else at.place  # A region's kernels know the space as their arena.
    return ByteSpan(place, at.index, at.offset, at.offset + tensor(value).max_bytes)


def _overlap(a: ByteSpan, b: ByteSpan) -> bool:
    return a[:2] == b[:2] and max(a.low, b.low) < min(a.high, b.high)


def _readers(value: Value) -> Iterator[Operation]:
    for op in (use.operation for use in value.uses):
        yield from _readers(op.value) if isinstance(op, nn.Reshape) else [op]


def _stays(reader: Operation, source: host.Region, regions: Regions) -> bool:
    if not (isinstance(reader, host.Upload) and reader.resident):
        return False
    calls = _readers(reader.value)
    return all(isinstance(op, host.Call) and regions[op.callee].driver == source.driver for op in calls)
