"""The artifact's one pool of weights."""

import weakref
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import numpy.typing as npt
import xxhash

from intarsia.support.errors import Error
from intarsia.support.format import aligned

_KEPT_IN_MEMORY = 64 << 20
_PIECE = 4 << 20


class WeightPool:
    """Aligned chunks, each stored once. A large pool spills to a temporary file, so callers may drop what they add."""

    def __init__(self) -> None:
        self.size = 0
        self.sizes: dict[int, int] = {}
        """The size of each chunk, keyed by its offset."""
        self._offsets: dict[bytes, int] = {}
        self._store = SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._store.close)

    def add(self, data: npt.NDArray[Any] | bytes) -> int:
        """Stores `data` in row-major order, and returns its offset from `inta_frame.weights`."""
        content = memoryview(data) if isinstance(data, bytes) else np.ravel(data).view(np.uint8).data
        digest = xxhash.xxh3_128_digest(content)
        if digest not in self._offsets:
            self._append(content)
            self._offsets[digest] = self.size
            self.sizes[self.size] = len(content)
            self.size += aligned(len(content))
        return self._offsets[digest]

    def read(self, offset: int, size: int) -> bytes:
        self._store.seek(offset)
        return self._store.read(size)

    def pieces(self) -> Iterator[bytes]:
        """Yields the whole pool, a few megabytes at a time."""
        return (self.read(offset, _PIECE) for offset in range(0, self.size, _PIECE))

    def _append(self, content: memoryview) -> None:
        try:
            self._store.seek(self.size)
            for start in range(0, len(content), _PIECE):
                self._store.write(content[start : start + _PIECE])
            self._store.write(bytes(aligned(len(content)) - len(content)))
        except OSError as error:
            raise Error(f"Cannot store the weights: {error.strerror}. Point TMPDIR at a folder with room.") from error
