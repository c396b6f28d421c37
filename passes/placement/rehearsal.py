"""Predicts a native backend's ops from the kernels that it would make of them, on a device whose steps were timed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from xdsl.ir import Region, SSAValue

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Op, new_block, tensor
from intarsia.dialects.types import Array
from intarsia.passes.backend import Backend
from intarsia.passes.decompose import Decompose
from intarsia.passes.placement.system import DeviceDescription
from intarsia.passes.tally import USUAL_NS, Tally
from intarsia.support.format import NATIVE_DRIVER

Times = TypeVar("Times", float, Array)


def rehearsed_us(backend: Backend, device: DeviceDescription, members: Sequence[Op]) -> dict[Op, float]:
    """Lowers a copy of some ops of one block, and returns each op's share of the time of the kernels."""
    region = _copied(members, backend.name)
    if any(isinstance(op, nn.Composite) for op in members):
        Decompose(("composite",)).run(region)
    backend.lower(region)
    if not (kernels := backend.tally(region)):
        return {}
    kernels = [tally for tally in kernels if not tally.may_be_view]
    return dict(zip(members, shared(device, kernels, kernels_us(device, kernels), len(members))))


def footprint_of(kernels: Iterable[Tally]) -> int:
    """Returns the bytes that pass through the caches between two reads of a weight."""
    sizes = [(tally.weight_bytes, tally.tensor_bytes) for tally in kernels]
    return sum(weights for weights, _ in sizes) + max((tensors for _, tensors in sizes), default=0)


def kernels_us(device: DeviceDescription, kernels: Sequence[Tally]) -> list[float]:
    footprint = footprint_of(kernels)
    return [kernel_us(device, tally, footprint) for tally in kernels]


def kernel_us(device: DeviceDescription, tally: Tally, footprint: int) -> float:
    working = _steps_us(device, tally.totals) / (device.threads if tally.is_parallel else 1)
    return overlapped(working, waiting_us(device, tally, footprint))


def overlapped(working: Times, waiting: Times) -> Times:
    """Returns the time of steps and waits for memory together: about the longer, or 41% more if they are equal."""
    together: Times = (working**2 + waiting**2) ** 0.5
    return together


def waiting_us(device: DeviceDescription, tally: Tally, footprint: int) -> float:
    weights = device.streaming_us(tally.weight_bytes, footprint)
    return weights + device.streaming_us(tally.tensor_bytes, tally.tensor_bytes)


def shared(device: DeviceDescription, kernels: Sequence[Tally], times_us: Sequence[float], count: int) -> list[float]:
    """Returns the time of each of `count` labelled ops. A kernel's time is shared in proportion to their steps."""
    found = [0.0] * count
    for tally, time_us in zip(kernels, times_us):
        shares = {source: _steps_us(device, steps) for source, steps in tally.steps.items()}
        for source, share in shares.items():
            found[int(source or 0)] += time_us * share / (sum(shares.values()) or 1)
    return found


def _steps_us(device: DeviceDescription, steps: dict[str, float]) -> float:
    return sum(count * device.step_ns.get(step, USUAL_NS[step]) for step, count in steps.items()) / 1e3


def _copied(members: Sequence[Op], backend: str) -> host.Region:
    """Copies ops into a region of their own. The source of each copy is its op's index."""
    inside = set(members)
    read = dict.fromkeys(value for op in members for value in dataflow.reads(op) if value.owner not in inside)
    inputs = [value for value in read if not isinstance(value.owner, nn.Constant)]
    block = new_block(map(tensor, inputs))
    copies = dict[SSAValue, SSAValue](zip(inputs, block.args))
    block.add_ops(value.owner.clone(copies) for value in read if isinstance(value.owner, nn.Constant))
    numbers = {op: number for number, op in enumerate(members)}
    assert members[0].parent is not None
    for op in members[0].parent.ops:
        if isinstance(op, Op) and op in inside:
            block.add_op(copy := op.clone(copies))
            label(copy, numbers[op])
    leaving = (made for op in members for made in op.results if any(use.operation not in inside for use in made.uses))
    block.add_op(nn.Yield(tuple(copies[value] for value in leaving)))
    return host.Region("rehearsal", Region(block), backend, NATIVE_DRIVER)


def label(op: Op, number: int) -> None:
    """Gives an op a number as its source, which every op that lowering makes of it inherits."""
    for each in op.walk():
        if isinstance(each, Op):
            each.source = str(number)
