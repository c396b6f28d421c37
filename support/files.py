"""Writes files so that a failure leaves the old contents in place."""

import os
import secrets
import shutil
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import platformdirs

from intarsia.support.errors import Error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a stream whose bytes replace `path` once the block has succeeded.

    Files that belong together nest their blocks, and flush each before the next: a full disk then replaces none.
    """
    try:
        is_special = (target := Path(path)).is_char_device() or target.is_fifo()
        with _passing_on(target) if is_special else _replacing(target.resolve()) as stream:
            yield stream
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Check the folder and its free space.") from error


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    partial = target.parent / f".intarsia-{secrets.token_hex(6)}.partial"
    try:
        with partial.open("xb") as stream:
            yield stream
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _passing_on(target: Path) -> Iterator[BinaryIO]:
    """Buffers the output for a device or a pipe, such as /dev/null, which must not be replaced and may not seek."""
    with TemporaryFile() as stream:
        yield stream
        stream.seek(0)
        with target.open("wb") as sink:
            shutil.copyfileobj(stream, sink)


def cache_folder(name: str) -> Path:
    """Returns a folder in the user's cache, or in `INTARSIA_CACHE`. It may not exist yet."""
    return Path(os.environ.get("INTARSIA_CACHE") or platformdirs.user_cache_dir("intarsia")) / name


def write_files(folder: Path, files: Mapping[str, bytes], executable: Container[str] = ()) -> None:
    """Writes each file atomically at its path under `folder`, and makes the folders that are missing."""
    with ExitStack() as together:
        for name, content in files.items():
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise Error(f"Cannot make a folder for {folder / name}: {error.strerror}. Choose another.") from error
            stream = together.enter_context(atomic_write(folder / name))
            stream.write(content)
            stream.flush()
            if name in executable:
                Path(stream.name).chmod(0o755)
