"""Finds which parts of the state each call changes, so that only those are saved for rolling back a failed run."""

from __future__ import annotations

from collections import defaultdict

from intarsia.dialects import dims, host, nn
from intarsia.dialects.base import Op, ops, tensor
from intarsia.dialects.kernel import Kernel, computed
from intarsia.passes.plan.base import Regions
from intarsia.support.format import journal_bytes


def mark_state_writes(program: host.Program, regions: Regions) -> None:
    """Marks the states that need no full backup before a call, as `host.SPARED`.

    A state needs none if the call only reads it, or scatters a few rows into it. A kernel that scatters first copies
    the old rows to the journal, which is the run's undo log.
    """
    preserved = 0
    for call in (op for op in program.walk() if isinstance(op, host.CallDelegate)):
        homes = [host.location_of(value) for value in (*call.inputs, *call.results)]
        writers = defaultdict[int, list[Kernel]](list)
        for kernel in (op for op in ops(regions[call.callee].block) if isinstance(op, Kernel)):
            for place in map(host.location_of, kernel.results):
                if place.place == "argument" and homes[place.index].place == "state":
                    writers[homes[place.index].index].append(kernel)
        spared = []
        for state in sorted({home.index for home in homes if home.place == "state"}):
            costs = [_preserved_bytes(kernel, homes, call) for kernel in writers[state]]
            total = sum(cost or 0 for cost in costs)
            if None not in costs and total <= tensor(program.block.args[len(program.inputs) + state]).max_bytes:
                spared.append(state)
                preserved += total
                for kernel, cost in zip(writers[state], costs):
                    host.PRESERVES.set(kernel, bool(cost) or None)
        host.SPARED.set(call, tuple(spared) or None)
    host.PRESERVED_BYTES.set(program, preserved or None)


def _preserved_bytes(kernel: Kernel, homes: list[host.Location], call: Op) -> int | None:
    """Returns the bytes that a kernel journals in a run, or None unless it scatters in place a known number of
    times."""
    match computed(kernel):
        case [nn.Scatter() as scatter] if scatter.x in kernel.block.args:
            source = host.location_of(kernel.inputs[kernel.block.args.index(scatter.x)])
        case _:
            return None
    if _in_program(source, homes) != _in_program(host.location_of(kernel.value), homes):
        return None
    if scatter.appends:
        return 0
    rows, *row = tensor(scatter.updates).shape
    size = dims.upper(rows) * journal_bytes(dims.upper(dims.product(row)) * scatter.tensor.dtype.itemsize)
    return None if _is_in_loop(call) else size


def _in_program(place: host.Location, homes: list[host.Location]) -> tuple[str, int, int]:
    home = homes[place.index] if place.place == "argument" else host.Location(place.place)
    return home.place, home.index, home.offset + place.offset


def _is_in_loop(op: Op) -> bool:
    return isinstance(parent := op.parent_op(), Op) and (isinstance(parent, nn.Loop) or _is_in_loop(parent))
