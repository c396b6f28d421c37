"""Times placement with a device that is truly faster on some layers, and sits behind a slow link.

    python bench/slow_link.py

The device skips the rows of a weight matrix that are all zero, so it wins on pruned layers, and the CPU does not.
Its link really waits. The costs come from `intarsia.measure`. It fails unless the chosen plan beats both the CPU
alone and `priority`, with the same answer.
"""

import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "test"))

import numpy as np
from kit.devices import Toy, ToyDevice, ToyDriver
from kit.graphs import module_of
from prediction import measured

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.evaluator import Evaluator
from intarsia.dialects.types import F32, Tensor

LINK_BYTES_A_SECOND = 200e6
TOKENS = 256
LAYERS = ((4096, False), (128, False), (2048, True), (2048, True), (2048, True), (128, True), (4096, False))
"""Each layer's width, and whether it is pruned."""


@cache
def used_rows(op: nn.MatMul) -> Any:
    weight = nn.constant_of(op.weight)
    rows = np.flatnonzero(weight.any(axis=1))
    return rows, weight[rows]


class Skipping(Evaluator):
    def step(self, op: Any, arrays: Any) -> Any:
        if not isinstance(op, nn.MatMul):
            return super().step(op, arrays)
        rows, weight = used_rows(op)
        return [np.take(arrays[0], rows, axis=-1) @ weight + sum(arrays[2:])]


class Far(ToyDevice):
    evaluator = Skipping

    def run(self, block: Any, call: Any) -> None:
        time.sleep(sum(data.size for data in (*call.inputs, *call.outputs)) / LINK_BYTES_A_SECOND)
        super().run(block, call)


class FarDriver(ToyDriver):
    def probe(self, options: Any) -> Far:
        return Far()


def build(b: nn.Builder, x: Any) -> Any:
    rng, width = np.random.default_rng(0), LAYERS[-1][0]
    for index, (next_width, is_pruned) in enumerate(LAYERS[1:]):
        kept = np.arange(width)[:, None] % (32 if is_pruned else 1) == 0
        b.source = f"layer{index}"
        x = b.clamp(b.matmul(x, b.constant((rng.normal(0, kept.sum() ** -0.5, (width, next_width)) * kept), F32)), 0)
        width = next_width
    return x


def main() -> int:
    model, drivers, backends = module_of(build, x=Tensor((TOKENS, LAYERS[0][0]), F32)), [FarDriver()], [Toy(), "cpu"]
    system = intarsia.measure(model, backends=backends, drivers=drivers, progress=True)
    artifacts = {
        "cost": intarsia.compile(model, system=system, backends=backends),
        "priority": intarsia.compile(model, system=system, backends=backends, partitioner="priority"),
        "cpu": intarsia.compile(model, system=system, backends="cpu"),
    }
    feed = {"x": np.random.default_rng(1).standard_normal((TOKENS, LAYERS[0][0]), F32)}
    answers = [intarsia.load(bytes(each), drivers=drivers).run(feed)["y0"] for each in artifacts.values()]
    np.testing.assert_allclose(answers[0], answers[-1], atol=1e-4)
    times = measured(artifacts, drivers=drivers)
    print("| plan | layers on the device | predicted, ms | measured, ms |\n|---|---|---|---|")
    for name, artifact in artifacts.items():
        report = artifact.report()
        layers = [op["name"] for op in report["ops"] if op["backend"] == "toy" and op["macs"]]
        print(f"| {name} | {len(layers)} | {report['predicted']['latency_us'] / 1e3:.1f} | {times[name] / 1e3:.1f} |")
    return int(times["cost"] >= min(times["priority"], times["cpu"]))


if __name__ == "__main__":
    sys.exit(main())
