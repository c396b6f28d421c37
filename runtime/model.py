"""Opens an artifact."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from intarsia.runtime.extension import native
from intarsia.support import format
from intarsia.support.downloads import HEAD_BYTES, failed_download
from intarsia.support.errors import LoadError

if TYPE_CHECKING:
    from intarsia.runtime.signing import Key

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def open_model(source: Source, public_key: "Key | None" = None) -> "native.Model":
    """Validates an artifact, given by its path or as its bytes. With a key, its signature is checked first."""
    if isinstance(source, str | os.PathLike):
        if public_key is None:
            return _open_file(source)
        source = _read(source)  # The check is made on a private copy, since the file could change afterwards.
    data = np.frombuffer(source, np.uint8)
    room = np.empty(data.size + format.ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % format.ALIGNMENT :][: data.size]
    aligned[:] = data
    if public_key is not None:
        from intarsia.runtime.signing import verifier

        native.verify(aligned, verifier(public_key))
    return native.open_model(aligned)


def _read(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise LoadError(f"Cannot open {path}: {error.strerror}. Check the path.") from None


def _open_file(path: str | os.PathLike[str]) -> "native.Model":
    try:
        return native.open_model(os.fsencode(path))
    except LoadError:
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
            with suppress(OSError), Path(path).open("rb") as file:
                if (head := file.read(HEAD_BYTES)) and (complaint := failed_download(head)):
                    raise LoadError(f"{path} {complaint}.") from None
        raise
