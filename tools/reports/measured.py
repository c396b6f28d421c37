"""Summarizes the measured times that a report sets beside its predictions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TypedDict

from intarsia.runtime.record import RegionRun, RunRecord
from intarsia.tools.reports.report_format import OpReport, PlanReport, RegionReport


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


def ops_by_kernel(plan: PlanReport, region: RegionReport) -> list[list[OpReport]]:
    """Gives each op of a region to one of its kernels, since a layer such as an LSTM may span several.

    Lowering rewrites some ops, and those go to the first kernel that computes part of their layer.
    """
    kernels = region.get("kernels", [])
    wanted, found = [Counter(kernel["ops"]) for kernel in kernels], [list[OpReport]() for _ in kernels]
    of_layer = defaultdict(list)
    for index, kernel in enumerate(kernels):
        for layer in {plan["ops"][position]["name"] for position in kernel.get("layers", ())} or {kernel["name"]}:
            of_layer[layer].append(index)
    for op in plan["ops"]:
        if op["region"] == region["name"] and (candidates := of_layer[op["name"]]):
            index = next((each for each in candidates if wanted[each][op["op"]] > 0), candidates[0])
            wanted[index][op["op"]] -= 1
            found[index].append(op)
    return found
