"""Hand-built artifacts over test/runtime/kernels.c, and a driver for them: the runtime's tests need no compiler."""

import functools
import io
import platform
import tempfile
from pathlib import Path

import numpy as np
import ziglang

from intarsia.codegen import artifact as a
from intarsia.codegen.artifact_writer import write_artifact
from intarsia.codegen.weights import WeightPool
from intarsia.runtime.hal import Device, Driver
from intarsia.support.format import BufferPlace, SizeOperator
from intarsia.support.llvm import zig

TESTS = Path(__file__).parents[1] / "runtime"
ENTRIES = ("scale", "add", "keep_positive", "refuse_negative", "is_small")
INT32 = np.dtype("int32")
FACTOR = 3
LONGEST = 256
SLOT = 4 * LONGEST
SIZE = a.Formula(SizeOperator.MULTIPLY, "n", 4)
X, Y = a.Buffer(BufferPlace.INPUT, SIZE), a.Buffer(BufferPlace.OUTPUT, SIZE)
MESSAGE = "Node 'check' got a negative value. Give it none."


@functools.cache
def native_blob():
    machine = platform.machine()
    with tempfile.TemporaryDirectory() as folder:
        code, script, image = (Path(folder, name) for name in ("kernels.o", "flat.ld", "kernels.bin"))
        flags = [
            "-O1",
            "-fPIC",
            "-ffreestanding",
            "-fno-stack-protector",
            "-fno-asynchronous-unwind-tables",
            "-DAS_BLOB",
        ]
        headers = Path(ziglang.__file__).parent / "lib" / "include"
        zig("clang", f"--target={machine}-linux", *flags, "-isystem", headers, "-c", TESTS / "kernels.c", "-o", code)
        script.write_text("SECTIONS { .text 0 : { *(.entries) *(.text*) *(.rodata*) } }")
        zig("ld.lld", "-T", script, "-e", "0", "--oformat=binary", code, "-o", image)
        return a.Blob("cpu", image.read_bytes(), machine)


def scaled(x, times=1):
    for _ in range(times):
        x = x * FACTOR + 1
    return x


def values(count=8, seed=0):
    return np.random.default_rng(seed).integers(-1000, 1000, count, np.int32)


def slot(index):
    """The arena's first 64 bytes are the calling thread's scratch."""
    return a.Buffer(BufferPlace.ARENA, SIZE, 64 + index * SLOT)


def call(kernel, inputs, outputs, blob=None, cost=0.0):
    entry = a.Entry(blob or native_blob(), ENTRIES.index(kernel))
    return a.NativeCall(a.Region(kernel, "cpu", entry, cost=a.PredictedCost(cost)), inputs, outputs)


def submit(driver, source, target, name=None, fallback=True, ops=("mul",), cost=0.0):
    """`scale` on a device. Its blob is the region's name."""
    name = name or f"on_{driver}"
    entry, twin = a.Entry(a.Blob(driver, name.encode())), a.Entry(native_blob(), 0)
    region = a.Region(name, driver, entry, ops, twin if fallback else None, a.PredictedCost(cost))
    return a.Submit(region, [a.Transfer(source, 0)], [a.Transfer(target, SLOT)])


def offloaded(driver, source=X, target=Y, **options):
    step = submit(driver, source, target, **options)
    return [step, a.Wait(step)]


def plan(steps, length=(0, LONGEST), **fields):
    defaults = {
        "inputs": [a.Tensor("x", INT32, ["n"])],
        "outputs": [a.Tensor("y", INT32, ["n"])],
        "symbols": [a.Symbol("n", *length), a.Symbol("kept", 0, LONGEST)],
        "messages": [MESSAGE],
        "arena_bytes": 64 + 4 * SLOT,
        "scratch_bytes": 64,
        "device_bytes": {step.region.backend: 2 * SLOT for step in steps if isinstance(step, a.Submit)},
    }
    return a.Plan(steps=steps, **defaults | fields)


def serialized(*plans, **fields):
    weights = WeightPool()
    weights.add(np.array(FACTOR, np.int32))
    stream = io.BytesIO()
    write_artifact(a.ArtifactContents(plans, weights, **fields), stream)
    return stream.getvalue()


def scale_call(call):
    call.outputs[0].view(INT32)[:] = scaled(call.inputs[0].view(INT32))


class MockDriver(Driver):
    """Counts its calls in `log`, and before each one calls `hook(what)`, which may raise or block."""

    def __init__(self, name="mock", hook=lambda what: None, version="1.0"):
        self.name, self.hook, self.version, self.log = name, hook, version, []

    def note(self, what):
        self.log.append(what)
        self.hook(what)

    def probe(self, options):
        self.note("probe")
        self.options = options
        return _MockDevice(self)


class _MockDevice(Device):
    def __init__(self, driver):
        self.driver, self.version = driver, driver.version

    def load(self, blob, weights):
        region = bytes(blob).decode()
        self.driver.note(f"load {region}")

        def run(call):
            call.outputs[0][:] = 0xEE  # what a failure leaves behind
            self.driver.note(f"run {region}")
            scale_call(call)

        return run

    def close(self):
        self.driver.log.append("close")
