"""Ways to gather the nodes of an acyclic graph so that it stays acyclic. Nodes come in topological order."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

N = TypeVar("N", bound=Hashable)


def cones(nodes: Sequence[N], users: Callable[[N], Iterable[N]], joins: Callable[[N, N], bool]) -> list[list[N]]:
    """Gathers each node that `joins` a user into that user's cone, if all its users are there.

    Only a cone's last node is read from outside, so cones make no cycle.
    """
    roots: dict[N, N] = {}
    members: dict[N, list[N]] = {}
    for node in reversed(nodes):
        readers = list(users(node))
        around = {roots.get(user) for user in readers}
        root = around.pop() if len(around) == 1 else None
        roots[node] = root if root is not None and any(joins(node, user) for user in readers) else node
        members.setdefault(roots[node], []).append(node)
    return [cone[::-1] for cone in reversed(members.values())]


@dataclass(eq=False)
class _Group(Generic[N]):
    members: list[N]
    latest: dict[Hashable, int]
    """For each label, the number of the last of its regions that this group is known to follow, or is."""


def largest_regions(
    nodes: Sequence[N], before: Callable[[N], Iterable[N]], label: Callable[[N], Hashable | None]
) -> list[list[N]]:
    """Gathers nodes of one label into regions, no two of which could merge without a cycle. `None` stays alone.

    A node joins its label's newest region unless it depends on that region through something else. So a label's
    regions form a chain, one number says how much of it a group follows, and the time is linear.
    """
    chains: dict[Hashable, list[_Group[N]]] = {}
    group_of: dict[N, _Group[N]] = {}
    for node in nodes:
        own = label(node)
        newest = chains[own][-1] if own in chains else None
        sources = [group for source in before(node) if (group := group_of.get(source)) and group is not newest]
        latest = _followed(sources, chains)
        if newest is not None and latest.get(own) != len(chains[own]) - 1:
            newest.members.append(node)
            _advance(newest.latest, latest)
            group_of[node] = newest
            continue
        group_of[node] = _Group([node], latest)
        if own is not None:
            latest[own] = len(chains.setdefault(own, []))
            chains[own].append(group_of[node])
    return [group.members for group in dict.fromkeys(group_of.values())]


def _followed(sources: list[_Group[N]], chains: dict[Hashable, list[_Group[N]]]) -> dict[Hashable, int]:
    """What follows `sources` also follows whatever their regions have come to depend on since."""
    latest: dict[Hashable, int] = {}
    while sources:
        advanced = {label: None for source in sources for label in _advance(latest, source.latest)}
        sources = [chains[label][latest[label]] for label in advanced]
    return latest


def _advance(latest: dict[Hashable, int], other: dict[Hashable, int]) -> list[Hashable]:
    ahead = {label: number for label, number in other.items() if number > latest.get(label, -1)}
    latest.update(ahead)
    return list(ahead)


def contracted(groups: Sequence[Sequence[N]], before: Callable[[N], Iterable[N]]) -> list[set[int]]:
    """For each group, the positions of the others that it depends on."""
    position = {node: index for index, group in enumerate(groups) for node in group}
    return [
        {position[source] for node in group for source in before(node) if source in position} - {index}
        for index, group in enumerate(groups)
    ]


def topological(before: Sequence[set[int]], key: Callable[[int], Any] = int) -> list[int]:
    """Positions in an order that respects `before`, and otherwise `key`. What is in or after a cycle is left out."""
    after: list[list[int]] = [[] for _ in before]
    for index, sources in enumerate(before):
        for source in sources:
            after[source].append(index)
    waiting = [len(sources) for sources in before]
    ready = sorted((key(index), index) for index, count in enumerate(waiting) if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for user in after[order[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (key(user), user))
    return order
