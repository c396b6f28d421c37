"""Records what a run did, and tells the application of its fallbacks."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from intarsia.runtime.extension import native


@dataclass(frozen=True)
class Launch:
    """One kernel of a native region, in the order that the region launches them."""

    start_us: float
    time_us: float
    tasks: int


@dataclass(frozen=True)
class RegionRun:
    region: str
    backend: str  # This is the planned backend. If there is a `cause`, the region ran on the CPU instead.
    start_us: float  # This is counted from the start of the run.
    time_us: float
    cause: str | None
    launches: tuple[Launch, ...]  # These are recorded only when profiling.


@dataclass(frozen=True)
class RunRecord:
    plan: str
    time_us: float
    bytes_copied: int  # This counts the bytes copied to and from devices.
    regions: tuple[RegionRun, ...]
    complete: bool  # This is False if a long loop filled the record.

    @property
    def fallbacks(self) -> tuple[RegionRun, ...]:
        return tuple(region for region in self.regions if region.cause is not None)


@dataclass(frozen=True)
class DeviceState:
    driver: str
    name: str  # A simulator says in its name that it is one.
    version: str  # This is the driver's version, as a denylist names it.
    problem: str | None  # This says why the device is not in use.


def read_record(raw: "native.Record") -> RunRecord | None:
    plan, duration_ns, bytes_copied, _, dropped, spans = raw
    regions: list[RegionRun] = []
    launches: list[Launch] = []
    for region, backend, cause, start_ns, time_ns, launch, tasks in spans:
        if launch >= 0:
            launches.append(Launch(start_ns / 1e3, time_ns / 1e3, tasks))
        else:
            regions.append(RegionRun(region, backend, start_ns / 1e3, time_ns / 1e3, cause, tuple(launches)))
            launches.clear()
    return None if plan is None else RunRecord(plan, duration_ns / 1e3, bytes_copied, tuple(regions), not dropped)


@dataclass
class FallbackReporter:
    """Logs each fallback and calls the application. A repeat of a region's last cause is not logged as a warning."""

    callback: Callable[[RegionRun], object] | None
    _causes: dict[str, str | None] = field(default_factory=dict)

    def __call__(self, raw: "native.Record") -> None:
        record = read_record(raw)
        for run in record.fallbacks if record else ():
            level = logging.DEBUG if self._causes.get(run.region) == run.cause else logging.WARNING
            self._causes[run.region] = run.cause
            message = "Region '%s' ran on the CPU instead of on '%s': %s"
            logging.getLogger("intarsia").log(level, message, run.region, run.backend, run.cause)
            if self.callback:
                self.callback(run)
