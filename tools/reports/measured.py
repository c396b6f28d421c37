"""Summarizes the measured times that a report sets beside its predictions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypedDict

from intarsia.runtime.record import RegionRun, RunRecord
from intarsia.tools.reports.report_format import KernelReport, OpReport, PlanReport, RegionReport


class MeasuredRegion(TypedDict):
    time_us: float
    calls: float
    """The number of times that a run calls the region."""
    kernels_us: list[float]
    fallback: str | None
    """The reason why the region last ran on the CPU instead of its device, if it did."""


class Measured(TypedDict):
    """The median times over several runs. The repeats of a loop are summed within each run."""

    plan: str
    runs: int
    time_us: float
    devices: dict[str, str]
    regions: dict[str, MeasuredRegion]


def summarized(records: Sequence[RunRecord], devices: Mapping[str, str] | None = None) -> Measured:
    """Summarizes the runs that used the same plan as the last one."""
    records = [record for record in records if record.plan == records[-1].plan]
    calls: dict[str, list[list[RegionRun]]] = defaultdict(list)
    for record in records:
        for name in dict.fromkeys(run.region for run in record.regions):
            calls[name].append([])
        for run in record.regions:
            calls[run.region][-1].append(run)
    return Measured(
        plan=records[-1].plan,
        runs=len(records),
        time_us=median(record.time_us for record in records),
        devices=dict(devices or {}),
        regions={name: _region(runs) for name, runs in calls.items()},
    )


def _region(runs: Sequence[Sequence[RegionRun]]) -> MeasuredRegion:
    """Summarizes a region's calls in each of `runs`. Kernel times are known only if no kernel was ever skipped."""
    counts = {len(call.launches) for calls in runs for call in calls}
    kernels = range(counts.pop() if len(counts) == 1 else 0)
    return MeasuredRegion(
        time_us=median(sum(call.time_us for call in calls) for calls in runs),
        calls=median(map(len, runs)),
        kernels_us=[median(sum(call.launches[at].time_us for call in calls) for calls in runs) for at in kernels],
        fallback=next((call.cause for calls in reversed(runs) for call in calls if call.cause), None),
    )


def ops_of(plan: PlanReport, region: RegionReport, kernel: KernelReport) -> list[OpReport]:
    """Returns the ops of a region that come from the layers that a kernel computes."""
    layers = {plan["ops"][position]["name"] for position in kernel.get("layers", ())} or {kernel["name"]}
    return [op for op in plan["ops"] if op["region"] == region["name"] and op["name"] in layers]
