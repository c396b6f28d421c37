"""Signs artifacts and checks their signatures, with Ed25519 keys in PEM files."""

import os
from collections.abc import Callable
from pathlib import Path

import xxhash
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from intarsia.support import format
from intarsia.support.errors import OptionError

Key = str | os.PathLike[str] | bytes
"""The path of a PEM file, or its text."""


def signed(artifact: bytes, key: Ed25519PrivateKey) -> bytes:
    """Returns a valid artifact with a signature added, in place of any that it had."""
    magic, version, section_count, _ = format.HEADER.unpack_from(artifact)
    extents = format.EXTENT.iter_unpack(artifact[format.HEADER.size :][: section_count * format.EXTENT.size])
    end = format.aligned(max(offset + size for offset, size in extents))
    file_size = end + len(format.SIGNATURE_MARK) + format.SIGNATURE_BYTES + format.CHECKSUM.size
    header = format.HEADER.pack(magic, version, section_count, file_size)
    message = header + artifact[len(header) : end] + format.SIGNATURE_MARK
    contents = message + key.sign(message)
    return contents + format.CHECKSUM.pack(xxhash.xxh64_intdigest(contents))


def verifier(public_key: Key) -> Callable[[memoryview, bytes], bool]:
    """Returns a function that says whether a signature of a message was made with this key's private half."""
    try:
        key = serialization.load_pem_public_key(_pem(public_key))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise OptionError(
            "The public key is not an Ed25519 public key in PEM form. "
            "Make it with `openssl pkey -in private.pem -pubout -out public.pem`."
        )

    def verify(message: memoryview, signature: bytes) -> bool:
        try:
            key.verify(signature, message)
        except InvalidSignature:
            return False
        return True

    return verify


def private_key(path: Path, passphrase: Callable[[], str]) -> Ed25519PrivateKey:
    """Reads a private key, and calls `passphrase` if it is encrypted."""
    pem = _pem(path)
    secret = passphrase().encode() if b"ENCRYPTED PRIVATE KEY" in pem else None
    try:
        key = serialization.load_pem_private_key(pem, secret)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        if secret is not None:
            raise OptionError(f"That passphrase does not open {path}. Try again.") from None
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise OptionError(
            f"{path} is not an Ed25519 private key in PEM form. "
            "Make one with `openssl genpkey -algorithm ed25519 -out private.pem`."
        )
    return key


def _pem(key: Key) -> bytes:
    if isinstance(key, bytes):
        return key
    if isinstance(key, str) and "-----BEGIN" in key:
        return key.encode()
    try:
        return Path(key).read_bytes()
    except OSError as error:
        raise OptionError(f"Cannot read the key '{key}': {error.strerror}. Check the path.") from None
