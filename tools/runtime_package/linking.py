"""Builds artifacts' code into the runtime, for a system that cannot load code as it runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import xxhash

from intarsia.runtime.contents import StoredBlob
from intarsia.support.errors import Error

_WASM_MAGIC = b"\0asm"
_WORDS_IN_A_LINE = 8

# An image reaches its constants by pages of 4 kB on 64-bit Arm, so it begins on one.
_IMAGE = """\
extern const char {name}[] __asm__("{name}") __attribute__((visibility("hidden")));
__asm__(".text\\n.p2align 12\\n{name}:\\n"
{lines});
"""


@dataclass(frozen=True)
class LinkedCode:
    """A native blob. WebAssembly's is an object that defines NAMEinta_entry_0 and so on, and any other is an image."""

    name: str
    code: bytes
    wasm_entries: int | None = None

    @staticmethod
    def of(blob: StoredBlob) -> LinkedCode:
        if blob.architecture != "wasm32":
            return LinkedCode(f"inta_image_{xxhash.xxh64_hexdigest(blob.data)}", bytes(blob.data))
        head, magic, rest = bytes(blob.data).partition(_WASM_MAGIC)
        name = head.lstrip(b"\0").decode(errors="replace")
        if not (magic and name.isascii() and name.isidentifier()):
            raise Error("The artifact's WebAssembly code is malformed. Compile it again.")
        return LinkedCode(name, magic + rest, (len(head) - len(name)) // 4)


def object_table(linked: Sequence[LinkedCode]) -> str:
    """Returns C source for a table of the entry points of WebAssembly objects."""
    text, rows = '#include "linked.h"\n', ""
    for each in linked:
        entries = ", ".join(f"{each.name}inta_entry_{index}" for index in range(each.wasm_entries or 0))
        text += f"inta_entry {entries};\n"
        rows += f'{{"{each.name}", {each.wasm_entries}, (inta_entry *const[]){{{entries}}}}}, '
    return f"{text}const inta_linked_blob inta_linked_blobs[] = {{{rows}{{0}}}};\n"


def image_table(linked: Sequence[LinkedCode]) -> str:
    """Returns C source that embeds each image in the program's text section, to be signed and mapped with it."""
    images = "".join(_IMAGE.format(name=each.name, lines=_data_lines(each.code)) for each in linked)
    rows = "".join(f"{{{each.name}, {len(each.code)}}}, " for each in linked)
    return f'#include "linked.h"\n{images}const inta_image inta_linked_images[] = {{{rows}{{0}}}};\n'


def _data_lines(code: bytes) -> str:
    words = [hex(int.from_bytes(code[at : at + 8], "little")) for at in range(0, len(code), 8)]
    lines = (",".join(words[at : at + _WORDS_IN_A_LINE]) for at in range(0, len(words), _WORDS_IN_A_LINE))
    return "".join(f'".quad {line}\\n"\n' for line in lines)
