"""Finds the caches that a device can keep from one run to the next."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from intarsia.dialects import gpu, host, nn
from intarsia.dialects.base import Op, Value, ops
from intarsia.dialects.dataflow import users
from intarsia.dialects.kernel import Kernel
from intarsia.passes.plan.base import ProgramPass, Regions


@dataclass(frozen=True)
class KeepCaches(ProgramPass):
    """Marks the states that a device's region only attends to or appends to. The device then keeps a copy of each.

    The state itself stays with the host, which gets the appended rows after each call, so a fallback can go on from it.
    """

    name = "keep-caches"

    def plan(self, program: host.Program, regions: Regions) -> None:
        states: dict[Value, int] = {value: n for n, value in enumerate(program.block.args[len(program.inputs) :])}
        for call in ops(program.block):
            if isinstance(call, host.CallDelegate) and not regions[call.callee].is_native:
                kept = list(_kept(call, regions, states))
                states |= {call.results[each.result]: each.state for each in kept if each.result is not None}
                host.KEPT.set(regions[call.callee], tuple(each.mark for each in kept) or None)


def _kept(call: host.CallDelegate, regions: Regions, states: dict[Value, int]) -> Iterator[host.Kept]:
    region = regions[call.callee]
    for position, (given, argument) in enumerate(zip(call.inputs, region.block.args)):
        if (state := states.get(host.viewed(given))) is None:
            continue
        if _is_only_attended(argument) and any(isinstance(op, gpu.Attention) for op in _readers(argument)):
            yield host.Kept(position, state)
        elif (result := _updated_in_place(region, position)) is not None:
            (append,) = _readers(argument)
            is_shared = _readers(host.viewed(given)) != [call] or not isinstance(append, gpu.Append)
            if is_shared or not _is_only_attended(append.value):
                continue
            if region.fallback is None or _updated_in_place(regions[region.fallback], position) == result:
                yield host.Kept(position, state, result)


def _readers(value: Value) -> list[Op]:
    """Returns the ops that read a value or a reshape of it, once for each such operand."""
    direct = (use.operation for use in value.uses if isinstance(use.operation, Op))
    return [reader for op in direct for reader in (_readers(op.value) if isinstance(op, nn.Reshape) else [op])]


def _is_only_attended(value: Value) -> bool:
    def is_cache_of(kernel: Op) -> bool:
        if not isinstance(kernel, gpu.Attention):
            return isinstance(kernel, nn.Yield)
        inner = (each for outer, each in zip(kernel.inputs, kernel.block.args) if host.viewed(outer) is value)
        return all(
            isinstance(op, nn.CacheAttention) and each in (op.keys, op.values) for each in inner for op in users(each)
        )

    return all(map(is_cache_of, _readers(value)))


def _updated_in_place(region: host.Region, position: int) -> int | None:
    """Returns the index of the result that a kernel writes in place over an argument which nothing else reads."""
    argument, results = region.block.args[position], [*map(host.viewed, nn.yielded(region.block))]
    match _readers(argument):
        case [Kernel(in_place=int(operand)) as kernel] if host.viewed(kernel.inputs[operand]) is argument:
            return results.index(kernel.results[0]) if kernel.results[0] in results else None
    return None
