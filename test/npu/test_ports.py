"""The planner puts tensors at their ports in an NPU's scratch. Random plans are followed here byte by byte."""

import random

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from intarsia.dialects import host, nn, npu
from intarsia.dialects.base import new_block, tensor
from intarsia.dialects.types import I8, Tensor
from intarsia.passes.plan import packing
from intarsia.passes.plan.assign_memory import AssignMemory
from intarsia.passes.plan.check_plan import check_plan

LINE = 32


def ports(rng, tensors):
    """Inputs do not overlap each other, nor do results. An input and a result may."""
    offsets, end = [], 0
    for of in tensors:
        offsets.append(end + LINE * rng.randint(0, 2))
        end = offsets[-1] + of.max_bytes + -of.max_bytes % LINE
    return offsets, end


def network_region(rng, symbol, given):
    made = [Tensor((rng.choice([5, 32, 70, 200]),), I8) for _ in range(rng.randint(1, 2))]

    def body():
        b = nn.Builder(new_block(given))
        b.insert(nn.Yield(tuple(b.constant(np.zeros(of.shape, I8)) for of in made)))
        return Region(b.block)

    (inputs, first_end), (results, second_end), b = ports(rng, given), ports(rng, made), nn.Builder(new_block(given))
    scratch = max(first_end, second_end) + LINE * rng.randint(0, 3)
    b.insert(nn.Yield(b.insert(npu.Network(b.block.args, body(), scratch, tosa=body(), ports=(*inputs, *results)))))
    return host.Region(symbol, Region(b.block), "npu"), tuple(made)


def random_module(rng):
    module = ModuleOp([])
    b = nn.Builder(new_block([Tensor((70,), I8), Tensor((32,), I8)]))
    values = list(b.block.args)
    for number in range(rng.randint(1, 6)):
        operands = rng.choices(values[-3:], k=rng.randint(1, 3))
        region, made = network_region(rng, f"npu_{number}", [*map(tensor, operands)])
        module.body.block.add_op(region)
        values += b.insert(host.CallDelegate(tuple(operands), region.symbol, made))
    b.insert(nn.Yield((values[-1], rng.choice(values[:-1]))))
    module.body.block.add_op(program := host.Program("main", Region(b.block), ("a", "b"), ("y", "z")))
    return module, program


@pytest.mark.parametrize("seed", range(3))
def test_nothing_that_is_needed_is_overwritten(seed, monkeypatch):
    monkeypatch.setattr(packing, "EFFORT", 30)  # These shapes rarely reach their bound, however long it searches.
    rng, copies, lodged = random.Random(seed), 0, 0
    for _ in range(40):
        module, program = random_module(rng)
        AssignMemory(LINE, io_in_arena=True).run(module)
        check_plan(program)
        arena = np.full(program.arena, None)

        def home(value, arena=arena):
            return arena[host.location_of(value).offset :][: tensor(value).max_bytes]

        for value in program.block.args:
            home(value)[:] = id(value)
        for call in list(program.block.ops)[:-1]:
            (network,) = npu.networks(host.regions(module)[call.callee])
            start, edges = host.SCRATCH_AT.get(network), (*call.inputs, *call.results)
            assert start % LINE == 0
            scratch = arena[start : start + network.scratch]
            places = [scratch[at:][: tensor(value).max_bytes] for value, at in zip(edges, network.ports)]
            for value, place in zip(call.inputs, places):
                place[:] = home(value)
            assert all((place == id(value)).all() for value, place in zip(call.inputs, places))
            scratch[:] = None
            for value, place in zip(call.results, places[len(call.inputs) :]):
                place[:] = home(value)[:] = id(value)
            at_ports = sum(host.location_of(v).offset == start + at for v, at in zip(edges, network.ports))
            lodged, copies = lodged + at_ports, copies + len(edges) - at_ports
        assert all((home(value) == id(value)).all() for value in nn.yielded(program.block))
    assert lodged > 100 and copies > 100
