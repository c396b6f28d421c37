"""The decoder of command streams, on Vela's streams as they are and with faults put in."""

from functools import cache

import numpy as np
import pytest
from kit import npu_layers, numerics
from kit.needs import needs_module
from msgspec import structs

import intarsia
from intarsia.codegen.npu import commands
from intarsia.codegen.npu.vela import Vela
from intarsia.dialects import npu

pytestmark = needs_module("ethosu", "ethos-u-vela")
on_each_chip = pytest.mark.parametrize("chip", ["u55-128", "u65-512", "u85-256"])
FIRST_COMMAND = 8
OFM_BASE, OFM_REGION, OFM_HEIGHT, WEIGHT_LENGTH, DMA_SOURCE = 0x4010, 0x11F, 0x112, 0x4021, 0x4030


def lowered(chip, layers):
    options = {"backends": "npu,portable", "fallback": False, "partitioner": "priority", "emit": "lower"}
    _, module = numerics.build(npu_layers.suite(range(len(layers)), layers))
    return intarsia.compile(module, backend_options={"npu.chip": chip}, **options).module


@cache
def blob_for(chip):
    (network,) = npu.networks(lowered(chip, (npu_layers.dense, npu_layers.softmax)))
    return Vela.of(chip).compile(network.tosa.block)


def with_register(payload, code, change):
    """Changes the value of the first command that sets a register."""
    words, at = np.frombuffer(payload, "<u4").copy(), FIRST_COMMAND
    while words[at] & 0xFFFF != code:
        at += 2 if words[at] & 0x4000 else 1
    if code & 0x4000:
        words[at + 1] = change(int(words[at + 1])) % 2**32
    else:
        words[at] = change(int(words[at]) >> 16) << 16 | code
    return words.tobytes()


@on_each_chip
def test_the_accesses_fill_the_memory_that_vela_asks_for(chip):
    blob = blob_for(chip)
    every, manifest = commands.accesses(blob.commands, chip), blob.manifest
    assert {each.kind for each in every} == {"conv", "pool", "elementwise", "dma"}
    for name in ("weights", "scratch", "fast_scratch"):
        memory = getattr(manifest, name)
        reach = max((each.high for each in every if each.region == memory.region), default=0)
        assert memory.size - 64 <= reach <= memory.size
        if reach:
            smaller = structs.replace(manifest, **{name: structs.replace(memory, size=reach - 1)})
            with pytest.raises(commands.BadStream, match=f"which has {reach - 1} bytes"):
                commands.check(blob.commands, smaller)


@on_each_chip
@pytest.mark.parametrize(
    ("code", "change", "complaint"),
    [
        (OFM_BASE, lambda base: base + 2**20, "writes its ofm"),
        (OFM_BASE, lambda _: -16, "writes its ofm at -16"),
        (OFM_HEIGHT, lambda _: 60000, "which has"),
        (OFM_REGION, lambda _: 5, "of region 5, which has 0 bytes"),
        (OFM_REGION, lambda _: 0, "of the weights"),
        (WEIGHT_LENGTH, lambda _: 2**20, "reads its weights"),
        (DMA_SOURCE, lambda _: 2**20, "dma, reads its source"),
    ],
)
def test_a_stray_address_is_found(chip, code, change, complaint):
    blob = blob_for(chip)
    with pytest.raises(commands.BadStream, match=complaint):
        commands.check(with_register(blob.commands, code, change), blob.manifest)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda payload: b"COP2" + payload[4:], "no COP1 payload"),
        (lambda payload: payload[:-4], "do not end where it does"),
        (lambda payload: payload[:16] + payload[20:], "not aligned"),
        (lambda payload: payload[:16] + b"\3\0\0\0" + payload[20:], "driver action 3"),
        (lambda payload: payload[:-4] + b"\x11\0\0\0", "stopping"),
        (lambda payload: payload[:-8] + b"\x17\0\0\0" + payload[-4:], "0x17"),
        (lambda _: blob_for("u55-128").commands, "not configured for an Ethos-U85-256"),
    ],
)
def test_a_malformed_payload_is_refused(change, complaint):
    blob = blob_for("u85-256")
    with pytest.raises(commands.BadStream, match=complaint):
        commands.check(change(blob.commands), blob.manifest)


def test_an_output_that_nothing_writes_is_found():
    blob = blob_for("u55-128")
    manifest, (first, *others) = blob.manifest, blob.manifest.outputs
    moved = structs.replace(first, memory=structs.replace(first.memory, offset=manifest.scratch.size))
    larger = structs.replace(manifest.scratch, size=2 * manifest.scratch.size)
    with pytest.raises(commands.BadStream, match=f"nothing writes .* {first.name}"):
        commands.check(blob.commands, structs.replace(manifest, scratch=larger, outputs=(moved, *others)))


def test_a_region_with_an_unsound_stream_goes_to_the_cpu(monkeypatch, caplog):
    sound = commands.accesses
    monkeypatch.setattr(commands, "accesses", lambda *given: [each._replace(region=7) for each in sound(*given)])
    assert not npu.networks(lowered("u55-128", (npu_layers.dense, npu_layers.softmax)))
    assert "its command stream is unsound" in caplog.text
