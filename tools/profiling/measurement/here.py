"""Times probes in this process."""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import intarsia
from intarsia.runtime.record import RunRecord
from intarsia.runtime.session import Session
from intarsia.tools.profiling.feeds import given_or_made_up, repeatable
from intarsia.tools.profiling.measurement.probes import Feed, Probe
from intarsia.tools.profiling.measurement.readings import timed
from intarsia.tools.profiling.recording import recorded
from intarsia.tools.profiling.timing import time_runs

_TURNS = 2
"""Each way of running gets this many turns, so that a slow spell of the machine falls on both."""
_SLOWED = 1.4
"""Two processors are not worth overlapping if the product of their slowdowns reaches this."""


@dataclass(frozen=True)
class ThisMachine:
    seconds: float
    """Each artifact runs for this long."""
    loading: Mapping[str, Any]
    """The keywords for `intarsia.load`."""

    def timed(self, probe: Probe, artifact: bytes, given: Feed) -> Probe:
        """Times a probe. On the host, runs with each kernel timed take turns with runs as an application makes them."""
        with self._session(artifact, profile=not probe.is_device) as session:
            feed = given_or_made_up(session.inputs, given)
            if probe.is_device or probe.is_apart or probe.role == "memory":
                return timed(probe, recorded(session, feed, self.seconds))
            records, times = list[RunRecord](), list[float]()
            with self._session(artifact) as plain:
                run = repeatable(plain, feed)
                end, turn = time.perf_counter() + self.seconds, self.seconds / (2 * _TURNS)
                while not times or time.perf_counter() < end:
                    records += recorded(session, feed, turn)
                    times += time_runs(run, turn)
        return timed(probe, records, statistics.median(times))

    def run_side_by_side(self, first: bytes, second: bytes) -> bool:
        """Checks whether two artifacts keep their speed when they run at once. They do not if they share one CPU."""
        with self._session(first) as one, self._session(second) as other:
            runs = [_runner(one), _runner(other)]
            slowdowns = [self._median_beside(run, rival) / self._median(run) for run, rival in (runs, runs[::-1])]
        return slowdowns[0] * slowdowns[1] < _SLOWED

    def _session(self, artifact: bytes, profile: bool = False) -> Session:
        return intarsia.load(artifact, fallback=False, profile=profile, **self.loading)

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
    feed = given_or_made_up(session.inputs, ())
    return lambda: session.run(feed)
