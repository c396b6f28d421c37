"""The kernels of 64-bit Arm, in an emulator, against the evaluator."""

import numpy as np
import pytest
from kit import numerics
from kit.needs import needs_program
from kit.networks import Network
from kit.targets import Linux, through_runner

import intarsia
from intarsia.dialects import cpu, nn
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, I16, I32, U8, Quant, Tensor
from intarsia.lowering.cpu.convert_nn_to_cpu import lower
from intarsia.lowering.processors import target_of

pytestmark = needs_program("qemu-aarch64", "qemu-user")
TRIPLE = "aarch64-linux-gnu"
EMULATED = {"cortex-a53": "cortex-a53", "cortex-a76": "cortex-a76", "cortex-a710": "max,sve=off,sme=off,pauth=off"}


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
            command = Linux(TRIPLE).command(folder, EMULATED[processor])
            outputs = through_runner(command, artifact, list(inputs.values()), len(expected), folder)
            cases.compare(dict(zip(expected, outputs)), expected, slack)
        return artifact

    return emulate


def kernels(suite, processor):
    cases, module = numerics.build(suite)
    lower(module.body.block.first_op, target_of(TRIPLE, processor))
    return [op for op in cases.block.walk() if isinstance(op, cpu.Vectorized)]


def integer_layers(c):
    """Depths, rows and columns that end inside a load, a tile and a joined store."""
    net = Network(c, 0, I8, spreads=(70,))
    for rows, depth, columns in [(1, 44, 37), (7, 29, 12), (11, 88, 22)]:
        x, (weight, bias) = net.input(rows, depth), net.weights((depth, columns), 1)
        c.expect(integer.rescale_dense(c, c.matmul(x, weight, bias), x, weight, net.type()))
    x = net.conv(net.input(1, 9, 15, 3), 20, (3, 3))
    x = net.add(x, net.conv(net.depthwise(net.conv(x, 48), (3, 3)), 20, relu=False))
    c.expect(net.depthwise(x, (5, 4), 2, relu=False))
    unsigned = Network(c, 1, U8)
    c.expect(unsigned.conv(unsigned.depthwise(unsigned.input(1, 5, 6, 10), (3, 3), 1, 2), 9))
    # Two of these products overflow 16 bits.
    lowest = c.given(np.full((4, 32), -128, I8), Quant.of(1, 0))
    c.expect(c.matmul(lowest, c.constant(np.full((32, 8), -128), I8, Quant.of(1, 0))))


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
    lowered = kernels(integer_layers, processor)
    assert products <= {op.multiply for op in lowered if isinstance(op, cpu.Tiled)}
    assert depthwise in {op.multiply for op in lowered if isinstance(op, cpu.Depthwise)}


def test_lesser_processors_share_the_weights_of_the_matrix_instructions(emulate):
    def dense(c):
        net = Network(c, 2, I8)
        c.expect(net.conv(net.depthwise(net.input(1, 4, 7, 248), (3, 3)), 128))

    assert "i8_matrix" in {op.multiply for op in kernels(dense, "cortex-a710") if isinstance(op, cpu.Tiled)}
    assert emulate(dense, list(EMULATED), *EMULATED).report()["weight_bytes"] < 1.5 * 248 * 128


def rescales(c):
    """Small multipliers make many ties, on both sides of zero."""
    rng = np.random.default_rng(0)
    steps = np.concatenate([np.arange(-600, 600), rng.integers(-(2**15), 2**15, 800), [-(2**15), 2**15 - 1]])
    x = c.given(np.repeat(steps[:, None], 8, 1).astype(I16))
    multipliers = [2**30, 3 << 29, 2**31 - 1, 0, *rng.integers(2**30, 2**31, 4).tolist()]
    for rounding in ("single", "double"):
        for shifts in ([33, 34, 39, 35, 32, 40, 46, 62], [31, 32, 29, 31, 30, 36, 24, 50]):
            for dtype, zero in ((I8, -128), (U8, 77), (I32, 0)):
                to = Tensor((len(steps), 8), dtype, None if dtype == I32 else Quant.of(1, zero))
                y = c.emit(nn.Rescale(x, to, multipliers, shifts, rounding, 1))
                c.expect(c.clamp(y, 5, 190) if dtype == U8 and rounding == "double" else y)


def test_fixed_point_rescaling(emulate, tmp_path):
    emulate(rescales, "cortex-a53")
    sources = intarsia.compile(numerics.build(rescales)[1], target=TRIPLE, cpu="cortex-a53", emit="c")
    sources.save(tmp_path / "model.c")
    assert (tmp_path / "model.c").read_text().count("= vi_mul_fixed(") >= 10


def float_layers(c):
    net = Network(c, 3, F32)
    for rows, depth, columns in [(1, 45, 37), (7, 30, 12), (11, 303, 22)]:
        c.expect(c.matmul(net.input(rows, depth), *net.weights((depth, columns), 1)), 32)
    x = net.conv(net.input(1, 9, 15, 3), 20, (3, 3), 2)
    c.expect(net.add(x, net.conv(net.depthwise(net.conv(x, 44), (3, 3)), 20, relu=False)), 32)


def test_float_layers(emulate):
    emulate(float_layers, "cortex-a76")
