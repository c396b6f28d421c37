"""Devices that fail, stall, are denied or slow down; and runs that overlap."""

import asyncio
import logging
import multiprocessing
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from kit import plugins
from kit.artifacts import (
    INT32,
    SIZE,
    TESTS,
    MockDriver,
    X,
    Y,
    call,
    offloaded,
    plan,
    scaled,
    serialized,
    slot,
    submit,
    values,
)

from intarsia.codegen import artifact as a
from intarsia.runtime.denylist import Denylist
from intarsia.runtime.session import load
from intarsia.support.errors import DeviceLostError, LoadError, OptionError, RunError
from intarsia.support.format import BufferPlace

PATIENCE = 30  # for what must happen at all, not soon
NEVER = 1000  # seconds before a retry


def failing(on, error=None):
    """A driver that raises whenever its call is among `on`, which the test may change."""

    def hook(what):
        if what in on:
            raise error or ValueError("boom")

    return MockDriver(hook=hook)


def chain(first="mock", second="mock", **options):
    steps = offloaded(first, X, slot(0), name="a", ops=["conv"], **options)
    return serialized(plan(steps + offloaded(second, slot(0), Y, name="b", ops=["add", "relu"], **options)))


def causes(session, times=2):
    """Runs, checks the answer, and gives the cause of each fallback."""
    np.testing.assert_array_equal(session.run({"x": values()})["y"], scaled(values(), times))
    return {run.region: run.cause for run in session.last_run.fallbacks}


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.001)


def test_a_healthy_device_is_used_without_copies():
    driver = MockDriver()
    with load(chain(), fallback=False, drivers=[driver], driver_options={"mock.mode": "fast"}) as session:
        assert causes(session) == {}
        assert session.last_run.bytes_copied == 0
        assert [(run.region, run.backend) for run in session.last_run.regions] == [("a", "mock"), ("b", "mock")]
    assert driver.log == ["probe", "load a", "load b", "run a", "run b", "close"]
    assert driver.options == {"mock.mode": "fast"}


def test_a_deadline_costs_a_copy_each_way():
    session = load(chain(), deadline=PATIENCE, drivers=[MockDriver()])
    assert causes(session) == {}
    assert session.last_run.bytes_copied == 4 * values().nbytes


@pytest.mark.parametrize(
    ("fault", "regions"), [("probe", "ab"), ("load a", "a"), ("load b", "b"), ("run a", "a"), ("run b", "b")]
)
def test_a_fault_costs_only_its_regions(fault, regions):
    session = load(chain(), retry_after=NEVER, drivers=[failing({fault})])
    for _ in range(2):
        assert causes(session) == dict.fromkeys(regions, "ValueError('boom')")


def test_fallbacks_are_reported(caplog):
    seen = []
    session = load(chain(second="absent"), drivers=[MockDriver()], on_fallback=seen.append)
    with caplog.at_level(logging.DEBUG, "intarsia"):
        assert causes(session) == causes(session) == {"b": "this runtime has no 'absent' driver"}
    assert [(run.region, run.backend) for run in seen] == [("b", "absent")] * 2
    assert [(d.driver, d.version, d.problem) for d in session.devices] == [
        ("mock", "1.0", None),
        ("absent", "", "this runtime has no 'absent' driver"),
    ]
    assert [record.levelname for record in caplog.records] == ["WARNING", "DEBUG"]
    assert "Region 'b' ran on the CPU instead of on 'absent': this runtime has no" in caplog.text


@pytest.mark.parametrize(("compiled", "allowed"), [(True, False), (False, True)])
def test_without_fallback_the_backend_is_named(compiled, allowed):
    artifact = chain(fallback=compiled)
    with pytest.raises(LoadError, match="Backend 'mock' cannot run region 'a': this runtime has no 'mock' driver"):
        load(artifact, fallback=allowed)
    with pytest.raises(LoadError, match=r"Backend 'mock' cannot run region 'b'.*boom"):
        load(artifact, fallback=allowed, drivers=[failing({"load b"})])
    faults = {"run b"}
    session = load(artifact, fallback=allowed, retry_after=NEVER, drivers=[failing(faults, DeviceLostError("Gone."))])
    with pytest.raises(RunError, match=r"Backend 'mock' cannot run region 'b': Gone\. To run it on the CPU"):
        causes(session)
    faults.clear()
    assert causes(session) == {}


def test_a_lost_device_is_closed_and_opened_again():
    faults = {"run a"}
    driver = failing(faults, DeviceLostError("unplugged"))
    session = load(chain(), retry_after=0.001, drivers=[driver])
    assert causes(session) == {"a": "unplugged", "b": "unplugged"}
    faults.clear()
    eventually(lambda: not causes(session) and "close" in driver.log)
    assert driver.log.count("probe") == 2


@pytest.mark.parametrize("error", [ValueError, DeviceLostError])
def test_retries_back_off(error):
    times = []

    def hook(what):
        if what == "run b":
            times.append(time.monotonic())
            raise error

    session = load(chain(), retry_after=0.002, drivers=[MockDriver(hook=hook)])
    eventually(lambda: causes(session) and len(times) == 6)
    assert (np.diff(times) >= 0.002 * 2 ** np.arange(5)).all()


def test_a_late_device_reaches_neither_outputs_nor_state():
    go_on = threading.Event()
    driver = MockDriver(hook=lambda what: what.startswith("run") and go_on.wait(PATIENCE))
    state = a.Buffer(BufferPlace.STATE, SIZE)
    steps = [call("add", [X, state], [slot(0)]), *offloaded("mock", slot(0), state), a.Copy(state, Y)]
    artifact = serialized(plan(steps, length=(1, 1)), states=[a.Tensor("state", INT32, [1])])
    session = load(artifact, deadline=0.2, retry_after=NEVER, drivers=[driver])
    first = session.run({"x": [1]})["y"]
    assert session.last_run.fallbacks[0].cause == "it passed its deadline of 200000 us"
    second = session.run({"x": [1]})["y"]
    go_on.set()
    eventually(lambda: "close" in driver.log)
    assert (first, second, session.run({"x": [1]})["y"]) == (4, 16, 52)


def test_a_stuck_device_does_not_hold_up_the_exit():
    script = (
        "import time, intarsia; from kit.artifacts import *\n"
        "driver = MockDriver(hook=lambda what: what.startswith('run') and time.sleep(1000))\n"
        "session = intarsia.load(serialized(plan(offloaded('mock'))), deadline=0.01, drivers=[driver])\n"
        "print(session.run({'x': [1]})['y'])"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=TESTS.parent, capture_output=True, timeout=4 * PATIENCE)
    assert (done.returncode, done.stdout) == (0, b"[4]\n")


def test_a_driver_from_another_package(tmp_path, monkeypatch):
    entries = {"intarsia.drivers": {"mock": "vendor_driver:DRIVER", "broken": "vendor_absent:DRIVER"}}
    source = "from kit.artifacts import MockDriver\nDRIVER = MockDriver()"
    plugins.install(tmp_path, monkeypatch, entries, vendor_driver=source)
    [(region, cause)] = causes(load(chain(second="broken"))).items()
    assert region == "b" and "No module named 'vendor_absent'" in cause


def test_a_failed_run_waits_for_its_devices():
    driver = MockDriver(hook=lambda what: time.sleep(0.05) or driver.log.append("done"))
    step = submit("mock", X, Y)
    session = load(serialized(plan([step, call("refuse_negative", [X], []), a.Wait(step)])), drivers=[driver])
    with pytest.raises(RunError, match="negative"):
        session.run({"x": [-1]})
    assert driver.log[-2:] == ["run on_mock", "done"]
    assert session.run({"x": [1]})["y"] == 4


def test_independent_regions_overlap():
    both = threading.Barrier(2, timeout=PATIENCE)
    drivers = [MockDriver(name, lambda what: what.startswith("run") and both.wait()) for name in ("one", "two")]
    left, right = submit("one", X, slot(0)), submit("two", X, slot(1))
    steps = [left, right, a.Wait(left), a.Wait(right), call("add", [slot(0), slot(1)], [Y])]
    assert load(serialized(plan(steps)), fallback=False, drivers=drivers).run({"x": [1]})["y"] == 8


def test_a_stream_keeps_both_devices_at_work():
    """The first input cannot leave the second device until the next has entered the first."""
    entered = []

    def second(what):
        if what == "run b":
            eventually(lambda: len(entered) > 1)

    drivers = [MockDriver("one", lambda what: what == "run a" and entered.append(1)), MockDriver("two", second)]
    session = load(chain("one", "two"), fallback=False, drivers=drivers)
    reused = np.empty(8, INT32)

    def frames():
        for seed in range(30):
            reused[:] = values(seed=seed)
            yield {"x": reused}

    results = [outputs["y"] for outputs in session.stream(frames())]
    np.testing.assert_array_equal(results, [scaled(values(seed=seed), 2) for seed in range(30)])


def test_the_queue_is_bounded():
    go_on = threading.Event()
    session = load(chain(), depth=1, drivers=[MockDriver(hook=lambda what: what == "run a" and go_on.wait(PATIENCE))])
    futures = []
    producer = threading.Thread(target=lambda: [futures.append(session.submit({"x": [n]})) for n in range(5)])
    producer.start()
    eventually(lambda: len(futures) == 2)
    producer.join(0.05)
    assert len(futures) == 2 and futures[1].cancel()
    go_on.set()
    producer.join()
    assert futures[-1].result()["y"] == scaled(4, 2)


def test_futures_can_be_awaited_and_outlive_their_session():
    async def main():
        futures = [load(chain(), drivers=[MockDriver()]).submit({"x": x}) for x in ([1], [0] * 999)]
        assert (await futures[0])["y"] == 13 and len(futures[0].record.regions) == 2
        with pytest.raises(RunError, match="999"):
            await futures[1]

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_opens_its_own_device():
    session = load(chain(), fallback=False, drivers=[MockDriver()])
    process = multiprocessing.get_context("fork").Process(target=causes, args=[session], daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0


@pytest.mark.parametrize(
    ("text", "denied", "probed"),
    [
        (b"mock", {"a": 1, "b": 1}, False),
        (b"# mock\n\nmock relu  # wrong at 0\ngpu", {"b": 3}, True),
        (b"\xef\xbb\xbfMock\tConv\r\nmock * 2.*\r\n", {"a": 1}, True),
        (b"gpu\r* c*v 1.0 (beta*) ", {"a": 2}, True),
        (b"mock * 1.0\nmoc\nmock con", {}, True),
    ],
)
def test_denylist(tmp_path, text, denied, probed):
    (tmp_path / "deny").write_bytes(text)
    driver = MockDriver(version="1.0 (beta 2)")
    session = load(chain(), denylist=tmp_path / "deny", drivers=[driver])
    assert causes(session) == {region: f"line {line} of the denylist denies it" for region, line in denied.items()}
    assert ("probe" in driver.log) == probed
    assert not any(what[-2:] == f" {region}" for what in driver.log for region in denied)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpu".encode("utf-16"), "UTF-16"),
        (b"npu\ngpu, conv", "Line 2"),
        (b'gpu conv "3.1"', "Line 1"),
        (b"gpu conv <3.1", "Line 1"),
        ("gpu\xa0conv".encode(), "Line 1"),
    ],
)
def test_a_denylist_that_could_never_match_is_refused(tmp_path, text, message):
    (tmp_path / "deny").write_bytes(text)
    with pytest.raises(OptionError, match=message):
        Denylist.read(tmp_path / "deny")


def test_a_version_is_not_denied_while_unknown():
    denylist = Denylist(b"gpu conv 3.*\ngpu add *")
    assert [denylist.denying_line("gpu", op) for op in ("conv", "add")] == [None, 2]
