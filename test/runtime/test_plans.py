"""Choosing among an artifact's plans."""

import itertools
import time

import pytest
from kit.artifacts import MockDriver, X, Y, call, offloaded, plan, scaled, serialized, values

from intarsia.codegen.artifact import PredictedCost
from intarsia.runtime.session import load
from intarsia.support.errors import DeviceLostError, RunError


def on_cpu(name="cpu", cost=PredictedCost(), **fields):  # noqa: B008
    return plan([call("scale", [X], [Y])], name=name, cost=cost, **fields)


def on_device(name, cost):
    return plan(offloaded(name, cost=cost.latency_us), name=name, cost=cost)


def taken(session, length=8):
    assert (session.run({"x": values(length)})["y"] == scaled(values(length))).all()
    return session.last_run.plan


def test_by_shape():
    session = load(serialized(*(on_cpu(str(length), length=length) for length in [(1, 1), (8, 8), (8, 8), (4, 20)])))
    assert [taken(session, length) for length in (1, 8, 9, 1)] == ["(1, 1)", "(8, 8)", "(4, 20)", "(1, 1)"]
    with pytest.raises(RunError, match=r"takes \[n=1\] or \[n=8\] or \[n=4..20\]\. "):
        taken(session, 2)


def test_by_objective():
    costs = {"fast": PredictedCost(10, 100), "frugal": PredictedCost(100, 10), "balanced": PredictedCost(20, 20)}
    session = load(serialized(*(on_cpu(name, cost) for name, cost in costs.items())))
    for objective, limit, expected in [
        ("latency", None, "fast"),
        ("energy", None, "frugal"),
        ("energy-delay", None, "balanced"),
        ("energy", 50e-6, "balanced"),
        ("energy", 1e-6, "fast"),
    ]:
        session.objective, session.latency_limit = objective, limit
        future = session.submit({"x": [1]})
        future.result()
        assert taken(session) == taken(session.clone()) == future.record.plan == expected


def test_by_available_device(tmp_path):
    artifact = serialized(
        on_cpu(cost=PredictedCost(30)), on_device("one", PredictedCost(10)), on_device("two", PredictedCost(20))
    )
    both = [MockDriver("one"), MockDriver("two")]
    (tmp_path / "deny").write_text("one mul 1.0")
    assert taken(load(artifact, drivers=both)) == "one"
    assert taken(load(artifact, drivers=both[1:])) == "two"
    assert taken(load(artifact, drivers=both, denylist=tmp_path / "deny")) == "two"
    assert taken(load(artifact, fallback=False)) == "cpu"


class Moody(MockDriver):
    """Predicted to take 0.1 s against the CPU's 0.3 s: margins that a busy machine does not upset."""

    delay, gone = 0, False

    def note(self, what):
        if self.gone:
            raise DeviceLostError("gone")
        if what.startswith("run"):
            time.sleep(self.delay)

    def session(self, **options):
        artifact = serialized(on_cpu(cost=PredictedCost(3e5)), on_device("mock", PredictedCost(1e5)))
        return load(artifact, drivers=[self], retry_after=0.001, **options)


def test_adaptation_is_off_by_default():
    device = Moody()
    session = device.session()
    device.gone = True
    assert [taken(session) for _ in range(3)] == ["mock"] * 3


def test_an_adaptive_session_leaves_a_vanished_device_and_returns():
    device = Moody()
    session = device.session(adaptive=True)
    device.gone = True
    assert [taken(session) for _ in range(3)] == ["mock", "cpu", "cpu"]
    device.gone = False
    assert any(time.sleep(0.01) or taken(session) == "mock" for _ in range(3000))


def test_an_adaptive_session_leaves_a_slow_device_and_returns_without_flapping():
    device = Moody()
    session = device.session(adaptive=True)
    plans = []
    for delay, runs in [(0, 5), (0.4, 1), (0, 5), (0.4, 3 + 16 + 1 + 10), (0, 40)]:
        device.delay = delay
        plans += [taken(session) for _ in range(runs)]
    stretches = [(name, len(list(same))) for name, same in itertools.groupby(plans)]
    # One slow run changes nothing; three do. The first trial finds it slow still, and the second recovered.
    assert stretches == [("mock", 14), ("cpu", 17), ("mock", 1), ("cpu", 32), ("mock", 17)]
