"""The measured times that the page sets beside the predicted ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from statistics import median
from typing import Any, TypedDict

from intarsia.runtime.session import Session
from intarsia.runtime.tensors import Array
from intarsia.tools.profiling.profile import launches
from intarsia.tools.profiling.timing import time_runs

_WHOLE = -1
"""In place of a kernel's position: the region itself."""


class MeasuredRegion(TypedDict):
    time_us: float
    kernels_us: list[float]
    fallback: str | None
    """Why it last ran on the CPU instead of its device."""


class Measured(TypedDict):
    """Medians over runs. What a loop repeats is summed within each run."""

    plan: str
    runs: int
    time_us: float
    devices: dict[str, str]
    regions: dict[str, MeasuredRegion]


def measure(session: Session, report: Mapping[str, Any], feed: Mapping[str, Array], seconds: float = 1) -> Measured:
    """`session` profiles."""
    totals: list[float] = []
    samples: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    causes: dict[str, str] = {}

    def run() -> None:
        session.run(feed)
        assert session.last_run is not None
        totals.append(session.last_run.time_us)
        sums: dict[tuple[str, int], float] = defaultdict(float)
        for region, kernels in launches(session, report):
            sums[region.region, _WHOLE] += region.time_us
            for position, (_, launch) in enumerate(kernels):
                sums[region.region, position] += launch.time_us
            if region.cause:
                causes[region.region] = region.cause
        for (name, position), time_us in sums.items():
            samples[name][position].append(time_us)

    time_runs(run, seconds)
    regions = {
        name: MeasuredRegion(
            time_us=median(times.pop(_WHOLE)), kernels_us=list(map(median, times.values())), fallback=causes.get(name)
        )
        for name, times in samples.items()
    }
    assert session.last_run is not None
    devices = {device.driver: device.name for device in session.devices if device.name}
    return Measured(
        plan=session.last_run.plan, runs=len(totals), time_us=median(totals), devices=devices, regions=regions
    )
