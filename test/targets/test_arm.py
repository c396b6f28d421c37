"""The kernels of 64-bit Arm, in an emulator, against the evaluator."""

import pytest
from kit import numerics
from kit.four_lanes import float_layers, integer_layers, kernels, rescales
from kit.needs import needs_program
from kit.networks import Network
from kit.targets import CORTEX_A, Linux, through_runner

import intarsia
from intarsia.dialects import cpu
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.types import I8

pytestmark = needs_program("qemu-aarch64", "qemu-user")
TRIPLE = "aarch64-linux-gnu"


@pytest.fixture(scope="module")
def emulate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    Linux(TRIPLE).build(folder)

    def emulate(suite, compiled_for, *processors, slack=1, **options):
        cases, module = numerics.build(suite)
        inputs = cases.inputs({})
        expected = evaluate(module.body.block.first_op, inputs)
        artifact = intarsia.compile(module, target=TRIPLE, cpu=compiled_for, partitioner="priority", **options)
        for processor in processors or [compiled_for]:
            command = Linux(TRIPLE).command(folder, CORTEX_A[processor])
            outputs = through_runner(command, artifact, list(inputs.values()), len(expected), folder)
            cases.compare(dict(zip(expected, outputs)), expected, slack)
        return artifact

    return emulate


@pytest.mark.parametrize(
    ("processor", "products", "depthwise"),
    [
        ("cortex-a53", {"i8_pairs", "i16"}, "f32"),
        ("cortex-a76", {"i8_dot"}, "i8_dot"),
        ("cortex-a710", {"i8_matrix", "i8_dot"}, "i8_dot"),
    ],
)
def test_integer_layers(processor, products, depthwise, emulate):
    emulate(integer_layers, processor)
    lowered = kernels(integer_layers, TRIPLE, processor)
    assert products <= {op.multiply for op in lowered if isinstance(op, cpu.Tiled)}
    assert depthwise in {op.multiply for op in lowered if isinstance(op, cpu.Depthwise)}


def test_lesser_processors_share_the_weights_of_the_matrix_instructions(emulate):
    def dense(c):
        net = Network(c, 2, I8)
        c.expect(net.conv(net.depthwise(net.input(1, 4, 7, 248), (3, 3)), 128))

    assert "i8_matrix" in {op.multiply for op in kernels(dense, TRIPLE, "cortex-a710") if isinstance(op, cpu.Tiled)}
    assert emulate(dense, list(CORTEX_A), *CORTEX_A).report()["weight_bytes"] < 1.5 * 248 * 128


def test_fixed_point_rescaling(emulate, tmp_path):
    emulate(rescales, "cortex-a53")
    sources = intarsia.compile(numerics.build(rescales)[1], target=TRIPLE, cpu="cortex-a53", emit="c")
    sources.save(tmp_path / "model.c")
    assert (tmp_path / "model.c").read_text().count("= vi_mul_fixed(") >= 10


def test_float_layers(emulate):
    emulate(float_layers, "cortex-a76")
