"""Evaluates the cost model one node at a time, so that dynamic programming can search it.

Once the first nodes are placed, the cost of the rest depends only on a `State`: which device regions are open (can
still take nodes), and how each live flow relates to them. Regions grow by the same rule as in `graphs.largest_regions`.
A device has at most one open region, so a set of open regions is a bit mask by place.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import product
from typing import NamedTuple, TypeAlias

from intarsia.passes.placement.problem import HOST, Cost, Flow, Problem

ELSEWHERE = -1

Reads: TypeAlias = tuple[int, ...]


class Mark(NamedTuple):
    """Records where a live flow is, and which open regions it depends on."""

    home: int = HOST
    """`HOST`, the device whose open region produced the flow, or `ELSEWHERE` if that region has closed."""
    follows: int = 0
    """The mask of open regions that the flow depends on."""
    held: int = 0
    """The mask of open regions that already have the flow, and so need no upload."""
    owed: int = HOST
    """The device from which the flow's download has yet to be charged, or `HOST` if there is none."""
    left: int = 0
    """The mask of devices on which a closed region left the flow, and which may yet read it."""


class State(NamedTuple):
    marks: tuple[Mark, ...]
    open: tuple[int, ...]
    """Each place's mask of its open region and the open regions which that depends on, or 0 if it has none open."""


class FrontierStage(NamedTuple):
    """Describes the graph around one node.

    A slot is an index into the state's marks, to which the flows that the node produces are appended.
    """

    reads: tuple[int, ...]
    outputs: tuple[bool, ...]
    """Whether each flow that the node produces is an output of the block."""
    kept: tuple[int, ...]
    """The slots that stay live after the node."""
    fusible: tuple[bool, ...]
    """Whether a later node could fuse with the producer of each kept slot."""
    ready: tuple[tuple[int, ...], ...]
    """The kept slots that each ready node reads. A later node is ready once all its operands are computed. A region
    closes when no ready node can join it."""
    keepers: tuple[int, ...]
    """Each slot's mask of the devices that can keep its flow, and that admit this or a later reader of it."""
    without_fallbacks: int
    """The mask of devices whose results are downloaded only for a reader elsewhere."""


class Transfer(Enum):
    """The part of a flow's crossing that is charged."""

    WHOLE = auto()
    STAYING = auto()
    REST = auto()
    """This is for a flow that left its region as if to stay, and is now read elsewhere."""

    def cost(self, flow: Flow, device: int) -> Cost:
        if self is Transfer.REST:
            return flow.crossing[device] - flow.staying[device]
        return flow.at_edge(device, self is Transfer.STAYING)


class Charges(NamedTuple):
    """Lists what placing one node costs besides its compute."""

    launch: bool
    crossings: tuple[tuple[int, int, Transfer], ...]
    """The transfers, each with a slot and the device that its flow enters or leaves."""
    cuts: tuple[int, ...]
    """The slots that the node reads from another region, which rules out fusion."""


def start(problem: Problem) -> State:
    return State((Mark(),) * len(_initial(problem)), (0,) * len(problem.places))


def stages(problem: Problem) -> Iterator[tuple[FrontierStage, list[int]]]:
    """Yields each node's stage, with the flow in each of its slots."""
    last_reader = {flow: index for index, node in enumerate(problem.nodes) for flow in node.reads}
    last_fused = {flow: index for index, node in enumerate(problem.nodes) for flow in node.unfused}
    last_admitted = {key: index for index, node in enumerate(problem.nodes) for key in product(node.reads, node.costs)}
    without_fallbacks = sum(1 << at for at, place in enumerate(problem.places) if not place.has_fallbacks)
    spans, unlocked = _ready_spans(problem), dict[int, list[Reads]]()
    for reads, (first, _) in spans.items():
        unlocked.setdefault(first, []).append(reads)
    live, ready = _initial(problem), unlocked.get(-1, [])
    for index, node in enumerate(problem.nodes):
        flows = live + problem.made[index]
        live = [flow for flow in flows if last_reader.get(flow, -1) > index]
        slots, later = ({flow: slot for slot, flow in enumerate(each)} for each in (flows, live))
        ready = [reads for reads in ready + unlocked.get(index, []) if spans[reads][1] > index]
        stage = FrontierStage(
            reads=tuple(slots[flow] for flow in node.reads),
            outputs=tuple(problem.flows[flow].is_output for flow in problem.made[index]),
            kept=tuple(slots[flow] for flow in live),
            fusible=tuple(last_fused.get(flow, -1) > index for flow in live),
            ready=tuple(tuple(later[flow] for flow in reads) for reads in ready),
            keepers=tuple(
                sum(1 << at for at in problem.flows[flow].staying if last_admitted.get((flow, at), -1) >= index)
                for flow in flows
            ),
            without_fallbacks=without_fallbacks,
        )
        yield stage, flows


def total_width(problem: Problem) -> int:
    """Counts the marks and ready nodes of all stages, which measures the effort of following one state to the end."""
    last_reader = {flow: index for index, node in enumerate(problem.nodes) for flow in node.reads}
    marks = sum(reader - (problem.flows[flow].producer or 0) for flow, reader in last_reader.items())
    return marks + sum(last - first for first, last in _ready_spans(problem).values())


def _ready_spans(problem: Problem) -> dict[Reads, tuple[int, int]]:
    """Maps each node's operands to the interval in which a node that reads exactly those is ready.

    The interval begins at the producer of the last operand, and ends at the last such reader.
    """
    pairs = enumerate(zip(problem.nodes, problem.before))
    return {tuple(node.reads): (max(sources, default=-1), index) for index, (node, sources) in pairs}


def _initial(problem: Problem) -> list[int]:
    return sorted({flow for node in problem.nodes for flow in node.reads if problem.flows[flow].producer is None})


def advance(state: State, stage: FrontierStage, place: int) -> tuple[State, Charges]:
    """Places a stage's node on `place`. Returns the next state, and what the move is charged."""
    move, bit = _Move(state, stage), 1 << place if place else 0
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
        move.marks.append(Mark(place, follows, bit, place))
        if is_output:
            move.download(len(move.marks) - 1)
    for device in range(1, len(move.open)):
        # Closing a region as soon as no node can join it merges states that would differ only in that region.
        if move.open[device] and not any(move.can_join(device, (stage.kept[s] for s in r)) for r in stage.ready):
            move.close(device, stage.kept)
    marks = tuple(_plain(move.marks[s], fusible, stage.keepers[s]) for s, fusible in zip(stage.kept, stage.fusible))
    return State(marks, tuple(move.open)), Charges(launch, tuple(move.crossings), cuts)


def _plain(mark: Mark, fusible: bool, keepers: int) -> Mark:
    """Forgets what no later node depends on, so that more states are equal."""
    home, follows, held, owed, left = mark
    is_as_on_host = home == ELSEWHERE and not fusible and owed == HOST
    return Mark(HOST if is_as_on_host else home, follows, held, owed, left & keepers & ~held)


class _Move:
    def __init__(self, state: State, stage: FrontierStage) -> None:
        self.marks, self.open, self.stage = list(state.marks), list(state.open), stage
        self.crossings: list[tuple[int, int, Transfer]] = []

    def can_join(self, device: int, reads: Iterable[int]) -> bool:
        return not any((mark := self.marks[slot]).home != device and mark.follows >> device & 1 for slot in reads)

    def close(self, device: int, live: Iterable[int]) -> None:
        if not self.open[device]:
            return
        others = ~(1 << device)
        self.open = [regions & others if place != device else 0 for place, regions in enumerate(self.open)]
        for slot in live:
            keeper = self.stage.keepers[slot] & ~others
            if self.marks[slot].home == self.marks[slot].owed == device:
                if keeper & self.stage.without_fallbacks:
                    self.crossings.append((slot, device, Transfer.STAYING))
                else:
                    self.download(slot)
            home, follows, held, owed, left = self.marks[slot]
            home = ELSEWHERE if home == device else home
            self.marks[slot] = Mark(home, follows & others, held & others, owed, left | held & keeper)

    def grow(self, device: int, follows: int) -> None:
        """Adds `follows` to the dependencies of a device's open region, and of everything that depends on that
        region."""
        if self.open[device] and follows != self.open[device]:
            self.open = [regions | follows if regions >> device & 1 else regions for regions in self.open]
            for slot, (home, old, held, owed, left) in enumerate(self.marks):
                if old >> device & 1:
                    self.marks[slot] = Mark(home, old | follows, held, owed, left)
        self.open[device] = follows

    def fetch(self, slot: int, place: int) -> None:
        if self.marks[slot].owed != place:
            self.download(slot)
        home, follows, held, owed, left = self.marks[slot]
        if place != HOST and not held >> place & 1:
            self.crossings.append((slot, place, Transfer.STAYING if left >> place & 1 else Transfer.WHOLE))
            self.marks[slot] = Mark(home, follows, held | 1 << place, owed, left)

    def download(self, slot: int) -> None:
        home, follows, held, owed, left = self.marks[slot]
        if owed != HOST:
            self.crossings.append((slot, owed, Transfer.WHOLE if home == owed else Transfer.REST))
            self.marks[slot] = Mark(home, follows, held, HOST, left)
