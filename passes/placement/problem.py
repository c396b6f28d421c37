"""States placement as a numerical problem that holds no IR."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

HOST = 0
"""A place is a processor's number. The host is 0, and devices count from 1."""

Assignment: TypeAlias = tuple[int, ...]
"""The place of each node."""
Memory: TypeAlias = tuple[int, ...]
"""Two numbers for each `tight` device: the bytes of its weights, and the working bytes of its largest node."""
Goal: TypeAlias = Literal["latency", "energy", "energy-delay", "throughput"]


@dataclass(frozen=True, slots=True)
class Cost:
    latency_us: float = 0.0
    energy_uj: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.latency_us + other.latency_us, self.energy_uj + other.energy_uj)

    def __sub__(self, other: Cost) -> Cost:
        return Cost(self.latency_us - other.latency_us, self.energy_uj - other.energy_uj)

    def __mul__(self, times: float) -> Cost:
        return Cost(self.latency_us * times, self.energy_uj * times)


def total(costs: Iterable[Cost]) -> Cost:
    latency = energy = 0.0
    for cost in costs:
        latency += cost.latency_us
        energy += cost.energy_uj
    return Cost(latency, energy)


@dataclass(frozen=True)
class Objective:
    goal: Goal = "latency"
    latency_limit_us: float = math.inf

    def score(self, latency_us: float, energy_uj: float) -> tuple[float, float, float]:
        """Returns a sort key in which lower is better.

        The key never falls when latency or energy grows, and exceeding the latency limit outweighs all else.
        """
        late = max(latency_us - self.latency_limit_us, 0.0)
        if self.goal == "latency":
            return late, latency_us, energy_uj
        return late, energy_uj * (latency_us if self.goal == "energy-delay" else 1), latency_us

    def of(self, cost: Cost, period_us: float = 0.0) -> tuple[float, float, float]:
        if self.goal == "throughput":
            return max(cost.latency_us - self.latency_limit_us, 0.0), period_us, cost.latency_us
        return self.score(cost.latency_us, cost.energy_uj)

    @property
    def is_additive(self) -> bool:
        """Whether the score is a sum over the nodes, so that the better partial plan stays better whatever follows."""
        return self.goal == "latency" or (self.goal == "energy" and self.latency_limit_us == math.inf)


@dataclass(frozen=True)
class Place:
    launch: Cost = Cost()
    capacity: float = math.inf
    holds_weights: bool = True
    concurrent: bool = True
    has_fallbacks: bool = True
    """Whether the host needs every tensor that leaves a region here, in case a later region fails."""


@dataclass(frozen=True)
class Flow:
    """A tensor between nodes. It crosses a device's link when it leaves or enters a region, unless it stays there."""

    producer: int | None
    """The node that computes it, or None if it is on the host from the start."""
    crossing: Sequence[Cost]
    """The cost of one upload or download, for each place."""
    is_output: bool = False
    staying: Mapping[int, Cost] = field(default_factory=dict)
    """For each device that can keep the flow between regions, the part of `crossing` that is paid even without a copy.
    It replaces each upload after the device first has the flow, and a download that nothing needs."""

    def at_edge(self, place: int, may_stay: bool) -> Cost:
        return self.staying[place] if may_stay and place in self.staying else self.crossing[place]


@dataclass(frozen=True)
class PlacementNode:
    costs: Mapping[int, Cost]
    """The node's cost on each place that admits it, in the user's order of preference."""
    reads: Sequence[int] = ()
    """The flows that the node reads, without repeats."""
    unfused: Mapping[int, Mapping[int, Cost]] = field(default_factory=dict)
    """The penalty for reading a flow from another region, indexed by flow and then by this node's place. It prices a
    lost fusion, or the upload of a whole cache that the device could otherwise have kept."""
    weight_bytes: int = 0
    working_bytes: int = 0
    host_is_last_resort: bool = False
    suggested: int | None = None
    """The place where the search for overlap first tries it."""


@dataclass(frozen=True)
class Problem:
    places: Sequence[Place]
    nodes: Sequence[PlacementNode]
    """The nodes, in topological order."""
    flows: Sequence[Flow]

    @cached_property
    def before(self) -> list[list[int]]:
        producers = ([self.flows[flow].producer for flow in node.reads] for node in self.nodes)
        return [[producer for producer in sources if producer is not None] for sources in producers]

    @cached_property
    def after(self) -> list[list[int]]:
        readers: list[list[int]] = [[] for _ in self.nodes]
        for node, sources in enumerate(self.before):
            for source in sources:
                readers[source].append(node)
        return readers

    @cached_property
    def made(self) -> list[list[int]]:
        """The flows that each node produces."""
        made: list[list[int]] = [[] for _ in self.nodes]
        for index, flow in enumerate(self.flows):
            if flow.producer is not None:
                made[flow.producer].append(index)
        return made

    @cached_property
    def tight(self) -> list[int]:
        """The devices whose memory could not hold every node that they admit."""

        def overflows(place: int) -> bool:
            nodes = [node for node in self.nodes if place in node.costs]
            weights = sum(node.weight_bytes for node in nodes) * self.places[place].holds_weights
            return weights + max((node.working_bytes for node in nodes), default=0) > self.places[place].capacity

        return [place for place in range(1, len(self.places)) if overflows(place)]

    @property
    def empty(self) -> Memory:
        return (0, 0) * len(self.tight)

    def filled(self, memory: Memory, node: PlacementNode, place: int) -> Memory | None:
        """Returns the memory in use after adding a node to a place, or None if the node does not fit."""
        if place not in self.tight:
            return memory
        at, room = 2 * self.tight.index(place), self.places[place]
        weights, working = memory[at] + node.weight_bytes * room.holds_weights, max(memory[at + 1], node.working_bytes)
        return (*memory[:at], weights, working, *memory[at + 2 :]) if weights + working <= room.capacity else None

    def memory_of(self, assignment: Assignment) -> Memory | None:
        """Returns the memory that an assignment uses, or None if some device overflows."""
        memory: Memory | None = self.empty
        for node, place in zip(self.nodes, assignment):
            memory = None if memory is None else self.filled(memory, node, place)
        return memory
