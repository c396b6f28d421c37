"""Detects IR that was edited after `partition`, and replaces its stale costs and reasons."""

from __future__ import annotations

from collections.abc import Mapping

import xxhash
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from intarsia.dialects import host, text
from intarsia.dialects.base import Tag, ops
from intarsia.dialects.kernel import computed
from intarsia.passes.backend import CPU
from intarsia.passes.outline import graphs
from intarsia.passes.placement import tags
from intarsia.passes.placement.prices import Prices, overhead
from intarsia.passes.placement.problem import Cost, total
from intarsia.passes.placement.trips import trip_count
from intarsia.passes.placement.units import is_control
from intarsia.passes.placement.workload import workloads
from intarsia.tools.driver.boundaries import crossings_of
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import PHASE

PRICED = Tag[str]("priced")
"""A digest of the partitioned IR that the costs were computed for."""


def seal(module: ModuleOp) -> None:
    PRICED.set(module, _digest(module) if PHASE.get(module) == "partition" else None)


def refresh_if_edited(module: ModuleOp, configuration: Configuration) -> None:
    """Prices each op again on its current backend, if the IR was edited. The new prediction assumes no overlap."""
    sealed = PRICED.get(module)
    PRICED.set(module, None)
    if sealed is None or sealed == _digest(module):
        return
    for op in module.walk():
        for key in (tags.DECLINED.key, tags.ADVICE.key, tags.PERIOD.key):
            op.attributes.pop(key, None)
    for graph in graphs(module):
        # The placed costs go last, since each pricing overwrites the ops' cost tags.
        for tag, backend in ((tags.HOST_ALONE, CPU), (tags.PREDICTED, None)):
            cost = _price(graph.block, host.regions(module), configuration, backend)
            cost += overhead(configuration.system, runs=1, tensors=len(graph.inputs + graph.outputs))
            tag.set(graph, (cost.latency_us, cost.energy_uj))


def _price(block: Block, regions: Mapping[str, host.Region], configuration: Configuration, only: str | None) -> Cost:
    calls = [(op, regions[op.callee]) for op in ops(block) if isinstance(op, host.Call)]
    work, parts = workloads(op for _, region in calls for op in computed(region)), list[Cost]()
    crossings = crossings_of(block, regions, configuration.placement)
    for call, region in calls:
        prices = Prices.of(configuration.placement.backend(only or region.backend), configuration.system)
        if region.is_native:
            prices = prices.estimating(computed(region))
            parts.append(overhead(configuration.system, calls=1))
        for op in computed(region):
            parts.append(cost := prices.compute(op, work[op]))
            tags.COST.set(op, (cost.latency_us, cost.energy_uj))
        if prices.backend.is_device:
            parts += [prices.launch, *(each.cost for each in crossings[call])]
    for op in (op for op in ops(block) if is_control(op) and op.regions):
        bodies = (_price(body.block, regions, configuration, only) for body in op.regions)
        parts.append(max(bodies, key=lambda cost: cost.latency_us) * (tags.TRIPS.get(op) or trip_count(op)))
    return total(parts)


def _digest(module: ModuleOp) -> str:
    return xxhash.xxh64_hexdigest("".join(map(text.to_text, module.ops)).encode())
