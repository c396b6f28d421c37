"""A step writes only what it touches, and leaves the state as it was unless it succeeds."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kit.devices import Toy, ToyDevice, ToyDriver, board, device
from kit.graphs import module_of

import intarsia
from intarsia.dialects import host, nn
from intarsia.dialects.types import F32, I64, Tensor
from intarsia.importers.common.states import add_state, set_state
from intarsia.support.errors import RunError

torch = pytest.importorskip("torch", reason="needs torch: `make .venv/test-torch.done`")

ROWS = 512


class Writes(torch.nn.Module):
    """Changes a little of each buffer, in each of the ways that exported models do."""

    def __init__(self):
        super().__init__()
        for name in "abcdef":
            self.register_buffer(name, torch.zeros(2, 3, ROWS, 8))
        self.register_buffer("ones", torch.ones(3, ROWS, 8))

    def forward(self, at, x):
        self.a.index_copy_(2, at, x)
        self.b[:, :, at] = x
        self.c[1, :, at] = x[0]
        self.d[:, :, 5:7] = self.d[:, :, 5:7] + x
        self.e.index_add_(2, at, x)
        self.f[1, 2, 7] = x[0, 0, 0]
        self.ones.index_copy_(1, at, x[1])
        return tuple(buffer[..., :9, :] + 0 for buffer in self.buffers())


class StaticCache(torch.nn.Module):
    """Attends as transformers does with its static cache: to all rows, with repeated heads and a mask."""

    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, 1, 2, ROWS, 16, dtype=dtype))

    def forward(self, at, x):
        keys, values = self.cache[0], self.cache[1]
        keys.index_copy_(2, at, x[:, :2].to(keys.dtype))
        values[:, :, at] = x[:, 2:].to(keys.dtype)
        repeated = (
            cache.float()[:, :, None].expand(1, 2, 2, ROWS, 16).reshape(1, 4, ROWS, 16) for cache in (keys, values)
        )
        return (torch.nn.functional.scaled_dot_product_attention(x, *repeated, torch.arange(ROWS) <= at[:, None]),)


@pytest.mark.parametrize(
    ("module", "shape"),
    [(Writes(), (2, 3, 2, 8)), (StaticCache(torch.float16), (1, 4, 2, 16))],
    ids=["writes", "cache"],
)
def test_a_step_costs_what_it_touches(module, shape):
    torch.manual_seed(0)
    planned = intarsia.compile(torch.export.export(module, (torch.arange(2), torch.zeros(shape))), emit="plan")
    (program,) = (op for op in planned.module.ops if isinstance(op, host.Program))
    smallest = min(buffer.nbytes for buffer in module.buffers())
    assert program.arena < smallest / 2 and 0 < host.PRESERVED_BYTES.get(program) < smallest / 4
    session = intarsia.load(bytes(intarsia.compile(planned)))
    for at in ([0, 1], [2, 3], [1, 4], [4, 5]):
        inputs = {"at": torch.tensor(at), "x": torch.randn(shape)}
        with pytest.raises(RunError, match="out of range"):
            session.run({"at": [0, ROWS], "x": inputs["x"] + 1})
        for found, expected in zip(session.run(inputs).values(), module(**inputs), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)


def ledger(**options):
    """Adds `x` to a row of one state and to all of another. Then a device squares that row, and a row is read."""
    module = module_of(
        lambda b, at, x, read: b.add(x, 0), at=Tensor((1,), I64), x=Tensor((1, 4), F32), read=Tensor((1,), I64)
    )
    graph = module.body.block.first_op
    b, (at, x, read) = nn.Builder(graph.block, graph.block.last_op), graph.block.args
    rows = b.emit(nn.Scatter(add_state(graph, "rows", Tensor((ROWS, 4), F32)), at, x, "add"))
    total = b.add(add_state(graph, "total", Tensor((1, 4), F32)), b.gather(rows, at))
    later = b.add(read, b.cast(b.reshape(b.reduce(b.mul(total, 0), "sum", [1]), (1,)), I64))
    graph.block.last_op.operands[0] = b.concat([b.gather(rows, later), total], 0)
    set_state(graph, "rows", rows), set_state(graph, "total", total)
    system = board(toy=device())
    return bytes(intarsia.compile(module, backends=[Toy(), "portable"], system=system, place={"mul": "toy"}, **options))


def step(session, read=3):
    return session.run({"at": [3], "x": np.ones((1, 4), F32), "read": [read]})["y0"][:, 0].tolist()


class Hooked(ToyDriver):
    def __init__(self, hook):
        self.hook = hook

    def probe(self, options):
        device, hook = ToyDevice(), self.hook
        device.run = lambda *call: (hook(), ToyDevice.run(device, *call))[1]
        return device


def test_a_failed_run_is_undone():
    session = intarsia.load(ledger(), drivers=[ToyDriver()])
    assert step(session) == [1, 1]
    with pytest.raises(RunError, match="out of range"):
        step(session, read=ROWS)
    assert step(session) == [2, 3]


@pytest.mark.parametrize("fallback", [True, False])
def test_a_step_counts_once_when_its_device_fails(fallback):
    faults = [OSError("unplugged")]

    def fail_once():
        if faults:
            raise faults.pop()

    session = intarsia.load(ledger(), fallback=fallback, retry_after=1e-6, drivers=[Hooked(fail_once)])
    if not fallback:
        with pytest.raises(RunError, match="unplugged"):
            step(session)
    assert [step(session), step(session)] == [[1, 1], [2, 3]] and not faults


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_a_run_has_the_state_from_before_it():
    parent, entered, leave = os.getpid(), threading.Event(), threading.Event()

    def stall():
        if os.getpid() == parent:
            entered.set(), leave.wait(60)

    def child():
        assert step(session) == [1, 1]

    session = intarsia.load(ledger(), fallback=False, drivers=[Hooked(stall)])
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(step, session)
        assert entered.wait(60)
        (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
        process.join(60)
        leave.set()
        assert process.exitcode == 0 and pending.result() == [1, 1]


def counter(step):
    module = module_of(lambda b, x: x, x=Tensor((2,), F32))
    graph = module.body.block.first_op
    b, total = nn.Builder(graph.block, graph.block.last_op), add_state(graph, "total", Tensor((2,), F32))
    graph.block.last_op.operands[0] = b.add(total, graph.block.args[0])
    set_state(graph, "total", b.add(total, step))
    return module


def test_verify_sees_what_a_run_leaves_in_the_state(tmp_path):
    intarsia.compile(counter(2), backends=["portable"]).save(path := tmp_path / "m.inta")
    assert "over a sequence of 3 runs" in str(intarsia.verify(counter(2), artifact=path))
    verdict = intarsia.verify(counter(1), artifact=path)
    assert not verdict and "In run 2 of a sequence" in str(verdict)
