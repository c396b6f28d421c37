"""The cost model one node at a time, which lets dynamic programming search it.

After some nodes are placed, all that matters to the rest is a `State`: which regions may still grow, and how
each flow that is still to be read stands to them. Regions grow here as they do in `graphs.largest_regions`.
A set of devices, each standing for its newest region, is a mask with bit `place` set.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from intarsia.passes.placement.problem import HOST, Problem

ELSEWHERE = -1

Reads: TypeAlias = tuple[int, ...]


class Mark(NamedTuple):
    """How a flow stands."""

    home: int = HOST
    """The host, a device if its open region made the flow, or `ELSEWHERE`."""
    follows: int = 0
    """The open regions that it depends on."""
    held: int = 0
    """The open regions that need no upload of it."""
    owed: bool = False
    """Whether its download is still to be paid."""


class State(NamedTuple):
    marks: tuple[Mark, ...]
    open: tuple[int, ...]
    """By place: the open regions that its own open region depends on or is; 0 if it has none."""


class Stage(NamedTuple):
    """The shape of the graph around one node. A slot is a position among the marks, with the node's flows last."""

    reads: tuple[int, ...]
    outputs: tuple[bool, ...]
    """For each flow that it makes, whether that is an output."""
    kept: tuple[int, ...]
    """The slots that are read later."""
    fusible: tuple[bool, ...]
    """For each kept slot, whether a later node would like it from its own region."""
    ready: tuple[tuple[int, ...], ...]
    """The reads, among those kept, of each node that could come next."""


class Charges(NamedTuple):
    """What a move pays for besides compute."""

    launch: bool
    crossings: tuple[tuple[int, int], ...]
    """Slots, each with the device that it enters or leaves."""
    cuts: tuple[int, ...]
    """The slots that it reads from another region."""


def start(problem: Problem) -> State:
    return State((Mark(),) * len(_initial(problem)), (0,) * len(problem.places))


def stages(problem: Problem) -> Iterator[tuple[Stage, list[int]]]:
    """For each node, its stage and the flow in each slot."""
    last_reader = {flow: index for index, node in enumerate(problem.nodes) for flow in node.reads}
    last_fused = {flow: index for index, node in enumerate(problem.nodes) for flow in node.unfused}
    spans, unlocked = _ready_spans(problem), dict[int, list[Reads]]()
    for reads, (first, _) in spans.items():
        unlocked.setdefault(first, []).append(reads)
    live, ready = _initial(problem), unlocked.get(-1, [])
    for index, node in enumerate(problem.nodes):
        flows = live + problem.made[index]
        live = [flow for flow in flows if last_reader.get(flow, -1) > index]
        slots, later = ({flow: slot for slot, flow in enumerate(each)} for each in (flows, live))
        ready = [reads for reads in ready + unlocked.get(index, []) if spans[reads][1] > index]
        stage = Stage(
            reads=tuple(slots[flow] for flow in node.reads),
            outputs=tuple(problem.flows[flow].is_output for flow in problem.made[index]),
            kept=tuple(slots[flow] for flow in live),
            fusible=tuple(last_fused.get(flow, -1) > index for flow in live),
            ready=tuple(tuple(later[flow] for flow in reads) for reads in ready),
        )
        yield stage, flows


def total_width(problem: Problem) -> int:
    """The marks and ready nodes of all stages together, which is what a search of one state costs."""
    last_reader = {flow: index for index, node in enumerate(problem.nodes) for flow in node.reads}
    marks = sum(reader - (problem.flows[flow].producer or 0) for flow, reader in last_reader.items())
    return marks + sum(last - first for first, last in _ready_spans(problem).values())


def _ready_spans(problem: Problem) -> dict[Reads, tuple[int, int]]:
    """For the flows that some node reads: the node after which all are there, and the last that reads just them."""
    pairs = enumerate(zip(problem.nodes, problem.before))
    return {tuple(node.reads): (max(sources, default=-1), index) for index, (node, sources) in pairs}


def _initial(problem: Problem) -> list[int]:
    return sorted({flow for node in problem.nodes for flow in node.reads if problem.flows[flow].producer is None})


def advance(state: State, stage: Stage, place: int) -> tuple[State, Charges]:
    """Puts a stage's node on a place."""
    move, bit = _Move(state), 1 << place if place else 0
    launch = place != HOST and not (move.open[place] and move.can_join(place, stage.reads))
    if launch:
        move.close(place, range(len(move.marks)))
    follows = bit | move.open[place]
    for slot in stage.reads:
        follows |= move.marks[slot].follows
    cuts = tuple(slot for slot in stage.reads if move.marks[slot].home != place)
    for slot in cuts:
        move.fetch(slot, place)
    if place != HOST:
        move.grow(place, follows)
    for is_output in stage.outputs:
        move.marks.append(Mark(place, follows, bit, place != HOST))
        if is_output:
            move.download(len(move.marks) - 1)
    for device in range(1, len(move.open)):
        # A region that nothing can join any more is closed now, so that states which differ only in it are one.
        if move.open[device] and not any(move.can_join(device, (stage.kept[s] for s in r)) for r in stage.ready):
            move.close(device, stage.kept)
    marks = tuple(_plain(move.marks[slot], fusible) for slot, fusible in zip(stage.kept, stage.fusible))
    return State(marks, tuple(move.open)), Charges(launch, tuple(move.crossings), cuts)


def _plain(mark: Mark, fusible: bool) -> Mark:
    return Mark(HOST, mark.follows, mark.held) if mark.home == ELSEWHERE and not fusible else mark


class _Move:
    def __init__(self, state: State) -> None:
        self.marks, self.open = list(state.marks), list(state.open)
        self.crossings: list[tuple[int, int]] = []

    def can_join(self, device: int, reads: Iterable[int]) -> bool:
        return not any((mark := self.marks[slot]).home != device and mark.follows >> device & 1 for slot in reads)

    def close(self, device: int, live: Iterable[int]) -> None:
        if not self.open[device]:
            return
        others = ~(1 << device)
        self.open = [regions & others if place != device else 0 for place, regions in enumerate(self.open)]
        for slot in live:
            if self.marks[slot].home == device:
                self.download(slot)
            home, follows, held, owed = self.marks[slot]
            self.marks[slot] = Mark(ELSEWHERE if home == device else home, follows & others, held & others, owed)

    def grow(self, device: int, follows: int) -> None:
        """Whatever depends on a region also depends on all that the region comes to depend on."""
        if self.open[device] and follows != self.open[device]:
            self.open = [regions | follows if regions >> device & 1 else regions for regions in self.open]
            for slot, (home, old, held, owed) in enumerate(self.marks):
                if old >> device & 1:
                    self.marks[slot] = Mark(home, old | follows, held, owed)
        self.open[device] = follows

    def fetch(self, slot: int, place: int) -> None:
        self.download(slot)
        home, follows, held, _ = self.marks[slot]
        if place != HOST and not held >> place & 1:
            self.crossings.append((slot, place))
            self.marks[slot] = Mark(home, follows, held | 1 << place)

    def download(self, slot: int) -> None:
        home, follows, held, owed = self.marks[slot]
        if owed:
            self.crossings.append((slot, home))
            self.marks[slot] = Mark(home, follows, held)
