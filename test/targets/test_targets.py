"""Float and integer layers on each processor, in an emulator, against the evaluator."""

import numpy as np
import pytest
from kit import numerics
from kit.needs import needs_program
from kit.sweeps import SUMS
from kit.targets import Firmware, Linux, through_runner

import intarsia
from intarsia.dialects import nn
from intarsia.dialects.base import tensor
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I8, I32, I64, U8, Quant, Tensor
from intarsia.lowering.processors import target_of

PADDED = {"before": (1, 1), "after": (1, 1)}


def layers(c):
    def integer_conv(x, shape, **window):
        weights = c.weights(shape, I8, Quant.of(np.linspace(0.01, 0.02, shape[0]), 0, 0))
        sums = c.emit(nn.Conv(x, weights, c.constant(np.arange(shape[0]) * 97 - 400, I32), "nhwc", **window))
        to = Tensor((), tensor(x).dtype, Quant.of(2 * tensor(x).quant.scale * np.prod(shape[1:]) ** 0.5, 100))
        return c.expect(integer.rescale_conv(c, sums, x, weights, to))

    x = integer_conv(c.input((1, 7, 6, 3), I8, Quant.of(0.1, -128)), (20, 3, 3, 3), strides=(2, 1), **PADDED)
    x = integer_conv(integer_conv(x, (20, 3, 3, 1), groups=20, **PADDED), (7, 1, 1, 20))
    c.expect(integer.softmax(c, x, Tensor((), I8, Quant.of(1 / 256, -128))))
    integer_conv(c.input((1, 5, 5, 9), U8, Quant.of(0.1, 131)), (2, 2, 2, 9), dilations=(2, 2), **PADDED)

    y = c.emit(nn.Conv(c.input((1, 5, 6, 3)), c.weights((12, 3, 3, 3)), c.weights((12,)), "nhwc", **PADDED))
    y = c.emit(nn.Conv(c.clamp(y, 0), c.weights((12, 3, 3, 1)), None, "nhwc", groups=12))
    c.expect(c.matmul(c.reshape(y, (1, -1)), c.weights((144, 10))), SUMS)
    c.expect(c.apply(nn.Sigmoid, c.input((9,))))
    c.expect(c.div(c.input((3,), I64), c.constant([3, -77, 2**33])))  # a call to compiler-rt, on 32 bits


class Model:
    def __init__(self):
        self.cases, self.module = numerics.build(layers)
        inputs = self.cases.inputs({})
        self.named = evaluate(self.module.body.block.first_op, inputs)
        self.inputs, self.expected = list(inputs.values()), list(self.named.values())

    def compare(self, outputs):
        self.cases.compare(dict(zip(self.named, outputs)), self.named)


@pytest.fixture(scope="module")
def model():
    return Model()


@needs_program("qemu-aarch64", "qemu-user")
@pytest.mark.parametrize(
    ("triple", "compiled_for", "processors"),
    [
        ("aarch64-linux-gnu", "cortex_a53,cortex_a76", ("cortex-a53", "cortex-a76")),
        ("arm-linux-gnueabihf", None, ("cortex-a8",)),
        ("riscv64-linux-gnu", None, ("sifive-u54",)),
    ],
)
def test_linux(triple, compiled_for, processors, model, tmp_path):
    Linux(triple).build(tmp_path)
    artifact = intarsia.compile(model.module, target=triple, cpu=compiled_for)
    for processor in processors:
        command = Linux(triple).command(tmp_path, processor)
        model.compare(through_runner(command, artifact, model.inputs, len(model.expected), tmp_path))


@needs_program("qemu-system-arm", "qemu-system-arm")
@needs_program("arm-none-eabi-gcc", "gcc-arm-none-eabi")
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_cortex_m(cpu, model, tmp_path):
    firmware = Firmware(model.module, model.inputs, model.expected, tmp_path, target="thumb", cpu=cpu)
    model.compare(firmware.on_cortex_m(cpu))
    assert 0 < firmware.ram - firmware.sources.report()["memory"]["ram_bytes"] < 1024


@needs_program("node", "nodejs")
def test_webassembly(model, tmp_path):
    model.compare(Firmware(model.module, model.inputs, model.expected, tmp_path, target="wasm32").in_node())


@pytest.mark.parametrize("options", [{}, {"target": "x86_64", "cpu": "haswell"}], ids=["portable", "vectors"])
def test_c_for_the_machines_own_compiler(options, model, tmp_path):
    model.compare(Firmware(model.module, model.inputs, model.expected, tmp_path, **options).on_host())


def test_variants_share_their_weights():
    def dense(c):
        c.expect(c.matmul(c.input((3, 256)), c.weights((256, 128))))

    report = intarsia.compile(numerics.build(dense)[1], target="x86_64", cpu=["x86-64", "haswell"]).report()
    assert report["variants"] == [["sse2", "avx2", "fma"], ["sse2"]]
    assert report["weight_bytes"] == 256 * 128 * 4


@pytest.mark.parametrize(
    ("triple", "cpu", "complaint"),
    [
        ("mips-linux-gnu", None, "The targets are x86_64-linux-gnu"),
        ("arm-linux-gnueabihf", "cortex_m4", "not a processor of arm-linux-gnueabihf"),
        ("thumb-freestanding-eabihf", "cortex_m0", "Use the target thumb-freestanding-eabi"),
    ],
)
def test_a_target_that_does_not_exist(triple, cpu, complaint):
    with pytest.raises(intarsia.Error, match=complaint):
        target_of(triple, cpu)


def test_spellings_of_a_target():
    assert target_of("arm64-unknown-linux-gnu", "Cortex_A76") == target_of("aarch64-linux-gnu", "cortex-a76")
