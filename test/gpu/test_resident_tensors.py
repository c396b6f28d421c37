"""A tensor stays on the device between two of its regions, and the host's copy takes over when it cannot."""

import ctypes
from functools import cache

import pytest
from kit.devices import Toy, ToyDevice, ToyDriver
from kit.gpus import SKIPPING, losing_webgpu, needs_webgpu, on_both
from kit.needs import needs_program
from kit.onnx_models import assert_same, feed_for, model_of, oracle

import intarsia

MOST = 50
TENSOR = 4 * 3 * MOST

REPEATING = model_of(
    """(float[n,3] x) => (y) {
        skip = Sin(x)
        carried = Loop(trips, yes, skip) <body = b (int64 i, bool go, float[n,3] v) => (bool again, float[n,3] w) {
            again = Identity(go) s = Sin(v) t = Tanh(s) w = Sub(t, s)
        }>
        y = Max(carried, skip, x)
    }""",
    trips=3,
    yes=True,
)


@cache
def compiled(backend, keep=True, fallback=True, looping=False):
    return intarsia.compile(
        REPEATING if looping else SKIPPING,
        backends=[backend, "cpu"],
        partitioner="priority",
        place={"tanh": "cpu"},
        dims={"n": range(1, MOST + 1)},
        fallback=fallback,
        backend_options={f"{backend}.keep_tensors": keep},
    )


def run(session, seed=0, rows=MOST, model=SKIPPING):
    """Each seed gives other values, so that a stale copy on the device would show."""
    feed = feed_for(model, seed, n=rows)
    assert_same(session.run(feed), oracle(model, feed))
    return session.last_run


@on_both
@pytest.mark.parametrize(("keep", "fallback", "copies"), [(False, True, 7), (True, True, 5), (True, False, 4)])
def test_fewer_bytes_are_copied_and_the_report_says_how_many(backend, keep, fallback, copies):
    artifact = compiled(backend, keep, fallback)
    session = intarsia.load(bytes(artifact))
    for rows in (MOST, 7, MOST):
        record = run(session, rows, rows)
        assert not record.fallbacks and record.bytes_copied == copies * TENSOR * rows // MOST
    assert sum(each["bytes"] for each in artifact.report()["boundaries"]) == copies * TENSOR


@on_both
def test_a_deadline_a_stream_and_a_session_without_fallback(backend):
    stored = bytes(compiled(backend))
    assert run(intarsia.load(stored, deadline=100)).bytes_copied == 2 * 5 * TENSOR  # Each copy is staged too.
    assert run(intarsia.load(stored, deadline=100, fallback=False)).bytes_copied == 2 * 4 * TENSOR
    feeds = [feed_for(SKIPPING, seed, n=MOST - seed) for seed in range(6)]
    for feed, outputs in zip(feeds, intarsia.load(stored, fallback=False).stream(feeds), strict=True):
        assert_same(outputs, oracle(SKIPPING, feed))


@on_both
@pytest.mark.parametrize(("op", "number", "copies"), [("sin", 0, 4), ("max", 1, 3)])
def test_either_region_can_fall_back(backend, op, number, copies, tmp_path):
    (tmp_path / "denylist").write_text(f"{backend} {op}")
    session = intarsia.load(bytes(compiled(backend)), denylist=tmp_path / "denylist")
    for seed in range(2):
        record = run(session, seed)
        assert [each.region for each in record.fallbacks] == [f"{backend}_{number}"]
        assert record.bytes_copied == copies * TENSOR


@on_both
def test_tensors_stay_within_a_trip_and_across_a_loop(backend):
    """Of 2 + 3 * 5 + 4 copies, `x` and `skip` save one each, and `s` one in each trip."""
    session = intarsia.load(bytes(compiled(backend, looping=True)))
    for seed in range(2):
        record = run(session, seed, model=REPEATING)
        assert not record.fallbacks and record.bytes_copied // TENSOR == 16


@needs_webgpu
@needs_program("gcc", "gcc")
def test_a_device_that_is_lost_between_two_regions_takes_nothing_with_it(tmp_path, monkeypatch):
    library = losing_webgpu(tmp_path)
    options = {"backends": ["webgpu", Toy()], "partitioner": "priority", "place": {"tanh": "toy"}, "dims": {"n": MOST}}
    stored = bytes(intarsia.compile(SKIPPING, **options))
    session = intarsia.load(stored, drivers=[ToyDriver()], driver_options={"webgpu.library": library})
    assert not run(session).fallbacks
    compute = ToyDevice.run
    monkeypatch.setattr(ToyDevice, "run", lambda *arguments: (ctypes.CDLL(library).lose(), compute(*arguments)))
    (fallback,) = run(session, seed=1).fallbacks
    assert fallback.region == "webgpu_1" and "was lost" in fallback.cause
