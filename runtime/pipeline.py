"""Overlaps runs with a bounded queue in front of a few sessions, each on its own thread."""

import asyncio
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from intarsia.runtime.record import RunRecord
from intarsia.runtime.tensors import Arrays, EntryInfo
from intarsia.support.errors import RunError

Runner = Callable[[EntryInfo, Arrays], tuple[Arrays, RunRecord | None]]


class RunFuture(Future[Arrays]):
    """The outputs of a submitted run. It can be awaited."""

    record: RunRecord | None = None  # This is set once the run has succeeded.

    def __init__(self) -> None:
        super().__init__()
        self._process = os.getpid()

    def result(self, timeout: float | None = None) -> Arrays:
        if self._process != os.getpid() and not self.done():
            raise RunError("This run was submitted before the process forked, and goes on in the parent alone.")
        return super().result(timeout)

    def __await__(self) -> Generator[Any, None, Arrays]:
        return asyncio.wrap_future(self).__await__()


class RequestPipeline:
    def __init__(self, runners: Sequence[Runner], capacity: int) -> None:
        self._idle: SimpleQueue[Runner] = SimpleQueue()
        for runner in runners:
            self._idle.put(runner)
        self._threads = ThreadPoolExecutor(len(runners), "intarsia")
        self._room = threading.Semaphore(capacity)
        self._pending: set[Future[None]] = set()
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child, which has none of the pipeline's threads."""
        return self._process != os.getpid()

    def submit(self, entry: EntryInfo, inputs: Arrays) -> RunFuture:
        """Queues a run, and blocks while the queue is full."""
        future = RunFuture()
        self._room.acquire()
        task = self._threads.submit(self._run, future, entry, inputs)
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)
        return future

    def drain(self) -> None:
        for task in () if self.is_inherited else self._pending.copy():
            task.result()

    def close(self) -> None:
        if not self.is_inherited:
            self._threads.shutdown()

    def _run(self, future: RunFuture, entry: EntryInfo, inputs: Arrays) -> None:
        runner = self._idle.get()
        try:
            if not future.set_running_or_notify_cancel():
                return
            outputs, future.record = runner(entry, inputs)
        except BaseException as error:
            future.set_exception(error)
            return
        finally:
            self._idle.put(runner)
            self._room.release()
        future.set_result(outputs)
