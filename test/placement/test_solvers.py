import itertools
import math
import random
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter

import pytest
from kit.problems import random_objective, random_problem

from intarsia.passes.placement import frontier, solvers
from intarsia.passes.placement.graphs import largest_regions
from intarsia.passes.placement.prediction import predict
from intarsia.passes.placement.problem import HOST, Cost, Flow, Objective, Place, PlacementNode, Problem
from intarsia.passes.placement.regions import all_regions


def exhaustive(problem, objective):
    """The least score of all assignments. It shares no code with the solver or the cost model.

    Each node tries its device's newest region, and a search of the regions' graph says whether that makes a cycle.
    """
    nodes, flows, places = problem.nodes, problem.flows, problem.places
    region_of, place_of, follows, newest = [], [], {}, {}

    def reaches(region, goal):
        return any(earlier == goal or reaches(earlier, goal) for earlier in follows[region])

    def fits(place):
        own = [node for node, at in zip(nodes, place_of) if at == place]
        weights = sum(node.weight_bytes for node in own) if places[place].holds_weights else 0
        return weights + max(node.working_bytes for node in own) <= places[place].capacity

    @cache
    def transfers(flow, home, place, region):
        """Each region pays for its edge. A device that can keep the flow copies it at most once, and else each time."""
        edge = {at: flows[flow].staying.get(at, flows[flow].crossing[at]) for at in (home, place)}
        bills = {("leaves", flow): edge[home], ("enters", flow, region): edge[place]}
        copying = (home, place) if home != place else (home,) * places[home].has_fallbacks
        return bills | {("copy", flow, at): flows[flow].crossing[at] - edge[at] for at in copying}

    def best(index, paid, latency, energy, least):
        score = objective.score(latency, energy)
        if index == len(nodes) or score >= least:  # no cost is negative
            return min(score, least)
        node = nodes[index]
        sources = {flow: flows[flow].producer for flow in node.reads}
        for place, compute in node.costs.items():
            needed, last = {region_of[source] for source in sources.values() if source is not None}, newest.get(place)
            joins = place != HOST and last is not None and not any(reaches(other, last) for other in needed)
            region = last if joins else index
            earlier = follows.get(region, set())
            follows[region], newest[place] = (earlier | needed) - {region}, region
            region_of.append(region)
            place_of.append(place)
            bills = {("compute", index): compute, ("launch", region): places[place].launch}
            for flow, source in sources.items():
                home = HOST if source is None else place_of[source]
                if (source is None or region_of[source] != region) and (home, place) != (HOST, HOST):
                    bills |= transfers(flow, home, place, region)
                    bills["cut", flow, index] = node.unfused.get(flow, {}).get(place, Cost())
            for flow in (flow for flow in problem.made[index] if flows[flow].is_output):
                bills |= transfers(flow, place, HOST, None)
            if fits(place):
                due = [bill for key, bill in bills.items() if key not in paid]
                sums = latency + sum(bill.latency_us for bill in due), energy + sum(bill.energy_uj for bill in due)
                least = best(index + 1, paid | bills.keys(), *sums, least)
            del region_of[-1], place_of[-1]
            follows[region], newest[place] = earlier, last
        return least

    return best(0, set(), 0.0, 0.0, (math.inf,))


def one_at_a_time(problem):
    return replace(problem, places=[replace(place, concurrent=False) for place in problem.places])


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_cost_equals_exhaustive_search(first):
    beats_priority = 0
    for seed in range(first, first + 250):
        problem = one_at_a_time(random_problem(seed, size=2 + seed % 9, admits=0.6))
        objective = random_objective(seed, problem)
        solution = solvers.optimal(problem, objective)
        score = objective.of(solution.prediction.cost)
        assert not solution.is_bounded, seed
        assert score == pytest.approx(exhaustive(problem, objective)), seed
        beats_priority += solution.prediction.assignment not in solvers.priority_orders(problem)
    assert beats_priority > 100  # the problems are not ones that the search could leave to the priority orders


def test_the_search_charges_any_assignment_what_the_cost_model_does():
    for seed in range(60):
        problem = random_problem(seed, size=60, reach=3 + seed % 6, admits=1, limited=0)
        rng = random.Random(seed)
        assignment = tuple(rng.choice([0, 1, 1, 2, 2, 3]) for _ in problem.nodes)
        state, latency = frontier.start(problem), 0
        for node, place, (stage, flows) in zip(problem.nodes, assignment, frontier.stages(problem)):
            state, charges = frontier.advance(state, stage, place)
            bills = [node.costs[place], *[problem.places[place].launch] * charges.launch]
            bills += [part.cost(problem.flows[flows[slot]], at) for slot, at, part in charges.crossings]
            bills += [node.unfused[flows[slot]][place] for slot in charges.cuts if flows[slot] in node.unfused]
            latency += sum(bill.latency_us for bill in bills)
        assert latency == pytest.approx(predict(problem, assignment).serial.latency_us), seed


@pytest.mark.parametrize(("has_fallbacks", "latency"), [(True, 5 * 10 + 2), (False, 4 * 10 + 3)])
def test_a_skip_connection_and_a_shared_input_cross_the_link_once(has_fallbacks, latency):
    """Flow 0 is the input, which both regions read. Flow 1 skips the node on the host."""
    nodes = [PlacementNode({place: Cost()}, reads) for place, reads in [(1, [0]), (HOST, [2]), (1, [0, 1, 3])]]
    flows = [Flow(producer, [Cost(), Cost(10)], producer == 2, {1: Cost(1)}) for producer in (None, 0, 0, 1, 2)]
    problem = Problem([Place(), Place(has_fallbacks=has_fallbacks)], nodes, flows)
    assert predict(problem, (1, HOST, 1)).cost.latency_us == latency


def is_acyclic(groups, before):
    owner = {node: index for index, group in enumerate(groups) for node in group}
    edges = {index: {owner[s] for node in group for s in before[node]} - {index} for index, group in enumerate(groups)}
    try:
        TopologicalSorter(edges).prepare()
    except CycleError:
        return False
    return True


def test_no_two_regions_could_merge():
    for seed in range(150):
        before, rng = random_problem(seed, size=25).before, random.Random(seed)
        labels = [rng.choice([None, "a", "a", "b", "b", "c"]) for _ in before]
        groups = largest_regions(range(len(before)), before.__getitem__, labels.__getitem__)
        assert sorted(itertools.chain(*groups)) == list(range(len(before)))
        assert is_acyclic(groups, before)
        for a, b in itertools.combinations(groups, 2):
            if labels[a[0]] == labels[b[0]] is not None:
                assert not is_acyclic([a + b, *(group for group in groups if group not in (a, b))], before), seed


@pytest.mark.parametrize("partitioner", solvers.SOLVERS)
def test_larger_plans_run_in_order_and_fit(partitioner, monkeypatch):
    monkeypatch.setattr(solvers, "EFFORT", 0)
    for seed in range(8):
        problem = random_problem(seed, size=100, reach=4 + seed)
        objective = random_objective(seed, problem)
        solution = solvers.SOLVERS[partitioner](problem, objective)
        assignment, rng = solution.prediction.assignment, random.Random(seed)
        backends = [f"device{place}" if place else rng.choice(["cpu", "cpu", "portable", None]) for place in assignment]
        regions = all_regions(problem, solution.prediction, backends, [rng.randrange(3) for _ in assignment])
        order = {node: index for index, region in enumerate(regions) for node in region}
        assert sorted(itertools.chain(*regions)) == list(range(100))
        assert all(order[source] <= order[node] for node in order for source in problem.before[node])
        assert all(len({backends[node] for node in region}) == 1 for region in regions)
        assert problem.memory_of(assignment) is not None
        assert solution.is_bounded == (partitioner == "cost")


def test_a_bounded_search_is_never_worse_than_a_priority_order(monkeypatch):
    monkeypatch.setattr(solvers, "EFFORT", 0)
    for seed in range(8):
        problem = random_problem(seed, size=60)
        objective = random_objective(seed, problem)
        score = objective.of(solvers.optimal(problem, objective).prediction.cost)
        assert score <= objective.of(solvers.priority(problem, objective).prediction.cost)
        for count in range(4):
            for order in itertools.permutations((1, 2, 3), count):
                nodes = [
                    replace(n, costs={at: n.costs[at] for at in (*order, HOST) if at in n.costs}) for n in problem.nodes
                ]
                assert score <= objective.of(solvers.priority(replace(problem, nodes=nodes), objective).prediction.cost)


@pytest.mark.parametrize(("concurrent", "latency", "host_regions"), [(True, 12, 3), (False, 22, 2)])
def test_a_branch_on_a_device_overlaps_one_on_the_host(concurrent, latency, host_regions):
    def on(place, time, *reads):
        return PlacementNode({place: Cost(time, time)}, reads)

    nodes = [on(HOST, 1, 0), on(HOST, 10, 1), on(1, 10, 1), on(HOST, 1, 2, 3)]
    flows = [Flow(producer, [Cost(), Cost()], producer == 3) for producer in (None, 0, 1, 2, 3)]
    problem = Problem([Place(), Place(concurrent=concurrent)], nodes, flows)
    prediction = predict(problem, (HOST, HOST, 1, HOST))
    assert prediction.cost == Cost(latency, 22)
    assert len(all_regions(problem, prediction, ["cpu", "cpu", "gpu", "cpu"], [None] * 4)) == host_regions + 1


def test_greedy_never_pays_for_a_first_step_that_only_later_ones_repay():
    nodes = [PlacementNode({1: Cost(1, 1), HOST: Cost(3, 3)}, [index]) for index in range(10)]
    flows = [Flow(index - 1 if index else None, [Cost(), Cost(2, 2)], index == 10) for index in range(11)]
    problem = Problem([Place(), Place(Cost(1, 1))], nodes, flows)
    assert solvers.greedy(problem, Objective()).prediction.cost.latency_us == 30
    assert solvers.optimal(problem, Objective()).prediction.cost.latency_us == 15


def overlapping_problem(seed, size):
    """The host is about as fast as the devices, and one device in four cannot work beside it."""
    problem, rng = random_problem(seed, size, devices=2, admits=0.8), random.Random(seed)
    nodes = [
        replace(node, costs={at: cost * (4 if at else 1.5) for at, cost in node.costs.items()})
        for node in problem.nodes
    ]
    places = [Place(), *(replace(place, concurrent=rng.random() < 0.75) for place in problem.places[1:])]
    return replace(problem, nodes=nodes, places=places)


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_cost_equals_exhaustive_search_with_overlap(first):
    beats_serial_optimum = 0
    for seed in range(first, first + 100):
        problem = overlapping_problem(seed, 2 + seed % 6)
        objective = Objective("throughput") if seed % 5 == 0 else random_objective(seed, problem)
        assignments = itertools.product(*(node.costs for node in problem.nodes))
        plans = [predict(problem, each) for each in assignments if problem.memory_of(each) is not None]
        solution = solvers.optimal(problem, objective)
        least = min(plan.score(objective) for plan in plans)
        assert not solution.is_bounded, seed
        assert solution.prediction.score(objective)[:2] == pytest.approx(least[:2]), seed
        serial_optimum = min(plans, key=lambda plan: objective.of(plan.serial))
        beats_serial_optimum += least < serial_optimum.score(objective)
    assert beats_serial_optimum > 20


def chain_of_forks(forks, length):
    """Each fork has two equal branches. The device is a little slower, so one step at a time it gets nothing."""
    nodes, either = [], {HOST: Cost(10, 10), 1: Cost(11, 11)}
    for _ in range(forks):
        fork, ends = len(nodes), []
        for _ in range(2):
            nodes += [PlacementNode(either, [len(nodes) + step if step else fork]) for step in range(length)]
            ends.append(len(nodes))
        nodes.append(PlacementNode({HOST: Cost(1, 1)}, ends))
    flows = [
        Flow(index - 1 if index else None, [Cost(), Cost(1, 1)], index == len(nodes)) for index in range(len(nodes) + 1)
    ]
    return Problem([Place(), Place(Cost(1, 1))], nodes, flows)


def test_a_large_graph_gets_a_branch_of_each_fork_moved():
    prediction = solvers.optimal(chain_of_forks(forks=12, length=5), Objective()).prediction
    assert prediction.cost.latency_us == 12 * (5 * 11 + 3 + 1)


def test_a_stream_does_not_return_to_a_device_for_a_slightly_better_balance():
    nodes = [PlacementNode(dict.fromkeys((HOST, 1), Cost(us, us)), [at]) for at, us in enumerate((26, 25, 24, 25))]
    flows = [Flow(index - 1 if index else None, [Cost(), Cost()], index == 4) for index in range(5)]
    prediction = solvers.optimal(Problem([Place(), Place()], nodes, flows), Objective("throughput")).prediction
    assert prediction.period_us == 51 and sum(place for place, _ in itertools.groupby(prediction.assignment)) == 1


def test_a_stream_gets_two_balanced_stages():
    nodes = [PlacementNode({HOST: Cost(10, 10), 1: Cost(30, 30)}, [index]) for index in range(80)]
    flows = [Flow(index - 1 if index else None, [Cost(), Cost()], index == 80) for index in range(81)]
    prediction = solvers.optimal(Problem([Place(), Place()], nodes, flows), Objective("throughput")).prediction
    assert prediction.period_us == 600
    assert len(list(itertools.groupby(prediction.assignment))) == 2
