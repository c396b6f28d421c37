"""Groups the nodes of an acyclic graph without making a cycle of groups. Nodes come in topological order."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

N = TypeVar("N", bound=Hashable)


def cones(nodes: Sequence[N], users: Callable[[N], Iterable[N]], joins: Callable[[N, N], bool]) -> list[list[N]]:
    """Groups nodes into cones. A node enters a cone if all its users are in it, and it `joins` one of them.

    Only a cone's last node is read from outside, so cones cannot form a cycle.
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
    """Maps each label to the index of its latest region that this group depends on, counting the group itself."""


def largest_regions(
    nodes: Sequence[N], before: Callable[[N], Iterable[N]], label: Callable[[N], Hashable | None]
) -> list[list[N]]:
    """Merges nodes of equal label into regions, no two of which could merge without a cycle.

    A node joins its label's newest region unless it depends on that region through a node outside it. A label's regions
    thus form a chain, one index says how much of the chain a group depends on, and the time is linear. A node labelled
    `None` stays alone.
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
    """Returns the latest region of each label that `sources` depend on, including what those regions gained since."""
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
    """Contracts each group to one node, and returns the indices of the groups that each depends on."""
    position = {node: index for index, group in enumerate(groups) for node in group}
    return [
        {position[source] for node in group for source in before(node) if source in position} - {index}
        for index, group in enumerate(groups)
    ]


def topological(before: Sequence[set[int]], key: Callable[[int], Any] = int) -> list[int]:
    """Sorts indices topologically, breaking ties by `key`. An index in or after a cycle is left out."""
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
