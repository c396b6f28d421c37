"""What a run did, and telling the application of its fallbacks."""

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
    backend: str  # as planned; it ran on the CPU instead if there is a cause
    start_us: float  # from the start of the run
    time_us: float
    cause: str | None
    launches: tuple[Launch, ...]  # only when profiling


@dataclass(frozen=True)
class RunRecord:
    plan: str
    time_us: float
    bytes_copied: int  # to and from devices
    regions: tuple[RegionRun, ...]
    complete: bool  # False if a long loop outran the record

    @property
    def fallbacks(self) -> tuple[RegionRun, ...]:
        return tuple(region for region in self.regions if region.cause is not None)


@dataclass(frozen=True)
class DeviceState:
    driver: str
    name: str  # a simulator says so here
    version: str  # of the driver, as a denylist names it
    problem: str | None  # why it is not in use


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
    """Logs each fallback, as a warning unless its region's last had the same cause, and calls the application."""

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
