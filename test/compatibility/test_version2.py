"""Files of version 2, which every later release must open. make_version2.py describes them."""

import platform
import struct
from pathlib import Path

import numpy as np
import pytest
from kit.commands import succeed

import intarsia
from intarsia.support.errors import RunError

FILES = Path(__file__).with_name("version2")
HERE = platform.machine().replace("arm64", "aarch64")
ANSWERS = dict(np.load(FILES / "answers.npz"))


@pytest.fixture
def session():
    with intarsia.load(FILES / f"{HERE}.inta", public_key=FILES / "public.pem") as session:
        yield session


def test_it_is_signed_and_has_entries_and_metadata(session):
    assert struct.unpack_from("<I", (FILES / f"{HERE}.inta").read_bytes(), 8) == (2,)
    assert list(session.entries) == ["decode", "pool", "tally"]
    assert session.metadata == {"version": "2.0", "étiquettes": "chat\nchien"}


def test_its_cache_fills_and_rewinds(session):
    session.run({"ids": ANSWERS["ids"]})
    with pytest.raises(RunError, match="The context is full"):
        session.run({"ids": [[1]]})
    session.rewind(5)
    np.testing.assert_allclose(session.run({"ids": ANSWERS["ids"][:, 5:]})["y0"], ANSWERS["decoded"][:, 5:], atol=2e-3)


def test_its_guard_refuses_a_size(session):
    np.testing.assert_allclose(session.run({"x": ANSWERS["x"]}, entry="pool")["y"], ANSWERS["pooled"], atol=1e-5)
    with pytest.raises(RunError, match="cannot take these sizes"):
        session.run({"x": ANSWERS["x"][..., :3]}, entry="pool")


def test_its_journal_undoes_a_failed_run(session):
    inputs = {"at": [3], "x": np.ones((1, 4), np.float32), "read": [3]}
    session.run(inputs, entry="tally")
    with pytest.raises(RunError, match="out of range"):
        session.run(inputs | {"read": [64]}, entry="tally")
    assert session.run(inputs, entry="tally")["y0"].tolist() == [[2] * 4] * 2


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_its_report_is_read_on_any_machine(architecture):
    assert "Entry tally" in succeed("inspect", FILES / f"{architecture}.inta", "--all")
