"""Seeded random placement problems."""

import math
import random
from dataclasses import replace

from intarsia.passes.placement.problem import HOST, Cost, Flow, Objective, Place, PlacementNode, Problem


def random_problem(seed, size, devices=3, reach=10, admits=0.6, limited=0.3):
    """Nodes read up to three of the last `reach` flows, and a few read none. Costs are of one magnitude."""
    rng = random.Random(seed)

    def cost(most):
        latency = rng.uniform(0, most)
        return Cost(latency, latency * rng.uniform(0.2, 3))

    def room():
        return rng.randint(8, 30) if rng.random() < limited else math.inf

    places = [Place(), *(Place(cost(5), room(), rng.random() < 0.8) for _ in range(devices))]
    producers, nodes = [None] * rng.randint(1, 2), []
    for index in range(size):
        recent = range(max(len(producers) - reach, 0), len(producers))
        reads = rng.sample(recent, min(rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 3]), len(recent)))
        admitting = [place for place in range(len(places)) if place == HOST or rng.random() < admits]
        rng.shuffle(admitting)
        costs = {place: cost(14 if place == HOST else 5) for place in admitting}
        fused = [flow for flow in reads if producers[flow] is not None and rng.random() < 0.3]
        unfused = {flow: {place: cost(3) for place in costs} for flow in fused}
        nodes.append(PlacementNode(costs, reads, unfused, rng.randint(0, 8), rng.randint(1, 8), rng.random() < 0.1))
        producers += [index] * rng.choice([1, 1, 1, 2])
    read = {flow for node in nodes for flow in node.reads}
    flows = [
        Flow(producer, [Cost(), *(cost(3) for _ in range(devices))], flow not in read or rng.random() < 0.1)
        for flow, producer in enumerate(producers)
    ]
    keepers = [place for place in range(1, len(places)) if rng.random() < 0.7]
    flows = [
        replace(flow, staying={at: flow.crossing[at] * rng.choice([0, 0.3]) for at in keepers if rng.random() < 0.9})
        for flow in flows
    ]
    return Problem([replace(place, has_fallbacks=rng.random() < 0.5) for place in places], nodes, flows)


def random_objective(seed, problem):
    rng = random.Random(seed)
    limit = rng.uniform(3, 7) * len(problem.nodes)
    return [Objective("latency"), Objective("energy"), Objective("energy-delay"), Objective("energy", limit)][seed % 4]
