"""Running native plans: shapes, steps, state, threads and the caller's arrays."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from kit.artifacts import (
    INT32,
    LONGEST,
    MESSAGE,
    SIZE,
    MockDriver,
    X,
    Y,
    call,
    offloaded,
    plan,
    scaled,
    serialized,
    slot,
    values,
)

from intarsia.codegen import artifact as a
from intarsia.runtime.session import load
from intarsia.support.errors import OptionError, RunError
from intarsia.support.format import BufferPlace, SizeOperator


@pytest.fixture(scope="module")
def twice():
    return serialized(plan([call("scale", [X], [slot(0)]), call("scale", [slot(0)], [Y])]))


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_every_length_on_any_number_of_threads(twice, threads):
    session = load(twice, threads)
    for length in range(LONGEST + 1):
        x = values(length, seed=length)
        np.testing.assert_array_equal(session.run({"x": x})["y"], scaled(x, 2), strict=True)


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        lambda x: np.repeat(x, 2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">i4"),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), INT32, offset=1),
        lambda x: x.tolist(),
        memoryview,
        Exported,
    ],
)
def test_inputs_in_other_forms(twice, form):
    np.testing.assert_array_equal(load(twice).run({"x": form(values())})["y"], scaled(values(), 2))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "Input 'x' is missing"),
        ({"z": values()}, "no input 'z'. Its inputs are 'x'"),
        ({"x": values(), "z": values()}, "no input 'z'"),
        ([values()], "Give a dict with the keys 'x'"),
        ({"x": values().astype("f4")}, "is float32, but the artifact takes int32"),
        ({"x": [0.5]}, "is float64, but the artifact takes int32"),
        ({"x": [2**40]}, "is not an array"),
        ({"x": None}, "is object"),
        ({"x": values(257)}, r"has shape \[257\], but the artifact takes \[n=0..256\]"),
        ({"x": values().reshape(2, 4)}, r"has shape \[2, 4\]"),
        ({"x": np.zeros((1,) * 17, INT32)}, "17 dimensions"),
    ],
)
def test_wrong_inputs_are_refused_with_what_was_expected(twice, inputs, message):
    with pytest.raises(RunError, match=message):
        load(twice).run(inputs)


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"threads": 1.5}, {"depth": 999}, {"deadline": -1}, {"deadline": np.nan}, {"objective": "x"}],
)
def test_wrong_options(twice, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        load(twice, **options)


def test_inputs_must_agree_on_a_symbol():
    doubled = a.Tensor("pairs", INT32, [a.Formula(SizeOperator.MULTIPLY, "n", 2)])
    inputs = [doubled, a.Tensor("x", INT32, ["n"]), a.Tensor("z", INT32, ["n"])]
    x, z = (a.Buffer(BufferPlace.INPUT, SIZE, index=i) for i in (1, 2))
    session = load(serialized(plan([call("add", [x, z], [Y])], inputs=inputs)))
    assert session.run({"pairs": [0] * 4, "x": [1, 2], "z": [3, 4]})["y"].tolist() == [4, 6]
    with pytest.raises(RunError, match=r"'z' has shape \[3\], but the artifact takes \[n=2\]"):
        session.run({"pairs": [0] * 4, "x": [1, 2], "z": [3, 4, 5]})
    with pytest.raises(RunError, match=r"'pairs' has shape \[6\], but the artifact takes \[4\]"):
        session.run({"pairs": [0] * 6, "x": [1, 2], "z": [3, 4]})


def test_formulas_agree_with_python():
    rng = np.random.default_rng(0)
    meanings = {
        SizeOperator.ADD: lambda p, q: p + q,
        SizeOperator.MULTIPLY: lambda p, q: p * q,
        SizeOperator.FLOOR_DIVIDE: lambda p, q: p // max(q, 1),
        SizeOperator.MIN: min,
        SizeOperator.MAX: max,
    }

    def formula(depth):
        if not depth:
            return "n" if rng.random() < 0.5 else int(rng.integers(-4, 9))
        return a.Formula(list(meanings)[rng.integers(5)], formula(depth - 1), formula(rng.integers(depth)))

    def value(size, n):
        if isinstance(size, a.Formula):
            return meanings[size.operator](value(size.left, n), value(size.right, n))
        return n if size == "n" else size

    outputs = [a.Tensor(f"y{i}", INT32, [formula(3), 0]) for i in range(200)]
    session = load(serialized(plan([], length=(0, 9), outputs=outputs)))
    for n in range(10):
        results = session.run({"x": values(n)})
        for tensor, info in zip(outputs, session.outputs):
            assert len(results[tensor.name]) == max(value(tensor.shape[0], n), 0)
            assert info.min_shape[0] <= len(results[tensor.name]) <= info.shape[0]


def test_an_output_sized_by_the_data():
    session = load(serialized(plan([call("keep_positive", [X], [Y])], outputs=[a.Tensor("y", INT32, ["kept"])])))
    for x in (values(50), values(LONGEST), -abs(values())):
        np.testing.assert_array_equal(session.run({"x": x})["y"], x[x > 0], strict=True)
    room = np.zeros(LONGEST, INT32)
    result = session.run({"x": [5, -1, 7]}, out={"y": room})["y"]
    assert result.tolist() == [5, 7] and np.shares_memory(result, room)
    with pytest.raises(RunError, match="at least 1024"):
        session.run({"x": [5]}, out={"y": room[:5]})


def test_a_loop():
    top, end = a.Label(), a.Label()
    steps = [a.Copy(X, Y), top, call("is_small", [Y], [slot(0)]), a.JumpUnless(slot(0), end)]
    session = load(serialized(plan([*steps, call("scale", [Y], [Y]), a.Jump(top), end])))
    assert session.run({"x": [1, 2]})["y"].tolist() == [121, 202]
    assert session.run({"x": [100]})["y"].tolist() == [100]


def test_an_endless_loop_can_be_interrupted():
    top = a.Label()
    session = load(serialized(plan([top, call("scale", [X], [Y]), a.Jump(top)])))
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            session.run({"x": [1]})
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert not session.last_run.complete


def test_a_fail_step():
    with pytest.raises(RunError, match=r"^Branch 'é' is invalid: 100%s\.$"):
        load(serialized(plan([a.Fail("Branch 'é' is invalid: 100%s.")]))).run({"x": [1]})


def test_state_advances_only_on_success():
    state = a.Buffer(BufferPlace.STATE, SIZE)
    steps = [call("add", [X, state], [state]), call("refuse_negative", [X], []), a.Copy(state, Y)]
    session = load(serialized(plan(steps, length=(1, 1)), states=[a.Tensor("sum", INT32, [1])]))
    assert [session.run({"x": [n]})["y"][0] for n in (1, 2, 3)] == [1, 3, 6]
    with pytest.raises(RunError, match=MESSAGE):
        session.run({"x": [-5]})
    assert session.clone().run({"x": [4]})["y"] == 4
    futures = [session.submit({"x": [n]}) for n in range(20)]
    assert session.run({"x": [0]})["y"] == 196
    assert [future.result()["y"][0] for future in futures] == list(6 + np.arange(20).cumsum())
    session.reset()
    assert session.run({"x": [4]})["y"] == 4


def test_binding_shared_memory(twice):
    memory = SharedMemory(create=True, size=64)
    x, y = np.ndarray((2, 8), INT32, memory.buf)
    binding = load(twice).bind({"x": Exported(x)}, {"y": memory.buf[32:64].cast("i")})
    for seed in range(3):
        x[:] = values(seed=seed)
        binding.run()
        np.testing.assert_array_equal(y, scaled(x, 2))
    del binding, x, y
    memory.close()
    memory.unlink()


def test_buffers_that_cannot_be_bound(twice):
    session, x = load(twice), values()
    for inputs, outputs, message in [
        (x, x, "'y' overlaps 'x'"),
        (x[::2], values(), "'x' cannot be used in place"),
        ([1], values(), "'x' cannot be used in place"),
        (x, values(16)[::2], "'y' cannot be used in place"),
        (x, np.frombuffer(bytes(32), INT32), "read-only"),
        (x, np.zeros(8), "float64"),
    ]:
        with pytest.raises(RunError, match=message):
            session.bind({"x": inputs}, {"y": outputs})


def test_threads_may_share_a_session_or_clone_it(twice):
    shared = load(twice, threads=2)

    def work(seed):
        session, x = shared.clone() if seed % 2 else shared, values(LONGEST, seed)
        return all((session.run({"x": x})["y"] == scaled(x, 2)).all() for _ in range(200))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


def test_profile(twice):
    session = load(twice, profile=True)
    assert session.last_run is None
    session.run({"x": values(5)})
    first, second = session.last_run.regions
    assert (first.region, first.backend, first.cause) == ("scale", "cpu", None)
    assert [launch.tasks for launch in first.launches + second.launches] == [5, 5]
    assert first.start_us <= first.launches[0].start_us <= second.start_us <= session.last_run.time_us


def test_a_closed_session(twice):
    with load(twice, threads=2) as session:
        session.submit({"x": values()})
    for use in (session.run, session.submit):
        with pytest.raises(RunError, match="closed"):
            use({"x": values()})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_survives_a_fork(twice):
    session = load(twice, threads=3)

    def child():
        assert (session.run({"x": values()})["y"] == scaled(values(), 2)).all()
        session.close()

    in_a_child(child)


def in_a_child(function):
    process = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("busy", ["run", "submit"])
def test_a_fork_in_the_middle_of_a_run(busy):
    parent, entered, leave = os.getpid(), threading.Event(), threading.Event()

    def stall(what):
        if what.startswith("run") and os.getpid() == parent:
            entered.set(), leave.wait(60)

    session = load(serialized(plan(offloaded("mock"))), fallback=False, drivers=[MockDriver(hook=stall)])
    inputs = {"x": values()}

    def child():
        if busy == "submit":
            with pytest.raises(RunError, match="forked"):
                pending.result()
        for outputs in (session.run(inputs), session.submit(inputs).result(), *session.stream([inputs] * 3)):
            assert (outputs["y"] == scaled(values())).all()
        session.close()

    with ThreadPoolExecutor() as pool:
        pending = session.submit(inputs) if busy == "submit" else pool.submit(session.run, inputs)
        assert entered.wait(60)
        try:
            in_a_child(child)
        finally:
            leave.set()
        assert (pending.result()["y"] == scaled(values())).all()


def test_a_loaded_artifact_outlives_a_copy_over_its_file(twice, tmp_path):
    (path := tmp_path / "model.inta").write_bytes(twice)
    session = load(path)
    path.write_bytes(b"")
    assert (session.run({"x": values()})["y"] == scaled(values(), 2)).all()


def test_running_imports_no_compiler(twice, tmp_path):
    (tmp_path / "model.inta").write_bytes(twice)
    script = (
        "import sys, intarsia; print(intarsia.load(sys.argv[1]).run({'x': [1]})['y'],"
        "sorted({'xdsl', 'onnx', 'asyncio', 'intarsia.codegen'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.inta"]) == b"[13] []\n"
