"""Implements `intarsia bench --profile`, which sets each kernel's time beside its roofline limit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from intarsia.dialects.types import Array
from intarsia.runtime.record import Launch, RegionRun
from intarsia.runtime.session import Session
from intarsia.support.units import time_text
from intarsia.tools.profiling.feeds import run_again
from intarsia.tools.profiling.timing import time_runs
from intarsia.tools.reports.report_format import KernelReport
from intarsia.tools.reports.report_text import table


@dataclass(frozen=True)
class KernelProfile:
    name: str
    kind: str
    ops: list[str]
    time_us: float
    limit_us: float
    bound: Literal["compute", "memory"]


def launches(
    session: Session, report: Mapping[str, Any]
) -> Iterator[tuple[RegionRun, list[tuple[KernelReport, Launch]]]]:
    """Yields each region of the last run with its kernels' launches. A region that skipped a kernel has none."""
    record = session.last_run
    assert record is not None
    plan = next(plan for plan in (report, *report["other_plans"]) if plan["plan"] == record.plan)
    described = {region["name"]: region.get("kernels", []) for region in (*plan["regions"], *plan["host_regions"])}
    for run in record.regions:
        kernels = described.get(run.region, [])
        yield run, list(zip(kernels, run.launches)) if len(kernels) == len(run.launches) else []


def kernel_times(
    session: Session, report: Mapping[str, Any], feed: Mapping[str, Array], seconds: float
) -> list[tuple[KernelReport, float]]:
    """Returns each kernel launch of a run, with its median microseconds."""
    samples: dict[tuple[int, str, int], list[float]] = defaultdict(list)
    kernels = {}

    def run() -> None:
        run_again(session, feed)
        for turn, (region, launched) in enumerate(launches(session, report)):
            for position, (kernel, launch) in enumerate(launched):
                kernels[place := (turn, region.region, position)] = kernel
                samples[place].append(launch.time_us)

    time_runs(run, seconds)
    return [(kernels[place], float(np.median(times))) for place, times in samples.items()]


def profiled(
    session: Session, report: Mapping[str, Any], feed: Mapping[str, Array], seconds: float, threads: int
) -> list[KernelProfile]:
    from intarsia.tools.profiling.peaks import Peaks  # It needs the compiler, which a plain `bench` does not load.

    timed, peaks = kernel_times(session, report, feed, seconds), Peaks()
    all_weights = sum(kernel["weight_bytes"] for kernel, _ in timed)

    def profile(kernel: KernelReport, time_us: float) -> KernelProfile:
        compute = sum(count / peaks.multiplies(multiply) for multiply, count in kernel["multiplies"].items())
        tensors = kernel["tensor_bytes"]
        memory = kernel["weight_bytes"] / peaks.bytes(all_weights) + tensors / peaks.bytes(tensors)
        limit = max(compute, memory) / threads
        bound: Literal["compute", "memory"] = "compute" if compute > memory else "memory"
        return KernelProfile(kernel["name"], kernel["kind"], kernel["ops"], time_us, limit, bound)

    return [profile(*each) for each in timed]


def fraction_of_limit(kernels: Sequence[KernelProfile]) -> float:
    return sum(kernel.limit_us for kernel in kernels) / (sum(kernel.time_us for kernel in kernels) or 1)


def profile_text(kernels: Sequence[KernelProfile]) -> str:
    """Formats the profile as a table, with the kernels furthest over their limits first."""
    total = sum(kernel.time_us for kernel in kernels) or 1
    rows = [
        (
            time_text(kernel.time_us),
            f"{kernel.time_us / total:.1%}",
            f"{fraction_of_limit([kernel]):.0%} of {kernel.bound}",
            kernel.kind,
            " ".join(kernel.ops[:6]) + " ..." * (len(kernel.ops) > 6),
            kernel.name,
        )
        for kernel in sorted(kernels, key=lambda kernel: kernel.limit_us - kernel.time_us)
    ]
    lines = table([("time", "share", "limit", "kernel", "ops", "name"), *rows])
    return "\n".join(["", *lines, f"{len(kernels)} CPU kernels, at {fraction_of_limit(kernels):.0%} of their limits"])
