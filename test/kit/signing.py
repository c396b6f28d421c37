"""Keys made as the manual says, and artifacts altered as an attacker would."""

import subprocess

import xxhash
from kit.needs import needs_program

needs_openssl = needs_program("openssl", "openssl")


def key_pair(folder, name="key", algorithm="ed25519"):
    """Returns the paths of the private and the public key."""
    private, public = folder / f"{name}.pem", folder / f"{name}.public.pem"
    subprocess.run(["openssl", "genpkey", "-algorithm", algorithm, "-out", private], check=True)
    subprocess.run(["openssl", "pkey", "-in", private, "-pubout", "-out", public], check=True)
    return private, public


def flipped(artifact, at):
    """Flips a bit of one byte, and repairs the checksum."""
    contents = bytearray(artifact[:-8])
    contents[at] ^= 1
    return bytes(contents) + xxhash.xxh64_intdigest(contents).to_bytes(8, "little")
