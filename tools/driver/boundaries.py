"""Prices the tensors that enter and leave the regions of devices, once those are outlined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from xdsl.ir import Block

from intarsia.dialects import host
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.types import Tensor
from intarsia.passes.placement import caches
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.problem import Cost
from intarsia.passes.placement.request import Request
from intarsia.passes.plan.keep_tensors import residents


@dataclass(frozen=True)
class Crossing:
    value: Value
    direction: Literal["in", "out"]
    moved: Tensor
    """The part of the value that a run needs on the other side."""
    stays: bool
    cost: Cost


def crossings_of(block: Block, regions: Mapping[str, host.Region], request: Request) -> dict[host.Call, list[Crossing]]:
    """Returns the inputs and then the results of each call to a device in a block."""
    calls: dict[str, list[host.Call]] = {}
    for op in block.ops:
        if isinstance(op, host.Call) and request.backend(name := regions[op.callee].backend).is_device:
            calls.setdefault(name, []).append(op)
    found: dict[host.Call, list[Crossing]] = {}
    for name, own in calls.items():
        prices = Prices.of(request.backend(name), request.system)
        moved = [caches.across(prices.backend, call, regions[call.callee]) for call in own]
        edges = [(_whole(call.inputs, ins), _whole(call.results, outs)) for call, (ins, outs) in zip(own, moved)]
        for call, (ins, outs), marks in zip(own, moved, residents(edges)):
            found[call] = []
            for at, (value, part, is_resident) in enumerate(zip((*call.inputs, *call.results), ins + outs, marks)):
                enters = at < len(ins)
                stays = is_resident and prices.backend.keep_tensors and (enters or not request.has_fallbacks)
                cost = (prices.staying if stays else prices.crossing)(part)
                found[call].append(Crossing(value, "in" if enters else "out", part, stays, cost))
    return found


def _whole(values: Sequence[Value], moved: Sequence[Tensor]) -> list[Value | None]:
    """Leaves out the caches, which a device keeps outside its space."""
    return [value if tensor(value) == part else None for value, part in zip(values, moved)]
