"""Reads the times of a probe's regions, kernels and loops from the records of its runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from msgspec import structs

from intarsia.runtime.record import RegionRun, RunRecord
from intarsia.tools.profiling.measurement.probes import Probe, Run

_LEAST_US = 1e-3


def timed(probe: Probe, records: Sequence[RunRecord], run_us: float | None = None) -> Probe:
    """Returns the probe with the median time of a call for each region that ran.

    `run_us` is the time of a run whose kernels are not timed. Without it, that is estimated from the records.
    """
    calls = defaultdict[str, list[RegionRun]](list)
    for record in records:
        # The time that no region accounts for was spent in handing regions to the device.
        rest = max(record.time_us - sum(each.time_us for each in record.regions), 0) * probe.is_device
        share = rest * record.complete / (sum(each.region in probe.regions for each in record.regions) or 1)
        for each in record.regions:
            calls[each.region].append(replace(each, time_us=each.time_us + share) if share else each)
    clock_us, counts = _clock_us(records), {name: len(each) / len(records) for name, each in calls.items()}
    times = {name: _net_times(each, clock_us) for name, each in calls.items()}
    regions = {
        name: structs.replace(
            sample,
            time_us=times[name][0],
            calls=counts[name],
            kernels_us=times[name][1] if len(times[name][1]) == len(sample.kernels) else [],
        )
        for name, sample in probe.regions.items()
        if name in calls
    }
    if not records or not all(record.complete for record in records):
        return structs.replace(probe, regions=regions)
    loops = [
        structs.replace(loop, trips=counts.get(loop.inside, 0) / counts.get(loop.beside or "", 1))
        for loop in probe.loops
    ]
    launches = sum(len(each.launches) for each in records[0].regions)
    working_us = sum(counts[name] * time_us for name, (time_us, _) in times.items()) or _LEAST_US
    run_us = run_us or max(median(record.time_us for record in records) - 2 * clock_us * launches, working_us)
    run = None if probe.is_device else Run(run_us, working_us, probe.tensors, sum(counts.values()))
    return structs.replace(probe, regions=regions, loops=loops, run=run)


def _clock_us(records: Sequence[RunRecord]) -> float:
    """Returns the time to read the clock, which passes once in each timed kernel and once on each side of it."""
    gaps = [
        (region.time_us - sum(launch.time_us for launch in region.launches)) / (len(region.launches) + 1)
        for record in records
        for region in record.regions
        if region.launches
    ]
    launched = (launch.time_us for record in records for region in record.regions for launch in region.launches)
    return max(min(median(gaps), min(launched)), 0) if gaps else 0


def _net_times(calls: Sequence[RegionRun], clock_us: float) -> tuple[float, list[float]]:
    """Returns the time of a region and that of each of its kernels, without the clock's own."""
    if len({len(call.launches) for call in calls}) > 1 or not calls[0].launches:
        return max(median(call.time_us - 2 * clock_us * len(call.launches) for call in calls), _LEAST_US), []
    turns = zip(*(call.launches for call in calls))
    kernels = [max(median(launch.time_us for launch in each) - clock_us, _LEAST_US) for each in turns]
    return sum(kernels), kernels
