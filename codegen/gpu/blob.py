"""The blob of the `gpu` driver: tables of launches, and one OpenCL program. docs/gpu.md gives the format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from struct import Struct
from typing import Any

from intarsia.codegen.gpu.gemm import gemm_kernel
from intarsia.codegen.gpu.kernels import map_kernel, rows_kernel, window_kernel
from intarsia.codegen.gpu.source import GpuSource
from intarsia.codegen.kernel_source import Operand
from intarsia.codegen.tables import Tables
from intarsia.dialects import gpu, host
from intarsia.dialects.base import Function
from intarsia.support.format import aligned

MAGIC, VERSION = b"INCL", 1
_HEADER = Struct("<4s7I")  # magic, version; the counts of spans, operands, launches, entries, kernels, source bytes
_SPAN = Struct("<QQ")  # offset and size in the artifact's weights
_OPERAND = Struct("<QI4x")  # offset, place
_LAUNCH = Struct("<5I")  # kernel, work groups, items in each, first operand, operands
_ENTRY = Struct("<2I")  # first launch, launches
_SPACE, _WEIGHTS, _FIRST_ARGUMENT = range(3)

_HEADERS = ("gpu/prelude.h", "indices.h", "loops/integers.h", "loops/floats.h", "loops/activations.h")
_GENERATORS: Mapping[type[gpu.GpuKernel], Callable[[Any, GpuSource], None]] = {
    gpu.Map: map_kernel,
    gpu.Rows: rows_kernel,
    gpu.Window: window_kernel,
    gpu.Gemm: gemm_kernel,
}


def serialize(regions: Sequence[Function], tables: Tables) -> bytes:
    """Its entries are the regions, in order."""
    blob = _Blob(tables)
    for region in regions:
        blob.add_region(region)
    return blob.to_bytes()


@dataclass
class _Blob:
    tables: Tables
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By offset in the artifact's weights, which other backends share: the offset on the device, and the size."""
    operands: list[bytes] = field(default_factory=list)
    launches: list[bytes] = field(default_factory=list)
    entries: list[bytes] = field(default_factory=list)
    kernels: dict[str, int] = field(default_factory=dict)
    weights_size: int = 0

    def add_region(self, region: Function) -> None:
        first = len(self.launches)
        for kernel in (op for op in region.block.ops if isinstance(op, gpu.GpuKernel)):
            _GENERATORS[type(kernel)](kernel, source := GpuSource(kernel, self.tables))
            number = self.kernels.setdefault(source.text("\0"), len(self.kernels))
            launch = (number, source.groups, source.group, len(self.operands), len(source.operands))
            self.launches.append(_LAUNCH.pack(*launch))
            self.operands += map(self._operand, source.operands)
        self.entries.append(_ENTRY.pack(first, len(self.launches) - first))

    def _operand(self, operand: Operand) -> bytes:
        if isinstance(operand.target, int):
            return _OPERAND.pack(self._uploaded(operand.target), _WEIGHTS)
        location = host.location_of(operand.target)
        if location.constant is not None:
            return _OPERAND.pack(self._uploaded(self.tables.weights.add(location.constant)) + location.offset, _WEIGHTS)
        return _OPERAND.pack(location.offset, _SPACE if location.place == "arena" else _FIRST_ARGUMENT + location.index)

    def _uploaded(self, offset: int) -> int:
        if offset not in self.spans:
            self.spans[offset] = self.weights_size, (size := self.tables.weights.sizes[offset])
            self.weights_size += aligned(size)
        return self.spans[offset][0]

    def to_bytes(self) -> bytes:
        parts = [(Path(__file__).parents[1] / header).read_text("utf-8") for header in _HEADERS]
        parts.append("INTA_FLOAT(f32, float)\nINTA_ACTIVATIONS(f32, float, f)\n")
        parts += [text.replace("\0", f"k{number}") for text, number in self.kernels.items()]
        program = "\n".join(parts).encode()
        tables = (
            [_SPAN.pack(offset, size) for offset, (_, size) in self.spans.items()],
            self.operands,
            self.launches,
            self.entries,
        )
        header = _HEADER.pack(MAGIC, VERSION, *map(len, tables), len(self.kernels), len(program))
        return header + b"".join(row for table in tables for row in table) + program
