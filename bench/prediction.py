"""Times the plan that `cost` chooses on this machine's CPU and GPU, beside `priority` and the CPU alone.

    intarsia measure -o here.toml
    python bench/prediction.py here.toml MODEL...

A model is a file, or FILE:NAME=SIZE,... to set sizes or shapes. It fails if a chosen plan is over 5% slower than the
better of the other two, or if predicted latency is over 20% from measured at the median. Run it on an idle machine.
"""

import logging
import statistics
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from placement import optimized

import intarsia
from intarsia.tools.profiling.feeds import made_up
from intarsia.tools.profiling.timing import time_runs

PLANS: Mapping[str, Mapping[str, str]] = {
    "cost": {"backends": "gpu,cpu"},
    "priority": {"backends": "gpu,cpu", "partitioner": "priority"},
    "cpu": {"backends": "cpu"},
}


def measured(artifacts: Mapping[str, intarsia.Artifact], **loading: Any) -> dict[str, float]:
    """Median microseconds, in short turns, so that the machine's slow spells fall on all alike."""
    sessions = {name: intarsia.load(bytes(each), fallback=False, **loading) for name, each in artifacts.items()}
    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(8):
        for name, session in sessions.items():
            feed = {each.name: made_up(each, np.random.default_rng(0)) for each in session.inputs}
            if not times[name] or min(times[name]) < 3 * min(map(min, filter(None, times.values()))):
                times[name] += time_runs(lambda: session.run(feed), 0.1)  # noqa: B023
    return {name: statistics.median(each) for name, each in times.items()}


def main(system: str, *models: str) -> int:
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    print("| model | on the GPU | predicted, us | `cost` | `priority` | CPU alone |\n|---|---|---|---|---|---|")
    errors, ratios = [], []
    for name in models:
        model = optimized(name)
        artifacts = {plan: intarsia.compile(model, system=system, fallback=False, **PLANS[plan]) for plan in PLANS}
        report, times = artifacts["cost"].report(), measured(artifacts)
        predicted, share = report["predicted"]["latency_us"], report["coverage"][0]["cost_share"]
        errors.append(abs(predicted / times["cost"] - 1))
        ratios.append(times["cost"] / min(times["priority"], times["cpu"]))
        cells = " | ".join(f"{figure:.0f}" for figure in (predicted, *times.values()))
        print(f"| {Path(name.partition(':')[0]).stem} | {share:.0%} | {cells} |", flush=True)
    error = statistics.median(errors)
    print(f"Median error of the prediction: {error:.0%}. The chosen plan took at most {max(ratios):.2f} of the best.")
    return int(error > 0.2 or max(ratios) > 1.05)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
