"""Serializes `ArtifactContents` in the format of docs/format.md."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, assert_never, cast

import xxhash

from intarsia.codegen import artifact as a
from intarsia.support import format
from intarsia.support.errors import ModelError
from intarsia.support.format import BufferPlace, Section, SizeOperator, StepKind, aligned

Row = tuple[int | float, ...]
Span = tuple[int, int]


def write_artifact(artifact: a.ArtifactContents, stream: BinaryIO) -> None:
    checksum = xxhash.xxh64()
    for piece in _pieces(artifact):
        checksum.update(piece)
        stream.write(piece)
    stream.write(format.CHECKSUM.pack(checksum.intdigest()))


def _pieces(artifact: a.ArtifactContents) -> Iterator[bytes]:
    tables = _Tables()
    tables.extend(Section.STATES, [_Encoder(tables, ()).tensor(state) for state in artifact.states])
    journals: dict[str, int] = {}
    for plan in artifact.plans:
        journals[plan.entry] = max(journals.get(plan.entry, 0), _journal_bytes(plan, artifact.states))
    tables.extend(Section.ENTRY_POINTS, [(size, tables.string(entry)) for entry, size in journals.items()])
    plans = [_Encoder(tables, plan.symbols).plan(plan, list(journals).index(plan.entry)) for plan in artifact.plans]
    tables.extend(Section.PLANS, plans)
    tables.extend(Section.METADATA, [tuple(map(tables.string, entry)) for entry in artifact.metadata.items()])
    tables.sections[Section.REPORT] += json.dumps(artifact.report, separators=(",", ":")).encode()

    sizes = {section: len(data) for section, data in tables.sections.items()} | {Section.WEIGHTS: artifact.weights.size}
    directory = b""
    offset = start = aligned(format.HEADER.size + format.EXTENT.size * len(Section))
    for section in Section:
        directory += format.EXTENT.pack(offset, sizes[section])
        offset += aligned(sizes[section])
    header = format.HEADER.pack(format.MAGIC, format.VERSION, len(Section), offset + format.CHECKSUM.size)

    yield (header + directory).ljust(start, b"\0")
    for section, data in tables.sections.items():
        yield from artifact.weights.pieces() if section is Section.WEIGHTS else [_padded(bytes(data))]


def _saved_states(step: a.Step) -> list[int]:
    """Lists the states to save whole in the journal before a step, because it may write any part of them."""
    match step:
        case a.NativeCall():
            written = [buffer for buffer in (*step.inputs, *step.outputs) if buffer.index not in step.spared]
        case a.Submit():
            written = [download.home for download in step.downloads if download.device_offset != format.KEPT]
        case a.Copy():
            written = [step.target]
        case _:
            written = []
    return sorted({buffer.index for buffer in written if buffer.place is BufferPlace.STATE})


def _journal_bytes(plan: a.Plan, states: Sequence[a.Tensor]) -> int:
    saved = (states[index] for index in {index for step in plan.steps for index in _saved_states(step)})
    sizes = (math.prod(cast(Sequence[int], state.shape)) * state.dtype.itemsize for state in saved)
    return plan.preserved_bytes + sum(map(format.journal_bytes, sizes))


def _padded(data: bytes) -> bytes:
    return data.ljust(aligned(len(data)), b"\0")


class _Tables:
    """The sections as they grow. Equal strings, formulas and blobs are stored once."""

    def __init__(self) -> None:
        self.sections = {section: bytearray() for section in Section}
        self._strings: dict[str, int] = {}
        self._formulas: dict[tuple[Row, ...], Span] = {}
        self._blobs: dict[a.Blob, int] = {}

    def rows(self, section: Section) -> int:
        return len(self.sections[section]) // format.RECORDS[section].size

    def extend(self, section: Section, rows: Sequence[Row]) -> Span:
        first = self.rows(section)
        self.sections[section] += b"".join(format.RECORDS[section].pack(*row) for row in rows)
        return first, len(rows)

    def string(self, text: str) -> int:
        if text not in self._strings:
            self._strings[text] = len(self.sections[Section.STRINGS])
            self.sections[Section.STRINGS] += text.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0"
        return self._strings[text]

    def names(self, texts: Iterable[str]) -> Span:
        return self.extend(Section.NAMES, [(self.string(text),) for text in texts])

    def formula(self, terms: tuple[Row, ...]) -> Span:
        if terms not in self._formulas:
            self._formulas[terms] = self.extend(Section.TERMS, terms)
        return self._formulas[terms]

    def blob(self, blob: a.Blob) -> int:
        if blob not in self._blobs:
            code = self.sections[Section.CODE]
            names = self.string(blob.driver), self.string(blob.architecture), *self.names(blob.features)
            self._blobs[blob], _ = self.extend(Section.BLOBS, [(len(code), len(blob.data), *names)])
            code += _padded(blob.data)
        return self._blobs[blob]


@dataclass(frozen=True)
class _Encoder:
    """Makes the rows of one plan."""

    tables: _Tables
    symbols: Sequence[a.Symbol]

    def plan(self, plan: a.Plan, entry: int) -> Row:
        tables = self.tables
        first_region = tables.rows(Section.REGIONS)
        steps = self.steps(plan.steps)
        return (
            *(plan.arena_bytes, plan.scratch_bytes, plan.cost.latency_us, plan.cost.energy_uj),
            *(tables.string(plan.name), entry),
            *tables.extend(Section.SYMBOLS, [(s.low, s.high, tables.string(s.name)) for s in plan.symbols]),
            *tables.extend(Section.TENSORS, [self.tensor(tensor) for tensor in plan.inputs]),
            *tables.extend(Section.TENSORS, [self.tensor(tensor) for tensor in plan.outputs]),
            *tables.names(plan.messages),
            *(first_region, tables.rows(Section.REGIONS) - first_region),
            *steps,
            *tables.extend(Section.SPACES, [(n, tables.string(name)) for name, n in sorted(plan.device_bytes.items())]),
        )

    def steps(self, steps: Sequence[a.Step]) -> Span:
        targets: dict[a.Label | a.Submit, int] = {}
        position = 0
        for step in steps:
            if isinstance(step, a.Label):
                targets[step] = position
                continue
            if isinstance(step, a.Submit):
                targets[step] = self.region(step.region)
            position += 1 + len(_saved_states(step))
        rows: list[Row] = []
        for step in steps:
            rows += [(StepKind.SAVE, state, 0, 0, 0) for state in _saved_states(step)]
            rows += [] if isinstance(step, a.Label) else [self.step(step, targets)]
        return self.tables.extend(Section.STEPS, rows)

    def step(
        self,
        step: a.NativeCall | a.Submit | a.Wait | a.Copy | a.Jump | a.JumpUnless | a.Fail | a.Guard,
        targets: dict[a.Label | a.Submit, int],
    ) -> Row:
        match step:
            case a.NativeCall(region, inputs, outputs):
                return StepKind.CALL, self.region(region), len(inputs), *self.buffers(*inputs, *outputs)
            case a.Submit(_, uploads, downloads):
                return StepKind.SUBMIT, targets[step], len(uploads), *self.transfers([*uploads, *downloads])
            case a.Wait(submit):
                return StepKind.WAIT, targets[submit], 0, 0, 0
            case a.Copy(source, target):
                return StepKind.COPY, 0, 1, *self.buffers(source, target)
            case a.Jump(label):
                return StepKind.JUMP, targets[label], 0, 0, 0
            case a.JumpUnless(condition, label):
                return StepKind.JUMP_UNLESS, targets[label], 1, *self.buffers(condition)
            case a.Fail(message):
                return StepKind.FAIL, self.tables.string(message), 0, 0, 0
            case a.Guard(shortfall, message):
                return (
                    StepKind.GUARD,
                    self.tables.string(message),
                    1,
                    *self.buffers(a.Buffer(BufferPlace.ARENA, shortfall, 0)),
                )
        assert_never(step)

    def region(self, region: a.Region) -> int:
        tables, fallback = self.tables, region.fallback
        row = (
            *(region.cost.latency_us, region.cost.energy_uj),
            *(tables.string(region.name), tables.string(region.backend)),
            *(tables.blob(region.entry.blob), region.entry.index),
            *((tables.blob(fallback.blob), fallback.index) if fallback else (format.NO_BLOB, 0)),
            *tables.names(sorted(set(region.ops))),
        )
        return tables.extend(Section.REGIONS, [row])[0]

    def buffers(self, *buffers: a.Buffer) -> Span:
        return self.transfers([a.Transfer(buffer, 0) for buffer in buffers])

    def transfers(self, transfers: Sequence[a.Transfer]) -> Span:
        def row(transfer: a.Transfer) -> Row:
            home, there = transfer.home, transfer.device_offset | format.RESIDENT * transfer.is_resident
            return home.offset, there, *self.size(home.size), home.place, home.index

        return self.tables.extend(Section.BUFFERS, list(map(row, transfers)))

    def tensor(self, tensor: a.Tensor) -> Row:
        if len(tensor.shape) > format.MAX_RANK:
            raise ModelError(f"'{tensor.name}' has more than {format.MAX_RANK} dimensions. Reshape it in the model.")
        shape = self.tables.extend(Section.SIZES, [self.size(size) for size in tensor.shape])
        element = format.ELEMENT_TYPES.index(tensor.dtype.name)
        return tensor.scale, tensor.zero_point, self.tables.string(tensor.name), element, *shape

    def size(self, size: a.Size) -> Span:
        return self.tables.formula(tuple(self.postfix(size, depth=1)))

    def postfix(self, size: a.Size, depth: int) -> Iterator[Row]:
        if depth > format.MAX_FORMULA_DEPTH:
            raise ModelError("A variable shape's formula is nested too deeply. Give its dimensions fixed sizes.")
        match size:
            case a.Formula(operator, left, right):
                yield from self.postfix(left, depth)
                yield from self.postfix(right, depth + 1)
                yield 0, operator
            case str():
                yield [symbol.name for symbol in self.symbols].index(size), SizeOperator.SYMBOL
            case _:
                yield size, SizeOperator.CONSTANT
