"""Turns the times of a user's models into figures for their own ops and loops."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence

from intarsia.passes.placement.prices import modelled_us
from intarsia.passes.placement.rehearsal import kernels_us, shared
from intarsia.passes.placement.system import DeviceDescription, Overhead
from intarsia.tools.profiling.measurement.fitting import overhead_us, rounded
from intarsia.tools.profiling.measurement.probes import Probe, Sample

_LEAST_SHARE = 1 / 20
"""Ops keep at least this share of a time, however large the overheads that are fitted."""


def own_ops(device: DeviceDescription, overhead: Overhead, probes: Sequence[Probe]) -> dict[str, float]:
    """Returns each op signature's microseconds. A kernel's time is shared among its ops, scaled to the whole run's."""

    def computing(sample: Sample) -> float:
        return max(sample.time_us - overhead_us(device, sample), sample.time_us * _LEAST_SHARE)

    def in_all(probe: Probe) -> float:
        return sum(computing(sample) * sample.calls for sample in probe.regions.values())

    wholes = {probe.subject: in_all(probe) * _unwatched(probe, overhead) for probe in probes if not probe.is_apart}
    finest = {probe.subject: probe for probe in sorted(probes, key=lambda probe: probe.is_apart)}
    times, calls = defaultdict[str, float](float), defaultdict[str, float](float)
    for probe in (probe for probe in finest.values() if probe.subject in wholes):
        scale = wholes[probe.subject] / in_all(probe)
        for sample in probe.regions.values():
            shares = _shares(device, sample)
            for (key, _), share in zip(sample.ops, shares):
                times[key] += sample.calls * scale * computing(sample) * share / (sum(shares) or 1)
                calls[key] += sample.calls
    return {key: rounded(times[key] / calls[key]) for key in times}


def own_trips(probes: Sequence[Probe]) -> dict[str, float]:
    trips = defaultdict(list)
    for loop in (loop for probe in probes for loop in probe.loops if loop.trips):
        trips[loop.key].append(loop.trips)
    return {key: rounded(statistics.fmean(each)) for key, each in trips.items()}


def _unwatched(probe: Probe, overhead: Overhead) -> float:
    """Returns the factor by which kernels' times must change to add up to a run in which they are not timed."""
    if (run := probe.run) is None:
        return 1
    return max((run.time_us - overhead.of(1, run.tensors, run.calls)) / run.working_us, _LEAST_SHARE)


def _shares(device: DeviceDescription, sample: Sample) -> list[float]:
    if not sample.kernels:
        return [modelled_us(device, work) for _, work in sample.ops]
    return shared(device, sample.kernels, sample.kernels_us or kernels_us(device, sample.kernels), len(sample.ops))
