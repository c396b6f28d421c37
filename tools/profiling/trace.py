"""Implements `intarsia bench --trace`, which writes one run as Trace Events for Perfetto, a track per device."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from intarsia.dialects.types import Array
from intarsia.runtime.session import Session
from intarsia.support.files import atomic_write
from intarsia.support.format import PORTABLE
from intarsia.tools.profiling.feeds import run_again
from intarsia.tools.profiling.profile import launches

_WARM_UP_RUNS = 3


def write_trace(path: Path, session: Session, report: Mapping[str, Any], feed: Mapping[str, Array]) -> None:
    for _ in range(_WARM_UP_RUNS + 1):
        run_again(session, feed)
    tracks: dict[str, int] = {"cpu": 1}
    events: list[dict[str, object]] = []

    def span(device: str, name: str, start_us: float, time_us: float, **details: object) -> None:
        track = tracks.setdefault(device, len(tracks) + 1)
        events.append(
            {"ph": "X", "pid": 1, "tid": track, "name": name, "ts": start_us, "dur": time_us, "args": details}
        )

    for run, kernels in launches(session, report):
        device = "cpu" if run.backend == PORTABLE or run.cause else run.backend
        span(device, run.region, run.start_us, run.time_us, backend=run.backend, fallback=run.cause)
        for kernel, launch in kernels:
            span(
                device,
                kernel["name"] or kernel["kind"],
                launch.start_us,
                launch.time_us,
                kind=kernel["kind"],
                ops=kernel["ops"],
            )
    names = [{"ph": "M", "pid": 1, "tid": t, "name": "thread_name", "args": {"name": d}} for d, t in tracks.items()]
    with atomic_write(path) as stream:
        stream.write(json.dumps({"traceEvents": names + events}).encode())
