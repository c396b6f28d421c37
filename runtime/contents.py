"""Reads an artifact's report and blobs, on any machine and without the compiler."""

import json
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from intarsia.runtime.model import Source, open_model
from intarsia.runtime.tensors import describe, find_entry
from intarsia.support import format
from intarsia.support.format import Section


@dataclass(frozen=True)
class StoredBlob:
    driver: str
    architecture: str
    features: tuple[str, ...]
    regions: tuple[str, ...]  # These are the regions whose code is in the blob.
    data: memoryview


class Contents:
    def __init__(self, source: Source) -> None:
        model = open_model(source)
        self.entries = describe(model)
        first = find_entry(self.entries, None)
        self.inputs, self.outputs = first.inputs, first.outputs
        if isinstance(source, str | os.PathLike):
            with Path(source).open("rb") as file:
                self._data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            self._data = memoryview(source)
        self.version: int = format.HEADER.unpack_from(self._data)[1]
        self._section_count: int = format.HEADER.unpack_from(self._data)[2]
        self._strings = bytes(self.section(Section.STRINGS))

    def section(self, section: Section) -> memoryview:
        if section >= self._section_count:
            return self._data[:0]
        offset, size = format.EXTENT.unpack_from(self._data, format.HEADER.size + section * format.EXTENT.size)
        return self._data[offset : offset + size]

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(bytes(self.section(Section.REPORT)))
        return report

    def metadata(self) -> dict[str, str]:
        return {self._string(key): self._string(value) for key, value in self._rows(Section.METADATA)}

    def plans(self) -> list[str]:
        return [self._string(name) for _, _, _, _, name, *_ in self._rows(Section.PLANS)]

    def blobs(self) -> list[StoredBlob]:
        names = [self._string(name) for (name,) in self._rows(Section.NAMES)]
        users: dict[int, list[str]] = {}
        for _, _, name, _, blob, _, fallback, *_ in self._rows(Section.REGIONS):
            for index in (blob, fallback):
                users.setdefault(index, []).append(self._string(name))
        return [
            StoredBlob(
                self._string(driver),
                self._string(architecture),
                tuple(names[first : first + count]),
                tuple(dict.fromkeys(users.get(index, ()))),
                self.section(Section.CODE)[offset : offset + size],
            )
            for index, (offset, size, driver, architecture, first, count) in enumerate(self._rows(Section.BLOBS))
        ]

    def _rows(self, section: Section) -> Iterator[tuple[Any, ...]]:
        return format.RECORDS[section].iter_unpack(self.section(section))

    def _string(self, offset: int) -> str:
        return self._strings[offset : self._strings.index(0, offset)].decode(errors="replace")
