"""Defines `intarsia bench`."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import intarsia
from intarsia.runtime.contents import Contents
from intarsia.support.units import time_text
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, session_options
from intarsia.tools.driver.progress import Progress
from intarsia.tools.profiling.feeds import given_or_made_up, run_again
from intarsia.tools.profiling.profile import KernelProfile, profile_text, profiled
from intarsia.tools.profiling.timing import time_runs
from intarsia.tools.profiling.trace import write_trace


@click.command("bench")
@session_options
@click.option("--seconds", type=click.FloatRange(0, 86400), default=1.0, show_default=True, help="How long to run.")
@click.option("--runs", type=click.IntRange(1), help="Runs this many times instead.")
@click.option("--profile", is_flag=True, help="Adds each kernel's time, and its fraction of this core's limits.")
@click.option("--trace", type=click.Path(dir_okay=False, path_type=Path), help="Writes a timeline for Perfetto.")
@click.option("--json", "as_json", is_flag=True, help="Prints the figures as JSON, in microseconds.")
def command(
    artifact: Path,
    inputs: Sequence[str],
    seconds: float,
    runs: int | None,
    profile: bool,
    trace: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Times an artifact on this machine. Inputs that are not given are made up, at their largest shapes."""
    if trace:
        check_output(trace, artifact)
    if profile:  # The limit depends on the number of threads, so the runtime must not choose it.
        options["threads"] = options["threads"] or 1
    start = time.perf_counter()
    with intarsia.load(artifact, **options) as session, Progress(1, wanted=True) as progress:
        load_us = 1e6 * (time.perf_counter() - start)
        progress.begin("timing")
        feed = given_or_made_up(session.inputs, inputs)
        _encode(session)
        run = partial(session.run, feed) if session.position is None else partial(run_again, session, feed)
        times = time_runs(run, seconds, runs)
        record = session.last_run
    assert record is not None
    report = Contents(artifact).report()
    plan = next(plan for plan in (report, *report["other_plans"]) if plan["plan"] == record.plan)
    kernels: list[KernelProfile] = []
    if profile or trace:
        with intarsia.load(artifact, profile=True, **options) as session:
            _encode(session)
            kernels = profiled(session, report, feed, min(seconds, 1), options["threads"]) if profile else []
            if trace:
                write_trace(trace, session, report, feed)
    least, median, slow = np.percentile(times, [0, 50, 90]).tolist()
    predicted = plan["predicted"] and plan["predicted"]["latency_us"]
    if as_json:
        figures = {"min_us": least, "median_us": median, "p90_us": slow, "load_us": load_us, "predicted_us": predicted}
        counts = {"plan": record.plan, "runs": len(times), "fallbacks": len(record.fallbacks)}
        click.echo(json.dumps(counts | figures | ({"kernels": list(map(asdict, kernels))} if profile else {})))
        return
    click.echo(
        f"median {time_text(median)}, least {time_text(least)}, 90% within {time_text(slow)} ({len(times)} runs)"
    )
    model = f"predicted {time_text(predicted)} on the system '{plan['system']}'" if predicted else "no prediction"
    click.echo(printable(f"plan {record.plan}, loaded in {time_text(load_us)}; {model}"))
    if profile:
        click.echo(printable(profile_text(kernels)))


def _encode(session: intarsia.Session) -> None:
    """Runs the encoder if there is one, since a decoder cannot run before it."""
    if session.position is not None and (encoder := session.entries.get("encode")):
        session.run(given_or_made_up(encoder.inputs, ()), entry="encode")
