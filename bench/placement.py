"""Tabulates modelled latency, energy and region count for `cost`, `priority` and the CPU alone. Nothing is run.

    python bench/placement.py MODEL... [--systems phone,wearable] [--ops 20000]

A model is a file, or FILE:NAME=SIZE,... to set sizes or shapes. `--ops` adds a made-up graph of that many ops.
It fails if `cost` is predicted worse than either other, or if a solve takes over 2 s (20 s for the made-up graph).
"""

import argparse
import logging
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import new_block
from intarsia.dialects.types import F32, Tensor
from intarsia.passes.outline import graphs
from intarsia.passes.placement import solvers, system, tags
from intarsia.passes.placement.problem import Objective, Problem
from intarsia.support.units import energy_text, time_text


def made_up(count: int) -> ModuleOp:
    """Residual blocks with a side branch, some in float64, which only the host takes."""
    b, rng = nn.Builder(new_block([Tensor((256, 256), F32)])), np.random.default_rng(0)
    x = b.block.args[0]
    while len(b.block.ops) < count:
        for _ in range(50):
            y = b.emit(nn.Tanh(b.matmul(x, x)))
            y = b.cast(b.emit(nn.Sin(b.cast(y, np.dtype("float64")))), F32) if rng.random() < 0.2 else y
            x = b.add(b.emit(nn.Softmax(y, 1)), b.emit(nn.Sigmoid(x)))
    b.insert(nn.Yield((x,)))
    return ModuleOp([nn.Graph("main", Region(b.block), ("x",), ("y",))])


def placed(model: Any, **options: Any) -> tuple[float, str]:
    """The predicted latency, and the cell that describes the plan."""
    module = intarsia.compile(model, emit="partition", **options).module
    (graph,) = graphs(module)
    latency, energy = tags.PREDICTED.get(graph) or (0, 0)
    regions = sum(getattr(op, "backend", "portable") != "portable" for op in module.ops)
    return (
        latency,
        f"{time_text(latency)}, {energy_text(energy)}, {regions}{' (bounded)' * bool(tags.BOUNDED.get(graph))}",
    )


def compare(name: str, model: Any, preset: str, limit: float) -> bool:
    solves = []

    def timed(problem: Problem, objective: Objective) -> solvers.Solution:
        start = time.process_time()
        solution = solvers.optimal(problem, objective)
        solves.append(time.process_time() - start)
        return solution

    with mock.patch.dict(solvers.SOLVERS, cost=timed):
        best = placed(model, system=preset)
    others = [placed(model, system=preset, partitioner="priority"), placed(model, system=preset, backends="cpu")]
    print(
        f"| {name} | {preset} | {' | '.join(cell for _, cell in (best, *others))} | {sum(solves):.2f} s |", flush=True
    )
    return sum(solves) < limit and all(best[0] <= latency for latency, _ in others)


def optimized(model: str) -> Any:
    path, _, sizes = model.partition(":")
    given = sizes.split(",") if sizes else []
    shapes = [each for each in given if "x" in each.rpartition("=")[2]]
    dims = [each for each in given if each not in shapes]
    return intarsia.compile(path, shapes=shapes or None, dims=dims or None, emit="optimize")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--systems", default=",".join(system.presets()))
    parser.add_argument("--ops", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    print("| model | system | `cost`: latency, energy, regions | `priority` | CPU alone | solved in |")
    print("|---|---|---|---|---|---|")
    passed = []
    for name in args.models:
        model = optimized(name)
        passed += [compare(Path(name.partition(":")[0]).stem, model, each, 2) for each in args.systems.split(",")]
    if args.ops:
        model = intarsia.compile(made_up(args.ops), emit="optimize")
        passed += [compare(f"{args.ops} ops", model, each, 20) for each in args.systems.split(",")]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
