"""Searches for the order of a graph's tasks that has the lowest peak of memory.

The problem is NP-hard. A depth-first order first repairs a graph that was written breadth first. A beam search then
reorders a window around the peak, repeatedly, until the peak stops falling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

WINDOW = 48
BEAM = 16
BRANCHING = 6


@dataclass(frozen=True)
class Task:
    """One step to order. Tasks and buffers are known by index, and the tasks are given in a valid order."""

    after: tuple[int, ...]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    scratch: int = 0
    overwrites: int | None = None


class _Partial(NamedTuple):
    peak: int
    live: int
    order: tuple[int, ...]
    """The tasks that have run so far, as indices into the window."""


class TaskGraph:
    def __init__(self, tasks: Sequence[Task], sizes: Sequence[int], kept: Sequence[int]) -> None:
        self.tasks, self.sizes, self.kept = tasks, sizes, set(kept)
        self.readers: list[list[int]] = [[] for _ in sizes]
        for number, task in enumerate(tasks):
            for buffer in task.reads:
                self.readers[buffer].append(number)

    def best_order(self) -> list[int]:
        given = list(range(len(self.tasks)))
        if not given:
            return given
        order = min(given, list(self._depth_first()), key=lambda order: max(self.profile(order)))
        profile, position = self.profile(order), {task: index for index, task in enumerate(order)}
        for _ in range(8 + 2 * len(order) // WINDOW):
            worst = profile.index(max(profile))
            first = max(min(worst - WINDOW // 2, len(order) - WINDOW), 0)
            window = slice(first, first + WINDOW)
            better, levels = self._search(order[window], position, profile[window])
            if max(levels) >= profile[worst]:
                break
            order[window], profile[window] = better, levels
            position |= {task: first + index for index, task in enumerate(better)}
        return order if max(profile) < max(self.profile(given)) else given

    def profile(self, order: Sequence[int]) -> list[int]:
        """Returns the bytes in use during each task."""
        last = {buffer: task for task in order for buffer in self.tasks[task].reads if buffer not in self.kept}
        costs = [self._cost(task, [b for b in self.tasks[task].reads if last.get(b) == task]) for task in order]
        given = sum(self.sizes) - sum(self.sizes[buffer] for task in self.tasks for buffer in task.writes)
        return [live + during for live, (during, _) in zip(accumulate((c[1] for c in costs), initial=given), costs)]

    def _cost(self, number: int, dying: Sequence[int]) -> tuple[int, int]:
        """Returns the bytes that a task adds while it runs, and those that remain after it frees the `dying`
        buffers."""
        task, sizes = self.tasks[number], self.sizes
        during = task.scratch + sum(sizes[buffer] for buffer in task.writes)
        if task.overwrites is not None and task.overwrites in dying and task.writes:
            during -= min(sizes[task.overwrites], sizes[task.writes[0]])
        lasting = sum(sizes[buffer] for buffer in task.writes if self.readers[buffer] or buffer in self.kept)
        return during, lasting - sum(sizes[buffer] for buffer in dying)

    def _depth_first(self) -> Iterator[int]:
        needed = {earlier for task in self.tasks for earlier in task.after}
        stack = [(number, False) for number in reversed(range(len(self.tasks))) if number not in needed]
        seen: set[int] = set()
        while stack:
            number, is_ready = stack.pop()
            if is_ready:
                yield number
            elif number not in seen:
                seen.add(number)
                stack += [(number, True), *((earlier, False) for earlier in sorted(self.tasks[number].after)[::-1])]

    def _search(self, window: list[int], position: dict[int, int], levels: list[int]) -> tuple[list[int], list[int]]:
        """Beam-searches the orders of a window of tasks, and returns the best with its profile. Task sets are bit
        masks."""
        bits, end = {task: 1 << index for index, task in enumerate(window)}, position[window[-1]]
        needs = [sum(bits.get(earlier, 0) for earlier in self.tasks[task].after) for task in window]
        readers = {
            buffer: sum(bits.get(reader, 0) for reader in self.readers[buffer])
            for buffer in {buffer for task in window for buffer in self.tasks[task].reads} - self.kept
            if all(position[reader] <= end for reader in self.readers[buffer])
        }

        def cost(index: int, done: int) -> tuple[int, int]:
            left = ~(done | 1 << index)
            reads = self.tasks[window[index]].reads
            return self._cost(window[index], [b for b in reads if b in readers and not readers[b] & left])

        start = levels[0] - cost(0, 0)[0]
        beam = {0: _Partial(0, start, ())}
        for _ in window:
            grown: dict[int, _Partial] = {}
            for done, (peak, live, order) in beam.items():
                ready = [i for i, need in enumerate(needs) if not (done >> i & 1 or need & ~done)]
                free = [i for i in ready if not self.tasks[window[i]].writes][:1]
                for index in free or ready[:BRANCHING]:
                    during, lasting = cost(index, done)
                    partial = _Partial(max(peak, live + during), live + lasting, (*order, index))
                    grown[done | 1 << index] = min(partial, grown.get(done | 1 << index, partial))
            beam = dict(sorted(grown.items(), key=lambda entry: entry[1])[:BEAM])

        (best,) = beam.values()
        done, live, levels = 0, start, []
        for index in best.order:
            during, lasting = cost(index, done)
            levels.append(live + during)
            done, live = done | 1 << index, live + lasting
        return [window[index] for index in best.order], levels
