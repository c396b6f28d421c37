"""The driver and its emulator's process: how they start, and how they fail."""

import os
import signal
import struct
import subprocess
import time
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from kit.needs import needs_program
from kit.numerics import Cases
from kit.onnx_models import assert_same, model_of, oracle
from onnx.parser import parse_model

import intarsia
from intarsia.backends.dsp import Dsp
from intarsia.codegen.artifact import Blob, Entry
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, Quant
from intarsia.runtime import sources

pytestmark = needs_program("qemu-hexagon", "qemu-user")


def model():
    """Some 85 million multiplications, so that there is a middle to a run."""
    c = Cases()
    x = c.input((1, 24, 24, 64), I8, Quant.of(0.1, 3))
    for _ in range(4):
        weight = c.weights((64, 3, 3, 64), I8, Quant.of(0.0006))
        sums = c.emit(nn.Conv(x, weight, None, "nhwc", before=(1, 1), after=(1, 1)))
        x = integer.rescale_conv(c, sums, x, weight, tensor(x))
    c.expect(x)
    module, inputs = c.module(), c.inputs({})
    return module, inputs, evaluate(module.body.block.first_op, inputs)["y0"]


def compiled(module, backend="dsp"):
    return bytes(intarsia.compile(module, backends=[backend, "portable"], partitioner="priority"))


@pytest.fixture(scope="module")
def case():
    module, inputs, expected = model()
    assert len(np.unique(expected)) > 100
    return compiled(module), inputs, expected


def emulators():
    """The qemu processes that this one has started and not reaped."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            number, name, _, parent, *_ = path.read_text().split()
        except OSError:
            continue
        found += [int(number)] if name == "(qemu-hexagon)" and int(parent) == os.getpid() else []
    return set(found)


def opened(artifact, **options):
    before = emulators()
    session = intarsia.load(artifact, **options)
    (process,) = emulators() - before
    return session, process


def state(process):
    return Path(f"/proc/{process}/stat").read_text().split()[2]


def causes(session):
    return [region.cause for region in session.last_run.regions if region.cause]


def until(condition):
    limit = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < limit


def test_one_process_serves_every_run_and_ends_with_the_session(case, caplog):
    artifact, inputs, expected = case
    before, files = emulators(), len(list(Path("/proc/self/fd").iterdir()))
    session, process = opened(artifact, fallback=False)
    for _ in range(2):
        np.testing.assert_array_equal(session.run(inputs)["y0"], expected)
    assert emulators() - before == {process}
    assert "emulated" in session.devices[0].name and "emulated by qemu-hexagon" in caplog.text
    session.close()
    assert process not in emulators() and len(list(Path("/proc/self/fd").iterdir())) <= files


def test_a_skip_connection_stays_in_the_dsps_memory():
    model = model_of("(int32[300] x) => (y) { s = Add(x, x) a = Max(s, x) b = Abs(a) c = Sub(b, s) y = Min(c, x) }")
    artifact = intarsia.compile(model, backends=["dsp", "portable"], partitioner="priority", place={"abs": "portable"})
    for fallback, copies in ((True, 5), (False, 4)):
        with intarsia.load(bytes(artifact), fallback=fallback) as session:
            for first in (-150, -20):
                feed = {"x": np.arange(first, first + 300, dtype=np.int32)}
                assert_same(session.run(feed), oracle(model, feed))
                assert session.last_run.bytes_copied == copies * 1200


def test_a_process_killed_in_the_middle_of_a_run_costs_no_bits_and_comes_back(case):
    artifact, inputs, expected = case
    session, process = opened(artifact, retry_after=0.01)
    until(lambda: state(process) == "S")
    killer = Thread(target=lambda: (until(lambda: state(process) == "R"), os.kill(process, signal.SIGKILL)))
    killer.start()
    np.testing.assert_array_equal(session.run(inputs)["y0"], expected)
    killer.join()
    assert causes(session) == ["its process died of signal 9"]
    until(lambda: np.array_equal(session.run(inputs)["y0"], expected) and not causes(session))


def test_without_fallback_a_dead_process_is_an_error_and_the_next_run_starts_another(case):
    artifact, inputs, expected = case
    session, process = opened(artifact, fallback=False)
    os.kill(process, signal.SIGKILL)
    with pytest.raises(intarsia.Error, match=r"Backend 'dsp'.*died of signal 9"):
        session.run(inputs)
    np.testing.assert_array_equal(session.run(inputs)["y0"], expected)


def test_a_stalled_process_is_ended_at_the_deadline(case):
    artifact, inputs, expected = case
    session, process = opened(artifact, deadline=0.05, retry_after=60)
    os.kill(process, signal.SIGSTOP)
    np.testing.assert_array_equal(session.run(inputs)["y0"], expected)
    assert causes(session)
    until(lambda: process not in emulators())


@pytest.mark.parametrize("emulator, cause", [("no-such-qemu", "install qemu-user"), ("ls", "is not qemu-hexagon")])
def test_without_the_emulator_it_says_what_to_do(case, emulator, cause):
    with pytest.raises(intarsia.Error, match=cause):
        intarsia.load(case[0], fallback=False, driver_options={"dsp.emulator": emulator})


@pytest.mark.parametrize(
    "place, patch, cause",
    [
        (-4, b"????", "malformed"),
        (-8, struct.pack("<I", 2), "version 2"),
        (-12, struct.pack("<I", 1), "malformed"),
        (-20, struct.pack("<I", 2**31), "malformed"),
        (-36, struct.pack("<Q", 2**63), "malformed"),
        (0, b"????", "its process ended"),
    ],
)
def test_a_bad_blob_is_refused(place, patch, cause):
    class Damaged(Dsp):
        def serialize(self, regions, tables):
            data = bytearray(super().serialize(regions, tables)[0].blob.data)
            data[place : place + len(patch) or None] = patch
            return [Entry(Blob("dsp", bytes(data)), 0)]

    c = Cases()
    c.expect(c.matmul(c.input((1, 4), I8), c.weights((4, 2), I8)))
    with pytest.raises(intarsia.Error, match=cause):
        intarsia.load(compiled(c.module(), Damaged()), fallback=False)


@needs_program("gcc", "gcc")
def test_the_driver_is_clean_under_the_sanitizers(case, tmp_path):
    artifact, inputs, expected = case
    checks = ("-O0", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    flags = (*sources.FLAGS, *checks, f"-I{sources.INCLUDE}", "-D{}={}".format(*sources.drivers_macro(["dsp"])))
    files = [*sources.c_sources(["dsp"]), sources.ROOT / "runner" / "main.c"]
    subprocess.run(["gcc", *flags, *files, "-lpthread", "-ldl", "-o", tmp_path / "run"], check=True)
    (tmp_path / "model.inta").write_bytes(artifact)
    np.save(tmp_path / "x.npy", inputs["x0"])
    (tmp_path / "kept").write_text("leak:^allocate$\n")  # the runner's own buffers, which last until it exits
    command = ["./run", "model.inta", "x.npy", "-o", "y", "--runs", "1", "--no-fallback"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"LSAN_OPTIONS": "suppressions=kept"}, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y0.npy"), expected)


def test_plans_take_turns_in_one_process():
    text = """<ir_version: 10, opset_import: ["": 21]>
    g (int8[batch,2] x) => (int32[batch,2] y) <int8[2,2] w = {1, 2, 3, 4}> { y = MatMulInteger(x, w) }"""
    options = {"dims": {"batch": [1, 3]}, "backends": ["dsp", "portable"], "partitioner": "priority"}
    before = emulators()
    session = intarsia.load(bytes(intarsia.compile(parse_model(text), **options)), fallback=False)
    for batch in (3, 1, 3):
        assert session.run({"x": np.full((batch, 2), batch, I8)})["y"].tolist() == [[4 * batch, 6 * batch]] * batch
        assert "dsp" in {region.backend for region in session.last_run.regions}
        assert len(emulators() - before) == 1
