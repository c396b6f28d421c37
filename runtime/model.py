"""Opening an artifact."""

import os

import numpy as np

from intarsia.runtime.extension import native
from intarsia.support import format

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def open_model(source: Source) -> "native.Model":
    """Validates an artifact, given by its path or as its bytes."""
    if isinstance(source, str | os.PathLike):
        return native.open_model(os.fsencode(source))
    data = np.frombuffer(source, np.uint8)
    room = np.empty(data.size + format.ALIGNMENT, np.uint8)
    aligned = room[-room.ctypes.data % format.ALIGNMENT :][: data.size]
    aligned[:] = data
    return native.open_model(aligned)
