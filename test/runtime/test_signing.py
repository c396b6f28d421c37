"""`intarsia sign`, and loading with a public key. test/platforms checks the other bindings."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from kit.commands import invoke, succeed
from kit.onnx_models import model_of
from kit.signing import flipped, key_pair, needs_openssl

import intarsia
from intarsia.runtime.contents import Contents
from intarsia.tools.cli import main

pytestmark = needs_openssl
WEIGHT = np.float32([3, 5])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signing")
    intarsia.compile(model_of("(float[2] x) => (float[2] y) { y = Mul(x, w) }", w=WEIGHT)).save(folder / "plain.inta")
    succeed("sign", folder / "plain.inta", "--key", key_pair(folder)[0], "-o", folder / "signed.inta")
    return folder


def test_a_signed_artifact_runs_with_its_key_or_without(folder):
    public = folder / "key.public.pem"
    as_notepad_saves_it = b"\xef\xbb\xbf" + public.read_bytes().replace(b"\n", b"\r\n")
    for key in (public, str(public), public.read_text(), as_notepad_saves_it, None):
        assert intarsia.load(folder / "signed.inta", public_key=key).run({"x": [1, 2]})["y"].tolist() == [3, 10]


def test_openssl_accepts_the_signature(folder):
    signed = (folder / "signed.inta").read_bytes()
    (folder / "message").write_bytes(signed[:-72])
    (folder / "signature").write_bytes(signed[-72:-8])
    command = "openssl pkeyutl -verify -pubin -inkey key.public.pem -rawin -in message -sigfile signature"
    subprocess.run(command.split(), cwd=folder, check=True)


def test_a_flipped_bit_with_a_repaired_checksum_is_refused(folder):
    signed, public = (folder / "signed.inta").read_bytes(), (folder / "key.public.pem").read_bytes()
    altered = flipped(signed, signed.index(WEIGHT.tobytes()) + 2)
    assert intarsia.load(altered).run({"x": [1, 2]})["y"][0] != 3  # The checksum alone lets it through.
    for at in range(0, len(signed) - 8, 7):
        with pytest.raises(intarsia.Error, match="signature"):
            intarsia.load(flipped(signed, at), public_key=public)


def test_refusals(folder):
    public, other = folder / "key.public.pem", key_pair(folder, "other")
    for source, key, complaint in (
        (folder / "plain.inta", public, "has no signature"),
        (b"", public, "has no signature"),
        (folder / "signed.inta", other[1], "signed with another key"),
        (folder / "signed.inta", folder / "key.pem", "not an Ed25519 public key"),
        (folder / "signed.inta", key_pair(folder, "ed448", "ed448")[1], "not an Ed25519 public key"),
        (folder / "signed.inta", b"", "not an Ed25519 public key"),
        (folder / "signed.inta", "", "Cannot read the key"),
    ):
        with pytest.raises(intarsia.Error, match=complaint):
            intarsia.load(source, public_key=key)
    assert "has no signature" in invoke("run", folder / "plain.inta", "--public-key", public).output
    assert "not an Ed25519 private key" in invoke("sign", folder / "plain.inta", "--key", public).output
    (folder / "damaged.inta").write_bytes((folder / "plain.inta").read_bytes()[:-1] + b"?")
    assert "checksum" in invoke("sign", folder / "damaged.inta", "--key", other[0]).output


def test_signing_again_replaces_the_signature(folder, tmp_path):
    private, public = key_pair(tmp_path)
    locked = tmp_path / "locked.pem"
    subprocess.run(["openssl", "pkey", "-in", private, "-aes256", "-passout", "pass:open", "-out", locked], check=True)
    (path := tmp_path / "model.inta").write_bytes((folder / "signed.inta").read_bytes())
    arguments = ["sign", str(path), "--key", str(locked)]
    assert "does not open" in CliRunner().invoke(main, arguments, input="shut\n").output
    assert CliRunner().invoke(main, arguments, input="open\n").exit_code == 0
    assert path.stat().st_size == (folder / "signed.inta").stat().st_size
    assert intarsia.load(path, public_key=public).run({"x": [1, 2]})["y"].tolist() == [3, 10]


def test_an_artifact_of_version_1_can_be_signed(folder):
    old = Path(__file__).parents[1] / "compatibility" / "version1" / "x86_64.inta"
    succeed("sign", old, "--key", folder / "key.pem", "-o", folder / "old.inta")
    assert Contents(folder / "old.inta").report() == Contents(old).report()
    assert Contents(folder / "old.inta").metadata() == {}
