"""The kernels of WebAssembly, in node and Chromium, against the evaluator."""

from pathlib import Path

import numpy as np
import pytest
from kit import numerics
from kit.browser import needs_chromium
from kit.four_lanes import float_layers, integer_layers, kernels, rescales
from kit.needs import needs_program
from kit.targets import Firmware, run
from kit.web import Site, needs_npm

import intarsia
from intarsia.codegen.toolchain import INCLUDE_FOLDERS
from intarsia.dialects import cpu
from intarsia.dialects.evaluator import evaluate
from intarsia.runtime.contents import Contents


def built(suite):
    cases, module = numerics.build(suite)
    inputs = cases.inputs({})
    return cases, module, inputs, evaluate(module.body.block.first_op, inputs)


@needs_program("node", "nodejs")
@pytest.mark.parametrize(
    ("suite", "calls"),
    [
        (integer_layers, ("depthwise_i16(", "= vi_add(vi_half_even(", "vi_upper_words(vi_abs(")),
        (rescales, ("(vi_upper_words(v",)),
    ],
)
def test_integers_keep_their_bits(suite, calls, tmp_path):
    cases, module, inputs, expected = built(suite)
    firmware = Firmware(module, list(inputs.values()), list(expected.values()), tmp_path, target="wasm32")
    cases.compare(dict(zip(expected, firmware.in_node())), expected)
    kernel_text = (tmp_path / "model.c").read_text().partition("INTA_KERNEL_BODY void")[2]
    assert [call for call in calls if call not in kernel_text] == []


@needs_npm
@needs_chromium
def test_relaxed_simd_is_a_variant(tmp_path):
    """Chromium has it, and node 20 takes the other variant."""

    def layers(c):
        integer_layers(c)
        float_layers(c)

    cases, module, inputs, expected = built(layers)
    assert "u8_dot" in {op.multiply for op in kernels(layers, "web", "relaxed-simd") if isinstance(op, cpu.Tiled)}
    artifact = intarsia.compile(module, target="web", cpu="simd128,relaxed-simd", partitioner="priority")
    assert [len(blob.features) for blob in Contents(bytes(artifact)).blobs()] == [2, 1]
    artifact.save(tmp_path / "model.inta")
    site, script = Site(tmp_path), 'return (await load("model.inta")).run(given.inputs);'
    for engine in (site.in_chromium, site.in_node):
        cases.compare({name: np.asarray(y) for name, y in engine(script, inputs=inputs).items()}, expected)


def test_every_kind_of_relaxed_dot_product_gives_the_same_bits(tmp_path):
    includes = (f"-I{folder}" for folder in INCLUDE_FOLDERS)
    source = Path(__file__).with_name("relaxed_engines.c")
    run(
        "cc",
        "-O1",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover",
        *includes,
        source,
        "-lm",
        "-o",
        tmp_path / "test",
    )
    assert run(tmp_path / "test").split() == ["fast", "fast", "plain"]
