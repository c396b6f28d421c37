"""Times the regions that a backend makes of a model: as they are, and with each fused group in one of its own."""

from __future__ import annotations

import statistics
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

import intarsia
from intarsia.dialects import host
from intarsia.dialects.base import Op
from intarsia.dialects.kernel import computed
from intarsia.dialects.types import Tensor
from intarsia.passes.backend import Backend
from intarsia.passes.base import blocks
from intarsia.passes.fuse import groups
from intarsia.passes.outline import Inline, Outline
from intarsia.passes.placement import tags
from intarsia.runtime.record import RunRecord
from intarsia.runtime.session import Session
from intarsia.tools.driver.results import Ir
from intarsia.tools.profiling.feeds import made_up
from intarsia.tools.profiling.timing import time_runs

_SLOWED = 1.4
"""Two processors that slow each other by this much in all are not worth overlapping."""


@dataclass(frozen=True)
class Sample:
    ops: list[Op]
    crossings: tuple[Tensor, ...]
    """The region's operands and results, if it is on a device."""
    time_us: float


@dataclass(frozen=True)
class Timings:
    whole: list[Sample]
    apart: list[Sample]


@dataclass(frozen=True)
class Sampler:
    backend: Backend
    seconds: float
    """For each artifact."""
    loading: Mapping[str, Any]
    """Keywords of `intarsia.load`."""

    def time(self, model: Ir) -> Timings:
        whole = self._partitioned(model)
        if not any(region.backend == self.backend.name for region in host.regions(whole).values()):
            return Timings([], [])
        return Timings(self._samples(whole), self._samples(_apart(whole.clone())))

    def works_beside(self, other: Sampler, model: Ir) -> bool:
        """Whether the two keep their speeds when they run at once, as a device that is the CPU itself does not."""
        with self._session(self._partitioned(model)) as mine, other._session(other._partitioned(model)) as theirs:
            runs = [_runner(mine), _runner(theirs)]
            slowdowns = [self._median_beside(run, rival) / self._median(run) for run, rival in (runs, runs[::-1])]
        return slowdowns[0] * slowdowns[1] < _SLOWED

    def _partitioned(self, model: Ir) -> ModuleOp:
        return intarsia.compile(model, emit="partition", partitioner="priority", backends=self._backends).module

    @property
    def _backends(self) -> list[str | Backend]:
        return [self.backend, "cpu"] if self.backend.is_device else [self.backend]

    def _session(self, module: ModuleOp) -> Session:
        artifact = intarsia.compile(module, backends=self._backends, fallback=False)
        return intarsia.load(bytes(artifact), fallback=False, profile=True, **self.loading)

    def _samples(self, module: ModuleOp) -> list[Sample]:
        def run_and_record() -> None:
            run()
            records.append(session.last_run)

        with self._session(module) as session:
            run, records = _runner(session), list[RunRecord | None]()
            time_runs(run_and_record, self.seconds)
        regions, times = host.regions(module), dict[str, list[float]]()
        for record in filter(None, records[1:]):
            own = [each for each in record.regions if each.backend == self.backend.name and each.region in regions]
            # What no region accounts for was spent in handing them over.
            rest = max(record.time_us - sum(each.time_us for each in record.regions), 0) * self.backend.is_device
            for each in own:
                times.setdefault(each.region, []).append(each.time_us + rest / len(own))
        return [_sample(regions[name], statistics.median(each)) for name, each in times.items()]

    def _median(self, run: Callable[[], object]) -> float:
        return statistics.median(time_runs(run, self.seconds))

    def _median_beside(self, run: Callable[[], object], rival: Callable[[], object]) -> float:
        def keep_busy() -> None:
            while not done.is_set():
                rival()

        done = threading.Event()
        (thread := threading.Thread(target=keep_busy)).start()
        try:
            return self._median(run)
        finally:
            done.set()
            thread.join()


def _runner(session: Session) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    feed = {each.name: made_up(each, rng) for each in session.inputs}
    return lambda: session.run(feed)


def _sample(region: host.Region, time_us: float) -> Sample:
    operands, results = region.signature
    return Sample(computed(region), () if region.is_native else operands + results, max(time_us, 1e-3))


def _apart(module: ModuleOp) -> ModuleOp:
    """Cuts the regions of a partitioned module between fused groups."""
    for region in host.regions(module).values():
        for op in computed(region):
            tags.BACKEND.set(op, region.backend)
            tags.DRIVER.set(op, region.driver)
    Inline().run(module)
    number = 0
    for block in [block for graph in module.ops for block in blocks(graph)]:
        for group in groups(block):
            for previous, op in zip([None, *group], group):
                number += previous is None or tags.BACKEND.get(previous) != tags.BACKEND.get(op)
                tags.REGION.set(op, number)
    Outline().run(module)
    return module
