"""Sets each model's predicted time beside its measured one, on the machine that a system file describes.

    intarsia measure -o here.toml [MODEL...]
    python bench/prediction.py here.toml MODEL...

A model is a file, or FILE:NAME=SIZE,... to set sizes or shapes. It runs on the arrays of FILE.inputs.npz if there is
such a file, and else on made-up ones. Where the system has a GPU, the plan that `cost` chooses is also timed beside
`priority` and the CPU alone. It fails if predictions are over 15% off at the median or a factor of 1.5 at worst, or
if a chosen plan is over 5% slower than another. Run it on an idle machine.
"""

import logging
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from placement import optimized

import intarsia
from intarsia.passes.placement import system as systems
from intarsia.tools.profiling.feeds import given_or_made_up, repeatable
from intarsia.tools.profiling.timing import time_runs

PLANS: Mapping[str, Mapping[str, str]] = {
    "cost": {"backends": "gpu,cpu"},
    "priority": {"backends": "gpu,cpu", "partitioner": "priority"},
    "cpu": {"backends": "cpu"},
}


def measured(artifacts: Mapping[str, intarsia.Artifact], given: Sequence[str] = (), **loading: Any) -> dict[str, float]:
    """Median microseconds, in short turns, so that the machine's slow spells fall on all alike."""
    sessions = {name: intarsia.load(bytes(each), fallback=False, **loading) for name, each in artifacts.items()}
    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(8):
        for name, session in sessions.items():
            feed = given_or_made_up(session.inputs, given)
            if not times[name] or min(times[name]) < 3 * min(map(min, filter(None, times.values()))):
                times[name] += time_runs(repeatable(session, feed), 0.1)
    return {name: statistics.median(each) for name, each in times.items()}


def main(system: str, *models: str) -> int:
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    plans = PLANS if "gpu" in systems.load(system).devices else {"cost": PLANS["cpu"]}
    print(f"| model | predicted, us | {' | '.join(plans)} |\n|---|---|{'---|' * len(plans)}")
    errors, ratios = [], []
    for name in models:
        model, inputs = optimized(name), Path(f"{name.partition(':')[0]}.inputs.npz")
        artifacts = {plan: intarsia.compile(model, system=system, fallback=False, **plans[plan]) for plan in plans}
        predicted = artifacts["cost"].report()["predicted"]["latency_us"]
        times = measured(artifacts, [str(inputs)] * inputs.exists())
        errors.append(predicted / times["cost"])
        ratios.append(times["cost"] / min(times.values()))
        cells = " | ".join(f"{figure:.1f}" for figure in (predicted, *times.values()))
        print(f"| {Path(name.partition(':')[0]).stem} | {cells} |", flush=True)
    median, worst = statistics.median(abs(each - 1) for each in errors), max(max(errors), 1 / min(errors))
    print(f"Predictions were off by {median:.0%} at the median, and by a factor of {worst:.2f} at worst.")
    print(f"The chosen plan took at most {max(ratios):.2f} times as long as the best.")
    return int(median > 0.15 or worst > 1.5 or max(ratios) > 1.05)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
