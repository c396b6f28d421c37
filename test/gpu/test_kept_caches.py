"""A cache stays on the device, and the host's copy is always enough to go on from."""

import ctypes
import time
from functools import cache

import numpy as np
import pytest
from kit.devices import board, device
from kit.gpus import CACHE_BYTES, IDS, attender, attending, in_new_process, losing_webgpu, needs_webgpu, on_both
from kit.needs import needs_library, needs_program

import intarsia
from intarsia.support.errors import RunError


@cache
def artifact(backend):
    return bytes(intarsia.compile(attender(), backends=[backend], partitioner="priority"))


def step(session, start, stop):
    np.testing.assert_allclose(session.run({"ids": IDS[:, start:stop]})["y0"], attending()[:, start:stop], atol=2e-3)
    return session.last_run


@on_both
@pytest.mark.parametrize("deadline", [None, 100])
def test_only_new_rows_are_copied(backend, deadline):
    session = intarsia.load(artifact(backend), fallback=False, deadline=deadline)
    assert step(session, 0, 70).bytes_copied > CACHE_BYTES
    for start in (70, 71):
        assert step(session, start, start + 1).bytes_copied < CACHE_BYTES / 10 or deadline  # A deadline stages all.
    with pytest.raises(RunError, match="context is full"):
        session.run({"ids": IDS})
    step(session, 72, 75)
    session.run({"ids": IDS[:, :2]})
    session.rewind(75)
    step(session, 75, 80)
    session.reset()
    assert [region.backend for region in step(session, 0, 3).regions] == [backend]


def test_placement_charges_only_for_the_new_rows():
    """The link is so slow that a GPU which needed both caches in each run would lose to the CPU."""
    link_gb_s = 0.01
    system = board(gpu=device(speed=1000, link_gb_s=link_gb_s), cpu=device(speed=0.01))
    report = intarsia.compile(attender(most=1), system=system).report()
    placed = {op["backend"] for op in report["ops"] if op["op"] in ("scatter", "cache_attention")}
    caches = [(each["direction"], each["bytes"]) for each in report["boundaries"] if "float16" in each["type"]]
    assert placed == {"gpu"}
    assert sorted(caches) == [("in", 0)] * 2 + [("out", CACHE_BYTES / 2 / IDS.size)] * 2
    assert report["predicted"]["latency_us"] < CACHE_BYTES / link_gb_s / 1e3 / 4


@needs_webgpu
@needs_program("gcc", "gcc")
def test_the_cpu_goes_on_from_a_lost_device_and_hands_back(tmp_path):
    library = losing_webgpu(tmp_path)
    session = intarsia.load(artifact("webgpu"), retry_after=0.001, driver_options={"webgpu.library": library})
    assert not step(session, 0, 9).fallbacks and not step(session, 9, 10).fallbacks
    ctypes.CDLL(library).lose()
    assert "was lost" in step(session, 10, 12).fallbacks[0].cause
    while step(session, 12, 13).fallbacks:  # The device opens again in the background.
        session.rewind(12)
        time.sleep(0.02)
    assert not step(session, 13, 20).fallbacks


@needs_webgpu
@needs_library("VkLayer_khronos_validation", "vulkan-validationlayers")
def test_vulkans_validation_layer_has_nothing_to_say(tmp_path):
    (tmp_path / "model.inta").write_bytes(artifact("webgpu"))
    script = """if True:
        import intarsia, numpy
        with intarsia.load("model.inta", fallback=False) as session:
            for count in (9, 1):
                session.run({"ids": numpy.zeros((1, count), "int64")})
            print("khronos_validation" in open("/proc/self/maps").read())
    """
    done = in_new_process(script, tmp_path, VK_INSTANCE_LAYERS="VK_LAYER_KHRONOS_validation")
    assert done.stdout == "True\n" and "Validation" not in done.stderr
