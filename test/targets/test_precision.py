"""`--precision float16`: its kernels in an emulator and on this machine, and what `verify` says of it."""

import logging
import re

import numpy as np
import pytest
from kit import numerics
from kit.four_lanes import kernels
from kit.needs import needs_program
from kit.networks import Network
from kit.targets import Firmware, Linux, through_runner

import intarsia
from intarsia.dialects import cpu, nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import F32
from intarsia.lowering.processors import host_target
from intarsia.runtime.contents import Contents
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import Options
from intarsia.tools.verification import verify

TRIPLE = "aarch64-linux-gnu"


def layers(c):
    """Depths on both sides of the longest float16 sum, and columns that end inside a register."""
    net = Network(c, 5, F32)
    for rows, depth, columns in [(1, 47, 37), (9, 303, 20)]:
        c.expect(c.matmul(net.input(rows, depth), *net.weights((depth, columns), 1)))
    x = net.conv(net.input(1, 9, 15, 3), 20, (3, 3), 2)
    y = c.clamp(net.depthwise(net.conv(x, 44), (3, 3), relu=False), -0.1, 6)
    c.expect(c.apply(nn.Sigmoid, net.conv(net.add(x, net.conv(y, 20, relu=False)), 24, (4, 2), 2, relu=False)))
    # One float16 sum of these ones would stop at 2048.
    c.expect(c.matmul(c.given(np.ones((2, 3001), F32)), c.constant(np.ones((3001, 16)), F32)))


def built(suite):
    cases, module = numerics.build(suite)
    inputs = cases.inputs({})
    return module, inputs, list(evaluate(module.body.block.first_op, inputs).values())


def errors(outputs, expected):
    return [float(np.abs(y - wanted).max() / np.abs(wanted).max()) for y, wanted in zip(outputs, expected)]


def assert_rounded_to_halves(outputs, expected):
    *rounded, long_sum = errors(outputs, expected)
    assert all(2e-5 < error < 5e-3 for error in rounded), rounded
    assert long_sum == 0


@needs_program("qemu-aarch64", "qemu-user")
def test_only_the_variant_that_has_float16_computes_in_it(tmp_path):
    module, inputs, expected = built(layers)
    lowered = kernels(layers, TRIPLE, "cortex-a76", "float16")
    in_halves = {type(op) for op in lowered if getattr(op, "multiply", "") == "f16"}
    assert in_halves == {cpu.MatMul, cpu.Conv, cpu.Depthwise}
    artifact = intarsia.compile(
        module, target=TRIPLE, cpu="cortex-a53,cortex-a76", precision="float16", partitioner="priority"
    )
    Linux(TRIPLE).build(tmp_path)
    big, little = (
        through_runner(Linux(TRIPLE).command(tmp_path, core), artifact, inputs.values(), len(expected), tmp_path)
        for core in ("cortex-a76", "cortex-a53")
    )
    assert_rounded_to_halves(big, expected)
    assert max(errors(little, expected)) < 1e-5


def test_the_generic_forms_under_the_sanitizers(tmp_path):
    module, inputs, expected = built(layers)
    options = {"target": "aarch64", "cpu": "cortex-a76", "precision": "float16"}
    firmware = Firmware(module, list(inputs.values()), expected, tmp_path, **options)
    assert_rounded_to_halves(firmware.on_host("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover"), expected)


def product(weight, bias=0):
    def suite(c):
        rng = np.random.default_rng(0)
        weights = c.constant(weight * rng.normal(size=(96, 256)), F32)
        c.expect(c.matmul(c.input((64, 96)), weights, c.constant(np.full(256, bias), F32)))

    return suite


@pytest.mark.parametrize(
    ("suite", "asked", "multiply"),
    [
        (product(1), ["float16"], "f16"),
        (product(1), [], "f32"),
        (product(1e5), ["float16"], "f32"),
        (product(1e-6), ["float16"], "f32"),
        (product(1, bias=7e4), ["float16"], "f32"),
    ],
)
def test_a_layer_keeps_float32_unless_asked_and_in_range(suite, asked, multiply):
    assert [op.multiply for op in kernels(suite, TRIPLE, "cortex-a76", *asked)] == [multiply]


def test_a_processor_without_float16_is_noted(caplog):
    with caplog.at_level(logging.WARNING, "intarsia"):
        artifact = intarsia.compile(built(product(1))[0], target=TRIPLE, cpu="cortex-a53", precision="float16")
    assert "no float16 kernels for cortex-a53" in caplog.text
    assert [list(blob.features) for blob in Contents(bytes(artifact)).blobs()] == [["neon"]]


@pytest.mark.parametrize(("given", "wanted"), [({}, True), ({"gpu.fp16": "false"}, False)])
def test_it_reaches_the_gpu_unless_that_is_set(given, wanted):
    options = Options.of({"backends": "gpu,cpu", "precision": "float16", "backend_options": given})
    assert Configuration(options).placement.backend("gpu").fp16 is wanted


def cost(verdict):
    return float(re.search(r"is off by up to (\S+)% of", str(verdict))[1])


def test_verify_models_the_cost_where_the_run_is_in_float32():
    verdict = verify(built(product(1))[0], precision="float16", cpu=host_target().cpu)
    assert verdict and "That run was in float32" in str(verdict)
    assert 0.005 < cost(verdict) < 0.2


def test_verify_on_this_machine():
    """It measures where the processor has float16, and then also names the op that overflows."""
    verdict = verify(module := built(product(1))[0], precision="float16")
    is_measured = host_target("float16").precision is not None
    assert verdict and ("In float16, " in str(verdict)) == is_measured
    assert 0.005 < cost(verdict) < 0.5
    overflow = verify(module, {module.body.block.first_op.inputs[0]: np.full((64, 96), 1e4, F32)}, precision="float16")
    if is_measured:
        assert "matmul" in overflow.culprit.description and "--precision=float16" in overflow.culprit.flags
        assert not verify(module, precision="float16", tolerance=1e-5)
    else:
        assert cost(overflow) == np.inf
