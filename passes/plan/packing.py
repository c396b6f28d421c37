"""Packs shapes into the fewest bytes. A shape is rectangles of steps by bytes, which slide together along the bytes."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from intarsia.dialects.types import I64, Array

GOOD_ENOUGH = 1.005
"""The search ends when the arena is this close to the bound,"""
EFFORT = 40_000
"""or has placed this many rectangles."""


class Rectangle(NamedTuple):
    """Steps `start` to `end`, both included, by bytes `low` up to `high`."""

    start: int
    end: int
    low: int
    high: int


Shape: TypeAlias = Sequence[Rectangle]
"""Its rectangles do not overlap, and the lowest begins at byte 0."""


def pack(shapes: Sequence[Shape]) -> tuple[list[int], int]:
    """An offset for each shape, and the bytes that they take. Offsets are sums and differences of the given bytes."""
    if not any(shapes):
        return [0] * len(shapes), 0
    arena = _Arena(shapes)
    best = min(_attempts(arena), key=arena.size)
    return arena.warmed(best).tolist(), arena.size(best)


def _attempts(arena: _Arena) -> Iterator[Array]:
    """Greedy packings in a few natural orders; then in orders that bring forward whatever stuck out."""
    spans = [(min(r.start for r in shape), max(r.end for r in shape)) if shape else (0, 0) for shape in arena.shapes]
    orders = [
        np.lexsort((spans_start := [start for start, _ in spans], -arena.heights)),
        np.argsort(spans_start, kind="stable"),
        np.lexsort((-arena.heights, -arena.pressure)),
    ]
    trials = [(order.tolist(), from_both_ends) for order in orders for from_both_ends in (False, True)]
    rng = random.Random(0)
    for attempt in range(max(len(trials), EFFORT // max(len(arena.owner), 50))):
        order, from_both_ends = trials[attempt % len(trials)]
        yield (offsets := arena.fill(order, arena.bound if from_both_ends else 0))
        if arena.size(offsets) <= arena.bound * GOOD_ENOUGH:
            return
        over = offsets + arena.heights > arena.bound
        rank = {shape: position * (rng.random() if over[shape] else 1) for position, shape in enumerate(order)}
        order.sort(key=rank.__getitem__)


class _Arena:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.owner = np.repeat(np.arange(len(shapes)), [len(shape) for shape in shapes])
        self.start, self.end, self.low, self.high = np.array([r for shape in shapes for r in shape], I64).T.copy()
        self.heights = np.array([max((r.high for r in shape), default=0) for shape in shapes], I64)

        steps, (first, past) = np.unique([self.start, self.end + 1], return_inverse=True)
        change = np.zeros(len(steps), I64)
        np.add.at(change, first, self.high - self.low)
        np.subtract.at(change, past, self.high - self.low)
        load = change.cumsum()
        self.bound = max(int(load.max()), int(self.heights.max()))
        self.pressure = np.zeros(len(shapes), I64)
        """For each shape, the most bytes in use at any of its steps."""
        np.maximum.at(self.pressure, self.owner, [load[a:b].max() for a, b in zip(first, past)])
        self._by_start = np.argsort(self.start, kind="stable")
        self._starts, self._reach = self.start[self._by_start], np.maximum.accumulate(self.end[self._by_start])

    def size(self, offsets: Array) -> int:
        return int((offsets + self.heights).max())

    def fill(self, order: Sequence[int], ceiling: int) -> Array:
        """Puts each shape in turn as low as it goes; or against `ceiling`, if it fits there and not on the floor."""
        offsets = np.full(len(self.shapes), -1, I64)
        for shape in order:
            lows, highs = self._gaps(shape, offsets)
            top = ceiling - self.heights[shape]
            at_ceiling = lows[0] > 0 and ((lows <= top) & (top <= highs)).any()
            offsets[shape] = top if at_ceiling else lows[0]
        return offsets

    def warmed(self, offsets: Array) -> Array:
        """Moves shapes, where there is room, onto the bytes that were in use last: those are in the cache."""
        size = self.size(offsets)
        by_end = np.argsort(self.end, kind="stable")
        ends = self.end[by_end]
        for shape in dict.fromkeys(self.owner[self._by_start].tolist()):
            freed = np.searchsorted(ends, min(r.start for r in self.shapes[shape]))
            recent = by_end[max(freed - 4, 0) : freed]
            here, offsets[shape] = offsets[shape], -1
            lows, highs = self._gaps(shape, offsets)
            height, warm = self.heights[shape], offsets[self.owner[recent]] + self.low[recent]
            highs = np.minimum(highs, size - height)
            choices = np.append(here, np.clip(warm[:, None], lows, highs)[:, lows <= highs])[:, None]
            shared = np.minimum(choices + height, warm + (self.high - self.low)[recent]) - np.maximum(choices, warm)
            offsets[shape] = choices[(shared.clip(0) @ 2 ** np.arange(len(recent))).argmax(), 0]
        return offsets

    def _gaps(self, shape: int, offsets: Array) -> tuple[Array, Array]:
        """The runs of offsets, ends included, at which a shape meets none of those that have an offset."""
        firsts, lasts = [np.array([-1, 2**62])], [np.array([0, 2**62])]
        for start, end, low, high in self.shapes[shape]:
            near = self._by_start[self._reach.searchsorted(start) : self._starts.searchsorted(end, "right")]
            near = near[self.end[near] >= start]
            near = near[offsets[self.owner[near]] >= 0]
            base = offsets[self.owner[near]]
            firsts.append(base + self.low[near] - high)
            lasts.append(base + self.high[near] - low)
        first, last = np.concatenate(firsts), np.concatenate(lasts)  # the offsets strictly between these are taken
        order = first.argsort()
        lows, highs = np.maximum.accumulate(last[order])[:-1].clip(0), first[order][1:]
        return lows[lows <= highs], highs[lows <= highs]
