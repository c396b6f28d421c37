"""Denylist files, for the compiler and for `load`. The C runtime holds their one parser."""

import os
from dataclasses import dataclass
from pathlib import Path

from intarsia.runtime.extension import native
from intarsia.support.errors import OptionError


@dataclass(frozen=True)
class Denylist:
    text: bytes = b""

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Denylist":
        try:
            text = Path(path).read_bytes()
        except OSError as error:
            raise OptionError(f"Cannot read the denylist {path}: {error.strerror}. Check the path.") from error
        if b"\0" in text:
            raise OptionError(f"The denylist {path} is UTF-16, or not text at all. Save it as UTF-8.")
        native.denylist_check(text)
        return Denylist(text)

    def denying_line(self, backend: str, op: str, version: str | None = None) -> int | None:
        """A line that names a driver version does not apply while the version is unknown."""
        return native.denylist_match(self.text, backend, op, version) or None
