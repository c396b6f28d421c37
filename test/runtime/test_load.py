"""Tests what `load` refuses, and what can be read from an artifact without running it."""

import dataclasses
import platform
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xxhash
from kit.artifacts import TESTS, MockDriver, X, Y, call, native_blob, offloaded, plan, serialized, submit

from intarsia.codegen import artifact as a
from intarsia.codegen import weights as pool
from intarsia.runtime import sources
from intarsia.runtime.contents import Contents
from intarsia.runtime.session import load
from intarsia.support import format
from intarsia.support.errors import LoadError, OptionError, RunError
from intarsia.support.format import Section


def variant(name, **fields):
    return plan([call("scale", [X], [Y], dataclasses.replace(native_blob(), **fields))], name=name)


@pytest.fixture(scope="module")
def artifact():
    return serialized(variant("default"), report={"macs": 7})


def test_files_that_are_not_artifacts(tmp_path, artifact):
    newer = artifact[:8] + struct.pack("<I", format.VERSION + 1) + artifact[12:]
    path = tmp_path / "modèle.inta"
    for data, message in [
        (b"", "modèle.inta is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"some other file, of some length\n", "not an Intarsia artifact"),
        (newer, "format version 3, newer than this runtime's 2"),
        (artifact + b"\0", "corrupted"),
    ]:
        path.write_bytes(data)
        with pytest.raises(LoadError, match=message):
            load(path)
    for other, message in [(tmp_path, "not a regular file"), (tmp_path / "absent", "No such file")]:
        with pytest.raises(LoadError, match=message):
            load(other)


def test_every_truncation_and_every_changed_byte_is_refused(artifact):
    for position in range(1, len(artifact)):
        with pytest.raises(LoadError, match="truncated"):
            load(artifact[:position])
        changed = bytearray(artifact)
        changed[position] ^= 1 << position % 8
        with pytest.raises(LoadError):
            load(changed)


def test_a_valid_checksum_does_not_excuse_a_bad_table(artifact):
    data = bytearray(artifact)
    steps, _ = format.EXTENT.unpack_from(data, format.HEADER.size + Section.STEPS * format.EXTENT.size)
    data[steps + 4] = 9
    data[-8:] = format.CHECKSUM.pack(xxhash.xxh64_intdigest(bytes(data[:-8])))
    with pytest.raises(LoadError, match="tables do not fit together"):
        load(data)


def test_a_device_may_keep_only_a_state():
    step = submit("mock", X, Y)
    step = a.Submit(step.region, [a.Transfer(X, format.KEPT)], step.downloads)
    with pytest.raises(LoadError, match="tables do not fit together"):
        load(serialized(plan([step, a.Wait(step)])))


def test_the_first_variant_that_the_machine_can_run_is_taken():
    foreign, future = variant("foreign", architecture="vax"), variant("future", features=("avx9000",))
    with pytest.raises(LoadError, match=f"for vax, and this machine is {platform.machine()}"):
        load(serialized(foreign))
    with pytest.raises(LoadError, match="CPU feature avx9000"):
        load(serialized(foreign, future))
    artifact = serialized(foreign, future, variant("tuned"), variant("baseline"))
    for wanted, taken in [(None, "tuned"), ("baseline", "baseline")]:
        session = load(artifact, plan=wanted)
        assert session.run({"x": [1]})["y"] == 4
        assert session.last_run.plan == taken
    with pytest.raises(OptionError, match="'foreign', 'future', 'tuned', 'baseline'"):
        load(artifact, plan="other")


def test_cpu_features_agree_with_the_kernel():
    names = {
        "x86_64": {"avx2": "avx2", "fma": "fma", "sse4.2": "sse4_2", "avxvnni": "avx_vnni", "f16c": "f16c"}
        | {"avx512f": "avx512f", "avx512bw": "avx512bw", "avx512vl": "avx512vl", "avx512vnni": "avx512_vnni"},
        "aarch64": {"neon": "asimd", "dotprod": "asimddp", "i8mm": "i8mm", "sve": "sve", "fullfp16": "asimdhp"},
    }[platform.machine()]
    flags = Path("/proc/cpuinfo").read_text().split()
    for feature, flag in names.items():
        session = load(serialized(variant("with", features=(feature,)), variant("without")))
        session.run({"x": [1]})
        assert (session.last_run.plan == "with") == (flag in flags), feature


def test_contents(tmp_path):
    path = tmp_path / "model.inta"
    path.write_bytes(
        serialized(variant("arm", architecture="vax", features=("f",)), plan(offloaded("npu")), report={"é": 1})
    )
    contents = Contents(path)
    assert contents.report() == {"é": 1}
    assert contents.plans() == ["arm", "default"]
    assert [(t.name, t.min_shape, t.shape) for t in contents.inputs] == [("x", (0,), (256,))]
    assert [(b.driver, b.features, b.regions, bytes(b.data)) for b in contents.blobs()] == [
        ("cpu", ("f",), ("scale",), native_blob().data),
        ("npu", (), ("on_npu",), b"on_npu"),
        ("cpu", (), ("on_npu",), native_blob().data),
    ]


def test_weights_are_aligned_and_stored_once(monkeypatch):
    monkeypatch.setattr(pool, "_KEPT_IN_MEMORY", 100)
    monkeypatch.setattr(pool, "_PIECE", 50)
    weights, matrix = pool.WeightPool(), np.arange(20, dtype=np.float32).reshape(4, 5)
    offsets = [weights.add(chunk) for chunk in (b"abc", matrix.T, np.ascontiguousarray(matrix.T), matrix, b"abc")]
    assert offsets == [0, 64, 64, 192, 0]
    expected = b"abc".ljust(64, b"\0") + matrix.T.tobytes().ljust(128, b"\0") + matrix.tobytes().ljust(128, b"\0")
    assert b"".join(weights.pieces()) == expected


def test_the_c_header_mirrors_the_format():
    structs = {
        Section.NAMES: "string",
        Section.STATES: "tensor",
        **{s: s.name.lower().removesuffix("s") for s in format.RECORDS if s not in (Section.NAMES, Section.STATES)},
    }
    facts = [f"sizeof(fmt_{name}) == {format.RECORDS[section].size}" for section, name in structs.items()]
    for prefix, constants in [
        ("", Section),
        ("", format.SizeOperator),
        ("IN_", format.BufferPlace),
        ("", format.StepKind),
    ]:
        facts += [f"FMT_{prefix}{constant.name} == {constant.value}" for constant in constants]
    facts += [f"INTA_{name.upper()} == {index}" for index, name in enumerate(format.ELEMENT_TYPES)]
    facts += [f"FMT_{name} == {getattr(format, name)}" for name in ("VERSION", "ALIGNMENT", "MAX_FORMULA_DEPTH")]
    facts += [f"INTA_MAX_RANK == {format.MAX_RANK}"]
    text = '#include "core/model.h"\n' + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    subprocess.run(["cc", "-fsyntax-only", "-I", sources.ROOT, "-xc", "-"], input=text, text=True, check=True)


@pytest.mark.parametrize("drivers", [[], [MockDriver()]])
def test_an_artifact_of_version_1_still_runs(drivers):
    """Never regenerate this file. It has each kind of step, over kernels.c for x86-64 and Arm: y is the positive
    values of a running sum of 3x + 1."""
    path = TESTS / "version1.inta"
    session = load(path, drivers=drivers)
    assert [session.run({"x": [1, -5, 2]})["y"].tolist() for _ in range(2)] == [[4, 7], [8, 14]]
    assert len(session.last_run.fallbacks) == 1 - len(drivers)
    for x, message in [(-1, "negative"), (100, "Too large")]:
        with pytest.raises(RunError, match=message):
            session.run({"x": [x]})
    assert (session.outputs[0].scale, session.outputs[0].zero_point) == (0.5, -3)
    assert Contents(path).report() == {"macs": 0}
