"""`intarsia bench`."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import intarsia
from intarsia.runtime.contents import Contents
from intarsia.support.units import time_text
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import session_options
from intarsia.tools.feeds import made_up, read_inputs
from intarsia.tools.progress import Progress
from intarsia.tools.timing import time_runs


@click.command("bench")
@session_options
@click.option("--seconds", type=click.FloatRange(0, 86400), default=1.0, show_default=True, help="How long to run.")
@click.option("--runs", type=click.IntRange(1), help="Runs this many times instead.")
@click.option("--json", "as_json", is_flag=True, help="Prints the figures as JSON, in microseconds.")
def command(
    artifact: Path, inputs: Sequence[str], seconds: float, runs: int | None, as_json: bool, **options: Any
) -> None:
    """Times an artifact on this machine. Inputs that are not given are made up, at their largest shapes."""
    start = time.perf_counter()
    with intarsia.load(artifact, **options) as session, Progress(1, wanted=True) as progress:
        load_us = 1e6 * (time.perf_counter() - start)
        progress.begin("timing")
        rng = np.random.default_rng(0)
        feed = {tensor.name: made_up(tensor, rng) for tensor in session.inputs} | read_inputs(session.inputs, inputs)
        times = time_runs(lambda: session.run(feed), seconds, runs)
        record = session.last_run
    assert record is not None
    report = Contents(artifact).report()
    plan = next(plan for plan in (report, *report["other_plans"]) if plan["plan"] == record.plan)
    least, median, slow = np.percentile(times, [0, 50, 90]).tolist()
    predicted = plan["predicted"]["latency_us"]
    if as_json:
        figures = {"min_us": least, "median_us": median, "p90_us": slow, "load_us": load_us, "predicted_us": predicted}
        click.echo(json.dumps({"plan": record.plan, "runs": len(times), "fallbacks": len(record.fallbacks)} | figures))
        return
    click.echo(
        f"median {time_text(median)}, least {time_text(least)}, 90% within {time_text(slow)} ({len(times)} runs)"
    )
    model = f"predicted {time_text(predicted)} on the system '{plan['system']}'"
    click.echo(printable(f"plan {record.plan}, loaded in {time_text(load_us)}; {model}"))
