"""Times runs."""

from __future__ import annotations

import time
from collections.abc import Callable

LEAST_RUNS = 5


def time_runs(run: Callable[[], object], seconds: float, runs: int | None = None) -> list[float]:
    """Returns the microseconds of each call after a warm-up: `runs` calls, or as many as fill `seconds`."""
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < (runs or LEAST_RUNS) or (runs is None and time.perf_counter() < end):
        start = time.perf_counter()
        run()
        times.append(1e6 * (time.perf_counter() - start))
    return times
