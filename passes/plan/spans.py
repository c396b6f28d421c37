"""Reads every value's byte range back from a plan, and checks that it is in bounds and that each view is valid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Block

from intarsia.dialects import dims, host, nn
from intarsia.dialects.base import Op, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.passes.plan.base import Regions
from intarsia.support.errors import ModelError


class PlanError(ModelError):
    """A memory plan is unsound: the IR was edited after planning, or the planner has a bug."""


class ByteSpan(NamedTuple):
    """The byte range of a value, at its largest size."""

    place: str
    number: int
    low: int
    high: int


def expect(condition: object, op: Op, complaint: str) -> None:
    if not condition:
        name = f" '{op.source}'" if op.source else ""
        raise PlanError(f"The memory plan is unsound at {op.name}{name}: {complaint}. Plan the module again.")


@dataclass
class Spans:
    """Holds the span of each value. `room` gives the size of each place that values may lie in."""

    regions: Regions
    alignment: int
    room: dict[tuple[str, int], int]
    spans: dict[Value, ByteSpan] = field(default_factory=dict)
    scratch: dict[Op, list[ByteSpan]] = field(default_factory=dict)

    def locate(self, block: Block, arguments: Sequence[ByteSpan] = ()) -> None:
        owner = block.parent_op()
        assert isinstance(owner, Op)
        for argument in block.args:
            self._locate(owner, argument, arguments)
        for op in ops(block):
            for value in op.results if not isinstance(op, host.Upload | host.Submit) else ():
                self._locate(op, value, arguments)
            self._locate_inside(op)

    def locate_region(self, region: host.Region, arguments: Sequence[ByteSpan]) -> None:
        self.locate(region.block, arguments)
        results = [self.spans[value] for value in nn.yielded(region.block)]
        expect(results == list(arguments[len(region.block.args) :]), region, "a result is not where it is expected")

    def _locate(self, op: Op, value: Value, arguments: Sequence[ByteSpan]) -> None:
        at, of = host.location_of(value), tensor(value)
        place, number, low = str(at.place), at.index, at.offset
        if at.place == "argument":
            expect(at.index < len(arguments), op, f"there is no argument {at.index}")
            outer = arguments[at.index]
            place, number, low = outer.place, outer.number, outer.low + at.offset
        self.spans[value] = span = ByteSpan(place, number, low, low + of.max_bytes)
        expect(low % of.dtype.itemsize == 0, op, f"a {of} is not aligned")
        self._require_room(op, span)

    def _require_room(self, op: Op, span: ByteSpan) -> None:
        fits = (
            span.place == "constant" or span.low == span.high or 0 <= span.low < span.high <= self.room.get(span[:2], 0)
        )
        expect(fits, op, f"bytes {span.low} to {span.high} are outside the {span.place}")

    def _locate_inside(self, op: Op) -> None:
        match op:
            case Kernel() if op.scratch:
                at = host.SCRATCH_AT.get(op)
                expect(at is not None and at % self.alignment == 0, op, "its scratch has no aligned place")
                self.scratch[op] = [ByteSpan("arena", 0, at or 0, (at or 0) + op.scratch)]
                self._require_room(op, *self.scratch[op])
            case host.CallDelegate():
                expect(self.regions[op.callee].is_native, op, "a device is called without transfers")
                self.locate_region(self.regions[op.callee], [self.spans[v] for v in (*op.inputs, *op.results)])
            case host.Wait():
                expect(op.submit.parent is op.parent, op, "its submit is in another block")
                self.require_together(op, op.downloads, op.results)
                if fallback := self.fallback(op):
                    self.locate_region(fallback, [self.spans[v] for v in (*op.submit.sources, *op.results)])
            case nn.If() | nn.Loop():
                for region in op.regions:
                    self.locate(region.block)
                    self.require_together(
                        op, nn.yielded(region.block), op.results if isinstance(op, nn.If) else op.operands
                    )
                if isinstance(op, nn.Loop):
                    self.require_together(op, op.carried, op.results)
            case nn.Slice() | nn.Concat():
                expect(_is_view(op, [self.spans[v] for v in op.operands], self.spans[op.value]), op, "it is no view")
            case nn.NnOp():
                expect(isinstance(op, nn.Constant | nn.Reshape | nn.Fail | nn.Yield), op, "it is in no kernel")

    def require_together(self, op: Op, these: Sequence[Value], those: Sequence[Value]) -> None:
        together = all(
            self.spans[a] == self.spans[b] and self.spans[a].place != "constant" for a, b in zip(these, those)
        )
        expect(together, op, "values that meet are in different places")

    def fallback(self, wait: host.Wait) -> host.Region | None:
        return self.regions.get(self.regions[wait.submit.callee].fallback or "")


def _is_view(op: nn.Slice | nn.Concat, operands: Sequence[ByteSpan], result: ByteSpan) -> bool:
    """Checks that each element of the result has the address of the operand's element that it stands for."""
    if any(span[:2] != result[:2] or span.place == "constant" for span in operands):
        return False
    size = op.tensor.dtype.itemsize
    if isinstance(op, nn.Concat):
        lengths = [tensor(part).size * size for part in op.parts]
        starts = [result.low, *(span.low + length for span, length in zip(operands, lengths[:-1]))]
        return dims.product(op.tensor.shape[: op.axis]) == 1 and starts == [span.low for span in operands]
    source, view = list(_strides(tensor(op.x).shape, size)), _strides(op.sizes, size)
    same = all(count == 1 or a * step == b for a, b, step, count in zip(source, view, op.steps, op.sizes))
    return same and result.low == operands[0].low + sum(start * stride for start, stride in zip(op.starts, source))


def _strides(shape: dims.Shape, itemsize: int) -> Iterator[dims.Dim]:
    return (dims.product(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
