"""Times a model shared between two comparable devices: one CPU thread, and a second core behind a driver.

    intarsia measure --backends cpu -o here.toml
    python bench/two_cores.py here.toml [MODEL]

The default model is ResNet-50. The host's threads are pinned to one core and the driver's to another, so this needs
Linux and two idle cores. It fails unless splitting layers gives 1.4 times the better device alone, and a stream 1.7.
"""

import itertools
import logging
import os
import pickle
import statistics
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import networks
import numpy as np
from msgspec import structs
from placement import optimized
from xdsl.dialects.builtin import ModuleOp

import intarsia
from intarsia.backends.cpu import BACKEND as Cpu
from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.tables import Tables
from intarsia.dialects import host, nn
from intarsia.dialects.base import Function, Op
from intarsia.passes.backend import Backend, Reason, needs_static_shapes
from intarsia.passes.fuse import Fuse
from intarsia.passes.placement import system
from intarsia.passes.placement.rehearsal import rehearsed_us
from intarsia.runtime import hal
from intarsia.tools.driver.options import PHASE
from intarsia.tools.profiling.feeds import given_or_made_up
from intarsia.tools.profiling.timing import time_runs

HOST_CORE, SECOND_CORE = sorted(os.sched_getaffinity(0))[:2]
LAUNCH_US = 80
"""Waking the driver's thread, and a call from Python."""
DEPTH, FRAMES, ROUNDS = 3, 24, 7


@dataclass(frozen=True, kw_only=True)
class SecondCore(Backend):
    """Compiles each of its regions as a model for the CPU."""

    name = space = "second"
    core: system.DeviceDescription

    def estimate(self, members: Sequence[Op]) -> Mapping[Op, float]:
        return rehearsed_us(Cpu(), self.core, members)

    def decline(self, op: nn.NnOp) -> Reason | None:
        return Cpu().decline(op) or needs_static_shapes(op)

    def lower(self, region: Function) -> None:
        host.Kernel.around([op for op in list(region.block.ops)[:-1] if not isinstance(op, nn.Constant)])

    def serialize(self, regions: Sequence[host.Region], tables: Tables) -> list[Entry]:
        blob = Blob(self.space, pickle.dumps([bytes(intarsia.compile(_as_model(region))) for region in regions]))
        return [Entry(blob, index) for index in range(len(regions))]


def _as_model(region: host.Region) -> ModuleOp:
    """The kernel of a lowered region takes and gives what the region does, perhaps in another order."""
    (kernel,) = (op for op in region.block.ops if isinstance(op, host.Kernel))
    inputs = tuple(f"x{region.block.args.index(value)}" for value in kernel.inputs)
    outputs = tuple(f"y{nn.yielded(region.block).index(value)}" for value in kernel.results)
    module = ModuleOp([nn.Graph("main", kernel.body.clone(), inputs, outputs)])
    Fuse().run(module)
    PHASE.set(module, "optimize")
    return module


class SecondCoreDriver(hal.Driver, hal.Device):
    """Its sessions are clones, so that the runs of a stream share one copy of the weights."""

    name = "second"

    def __init__(self) -> None:
        self.loaded: dict[int, list[intarsia.Session]] = {}
        self.queue = threading.Lock()  # Like an accelerator, it finishes one region before it starts the next.

    def probe(self, options: Mapping[str, str]) -> hal.Device:
        os.sched_setaffinity(0, {SECOND_CORE})  # A driver is probed on the thread that will run it.
        return self

    def load(self, blob: hal.Bytes, weights: hal.Bytes) -> hal.Program:
        if (address := blob.ctypes.data) not in self.loaded:
            self.loaded[address] = [intarsia.load(artifact, threads=1) for artifact in pickle.loads(blob.data)]
        sessions = [session.clone() for session in self.loaded[address]]

        def run(call: hal.Call) -> None:
            session = sessions[call.entry]
            with self.queue:
                session.run(_views(session.inputs, call.inputs), _views(session.outputs, call.outputs))

        return run


def _views(tensors: Sequence[Any], buffers: Sequence[hal.Bytes]) -> dict[str, Any]:
    return {each.name: buffers[int(each.name[1:])].view(each.dtype).reshape(each.shape) for each in tensors}


def main(system_file: str, path: str | None = None) -> int:
    logging.getLogger("intarsia").setLevel(logging.ERROR)
    model = optimized(path) if path else intarsia.compile(networks.resnet50(), emit="optimize")
    board = system.load(system_file)
    board.devices["second"] = structs.replace(board.devices["cpu"], launch_us=LAUNCH_US)
    both = {"backends": [SecondCore(core=board.devices["cpu"]), "cpu"]}
    plans: dict[str, dict[str, Any]] = {
        "the CPU alone": {"backends": "cpu"},
        "the second core alone": both | {"partitioner": "priority"},
        "layers split": both,
        "a stream": both | {"objective": "throughput"},
    }
    artifacts = {name: intarsia.compile(model, system=board, fallback=False, **plans[name]) for name in plans}
    os.sched_setaffinity(0, {HOST_CORE})
    sessions = {
        name: intarsia.load(bytes(artifact), threads=1, fallback=False, depth=DEPTH, drivers=[SecondCoreDriver()])
        for name, artifact in artifacts.items()
    }
    feed = given_or_made_up(sessions["a stream"].inputs, ())
    expected = sessions["the CPU alone"].run(feed)
    for session in sessions.values():
        for name, output in session.run(feed).items():
            np.testing.assert_allclose(output, expected[name], rtol=0, atol=5e-4 * np.abs(expected[name]).max())

    # The plans take short turns, so that the machine's slow spells fall on all alike.
    timers = {name: partial(_time_us, session, feed, name == "a stream") for name, session in sessions.items()}
    timers["both"] = partial(_independent_us, sessions["the CPU alone"], feed)
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    times = {name: statistics.median(each[name] for each in rounds) for name in timers}
    alone = min(times["the CPU alone"], times["the second core alone"])
    print("| plan | regions | predicted, ms | measured, ms | against one device |\n|---|---|---|---|---|")
    for name, artifact in artifacts.items():
        report = artifact.report()
        predicted = report.get("period_us") or report["predicted"]["latency_us"]
        cells = (
            len(report["regions"]),
            f"{predicted / 1e3:.1f}",
            f"{times[name] / 1e3:.1f}",
            f"{alone / times[name]:.2f}",
        )
        print(f"| {name} | {' | '.join(map(str, cells))} |")
    print(f"Two independent runs at once, which no plan can beat, give {alone / times['both']:.2f}.")
    return int(alone / times["layers split"] < 1.4 or alone / times["a stream"] < 1.7)


def _independent_us(session: intarsia.Session, feed: Mapping[str, Any]) -> float:
    """Returns the time between results when each core runs the whole model. Hyperthreads of one core do badly."""

    def on(core: int) -> float:
        os.sched_setaffinity(0, {core})
        return _time_us(session.clone(), feed, as_stream=False)

    with ThreadPoolExecutor(2) as threads:
        return statistics.harmonic_mean(list(threads.map(on, (HOST_CORE, SECOND_CORE)))) / 2


def _time_us(session: intarsia.Session, feed: Mapping[str, Any], as_stream: bool) -> float:
    if not as_stream:
        return statistics.median(time_runs(lambda: session.run(feed), 0.4))
    arrivals = [time.perf_counter() for _ in session.stream(itertools.repeat(feed, FRAMES + 2 * DEPTH))]
    return (arrivals[FRAMES + DEPTH - 1] - arrivals[DEPTH - 1]) / FRAMES * 1e6  # The pipeline is full between these.


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
