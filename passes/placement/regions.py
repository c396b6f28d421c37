"""Gathers the host's ops into regions, around the regions that the devices already have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from intarsia.passes.placement.graphs import cones, contracted, largest_regions, topological
from intarsia.passes.placement.prediction import Prediction
from intarsia.passes.placement.problem import HOST, Problem


def all_regions(
    problem: Problem, prediction: Prediction, backends: Sequence[str | None], groups: Sequence[int | None]
) -> list[list[int]]:
    """Returns the nodes of each region, in execution order. `backends` and fusion `groups` are indexed by node."""
    steps = prediction.steps
    sources = contracted(steps, problem.before.__getitem__)
    native = [backends[step[0]] if prediction.assignment[step[0]] == HOST else None for step in steps]
    users: list[list[int]] = [[] for _ in steps]
    for step, earlier in enumerate(sources):
        for source in earlier:
            users[source].append(step)

    def fuses(step: int, user: int) -> bool:
        group = groups[steps[step][0]]
        return group is not None and group == groups[steps[user][0]] and native[step] == native[user] is not None

    regions = []
    for stretch in _stretches(prediction, sources):
        kernels = cones(stretch, users.__getitem__, fuses)
        before = contracted(kernels, sources.__getitem__)
        labels = [native[kernel[0]] for kernel in kernels]
        merged = largest_regions(range(len(kernels)), before.__getitem__, labels.__getitem__)
        for index in topological(contracted(merged, before.__getitem__)):
            regions.append([node for kernel in merged[index] for step in kernels[kernel] for node in steps[step]])
    return regions


def _stretches(prediction: Prediction, sources: Sequence[set[int]]) -> Iterator[range]:
    """Yields the ranges of steps that one host region may span. With overlap, a range ends at each submit and wait."""
    start, running = 0, set[int]()
    for index, step in enumerate(prediction.steps if prediction.overlaps else ()):
        on_device = prediction.assignment[step[0]] != HOST
        if on_device or sources[index] & running or index - 1 in running:
            yield range(start, index)
            start = index
        running = (running - sources[index]) | ({index} if on_device else set())
    yield range(start, len(prediction.steps))
