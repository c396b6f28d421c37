"""Reads denylist files, for the compiler and for `load`. The C runtime checks and matches their lines."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from intarsia.runtime.extension import native
from intarsia.support.errors import OptionError
from intarsia.support.op_kinds import OP_KINDS
from intarsia.support.suggest import warn_of_unknown_kind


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
        for number, line in enumerate(text.splitlines(), 1):
            for op in line.partition(b"#")[0].decode("utf-8-sig").split()[1:2]:
                if not any(fnmatchcase(kind, op.lower()) for kind in OP_KINDS):
                    warn_of_unknown_kind(op, f"line {number} of the denylist")
        return Denylist(text)

    def denying_line(self, backend: str, op: str, version: str | None = None) -> int | None:
        """Returns the first line that denies an op, or None. A line with a driver version needs `version` to be
        known."""
        return native.denylist_match(self.text, backend, op, version) or None
