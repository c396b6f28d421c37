"""Records a plan's placement while its ops are still in `nn`, and keeps the record in the IR."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Block

from intarsia.dialects import dataflow, host, nn
from intarsia.dialects.base import Op, Tag, Value, ops, tensor
from intarsia.dialects.nn.kinds import STANDS_FOR
from intarsia.dialects.types import U8, Payload
from intarsia.passes.backend import CPU, PORTABLE
from intarsia.passes.placement import custom, tags
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.problem import Cost, total
from intarsia.passes.placement.tags import OBJECTIVE, WITHOUT
from intarsia.passes.placement.units import is_control
from intarsia.passes.placement.workload import macs, result_types, workload
from intarsia.support.errors import ModelError
from intarsia.tools.driver.boundaries import Crossing, crossings_of
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.footprint import model_weight_bytes
from intarsia.tools.reports.report_format import (
    Advice,
    Boundary,
    Coverage,
    DeclinedOp,
    Memory,
    OpReport,
    PlanReport,
    Predicted,
    RegionReport,
)

REPORT = Tag[Payload]("report")
"""A program's `PlanReport`, as JSON."""


def record(program: nn.Graph, regions: Mapping[str, host.Region], configuration: Configuration) -> None:
    placement = describe(program, regions, configuration)
    REPORT.set(program, Payload(np.frombuffer(json.dumps(placement).encode(), U8)))


def recorded(program: nn.Graph) -> PlanReport:
    if (payload := REPORT.get(program)) is None:
        raise ModelError(f"@{program.symbol} has lost its `report` attribute. Resume from an earlier phase.")
    placement: PlanReport = json.loads(payload.array.tobytes())
    return placement


def describe(graph: nn.Graph, regions: Mapping[str, host.Region], configuration: Configuration) -> PlanReport:
    """Builds the report of an outlined graph. The memory figures are filled in after planning."""
    walk = _Walk(regions, configuration, dict(zip(graph.block.args, graph.inputs)))
    walk.block(graph.block)
    predicted = Cost(*tags.PREDICTED.get(graph) or ())
    report = PlanReport(
        plan=graph.symbol,
        inputs={name: str(tensor(value)) for name, value in zip(graph.inputs, graph.block.args)},
        outputs={name: str(tensor(value)) for name, value in zip(graph.outputs, nn.yielded(graph.block))},
        system=configuration.system.name,
        partitioner=custom.name_of(configuration.options.partitioner),
        objective=OBJECTIVE.get(graph) or configuration.placement.goals[0],
        without=list(WITHOUT.get(graph) or ()),
        search_bounded=bool(tags.BOUNDED.get(graph)),
        macs=sum(op["macs"] for op in walk.ops),
        model_weight_bytes=model_weight_bytes(regions.values()),
        predicted=_figures(predicted),
        host_alone=_figures(Cost(*alone) if (alone := tags.HOST_ALONE.get(graph)) else predicted),
        advice=[
            Advice(remedy=remedy, backend=backend, ops=count, saving_us=saving)
            for remedy, backend, count, saving in tags.ADVICE.get(graph) or ()
        ],
        coverage=_coverage(walk, WITHOUT.get(graph) or ()),
        regions=[region for region in walk.calls if region["backend"] != PORTABLE],
        host_ops=[op["op"] for op in walk.ops if op["backend"] in (None, PORTABLE)],
        host_regions=[region for region in walk.calls if region["backend"] == PORTABLE],
        boundaries=walk.boundaries,
        declined=walk.declined,
        ops=walk.ops,
        memory=Memory(arena_bytes=0, lower_bound_bytes=0, device_bytes={}),
    )
    if period := tags.PERIOD.get(graph):
        report["period_us"] = period
    if splits := tags.SPLITS.get(graph):
        report["splits"] = splits
    return report


@dataclass
class _Walk:
    """Walks a graph and the regions that it calls in program order, and collects the parts of the report."""

    regions: Mapping[str, host.Region]
    configuration: Configuration
    input_names: Mapping[Value, str]
    ops: list[OpReport] = field(default_factory=list)
    calls: list[RegionReport] = field(default_factory=list)
    boundaries: list[Boundary] = field(default_factory=list)
    declined: list[DeclinedOp] = field(default_factory=list)
    work_us: dict[str, float] = field(default_factory=dict)
    """The time that each backend's ops would take on the CPU."""
    producers: dict[Value, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._cpu = Prices(self.configuration.placement.backend(PORTABLE), self.configuration.system.devices[CPU])

    def block(self, block: Block, trips: int = 1) -> None:
        crossings = crossings_of(block, self.regions, self.configuration.placement)
        for op in ops(block):
            if isinstance(op, host.Call):
                self._call(op, self.regions[op.callee], crossings.get(op, ()), trips)
            elif is_control(op):
                for body in op.regions:
                    self.block(body.block, trips * (tags.TRIPS.get(op) or 1))
                self._add(op, None)
            else:
                self._alias(op.results, op.operands)

    def _call(self, call: host.Call, region: host.Region, crossings: Sequence[Crossing], trips: int) -> None:
        first = len(self.ops)
        self._alias(region.block.args, call.inputs)
        for op in ops(region.block):
            if not isinstance(op, nn.Constant | nn.Yield):
                self._add(op, region, trips)
        self._alias(call.results, nn.yielded(region.block))
        members = self.ops[first:]
        costs = [Cost(op["latency_us"], op["energy_uj"]) for op in members]
        if not region.is_native:
            prices = Prices.of(self.configuration.placement.backend(region.backend), self.configuration.system)
            costs += [prices.launch, *(each.cost for each in crossings)]
            self.boundaries += [self._boundary(each, region, prices) for each in crossings]
        self.calls.append(
            RegionReport(
                name=region.symbol,
                backend=region.backend,
                ops=[op["op"] for op in members],
                macs=sum(op["macs"] for op in members),
                **_figures(total(costs)),  # type: ignore[typeddict-item]
            )
        )
        if trips > 1:
            self.calls[-1]["trips"] = trips
        if replaced := {kind for op in ops(region.block) for kind in STANDS_FOR.get(op) or ()}:
            self.calls[-1]["stands_for"] = sorted(replaced)

    def _add(self, op: Op, region: host.Region | None, trips: int = 1) -> None:
        sources = [self.producers[value] for value in dataflow.reads(op) if value in self.producers]
        self.producers |= dict.fromkeys(op.results, len(self.ops))
        self.ops.append(
            OpReport(
                name=op.source,
                op=op.kind,
                backend=region.backend if region else None,
                region=region.symbol if region else None,
                macs=macs(op),
                type=result_types(op),
                inputs=sorted(set(sources)),
                **_figures(Cost(*tags.COST.get(op) or ())),
            )
        )
        if region is None:
            return
        on_cpu = self._cpu.compute(op, workload(op)).latency_us
        self.work_us[region.backend] = self.work_us.get(region.backend, 0) + on_cpu * trips
        for backend, category, reason, remedy, lost in tags.DECLINED.get(op) or ():
            self.declined.append(
                DeclinedOp(
                    name=op.source,
                    op=op.kind,
                    backend=backend,
                    position=len(self.ops) - 1,
                    placed_on=region.backend,
                    category=category,
                    reason=reason,
                    remedy=remedy,
                    cost_us=lost,
                )
            )

    def _boundary(self, crossing: Crossing, region: host.Region, prices: Prices) -> Boundary:
        value = crossing.value
        return Boundary(
            region=region.symbol,
            backend=region.backend,
            direction=crossing.direction,
            name=self.ops[self.producers[value]]["name"] if value in self.producers else self._input_name(value),
            type=str(tensor(value)),
            bytes=0 if crossing.stays else crossing.moved.max_bytes,
            copied=not (crossing.stays or prices.device.link.shared),
            resident=crossing.stays,
            conversions=list(prices.backend.conversions(crossing.moved)),
            **_figures(crossing.cost),
        )

    def _input_name(self, value: Value) -> str:
        return self.input_names.get(host.viewed(value), "")

    def _alias(self, values: Sequence[Value], originals: Sequence[Value]) -> None:
        self.producers |= {new: self.producers[old] for new, old in zip(values, originals) if old in self.producers}


def _coverage(walk: _Walk, absent: Sequence[str]) -> list[Coverage]:
    offered = [backend.name for backend in walk.configuration.placement.offered if backend.name not in absent]
    count, work = sum(len(call["ops"]) for call in walk.calls), sum(walk.work_us.values())
    rows = []
    for name in dict.fromkeys([*offered, *walk.work_us]):
        calls = [call for call in walk.calls if call["backend"] == name]
        placed = sum(len(call["ops"]) for call in calls)
        rows.append(
            Coverage(
                backend=name,
                regions=len(calls),
                ops=placed,
                macs=sum(call["macs"] for call in calls),
                op_share=placed / (count or 1),
                cost_share=walk.work_us.get(name, 0) / (work or 1),
                latency_us=sum(call["latency_us"] * call.get("trips", 1) for call in calls),
            )
        )
    return rows


def _figures(cost: Cost) -> Predicted:
    return Predicted(latency_us=float(f"{cost.latency_us:.6g}"), energy_uj=float(f"{cost.energy_uj:.6g}"))
