"""The schedules of other processors, on this one's instructions or the generic forms, and under the sanitizers."""

from dataclasses import replace

import pytest
from kit import decoders, networks, sweeps
from kit.needs import needs_program
from kit.numerics import build
from kit.sanitized import check_sanitized, lowered

import intarsia
from intarsia.dialects import cpu, nn
from intarsia.lowering.processors import target_of
from intarsia.runtime.contents import Contents

AVX2, AVX512, NEON = (
    target_of("x86_64", "haswell"),
    target_of("x86_64", "icelake-server"),
    target_of("aarch64", "cortex-a76"),
)


@needs_program("gcc", "gcc")
@pytest.mark.parametrize(
    ("suite", "target"),
    [
        *((suite, AVX2) for suite in (networks.varying_chains, networks.winograd, sweeps.variable_shapes)),
        *((suite, replace(AVX2, best_variant=AVX512)) for suite in (networks.few_outputs, networks.signals)),
        *((suite, AVX512) for suite in (networks.integer_chains, networks.large_products, sweeps.reductions)),
        *((suite, NEON) for suite in (networks.float_chains, networks.large_products)),
        *((decoders.cache_attentions, target) for target in (AVX2, NEON)),
    ],
)
def test_under_the_sanitizers(suite, target, tmp_path):
    check_sanitized(suite, target, tmp_path)


@pytest.mark.parametrize("processor", ["skylake-avx512", "icelake-server", "alderlake"])
def test_wider_x86_builds(processor):
    target = target_of("x86_64", processor)
    artifact = intarsia.compile(build(networks.large_products)[1], target="x86_64", cpu=processor)
    (blob,) = Contents(bytes(artifact)).blobs()
    assert set(blob.features) == set(target.features)


def test_the_networks_reach_every_algorithm():
    kernels = [op for suite in networks.NETWORKS for op in lowered(suite, AVX2).block.walk()]
    tiled = {(op.kind, op.multiply) for op in kernels if isinstance(op, cpu.Tiled)}
    multiplies = ("f32", "i16", "u8_pairs", "u8_quads")
    assert {(kind, multiply) for kind in ("conv", "matmul") for multiply in multiplies} <= tiled
    assert {(op.multiply, op.patch) for op in kernels if isinstance(op, cpu.Winograd)} == {
        ("f32", 2),
        ("f32", 4),
        ("i16", 2),
    }
    assert {op.find(nn.Conv).dilations[0] for op in kernels if isinstance(op, cpu.Winograd)} == {1, 2, 3}
    assert {op.split for op in kernels if isinstance(op, cpu.MatMul)} == {"rows", "columns"}
    assert {op.multiply == "f32" for op in kernels if isinstance(op, cpu.MatMul) and op.slides} == {True, False}
    assert {op.tensor.shape[-1] for op in kernels if isinstance(op, cpu.Planar)} >= {1, 2, 3}
    assert {op.patches.planes for op in kernels if isinstance(op, cpu.Winograd1d)} == {5, 6, 7, 8}
    chains = [op for op in kernels if isinstance(op, cpu.Chain)]
    assert max(len(chain.stages) for chain in chains) >= 5
    assert any(ring.planar for chain in chains for ring in chain.rings.values())
