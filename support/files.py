"""Writing files so that a failure leaves the old contents in place."""

import os
import secrets
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from intarsia.support.errors import Error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` once the block has succeeded."""
    target = Path(path).resolve()
    partial = target.parent / f".intarsia-{secrets.token_hex(6)}.partial"
    try:
        try:
            with partial.open("xb") as stream:
                yield stream
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Check the folder and its free space.") from error


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or in `INTARSIA_CACHE`. It may not exist yet."""
    return Path(os.environ.get("INTARSIA_CACHE") or platformdirs.user_cache_dir("intarsia")) / name


def write_files(folder: Path, files: Mapping[str, bytes], executable: Container[str] = ()) -> None:
    """Each by its path under `folder`, which is made if need be."""
    for name, content in files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"Cannot make a folder for {folder / name}: {error.strerror}. Choose another.") from error
        with atomic_write(folder / name) as stream:
            stream.write(content)
            if name in executable:
                os.fchmod(stream.fileno(), 0o755)
