"""Reads the text in a .tflite file: its metadata entries, its description, and the files packed after it."""

from __future__ import annotations

import mmap
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import tflite
from flatbuffers.table import Table

from intarsia.importers.metadata import texts
from intarsia.importers.tflite.file import text
from intarsia.support.limits import MAX_METADATA_FILE_BYTES

_DESCRIPTION = "TFLITE_METADATA"
_DESCRIPTION_FIELDS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
"""The text fields of the table ModelMetadata, by their position in metadata_schema.fbs."""


def read(path: Path) -> dict[str, str]:
    return texts((*_entries(path), *_packed_files(path)))


def _entries(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as stream:
        root = tflite.Model.GetRootAs(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    for entry in map(root.Metadata, range(root.MetadataLength())):
        buffer = root.Buffers(entry.Buffer())
        name, data = text(entry.Name()), buffer.DataAsNumpy().tobytes() if buffer.DataLength() else b""
        if name == _DESCRIPTION and data:
            table = Table(data, int.from_bytes(data[:4], "little"))
            offsets = {key: table.Offset(4 + 2 * field) for key, field in _DESCRIPTION_FIELDS.items()}
            yield from ((key, table.String(table.Pos + offset)) for key, offset in offsets.items() if offset)
        else:
            yield name, data


def _packed_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yields the label files and vocabularies, which are in a zip archive at the end of the model."""
    with suppress(zipfile.BadZipFile, zlib.error, OSError, RuntimeError), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.file_size <= MAX_METADATA_FILE_BYTES:
                yield member.filename, archive.read(member)
