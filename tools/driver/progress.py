"""Shows a line on the terminal that says what long work is doing."""

from __future__ import annotations

import sys
import threading
from contextlib import ExitStack
from typing import Any, Self

_TICK_SECONDS = 0.5


class Progress:
    """A progress line. It appears only if it is wanted, standard error is a terminal, and the work takes a while."""

    def __init__(self, steps: int, wanted: bool) -> None:
        self._steps, self._wanted = steps, wanted and sys.stderr.isatty()
        self._bar: Any = None
        self._begun = 0
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if self._wanted:
            from tqdm import tqdm

            layout = "{desc:32} {bar:20} {n}/{total} {elapsed}"
            bar = tqdm(
                total=self._steps, bar_format=layout, leave=False, delay=_TICK_SECONDS, miniters=0, ncols=70, nrows=2
            )
            self._bar = self._exits.enter_context(bar)
            ended = threading.Event()
            (clock := threading.Thread(target=self._tick, args=[ended], daemon=True)).start()
            self._exits.callback(clock.join)
            self._exits.callback(ended.set)
        return self

    def begin(self, step: str) -> None:
        if self._bar is not None:
            self._bar.set_description_str(step, refresh=False)
            self._bar.update(self._begun - self._bar.n)
        self._begun += 1

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _tick(self, ended: threading.Event) -> None:
        while not ended.wait(_TICK_SECONDS):
            self._bar.update(0)
