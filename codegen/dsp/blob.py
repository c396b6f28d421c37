"""The blob of the `dsp` driver: a Hexagon program, then a list of the weights to upload. docs/dsp.md has the format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from struct import Struct

from intarsia.codegen import loops, toolchain
from intarsia.codegen.cache import cached
from intarsia.codegen.dsp import depthwise, product, resize
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.native import Generators, NativeSource
from intarsia.codegen.tables import Tables
from intarsia.codegen.vector import maps, sweep
from intarsia.codegen.weights import WeightPool
from intarsia.dialects import cpu, dsp
from intarsia.dialects.base import Function
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import Array
from intarsia.support import llvm

MAGIC, VERSION = b"INHX", 1
_SPAN = Struct("<QII")  # A span is an offset in the artifact's weights, an offset on the device, and a size.
# The footer is the number of spans and of entries, the weights' size, the version and the magic.
_FOOTER = Struct("<4I4s")

_FLAGS = (
    *("-target", "hexagon-unknown-linux-musl", "-mcpu=hexagonv66", "-mhvx=v66", "-mhvx-length=128B"),
    *("-fno-pic", "-G0", *toolchain.FLAGS),
)
_GENERATORS: Generators = {
    dsp.Depthwise: depthwise.generate,
    dsp.Loops: loops.generate,
    dsp.Map: maps.generate,
    dsp.Product: product.generate,
    dsp.Resize: resize.generate,
    dsp.Sweep: sweep.generate,
}


class _Uploads(WeightPool):
    """Stores chunks among the artifact's weights, and gives the offsets that they will have on the device."""

    def __init__(self, stored: WeightPool) -> None:
        super().__init__()
        self.stored = stored
        self.places: dict[int, int] = {}

    def add(self, data: Array | bytes) -> int:
        if (offset := self.stored.add(data)) not in self.places:
            self.places[offset] = self.size
            self.size += cpu.round_up(self.stored.sizes[offset], dsp.VECTOR_BYTES)
        return self.places[offset]


class _HvxSource(KernelSource):
    """Tells the compiler which pointers are aligned. Otherwise a vector takes two loads, and a word four."""

    def __init__(self, kernel: Kernel, tables: Tables) -> None:
        super().__init__(kernel, tables)
        if isinstance(kernel, dsp.Hvx):
            self.include("dsp/include/hvx.h")

    def statements(self) -> str:
        statements = super().statements()
        constants = (each.name for each in self.operands if isinstance(each.target, int))
        used = set(re.findall(r"\w+", statements))
        aligned = {"scratch": 4} | {name: dsp.VECTOR_BYTES for name in constants if name in used}
        promises = (f"  {name} = __builtin_assume_aligned({name}, {size});\n" for name, size in aligned.items())
        return "".join(promises) + statements


def serialize(regions: Sequence[Function], tables: Tables) -> bytes:
    """Builds a blob whose entries are the regions, in order."""
    uploads = _Uploads(tables.weights)
    program = NativeSource(_GENERATORS, Tables(uploads, tables.symbols, tables.messages), source_kind=_HvxSource)
    names = [program.add_region(region) for region in regions]
    first, *others = program.units()
    server = f'\n#define INTA_ENTRIES {", ".join(names)}\n#include "dsp/include/server.h"\n'
    spans = [_SPAN.pack(offset, place, tables.weights.sizes[offset]) for offset, place in uploads.places.items()]
    footer = _FOOTER.pack(len(spans), len(names), uploads.size, VERSION, MAGIC)
    return _executable([first + server, *others]) + b"".join(spans) + footer


def _executable(units: Sequence[str]) -> bytes:
    def build() -> bytes:
        with toolchain.workspace() as folder:
            objects = toolchain.compile_units(units, _FLAGS, folder)
            llvm.lld("-static", "--gc-sections", "--threads=1", "-o", "program", *objects, folder=folder)
            return (folder / "program").read_bytes()

    return cached([llvm.version(), *_FLAGS, *toolchain.headers(), *units], build)
