"""The planner and its checker, on random programs that run in real bytes."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from kit.programs import Machine, RandomProgram

from intarsia.dialects import host, text
from intarsia.dialects.base import tensor
from intarsia.dialects.host_evaluator import HostEvaluator
from intarsia.lowering.host import ConvertNnToHost
from intarsia.passes.plan import plan_passes
from intarsia.passes.plan.check_plan import check_plan
from intarsia.passes.plan.packing import Rectangle, pack
from intarsia.passes.plan.spans import PlanError


def planned(seed, **options):
    """A planned program, the inputs of two runs, and the outputs that the unplanned one gives."""
    module, rng = RandomProgram(seed, **options).module, np.random.default_rng(seed)
    graph = module.body.block.last_op
    count = len(graph.inputs)
    runs = [[rng.integers(-9, 9, tensor(v).shape, np.int32) for v in graph.block.args[:count]] for _ in range(2)]
    states, expected = [np.zeros(tensor(v).shape, np.int32) for v in graph.block.args[count:]], []
    for inputs in runs:
        results = HostEvaluator(regions=host.regions(module)).run(graph.block, inputs + states)
        expected.append([result.tolist() for result in results[: len(graph.outputs)]])
        states = results[len(graph.outputs) :]
    for step in [ConvertNnToHost(), *plan_passes(alignment=(64, 8)[seed % 2], io_in_arena=seed % 3 == 0)]:
        step.run(module)
    return module.body.block.last_op, runs, expected


def is_right(program, runs, expected):
    machines = [Machine(program, devices_fail) for devices_fail in (False, True)]
    return all([[y.tolist() for y in machine.run(inputs)] for inputs in runs] == expected for machine in machines)


@pytest.mark.parametrize("seed", range(40))
def test_a_planned_program_gives_the_same_answers(seed):
    program, runs, expected = planned(seed)
    program.parent_op().verify()
    assert is_right(program, runs, expected)
    assert check_plan(program) <= program.arena


def test_tensors_stay_on_a_device_past_branches_and_loops():
    """The checker must also refuse each wrong claim that a tensor is resident."""
    staying, refused = Counter(), 0
    for seed in range(200, 220):
        program, runs, expected = planned(seed, drivers=("gpu", "gpu", "gpu", "cpu"))
        assert is_right(program, runs, expected) and check_plan(program) <= program.arena, seed
        transfers = [op for op in program.walk() if isinstance(op, host.Upload | host.Download)]
        staying.update(op.name for op in transfers if op.resident)
        for op in random.Random(seed).sample(transfers, min(len(transfers), 2)):
            op.resident = not op.resident
            try:
                check_plan(program)
            except PlanError:
                refused += 1
            else:
                assert is_right(program, runs, expected), seed
            op.resident = not op.resident
    assert staying["host.upload"] > 20 and staying["host.download"] > 5 and refused > 20


def test_a_plan_survives_being_printed():
    for seed in range(4):
        program, runs, expected = planned(seed)
        payloads = {}
        module = text.from_text(text.to_text(program.parent_op(), payloads), payloads=payloads)
        assert check_plan(module.body.block.last_op) == check_plan(program)
        assert is_right(module.body.block.last_op, runs, expected)


def test_the_checker_accepts_no_planted_overlap_that_changes_an_answer():
    refused = accepted = 0
    for seed in range(100, 130):
        program, runs, expected = planned(seed)
        rng = random.Random(seed)
        marked = [op for op in program.parent_op().walk() if (host.AT.get(op) or [[""]])[0][0] == "arena"]
        for op in rng.sample(marked, min(len(marked), 6)):
            right = host.AT.get(op)
            host.AT.set(op, (host.AT.get(rng.choice(marked))[0], *right[1:]))
            try:
                check_plan(program)
            except PlanError:
                refused += 1
            else:
                accepted += 1
                assert is_right(program, runs, expected), seed
            host.AT.set(op, right)
    assert refused > 50
    assert accepted > 5


@pytest.mark.parametrize("seed", range(10))
def test_packing_comes_within_two_percent_of_the_bound(seed):
    """The lifetimes are like a network's: most tensors are read by the next layer, and some a few layers on."""
    rng = random.Random(seed)
    boxes = [Rectangle(i, i + rng.choice([1, 1, 1, 2, 4]), 0, 64 * rng.randint(1, 100)) for i in range(60)]
    offsets, size = pack([[box] for box in boxes])
    uses = [sorted((at, at + b.high) for at, b in zip(offsets, boxes) if b.start <= i <= b.end) for i in range(64)]
    assert all(a[0] >= 0 and a[1] <= b[0] and b[1] <= size for spans in uses for a, b in pairwise(spans))
    assert size <= 1.02 * max(sum(high - low for low, high in spans) for spans in uses)


def test_of_equal_places_the_one_just_freed_is_taken():
    early, late, fresh = Rectangle(0, 1, 0, 64), Rectangle(0, 2, 0, 64), Rectangle(3, 4, 0, 64)
    offsets, size = pack([[early], [late], [fresh]])
    assert (offsets[2], size) == (offsets[1], 128)
