import os
import struct

import pytest
from kit import sweeps
from kit.numerics import build

import intarsia
from intarsia.codegen import toolchain
from intarsia.codegen.cache import cached
from intarsia.lowering.processors import target_of
from intarsia.support.errors import OptionError
from intarsia.support.llvm import ToolFailed

TARGETS = [target_of("x86_64-linux-gnu"), target_of("aarch64-linux-gnu")]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.architecture)
@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("int puts(const char *); void entry(void) { puts(0); }", "undefined"),
        ("static int count; int entry(void) { return count++; }", "no writable data"),
        ('const char *const names[] = {"a", "b"}; const void *entry(void) { return names; }', "a native blob has no"),
    ],
)
def test_an_image_that_could_not_be_loaded_as_it_is_is_refused(code, complaint, target):
    with pytest.raises(ToolFailed, match=complaint):
        toolchain.build_image([code], ["entry"], target)


def test_an_image_begins_with_its_entries():
    units = [f"int entry{number}(void) {{ return {0x1234560 + number}; }}" for number in range(2)]
    image = toolchain.build_image(units, ["entry1", "entry0"], TARGETS[0])
    moves = [image[offset : offset + 5] for offset in struct.unpack_from("<2i", image)]
    assert moves == [b"\xb8" + struct.pack("<i", 0x1234561), b"\xb8" + struct.pack("<i", 0x1234560)]


def test_an_artifact_does_not_depend_on_the_cores_or_the_cache(tmp_path, monkeypatch):
    module, artifacts = build(sweeps.conversions)[1], set()
    for cores in (1, 7, 7):
        monkeypatch.setenv("INTARSIA_CACHE", str(tmp_path / str(cores)))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores), raising=False)
        artifacts.add(bytes(intarsia.compile(module, backends=["portable"])))
    assert len(artifacts) == 1


def test_the_cache_is_used_unless_it_is_damaged_or_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("INTARSIA_CACHE", str(tmp_path))
    assert [cached(["key"], lambda made=made: made) for made in (b"first", b"second")] == [b"first", b"first"]
    (file,) = tmp_path.glob("kernels/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert cached(["key"], lambda: b"third") == b"third"
    monkeypatch.setenv("INTARSIA_CACHE", str(file))
    assert cached(["key"], lambda: b"fourth") == b"fourth"


@pytest.mark.parametrize(
    ("triple", "cpu", "feature", "vectors"),
    [
        ("x86_64-linux-gnu", "haswell", "fma", (32, 16)),
        ("x86_64-linux-gnu", "alderlake", "avxvnni", (32, 16)),
        ("x86_64-linux-gnu", "cascadelake", "avx512vnni", (64, 32)),
        ("aarch64-linux-gnu", "cortex-a76", "dotprod", (16, 32)),
    ],
)
def test_a_processor_has_its_features(triple, cpu, feature, vectors):
    target = target_of(triple, cpu)
    assert feature in target.features and feature not in target.baseline().features
    assert (target.vector_bytes, target.vector_registers) == vectors


def test_an_unknown_processor_is_refused():
    with pytest.raises(OptionError, match="pentium9"):
        target_of("x86_64-linux-gnu", "pentium9")
