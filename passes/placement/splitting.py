"""Splits heavy layers by rows or by channels, so that two processors can each compute a share at the same time.

This only proposes: it rewrites a graph into two branches and a concatenation, and the search then places them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import cast

import numpy as np
from xdsl.ir import Block, Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.types import Array
from intarsia.passes import channels
from intarsia.passes.fuse import groups
from intarsia.passes.placement import tags
from intarsia.passes.placement.prices import Prices
from intarsia.passes.placement.problem import HOST
from intarsia.passes.placement.survey import Survey
from intarsia.passes.rewriting import replace
from intarsia.passes.strips import rows

MAX_LAYERS = 16
_CHANNEL_STEP = 16
"""Channels are cut at a multiple of this, which vector kernels and NPUs take whole."""


@dataclass(frozen=True)
class Split:
    ops: Sequence[Op]
    by_rows: bool
    cut: int
    """The first branch computes the rows or channels before this one."""
    backends: tuple[str, ...]
    """The backends meant to run the first branch, the second branch, and the slices and concatenation."""
    time_us: float

    def apply(self) -> None:
        last = self.ops[-1]
        b, axis = nn.Builder.before(last), rows.AXIS if self.by_rows else last.tensor.rank - 1
        size, (*owners, native), parts = last.tensor.static_shape[axis], self.backends, list[Value]()
        for side, owner in enumerate(owners):
            previous = last.prev_op
            if self.by_rows:
                needed = rows.needed_rows(self.ops, _either_side(np.array([self.cut]), size))
                parts.append(rows.build_strip(b, self.ops, needed, side))
            else:
                parts.append(channels.build_channels(b, self.ops, np.split(np.arange(size), [self.cut])[side]))
            made: list[Operation] = []
            while (op := (made[-1] if made else last).prev_op) is not None and op is not previous:
                made.append(op)
            for op in made:
                # The host slices the input. Otherwise a device would finish its own branch before passing the slice on.
                cuts_input = isinstance(op, nn.Slice) and op.x.owner not in made
                tags.MEANT_FOR.set(op, None if isinstance(op, nn.Constant) else native if cuts_input else owner)
        joined = b.concat(parts, axis)
        tags.MEANT_FOR.set(cast(Op, joined.owner), native)
        replace(last, joined)


def best_splits(block: Block, survey: Survey, pairs: Sequence[tuple[int, int]]) -> tuple[list[Split], float]:
    """Returns the best splits between any of the `pairs` of places, and the share of the time that they save."""
    splitter, layers = _Splitter(survey, pairs), groups(block)
    by_rows = [all(map(rows.works_by_rows, layer)) for layer in layers]
    alone = list(map(splitter.unsplit_us, layers))
    # Entry n covers the first n layers: their time, and their last piece's start and split.
    best: list[tuple[float, int, Split | None]] = [(0, 0, None)]
    for past, layer in enumerate(layers, 1):
        ways: list[tuple[int, Split | None]] = [(past - 1, None)]
        ways += [(past - 1, split) for split in splitter.by_channels(layer)]
        for first in range(past - 1, max(past - MAX_LAYERS, 0) - 1, -1):
            if not by_rows[first]:
                break
            ways += [(first, split) for split in splitter.by_rows([op for each in layers[first:past] for op in each])]
        timed = ((best[first][0] + (split.time_us if split else alone[first]), first, split) for first, split in ways)
        best.append(min(timed, key=lambda way: way[0]))
    chosen, past = [], len(layers)
    while past:
        _, past, split = best[past]
        chosen += [split] if split else []
    return chosen[::-1], 1 - best[-1][0] / (sum(alone) or 1)


def comparable_pairs(survey: Survey, places: Sequence[int], least_gain: float) -> list[tuple[int, int]]:
    """Returns the pairs of places that could save `least_gain` of the time, if sharing a layer cost nothing."""
    times = [
        {at: survey.unit_cost(unit, name).latency_us for at in places if (name := survey.backend_of(node, at))}
        for node, unit in enumerate(survey.units)
    ]
    fastest = [min(each.values(), default=0) for each in times]

    def saving(a: int, b: int) -> float:
        both = ((alone, each[a], each[b]) for alone, each in zip(fastest, times) if a in each and b in each)
        return sum(max(alone - x * y / (x + y), 0) for alone, x, y in both if x + y)

    return [pair for pair in combinations(places, 2) if saving(*pair) > least_gain * sum(fastest)]


def _either_side(cuts: Array, size: int) -> rows.RowRanges:
    """Returns the strip before each cut, and then the strip after each."""
    return rows.RowRanges(np.concatenate([cuts * 0, cuts]), np.concatenate([cuts, cuts * 0 + size]))


class _Splitter:
    """Estimates the time of each way to split some ops. Arrays of shares are in the order of `_either_side`."""

    def __init__(self, survey: Survey, pairs: Sequence[tuple[int, int]]) -> None:
        self.survey, self.pairs = survey, pairs
        self.prices: dict[Op, dict[int, Prices]] = {}
        for unit, verdict in zip(survey.units, survey.verdicts):
            # The first backend that admits a unit on a place is the one that would run it there.
            admitting = {survey.place_of[name]: survey.prices[name] for name in reversed(verdict.admitting)}
            self.prices |= dict.fromkeys(unit.ops, admitting)
        self.whole_us = {
            op: {at: each.compute(op, survey.work[op]).latency_us for at, each in admitting.items()}
            for op, admitting in self.prices.items()
        }

    def unsplit_us(self, layer: Sequence[Op]) -> float:
        return sum(min(self.whole_us[op].values(), default=0) for op in layer)

    def by_rows(self, chain: Sequence[Op]) -> Iterator[Split]:
        if (size := rows.height(chain[-1].value)) > 1 and self._pairs_for(chain) and rows.is_chain(chain):
            cuts = np.arange(1, size, -(-size // 64))
            needed = rows.needed_rows(chain, _either_side(cuts, size))
            shares = [needed[op.value].heights / rows.height(op.value) for op in chain]
            yield from self._shared(chain, True, cuts, shares)

    def by_channels(self, layer: Sequence[Op]) -> Iterator[Split]:
        if channels.works_by_channels(layer) and (size := channels.channel_count(layer[-1].value)) > _CHANNEL_STEP:
            cuts = np.arange(_CHANNEL_STEP, size, _CHANNEL_STEP)
            yield from self._shared(layer, False, cuts, [_either_side(cuts, size).heights / size] * len(layer))

    def _pairs_for(self, members: Sequence[Op]) -> list[tuple[int, int]]:
        return [pair for pair in self.pairs if all(at in self.prices[op] for at in pair for op in members)]

    def _shared(self, members: Sequence[Op], by_rows: bool, cuts: Array, shares: Sequence[Array]) -> Iterator[Split]:
        result, inside = members[-1].tensor, {op.value for op in members}
        inputs = {each for op in members for each in op.operands if each not in inside and nn.constant_of(each) is None}
        for pair in self._pairs_for(members):
            sides = []
            for side, place in enumerate(pair):
                own = [share.reshape(2, -1)[side] for share in shares]
                time_us = np.sum([self._share_us(op, place, share, by_rows) for op, share in zip(members, own)], 0)
                prices = self.prices[members[0]][place]
                if place != HOST:
                    uploads = sum(prices.crossing(tensor(each)).latency_us for each in inputs)
                    time_us += prices.launch.latency_us + uploads * (own[0] if by_rows else 1)
                    time_us += prices.crossing(result).latency_us * own[-1]
                if by_rows:
                    time_us += own[0] * sum(prices.unfused(tensor(each)).latency_us for each in inputs)
                sides.append(time_us)
            native = self.survey.native_prices
            times = np.max(sides, 0) + native.unfused(result).latency_us
            names = (*(self.prices[members[0]][place].backend.name for place in pair), native.backend.name)
            yield Split(members, by_rows, int(cuts[times.argmin()]), names, float(times.min()))

    def _share_us(self, op: Op, place: int, share: Array, by_rows: bool) -> Array:
        """Estimates the time of a share of an op. A strip of rows still launches every kernel and reads every
        weight."""
        work, device, whole = self.survey.work[op], self.prices[op][place].device, self.whole_us[op][place]
        launches = min(work.kernels * device.kernel_us, whole)
        weights = min(device.streaming_us(work.weight_bytes, work.footprint), whole - launches) * by_rows
        return np.asarray(launches + np.maximum(share * (whole - launches), weights))
