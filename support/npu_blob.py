"""Reads and writes the blob of an npu region, which is flat and aligned to run in place. See docs/npu.md."""

from __future__ import annotations

import io
import struct
import zipfile
from dataclasses import dataclass
from itertools import accumulate, chain

import msgspec
from msgspec import structs

from intarsia.support.errors import LoadError

VERSION = 2
ALIGNMENT = 32
"""The core driver wants 16 bytes, and a line of a Cortex-M's cache has 32."""
WEIGHTS, SCRATCH, FAST_SCRATCH = range(3)
"""The regions, in the order that the core driver takes their base addresses."""
REGION_NAMES = {WEIGHTS: "the weights", SCRATCH: "the scratch", FAST_SCRATCH: "the fast scratch"}

_MAGIC = b"INPU"
_HEADER, _PORT = struct.Struct("<4s15I"), struct.Struct("<3I")
_NAMES = ("commands.bin", "weights.bin", "manifest.json", "network.tosa")


class MemoryRange(msgspec.Struct, frozen=True):
    """A range of bytes in one of the command stream's regions, each of which has a base address on the NPU."""

    region: int
    offset: int
    size: int


class Port(msgspec.Struct, frozen=True):
    name: str
    """The tensor's name in the TOSA file."""
    index: int
    """The index among the region's arguments, or among its results. An argument that nothing reads has no port."""
    dtype: str
    shape: tuple[int, ...]
    memory: MemoryRange


class BlobManifest(msgspec.Struct, frozen=True):
    version: int
    chip: str
    vela: str
    system_config: str
    memory_mode: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: MemoryRange
    scratch: MemoryRange
    fast_scratch: MemoryRange
    # The fields below are Vela's estimates.
    clock_hz: float
    cycles: int
    sram_bytes: int
    layer_cycles: dict[str, int]
    """The cycles of each layer, keyed by the name of its main operator's result."""


@dataclass(frozen=True)
class NpuBlob:
    manifest: BlobManifest
    tosa: bytes
    """Only a simulator needs this, so it may be empty."""
    commands: bytes
    weights: bytes

    def files(self) -> dict[str, bytes]:
        manifest = msgspec.json.format(msgspec.json.encode(self.manifest))
        files = dict(zip(_NAMES, (self.commands, self.weights, manifest, self.tosa)))
        return {name: contents for name, contents in files.items() if contents or name != "network.tosa"}

    def packed(self, scratch_at: int = 0) -> bytes:
        """Returns the blob's bytes. `scratch_at` is the scratch's offset in the device's space. The fast scratch
        follows."""
        manifest, ports = self.manifest, (*self.manifest.inputs, *self.manifest.outputs)
        table = b"".join(_PORT.pack(port.index, port.memory.offset, port.memory.size) for port in ports)
        sections = (self.commands, self.weights, msgspec.json.encode(manifest), self.tosa)
        start, scratch = in_lines(_HEADER.size + len(table)), in_lines(manifest.scratch.size)
        offsets = accumulate((in_lines(len(section)) for section in sections), initial=start)
        header = _HEADER.pack(
            *(_MAGIC, VERSION, *chain.from_iterable(zip(offsets, map(len, sections)))),
            *(scratch_at, scratch, scratch_at + scratch, in_lines(manifest.fast_scratch.size)),
            *(len(manifest.inputs), len(manifest.outputs)),
        )
        return b"".join(part.ljust(in_lines(len(part)), b"\0") for part in (header + table, *sections))

    @staticmethod
    def read(data: bytes) -> NpuBlob:
        try:
            commands, weights, text, tosa = _sections(data) if data.startswith(_MAGIC) else _zipped_sections(data)
            manifest = msgspec.json.decode(text, type=BlobManifest)
        except (struct.error, zipfile.BadZipFile, KeyError, msgspec.DecodeError) as error:
            raise LoadError(f"An npu region is damaged ({error}). Compile the model again.") from None
        # Format 1 gave an empty fast scratch the weights' region.
        fast_scratch = structs.replace(manifest.fast_scratch, region=FAST_SCRATCH)
        return NpuBlob(structs.replace(manifest, fast_scratch=fast_scratch), tosa, commands, weights)


def in_lines(size: int) -> int:
    return size + -size % ALIGNMENT


def _sections(data: bytes) -> list[bytes]:
    _, version, *fields = _HEADER.unpack_from(data)
    if version > VERSION:
        raise LoadError(f"An npu region has format {version}, and this is {VERSION}. Upgrade Intarsia.")
    return [struct.unpack_from(f"{size}s", data, offset)[0] for offset, size in zip(fields[0:8:2], fields[1:8:2])]


def _zipped_sections(data: bytes) -> list[bytes]:
    """Reads the sections of a blob in format 1, which was a zip file."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return list(map(archive.read, _NAMES))
