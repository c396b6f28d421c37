"""The Cortex-M kernels, built by both compilers and run in an emulator, against the evaluator."""

import numpy as np
import pytest
from kit import micro_layers, numerics
from kit.needs import needs_program
from kit.targets import Firmware

import intarsia
from intarsia.dialects import cpu, nn
from intarsia.dialects.cpu.words import WordRescale
from intarsia.dialects.evaluator import evaluate
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.nn import fixed_point
from intarsia.dialects.types import I8, I16, I32, I64, Tensor

on_each_core = pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
pytestmark = [
    needs_program("qemu-system-arm", "qemu-system-arm"),
    needs_program("arm-none-eabi-gcc", "gcc-arm-none-eabi"),
]


def build(suite, core, folder, **options):
    cases, module = numerics.build(suite)
    inputs = cases.inputs(cases.runs[0])
    expected = evaluate(module.body.block.first_op, inputs)
    options |= {"target": "thumb", "cpu": core}
    firmware = Firmware(module, list(inputs.values()), list(expected.values()), folder, **options)

    def check(*how):
        cases.compare(dict(zip(expected, firmware.on_cortex_m(core, *how))), expected)

    return firmware, check


def kernels(suite, core):
    lowered = intarsia.compile(numerics.build(suite)[1], target="thumb", cpu=core, emit="lower").module
    return [op for op in lowered.walk() if isinstance(op, Kernel)]


def every_layer(c):
    c.expect(c.add(c.input((2**15,), I32), 1))  # A large tensor leaves room for every layer's scratch.
    for suite in ("int8_layers", "int16_layers", "float_layers", "epilogues", "pools", "without_scratch"):
        getattr(micro_layers, suite)(c)


@on_each_core
def test_sizes_around_each_tile(core, tmp_path):
    build(every_layer, core, tmp_path)[1]("gcc")
    kinds = [type(kernel) for kernel in kernels(every_layer, core)]
    assert set(kinds) == {cpu.MicroProduct, cpu.MicroMap, cpu.MicroPool, cpu.Micro}
    assert kinds.count(cpu.Micro) == 2


def a_layer_of_each_kind(c):
    c.expect(c.add(c.input((2**13,), I32), 1))
    micro_layers.epilogues(c)
    micro_layers.pools(c)
    micro_layers.float_layers(c)


@on_each_core
@pytest.mark.parametrize(("compiler", "level"), [("clang", "-O2"), ("gcc", "-O0")])
def test_other_compilers(core, compiler, level, tmp_path):
    build(a_layer_of_each_kind, core, tmp_path)[1](compiler, [level])


@on_each_core
def test_rows_that_vary(core, tmp_path):
    _, check = build(micro_layers.varying_rows, core, tmp_path)
    ports = tmp_path / "ports.h"
    ports.write_text(ports.read_text().replace("INPUTS(X)", "INPUTS(X) model_dims[0] = 5;"))
    check()
    assert {type(kernel) for kernel in kernels(micro_layers.varying_rows, core)} == {cpu.MicroProduct}


def deep_network(c):
    x = micro_layers.activations(c, (1, 8, 8, 16))
    for width in range(16, 96, 8):
        for shape, window in (
            ((width, 3, 3, 1), {"groups": width, **micro_layers.SAME}),
            ((width + 8, 1, 1, width), {}),
        ):
            x = micro_layers.rescaled(c, micro_layers.sums(c, x, shape, **window), 0)
    c.expect(x)


@on_each_core
def test_layers_share_their_code_and_need_little_memory(core, tmp_path):
    firmware, check = build(deep_network, core, tmp_path)
    check()
    arena = firmware.sources.report()["memory"]["arena_bytes"]
    assert arena <= 1.1 * 8 * 8 * (88 + 96)
    assert firmware.ram - arena < 330
    assert firmware.code < 12_000


def int16_network(c):
    """Its weights are too large for their widening to be folded, and a reshape comes before its last layer."""
    x = micro_layers.activations(c, (1, 4, 4, 32), I16)
    y = micro_layers.rescaled(c, micro_layers.sums(c, x, (32, 3, 3, 32), **micro_layers.SAME), 0, I16)
    c.expect(micro_layers.sums(c, c.reshape(y, (1, 512)), (512, 16), I64))
    c.expect(c.add(c.input((2**11,), I32), 1))


def test_int16_layers_keep_their_weights_in_flash(tmp_path):
    core = "cortex-m55"
    firmware, check = build(int16_network, core, tmp_path)
    check()
    assert [type(kernel) for kernel in kernels(int16_network, core)].count(cpu.MicroProduct) == 2
    assert firmware.ram < 12_000


def test_rescaling_in_words_gives_the_same_bits():
    rng, taken = np.random.default_rng(0), 0
    for _ in range(400):
        multipliers = (rng.integers(2**30, 2**31, 3) >> rng.choice([0, 0, 0, 16])).tolist()
        shifts, rounding = rng.integers(18, 44, 3).tolist(), rng.choice(["single", "double"])
        x = rng.integers(-(2**14), 2**14, (200, 3))
        given = numerics.Cases().input(x.shape, I32)
        steps = WordRescale.of(nn.Rescale(given, Tensor(x.shape, I8), multipliers, shifts, str(rounding), 1), 2**14)
        if steps is not None:
            product = (x << steps.left) * steps.multipliers + 2**30 * steps.rounds_twice >> 31 << steps.doubled
            result = fixed_point.shift_up(product - (product < 0) * steps.rounds_twice, steps.right)
            assert np.array_equal(result, fixed_point.scale(x, multipliers, np.array(shifts), rounding == "double"))
            taken += 1
    assert taken > 250
