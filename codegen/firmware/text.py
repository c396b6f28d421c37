"""Pieces of C text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from intarsia.codegen import artifact as a
from intarsia.codegen.toolchain import INCLUDE_FOLDERS
from intarsia.support.format import SizeOperator

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_GUARD = re.compile(r"^#define INTARSIA_\w+_H$", re.MULTILINE)
_FORMULAS = {
    SizeOperator.ADD: "({} + {})",
    SizeOperator.MULTIPLY: "({} * {})",
    SizeOperator.FLOOR_DIVIDE: "inta_floordiv({}, {})",
    SizeOperator.MIN: "inta_min({}, {})",
    SizeOperator.MAX: "inta_max({}, {})",
}


def with_headers(source: str) -> str:
    """Returns `source` with each `#include "..."` replaced by the text of that header."""
    guarded: set[Path] = set()

    def expand(text: str, folders: Sequence[Path]) -> str:
        def header(match: re.Match[str]) -> str:
            path = next((folder / match[1]).resolve() for folder in folders if (folder / match[1]).is_file())
            if path in guarded:
                return ""
            if _GUARD.search(content := path.read_text("utf-8")):
                guarded.add(path)
            return expand(content, [path.parent, *INCLUDE_FOLDERS])

        return _INCLUDE.sub(header, text)

    return expand(source, INCLUDE_FOLDERS)


def string(text: str) -> str:
    """Returns a C string literal that is also safe inside a comment."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?*' else f"\\{b:03o}" for b in text.encode()) + '"'


def words(data: bytes) -> str:
    """Formats bytes as an initializer of 32-bit words. Every target is little-endian."""
    return "".join(",".join(map(hex, row)) + ",\n" for row in np.frombuffer(data, "<u4").reshape(-1, 8).tolist())


def size(formula: a.Size, symbols: Sequence[a.Symbol], dims: str) -> str:
    """Writes a size as a C expression. `dims` names the array of the symbols' values."""
    if isinstance(formula, a.Formula):
        return _FORMULAS[formula.operator].format(size(formula.left, symbols, dims), size(formula.right, symbols, dims))
    if isinstance(formula, str):
        return f"{dims}[{[symbol.name for symbol in symbols].index(formula)}]"
    return str(formula)


def identifier(name: str) -> str:
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return plain if plain[:1].isalpha() else f"model_{plain}".rstrip("_")
