"""Finds the definitions that a kernel reaches, so that a device's compiler sees no others."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from intarsia.codegen.source import IDENTIFIER
from intarsia.codegen.toolchain import workspace
from intarsia.support import llvm

INCLUDE = Path(__file__).with_name("include")
_NAME = re.compile(r"(\w+)\s*[(\[=;:]")


def preprocessed(headers: Sequence[str], bodies: Mapping[str, str]) -> dict[str, str]:
    """Gives the headers' definitions, and a function for each named body, with their macros expanded."""
    includes = "".join(f'#include "{header}"\n' for header in headers)
    with workspace() as folder:
        functions = "".join(f"void {name}(void) {{\n{body}}}\n" for name, body in bodies.items())
        (folder / "kernels.c").write_text(includes + functions, "utf-8")
        return definitions(llvm.clang("-E", "-P", "-undef", "-I", INCLUDE, folder / "kernels.c"))


def definitions(text: str) -> dict[str, str]:
    """Cuts C or WGSL into what it defines, by name. A later definition replaces an earlier one."""
    found, start, depth = {}, 0, 0
    for mark in re.finditer("[{};]", text):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if depth == 0:
            definition, start = text[start : mark.end()].strip(), mark.end()
            if not definition.startswith("typedef") and (name := _NAME.search(definition)):
                found[name[1]] = definition
    return found


def reached(texts: Iterable[str], library: Mapping[str, str]) -> list[str]:
    """Names the definitions that the texts use, directly or not, each before its users."""
    seen: set[str] = set()
    ordered: list[str] = []

    def visit(text: str) -> None:
        for name in IDENTIFIER.findall(text):
            if name in library and name not in seen:
                seen.add(name)
                visit(library[name])
                ordered.append(name)

    for text in texts:
        visit(text)
    return ordered
