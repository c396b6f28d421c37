"""Opening an artifact."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from intarsia.runtime.extension import native
from intarsia.support import format
from intarsia.support.downloads import HEAD_BYTES, failed_download
from intarsia.support.errors import LoadError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def open_model(source: Source) -> "native.Model":
    """Validates an artifact, given by its path or as its bytes."""
    if isinstance(source, str | os.PathLike):
        return _open_file(source)
    data = np.frombuffer(source, np.uint8)
    room = np.empty(data.size + format.ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % format.ALIGNMENT :][: data.size]
    aligned[:] = data
    return native.open_model(aligned)


def _open_file(path: str | os.PathLike[str]) -> "native.Model":
    try:
        return native.open_model(os.fsencode(path))
    except LoadError:
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
            with suppress(OSError), Path(path).open("rb") as file:
                if (head := file.read(HEAD_BYTES)) and (complaint := failed_download(head)):
                    raise LoadError(f"{path} {complaint}.") from None
        raise
