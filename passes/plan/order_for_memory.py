"""Orders the kernels of each region, and the steps of the program, so that the fewest bytes are in use at once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import Block

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.passes.plan.base import ProgramPass, Regions, dependencies, program_blocks, rearrange
from intarsia.passes.plan.ordering import Task, TaskGraph


@dataclass(frozen=True)
class OrderForMemory(ProgramPass):
    """Reorders independent ops where that lowers the peak of memory, and nowhere else."""

    name = "order-for-memory"

    def plan(self, program: host.Program, regions: Regions) -> None:
        peaks = {region.symbol: _order(region.block, regions, {}) for region in host.called(program, regions)}
        for block in program_blocks(program.block):
            _order(block, regions, {symbol: peak for symbol, peak in peaks.items() if regions[symbol].is_native})


def _order(block: Block, regions: Regions, peaks: Mapping[str, int]) -> int:
    """Reorders a block, and returns its peak in bytes. `peaks` holds the peaks of the regions that it may call."""
    before = dependencies(block, regions)
    steps = list(before)
    position = {op: index for index, op in enumerate(steps)}
    numbers: dict[Value, int] = {}

    def buffers(values: list[Value]) -> tuple[int, ...]:
        stored = (value for value in map(host.viewed, values) if not isinstance(value.owner, nn.Constant))
        return tuple(numbers.setdefault(value, len(numbers)) for value in dict.fromkeys(stored))

    def task(op: Op) -> Task:
        after = tuple(position[other] for other in before[op])
        if isinstance(op, nn.Reshape | nn.Constant):
            return Task(after, (), ())
        reads, writes = buffers(dataflow.reads(op)), buffers(list(op.results))
        if isinstance(op, Kernel):
            reused = () if op.in_place is None else buffers([op.inputs[op.in_place]])
            return Task(after, reads, writes, op.scratch, reused[0] if reused else None)
        if isinstance(op, host.Call) and op.callee in peaks:
            edges = sum(tensor(value).max_bytes for value in (*op.inputs, *op.results))
            return Task(after, reads, writes, max(peaks[op.callee] - edges, 0))
        return Task(after, reads, writes)

    tasks, kept = list(map(task, steps)), buffers(list(nn.yielded(block)))
    graph = TaskGraph(tasks, [tensor(value).max_bytes for value in numbers], kept)
    order = graph.best_order()
    if order != sorted(order):
        rearrange(block, [steps[index] for index in order])
    return max(graph.profile(order), default=0)
