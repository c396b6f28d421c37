"""Caches compiled code on disk, under a digest of its inputs. A compile still works if the cache fails."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from intarsia.support.errors import Error
from intarsia.support.files import atomic_write, cache_folder

_MAX_FILES = 4096
_CHECKSUM_BYTES = 8


def cached(ingredients: Iterable[str], make: Callable[[], bytes]) -> bytes:
    folder = cache_folder("kernels")
    path = folder / hashlib.sha256("\0".join(ingredients).encode()).hexdigest()
    with suppress(OSError):
        stored = path.read_bytes()
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == xxhash.xxh64_digest(content):
            return content
    content = make()
    with suppress(OSError, Error):
        folder.mkdir(parents=True, exist_ok=True)
        _prune(folder)
        with atomic_write(path) as stream:
            stream.write(xxhash.xxh64_digest(content) + content)
    return content


def _prune(folder: Path) -> None:
    with os.scandir(folder) as listing:
        files = list(listing)
    if len(files) >= _MAX_FILES:
        for file in sorted(files, key=lambda file: file.stat().st_mtime)[: _MAX_FILES // 2]:
            Path(file).unlink(missing_ok=True)
