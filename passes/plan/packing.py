"""Packs shapes into the fewest bytes.

A shape is a set of rectangles, each a lifetime in steps by a range of bytes, that share one offset.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from intarsia.dialects.types import I64, Array

GOOD_ENOUGH = 1.005
"""The search ends when the arena is within this factor of the lower bound."""
EFFORT = 40_000
"""The search also ends after placing about this many shapes."""
EFFORT_FOR_AN_ORDER = 100
"""It ends sooner if it has placed this many for each order in which the shapes could come."""
REACH = 16
"""A repair moves up to this many shapes on each side, in time, of the shape that reaches highest."""
CROWDED = 1024
"""A shape that lives among more rectangles than this is not moved for locality, since the cache would not last."""


class Rectangle(NamedTuple):
    """A rectangle covers steps `start` to `end` inclusive, and bytes `low` to `high` exclusive."""

    start: int
    end: int
    low: int
    high: int


Shape: TypeAlias = Sequence[Rectangle]
"""A shape's rectangles do not overlap, and the lowest begins at byte 0."""


def pack(shapes: Sequence[Shape]) -> tuple[list[int], int]:
    """Returns an offset for each shape, and the arena's size.

    Offsets are sums and differences of the rectangles' bounds, and so keep their alignment.
    """
    if not any(shapes):
        return [0] * len(shapes), 0
    arena = _Arena(shapes)
    best = _repaired(arena, min(_greedy(arena), key=arena.size))
    return arena.warmed(best).tolist(), arena.size(best)


def _greedy(arena: _Arena) -> Iterator[Array]:
    """Yields greedy packings in a few natural orders: by size, by time, and with the busiest steps first."""
    orders = [
        np.lexsort((arena.born, -arena.heights)),
        np.argsort(arena.born, kind="stable"),
        np.lexsort((-arena.heights, -arena.pressure)),
    ]
    trials = [(order, ceiling) for order in orders for ceiling in (0, arena.bound)]
    for order, ceiling in trials[: max(EFFORT // len(arena.owner), 1)]:
        yield (offsets := arena.fill(np.full(len(order), -1, I64), order.tolist(), ceiling))
        if arena.size(offsets) <= arena.bound * GOOD_ENOUGH:
            return


def _repaired(arena: _Arena, offsets: Array) -> Array:
    """Repeatedly removes the shapes near the highest one, and refills them in a random order if that is no worse."""
    rng, by_birth = np.random.default_rng(0), np.argsort(arena.born, kind="stable")
    position, tops = np.argsort(by_birth), offsets + arena.heights
    orders = math.factorial(min(len(offsets), REACH))  # A handful of shapes has only so many orders to try.
    effort = min(EFFORT, EFFORT_FOR_AN_ORDER * orders) + len(arena.owner)
    while tops.max() > arena.bound * GOOD_ENOUGH and effort > 0:
        reach = rng.integers(2, REACH, 2)
        centre = position[tops.argmax()]
        near = by_birth[max(centre - reach[0], 0) : centre + reach[1]]
        before, weights = offsets[near], arena.heights[near] * rng.uniform(0.3, 1, len(near))
        order = np.argsort(before * rng.uniform(0.5, 1, len(near)) if rng.random() < 0.5 else -weights)
        offsets[near] = -1
        arena.fill(offsets, near[order].tolist(), arena.bound * int(rng.random() < 0.5))
        if (offsets[near] + arena.heights[near]).max() > tops[near].max():
            offsets[near] = before
        tops[near] = offsets[near] + arena.heights[near]
        effort -= len(near)
    return offsets


class _Arena:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.owner = np.repeat(np.arange(len(shapes)), [len(shape) for shape in shapes])
        self.start, self.end, self.low, self.high = np.array([r for shape in shapes for r in shape], I64).T.copy()
        self.heights = np.array([max((r.high for r in shape), default=0) for shape in shapes], I64)
        self.born = np.array([min((r.start for r in shape), default=0) for shape in shapes], I64)

        steps, (first, past) = np.unique([self.start, self.end + 1], return_inverse=True)
        change = np.zeros(len(steps), I64)
        np.add.at(change, first, self.high - self.low)
        np.subtract.at(change, past, self.high - self.low)
        load = change.cumsum()
        self.bound = max(int(load.max()), int(self.heights.max()))
        self.pressure = np.zeros(len(shapes), I64)
        """The most bytes in use at any step of each shape."""
        np.maximum.at(self.pressure, self.owner, [load[a:b].max() for a, b in zip(first, past)])
        self._by_start = np.argsort(self.start, kind="stable")
        self._starts, self._reach = self.start[self._by_start], np.maximum.accumulate(self.end[self._by_start])

    def size(self, offsets: Array) -> int:
        return int((offsets + self.heights).max())

    def fill(self, offsets: Array, order: Sequence[int], ceiling: int) -> Array:
        """Puts each shape at its lowest free offset, or just under `ceiling` if it fits there and offset 0 is taken."""
        for shape in order:
            lows, highs = self._gaps(shape, offsets)
            top = ceiling - self.heights[shape]
            at_ceiling = lows[0] > 0 and ((lows <= top) & (top <= highs)).any()
            offsets[shape] = top if at_ceiling else lows[0]
        return offsets

    def warmed(self, offsets: Array) -> Array:
        """Moves shapes, where there is room, onto the most recently freed bytes, which are still in the cache."""
        size = self.size(offsets)
        by_end = np.argsort(self.end, kind="stable")
        ends = self.end[by_end]
        for shape in dict.fromkeys(self.owner[self._by_start].tolist()):
            freed = ends.searchsorted(self.born[shape])
            if self._starts.searchsorted(max(r.end for r in self.shapes[shape]), "right") - freed > CROWDED:
                continue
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
        """Returns the inclusive ranges of offsets at which a shape overlaps no shape that is already placed."""
        firsts, lasts = [np.array([-1, 2**62])], [np.array([0, 2**62])]
        for start, end, low, high in self.shapes[shape]:
            near = self._by_start[self._reach.searchsorted(start) : self._starts.searchsorted(end, "right")]
            near = near[self.end[near] >= start]
            near = near[offsets[self.owner[near]] >= 0]
            base = offsets[self.owner[near]]
            firsts.append(base + self.low[near] - high)
            lasts.append(base + self.high[near] - low)
        first, last = np.concatenate(firsts), np.concatenate(lasts)  # The offsets strictly between these are taken.
        order = first.argsort()
        lows, highs = np.maximum.accumulate(last[order])[:-1].clip(0), first[order][1:]
        return lows[lows <= highs], highs[lows <= highs]
