"""The blob of the GPU drivers: tables of launches, and the kernels' code. docs/gpu.md gives the format."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from struct import Struct
from typing import Any

from intarsia.codegen.gpu.cache import append_kernel, attention_kernel
from intarsia.codegen.gpu.gemm import gemm_kernel, packed_kernel
from intarsia.codegen.gpu.kernels import map_kernel, rows_kernel, window_kernel
from intarsia.codegen.gpu.languages import Language
from intarsia.codegen.gpu.source import GpuSource, KernelText, Launches, Pointer, Shared, type_name_of
from intarsia.codegen.kernel_source import Operand
from intarsia.codegen.tables import Tables
from intarsia.dialects import dims, gpu, host, nn
from intarsia.dialects.base import Function, tensor
from intarsia.dialects.dims import Dim
from intarsia.support.format import aligned

VERSION = 2
_HEADER = Struct("<4s11I")
_SPAN = Struct("<QQ")  # A span is an offset and a size in the artifact's weights.
_OPERAND = Struct("<QiHH")  # offset, place, page, binding
_LAUNCH = Struct("<5I")  # kernel, the formula of its work groups, items in each, first operand, operands
_ROWS = Struct("<2I")  # first, count
_APPEND = Struct("<6I")  # entry, argument, the formula of its rows; in words: first record, stride, a row
_TERM = Struct("<Ii")  # operator, value
_SPACE, _WEIGHTS, _FIRST_ARGUMENT = range(3)
_OPERATORS = ("end", "constant", "size", "add", "multiply", "floordiv", "mod", "min", "max")

_GENERATORS: Mapping[type[gpu.GpuKernel], Callable[[Any, Launches], None]] = {
    gpu.Map: map_kernel,
    gpu.Rows: rows_kernel,
    gpu.Window: window_kernel,
    gpu.Gemm: gemm_kernel,
    gpu.Packed: packed_kernel,
    gpu.Attention: attention_kernel,
    gpu.Append: append_kernel,
}


def serialize(regions: Sequence[Function], tables: Tables, language: Language, page_bytes: int) -> bytes:
    """Builds a blob whose entries are the regions, in order. Weights go in device buffers of up to `page_bytes`."""
    blob = _Blob(tables, _Pages(page_bytes))
    for region in regions:
        blob.add_region(region)
    return blob.to_bytes(language)


def _recorded(region: Function) -> dict[gpu.Append, int]:
    """Finds the kernels that append to a kept cache, each with the position of its result among a call's arguments."""
    results = nn.yielded(region.block)
    writers = {host.viewed(results[result]).owner: len(region.block.args) + result for result in host.appended(region)}
    return {op: position for op, position in writers.items() if isinstance(op, gpu.Append)}


@dataclass
class _Pages:
    """Assigns the chunks of weights that the device needs to its buffers, which are called pages."""

    most_bytes: int
    spans: list[bytes] = field(default_factory=list)
    firsts: list[int] = field(default_factory=list)
    """Each page's first span."""
    places: dict[int, tuple[int, int]] = field(default_factory=dict)
    filled: int = 0

    def place(self, offset: int, size: int) -> tuple[int, int]:
        """Gives a chunk's page, and its offset there."""
        if offset not in self.places:
            if not self.firsts or self.filled + aligned(size) > self.most_bytes:
                self.firsts.append(len(self.spans))
                self.filled = 0
            self.places[offset] = len(self.firsts) - 1, self.filled
            self.spans.append(_SPAN.pack(offset, size))
            self.filled += aligned(size)
        return self.places[offset]

    def rows(self) -> list[bytes]:
        return [
            _ROWS.pack(first, stop - first) for first, stop in zip(self.firsts, [*self.firsts[1:], len(self.spans)])
        ]


@dataclass
class _Blob:
    tables: Tables
    pages: _Pages
    operands: list[bytes] = field(default_factory=list)
    launches: list[bytes] = field(default_factory=list)
    entries: list[bytes] = field(default_factory=list)
    appends: list[bytes] = field(default_factory=list)
    terms: list[bytes] = field(default_factory=list)
    formulas: dict[Dim, int] = field(default_factory=dict)
    messages: list[str] = field(default_factory=list)
    kernels: dict[KernelText, int] = field(default_factory=dict)

    def add_region(self, region: Function) -> None:
        """Adds a region's launches. Its appends interleave their rows in the outbox, so that a run fills a prefix."""
        first, kept, recorded = len(self.launches), {each.argument for each in host.kept_of(region)}, _recorded(region)
        kernels = [op for op in region.block.ops if isinstance(op, gpu.GpuKernel)]
        stride, record = sum(1 + op.row_words for op in recorded), 1
        for kernel in kernels:
            launches, start = Launches(kernel, self.tables, self.messages), record
            if isinstance(kernel, gpu.Append) and kernel in recorded:
                append_kernel(kernel, launches, stride)
                rows = self._formula(tensor(kernel.scatter.indices).size)
                self.appends.append(
                    _APPEND.pack(len(self.entries), recorded[kernel], rows, start, stride, kernel.row_words)
                )
                record += 1 + kernel.row_words
            else:
                _GENERATORS[type(kernel)](kernel, launches)
            for source in launches.sources:
                self._add_launch(source, kept, 4 * start)
        self.entries.append(_ROWS.pack(first, len(self.launches) - first))

    def _add_launch(self, source: GpuSource, kept: set[int], records: int) -> None:
        (body, operands), first, pointers = source.body(), len(self.operands), []
        bindings: dict[object, int] = {}
        for operand in operands:
            offset, place, page = self._locate(operand, records)
            in_space = place == _SPACE or (place >= _FIRST_ARGUMENT and place - _FIRST_ARGUMENT not in kept)
            is_vector = operand.dtype.itemsize == 16 and place == _WEIGHTS
            binding = bindings.setdefault(None if in_space else (place, page, is_vector), len(bindings) + 1)
            self.operands.append(_OPERAND.pack(offset, place, page, binding))
            is_alone = source.kernel.in_place is None and sum(each.target == operand.target for each in operands) == 1
            flags = operand.is_written, is_alone, operand.name in source.contended, place == Shared.SIZES
            pointers.append(Pointer(operand.name, type_name_of(operand.dtype), operand.dtype.itemsize, binding, *flags))
        text = KernelText(body, source.group, tuple(pointers), tuple(source.local_arrays))
        number = self.kernels.setdefault(text, len(self.kernels))
        self.launches.append(_LAUNCH.pack(number, self._formula(source.groups), source.group, first, len(operands)))

    def _locate(self, operand: Operand, records: int) -> tuple[int, int, int]:
        """Gives an operand's offset, place and page."""
        target, within = operand.target, 0
        if isinstance(target, Shared):
            return (records, Shared.OUTBOX, 0) if target is Shared.RECORDS else (0, target, 0)
        if not isinstance(target, int):
            at = host.location_of(target)
            if at.constant is None:
                return at.offset, _SPACE if at.place == "arena" else _FIRST_ARGUMENT + at.index, 0
            target, within = self.tables.weights.add(at.constant), at.offset
        page, offset = self.pages.place(target, self.tables.weights.sizes[target])
        return offset + within, _WEIGHTS, page

    def _formula(self, dim: Dim) -> int:
        if dim not in self.formulas:
            self.formulas[dim] = len(self.terms)
            self.terms += (
                _TERM.pack(_OPERATORS.index(name), value) for name, value in (*self._postfix(dim), ("end", 0))
            )
        return self.formulas[dim]

    def _postfix(self, dim: Dim) -> Iterator[tuple[str, int]]:
        for position, (monomial, coefficient) in enumerate(dims.terms(dim)):
            yield "constant", coefficient
            for atom in monomial:
                if isinstance(atom, dims.Symbol):
                    yield "size", self.tables.symbol(atom)
                else:
                    yield from (*self._postfix(atom.left), *self._postfix(atom.right), (atom.function, 0))
                yield "multiply", 0
            yield from [("add", 0)] * (position > 0)

    def to_bytes(self, language: Language) -> bytes:
        code = language.texts({f"k{number}": text for text, number in self.kernels.items()})
        texts = b"".join(
            text.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0" for text in (*self.messages, *code)
        )
        older, newer = (
            (self.pages.spans, self.operands, self.launches, self.entries),
            (self.pages.rows(), self.appends, self.terms),
        )
        counts = (*map(len, older), len(self.kernels), len(texts), *map(len, newer), len(self.messages))
        return (
            _HEADER.pack(language.magic, VERSION, *counts)
            + b"".join(row for table in older + newer for row in table)
            + texts
        )
