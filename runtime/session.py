"""Loads an artifact and runs it."""

import logging
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from intarsia.runtime.denylist import Denylist
from intarsia.runtime.drivers import webgpu
from intarsia.runtime.extension import native
from intarsia.runtime.model import Source, open_model
from intarsia.runtime.record import DeviceState, FallbackReporter, RegionRun, RunRecord, read_record
from intarsia.runtime.tensors import Arrays, EntryInfo, bound_outputs, dense_inputs, describe, find_entry
from intarsia.support.errors import OptionError

if TYPE_CHECKING:  # These are imported where they are used, since a first run on the CPU needs none.
    from intarsia.runtime.hal import Driver, LibraryDriver
    from intarsia.runtime.pipeline import RequestPipeline, RunFuture
    from intarsia.runtime.signing import Key

OBJECTIVES = ("latency", "energy", "energy-delay")  # The order is that of inta_objective.
_MOST_THREADS = 256
_LONGEST_SECONDS = 30 * 86400


def load(
    source: Source,
    threads: int | None = None,
    fallback: bool = True,
    *,
    deadline: float | None = None,
    retry_after: float = 0.1,
    on_fallback: Callable[[RegionRun], object] | None = None,
    denylist: str | os.PathLike[str] | None = None,
    objective: str = "latency",
    adaptive: bool = False,
    plan: str | None = None,
    entry: str | None = None,
    depth: int = 2,
    profile: bool = False,
    drivers: "Sequence[Driver | LibraryDriver]" = (),
    driver_options: Mapping[str, str] | None = None,
    public_key: "Key | None" = None,
) -> "Session":
    """Opens an artifact, given by its path or as its bytes. Times are in seconds; docs/runtime.md has each option."""
    for name, count in (("threads", 1 if threads is None else threads), ("depth", depth)):
        if count not in range(1, _MOST_THREADS + 1):
            raise OptionError(f"{name} is {count!r}. Give a whole number from 1 to {_MOST_THREADS}.")
    options = dict(driver_options or {})
    model = open_model(source, public_key)
    if "webgpu" in native.model_drivers(model):
        options = webgpu.default_options() | options
    open_session = partial(
        native.Session,
        model,
        int(threads or 0),
        not fallback,
        adaptive,
        profile,
        0 if deadline is None else _microseconds("deadline", deadline),
        _microseconds("retry_after", retry_after),
        plan,
        b"" if denylist is None else Denylist.read(denylist).text,
        tuple(os.fsencode(f"{key}={value}") for key, value in options.items()),
        _drivers(model, drivers, options),
        FallbackReporter(on_fallback),
    )
    session = Session(model, open_session, int(depth), entry)
    session.objective = objective
    for device in session.devices:
        if "emulated" in device.name:
            logging.getLogger("intarsia").warning(
                f"Using a {device.name}: its results are exact, and its times mean nothing."
            )
    return session


def _drivers(
    model: "native.Model", given: "Sequence[Driver | LibraryDriver]", options: Mapping[str, str]
) -> "tuple[native.Driver, ...]":
    missing = [name for name in native.model_drivers(model) if name not in native.builtin_drivers()]
    if not given and not missing:
        return ()
    from intarsia.runtime.hal import native_drivers

    return native_drivers(missing, given, options)


def _microseconds(name: str, seconds: float) -> int:
    if not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_SECONDS:
        raise OptionError(f"{name} is {seconds!r}. Give a number of seconds above 0, and under 30 days.")
    return math.ceil(seconds * 1e6)


def _run(session: native.Session, entry: EntryInfo, inputs: Arrays, outputs: Arrays | None) -> Arrays:
    results = session.run(inputs, outputs, entry.number)
    assert results is not None, "the inputs were made dense"
    return entry.named(results)


def _run_and_record(session: native.Session, entry: EntryInfo, inputs: Arrays) -> tuple[Arrays, RunRecord | None]:
    return _run(session, entry, inputs, None), read_record(session.last_run())


class Session:
    """A loaded artifact. Threads that share one take turns; give each a `clone` to run at once."""

    def __init__(
        self, model: "native.Model", open_session: Callable[[], native.Session], depth: int, entry: str | None = None
    ) -> None:
        self.entries = describe(model)
        self._entry, self._default = entry, find_entry(self.entries, entry)
        self.inputs, self.outputs = self._default.inputs, self._default.outputs
        self._model, self._open, self._depth = model, open_session, depth
        self._objective, self._latency_limit_us = OBJECTIVES[0], 0.0
        self._natives: list[native.Session] = []
        self._native = self._add_native()
        self._pipeline: RequestPipeline | None = None
        self._locks: dict[int, threading.Lock] = {}  # Each process has its own, since a fork may copy a held lock.
        self._ordered: RequestPipeline | None = None  # This is the pipeline, if it shares this session's state.

    def run(
        self, inputs: Mapping[str, object], out: Mapping[str, object] | None = None, *, entry: str | None = None
    ) -> Arrays:
        """Runs an entry, the first by default. Its outputs are new arrays, except those that `out` has memory for."""
        chosen = self._chosen(entry)
        if self._ordered:
            self._ordered.drain()
        if out is None and (results := self._native.run(inputs, None, chosen.number)) is not None:
            return chosen.named(results)
        dense = dense_inputs(chosen.inputs, inputs)
        bound = None if out is None else bound_outputs(chosen.outputs, out, dense)
        return _run(self._native, chosen, dense, bound)

    def bind(
        self, inputs: Mapping[str, object], outputs: Mapping[str, object], *, entry: str | None = None
    ) -> "Binding":
        """Checks the caller's buffers once, for runs that use them in place."""
        chosen = self._chosen(entry)
        dense = dense_inputs(chosen.inputs, inputs, copy=False)
        bound = bound_outputs(chosen.outputs, outputs, dense)
        return Binding(dense, bound, partial(self._run_bound, chosen, dense, bound))

    def submit(self, inputs: Mapping[str, object], *, entry: str | None = None) -> "RunFuture":
        """Queues a run on a copy of the inputs. Blocks while twice `depth` runs are unfinished."""
        chosen = self._chosen(entry)
        future = self._started_pipeline().submit(chosen, dense_inputs(chosen.inputs, inputs, copy=True))
        future.add_done_callback(lambda _: self)  # This keeps the session open until the run is done.
        return future

    def stream(self, inputs: Iterable[Mapping[str, object]], *, entry: str | None = None) -> Iterator[Arrays]:
        """Yields the outputs for each of the inputs, in order, with `depth` runs overlapping."""
        pending: deque[RunFuture] = deque()
        for item in inputs:
            pending.append(self.submit(item, entry=entry))
            while pending and (len(pending) > self._depth or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def clone(self) -> "Session":
        """Returns another session with the same options and weights, and with fresh state and devices of its own."""
        other = Session(self._model, self._open, self._depth, self._entry)
        other.objective, other.latency_limit = self.objective, self.latency_limit
        return other

    def reset(self) -> None:
        """Zeroes the model's state."""
        if self._ordered:
            self._ordered.drain()
        self._native.reset()

    @property
    def position(self) -> int | None:
        """The number of filled positions in a language model's cache, or None if the state is not such a cache."""
        if self._ordered:
            self._ordered.drain()
        position = self._native.position()
        return None if position < 0 else position

    def rewind(self, position: int) -> None:
        """Forgets every position from this one on, so that the next run continues from there."""
        if self._ordered:
            self._ordered.drain()
        self._native.rewind(position)

    @cached_property
    def metadata(self) -> Mapping[str, str]:
        """The text that the model's file held, and that `--metadata` added."""
        return dict(native.model_metadata(self._model))

    @property
    def last_run(self) -> RunRecord | None:
        return read_record(self._native.last_run())

    @property
    def devices(self) -> tuple[DeviceState, ...]:
        return tuple(DeviceState(*row) for row in self._native.devices())

    @property
    def objective(self) -> str:
        """The cost that runs minimize when they choose among the artifact's plans."""
        return self._objective

    @objective.setter
    def objective(self, objective: str) -> None:
        if objective not in OBJECTIVES:
            raise OptionError(f"There is no objective {objective!r}. Choose from {', '.join(OBJECTIVES)}.")
        self._objective = objective
        self._set_objectives()

    @property
    def latency_limit(self) -> float | None:
        """A time in seconds. A plan that is predicted to take longer is chosen only if all are."""
        return self._latency_limit_us / 1e6 or None

    @latency_limit.setter
    def latency_limit(self, seconds: float | None) -> None:
        self._latency_limit_us = 0 if seconds is None else _microseconds("latency_limit", seconds)
        self._set_objectives()

    def close(self) -> None:
        """Finishes the submitted runs, and frees the threads and devices now rather than on collection."""
        if self._pipeline:
            self._pipeline.close()
        self._pipeline = self._ordered = None
        for session in self._natives:
            session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _chosen(self, entry: str | None) -> EntryInfo:
        return self._default if entry is None else find_entry(self.entries, entry)

    def _run_bound(self, entry: EntryInfo, inputs: Arrays, outputs: Arrays) -> Arrays:
        if self._ordered:
            self._ordered.drain()
        return _run(self._native, entry, inputs, outputs)

    def _add_native(self) -> native.Session:
        session = self._open()
        # A driver in Python must be closed before the interpreter is.
        weakref.finalize(self, session.close)
        self._natives.append(session)
        self._set_objectives()
        return session

    def _set_objectives(self) -> None:
        for session in self._natives:
            session.set_objective(OBJECTIVES.index(self._objective), self._latency_limit_us)

    def _started_pipeline(self) -> "RequestPipeline":
        from intarsia.runtime.pipeline import RequestPipeline

        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if not self._pipeline or self._pipeline.is_inherited:
                self._set_objectives()  # This refuses a closed session.
                stateful = native.model_has_state(self._model)
                sessions = [self._native] if stateful else [self._add_native() for _ in range(self._depth)]
                self._pipeline = RequestPipeline([partial(_run_and_record, s) for s in sessions], 2 * self._depth)
                self._ordered = self._pipeline if stateful else None
            return self._pipeline


@dataclass(frozen=True)
class Binding:
    """A session with the caller's buffers: fill `inputs`, `run`, and read `outputs`."""

    inputs: Arrays
    outputs: Arrays
    run: Callable[[], Arrays]  # It returns the outputs at their true sizes, in the bound memory.
