"""Chooses the chains of layers to run in strips, and how tall the strips are, by dynamic programming."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import dataflow, dims, host, nn
from intarsia.dialects.base import Op, Tag, Value, tensor
from intarsia.passes.base import Pass
from intarsia.passes.fuse import Fuse, groups
from intarsia.passes.placement.workload import macs
from intarsia.passes.rewriting import replace
from intarsia.passes.strips import rows
from intarsia.passes.strips.band_input import banded_input

EXTRA_MACS = Tag[int]("extra_macs")
"""A graph's count of redundant multiply-adds, in the rows that neighbouring strips both compute."""

MAX_LAYERS = 12
STRIP_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
KERNEL_COST = 0.0005
"""One more kernel costs as much as this share of the model's multiply-adds."""


@dataclass(frozen=True)
class StripLayers(Pass):
    """Runs layers in strips until the tensors in use at once fit `budget` bytes, or as near as they can.

    Each element is computed as before. With `io_in_arena`, an input's memory is free after its last use.
    With `input_band`, strips hold only their own rows of the first input, as `band-input` then arranges.
    """

    name = "strip-layers"
    budget: int = 0
    io_in_arena: bool = False
    input_band: int = 0

    def run(self, root: Operation) -> None:
        for graph in [op for op in root.walk() if type(op) is nn.Graph]:
            layers = _Layers(graph, self.io_in_arena, self.input_band)
            chains = [chain for chain in layers.cheapest(max(self.budget, layers.least(self.budget))) if chain.height]
            for chain in chains:
                _rewrite(layers.members(chain.first, chain.past), chain.height)
            if chains:
                EXTRA_MACS.set(graph, sum(chain.extra_macs for chain in chains) + (EXTRA_MACS.get(graph) or 0))
                Fuse().run(graph)


def _rewrite(chain: Sequence[Op], height: int) -> None:
    b = nn.Builder.before(chain[-1])
    needed = rows.needed_rows(chain, rows.even_strips(rows.height(chain[-1].value), height))
    strips = [rows.build_strip(b, chain, needed, strip) for strip in range(len(needed[chain[-1].value].first))]
    replace(chain[-1], b.concat(strips, rows.AXIS))


@dataclass(frozen=True)
class _Choice:
    """One way to run the layers from `first` up to `past`. A `height` of 0 means a single layer, not in strips."""

    first: int
    past: int
    peak: int
    height: int = 0
    extra_macs: int = 0
    extra_kernels: int = 0


class _Layers:
    """Views a graph as a sequence of fused groups, with tensors in memory between them."""

    def __init__(self, graph: nn.Graph, io_in_arena: bool, input_band: int) -> None:
        self.layers, self.band = groups(graph.block), input_band
        self.banded = banded_input(graph) if input_band else None
        self.macs = sum(macs(op) for layer in self.layers for op in layer)
        self.born: dict[Value, int] = dict.fromkeys(graph.block.args, -1)
        self.last: dict[Value, int] = {}
        for index, layer in enumerate(self.layers):
            self.last |= {host.viewed(value): index for op in layer for value in dataflow.reads(op)}
            self.born |= {value: index for value in layer[-1].results if host.viewed(value) is value}
        kept = [*map(host.viewed, nn.yielded(graph.block)), *graph.block.args[len(graph.inputs) * io_in_arena :]]
        self.last |= dict.fromkeys(kept, len(self.layers))
        if not io_in_arena:
            self.born |= {value: -1 for value in kept if value in self.born}

        change = [0] * (len(self.layers) + 2)
        for value, born in self.born.items():
            change[born + 1] += tensor(value).max_bytes
            change[min(max(self.last.get(value, 0), born) + 1, len(self.layers) + 1)] -= tensor(value).max_bytes
        self.before = list(accumulate(change))
        """The bytes in use as each layer begins."""
        self.by_rows = [all(map(rows.works_by_rows, layer)) for layer in self.layers]
        self._known: dict[tuple[int, int], list[_Choice]] = {}

    def members(self, first: int, past: int) -> list[Op]:
        return [op for layer in self.layers[first:past] for op in layer]

    def least(self, budget: int) -> int:
        """Returns the lowest reachable peak. Only layers that exceed `budget` are considered for strips."""
        best = [0]
        for past in range(1, len(self.layers) + 1):
            best.append(min(max(best[choice.first], choice.peak) for choice in self._ending(past, budget)))
        return best[-1]

    def cheapest(self, budget: int) -> list[_Choice]:
        best: list[tuple[float, _Choice | None]] = [(0, None)]
        for past in range(1, len(self.layers) + 1):
            fitting = (choice for choice in self._ending(past, budget) if choice.peak <= budget)
            costs = ((best[choice.first][0] + self._cost(choice), choice) for choice in fitting)
            best.append(min(costs, key=lambda entry: entry[0], default=(np.inf, None)))
        chosen, past = [], len(self.layers)
        while (choice := best[past][1]) is not None:
            chosen.append(choice)
            past = choice.first
        return chosen

    def _cost(self, choice: _Choice) -> float:
        return choice.extra_macs / max(self.macs, 1) + KERNEL_COST * choice.extra_kernels

    def _written(self, index: int) -> int:
        return sum(tensor(value).max_bytes for value in self.layers[index][-1].results if self.born.get(value) == index)

    def _ending(self, past: int, budget: int) -> Iterator[_Choice]:
        yield _Choice(past - 1, past, self.before[past - 1] + self._written(past - 1))
        is_over = False
        for first in range(past - 1, max(past - MAX_LAYERS, 0) - 1, -1):
            if not self.by_rows[first]:
                return
            is_over |= self.before[first] + self._written(first) > budget
            if is_over and first < past - 1:
                if (first, past) not in self._known:
                    self._known[first, past] = list(self._stripped(first, past))
                yield from self._known[first, past]

    def _stripped(self, first: int, past: int) -> Iterator[_Choice]:
        chain = self.members(first, past)
        if not rows.is_chain(chain):
            return
        total, whole = rows.height(chain[-1].value), self.before[first] + self._written(past - 1)
        for height in sorted({dims.ceil_div(total, count) for count in STRIP_COUNTS} - {total, 0}):
            needed = rows.needed_rows(chain, rows.even_strips(total, height))
            strips = len(needed[chain[-1].value].first)
            live = np.zeros((past - first, strips), np.int64)
            for index in range(first, past - 1):
                value = self.layers[index][-1].value
                row_bytes = tensor(value).max_bytes // rows.height(value)
                live[index - first : self.last[value] - first + 1] += needed[value].heights * row_bytes
            if (x := self.banded) is not None and x in needed and first == 0 and self.last[x] < past:
                # A strip's window lasts until the next one has taken over the rows that they share.
                live += (needed[x].heights + self.band - rows.height(x)) * (tensor(x).max_bytes // rows.height(x))
            repeats = (int(needed[op.value].heights.sum()) / rows.height(op.value) - 1 for op in chain)
            extra = round(sum(macs(op) * repeat for op, repeat in zip(chain, repeats)))
            yield _Choice(first, past, whole + int(live.max()), height, extra, (strips - 1) * (past - first))
