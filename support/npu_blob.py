"""The blob of an npu region: a zip file, which docs/npu.md describes."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass

import msgspec

from intarsia.support.errors import LoadError

VERSION = 1


class Memory(msgspec.Struct, frozen=True):
    """Bytes in one of the command stream's regions, each of which has a base address on the NPU."""

    region: int
    offset: int
    size: int


class Port(msgspec.Struct, frozen=True):
    name: str
    """In the TOSA file."""
    index: int
    """Among the region's arguments, or its results. An argument that nothing reads has no port."""
    dtype: str
    shape: tuple[int, ...]
    memory: Memory


class Manifest(msgspec.Struct, frozen=True):
    version: int
    chip: str
    vela: str
    system_config: str
    memory_mode: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: Memory
    scratch: Memory
    fast_scratch: Memory
    # The rest are Vela's estimates.
    clock_hz: float
    cycles: int
    sram_bytes: int
    layer_cycles: dict[str, int]
    """By the name of the tensor that a layer gives."""


@dataclass(frozen=True)
class NpuBlob:
    manifest: Manifest
    tosa: bytes
    commands: bytes
    weights: bytes

    def files(self) -> dict[str, bytes]:
        manifest = msgspec.json.format(msgspec.json.encode(self.manifest))
        return dict(zip(_NAMES, (manifest, self.tosa, self.commands, self.weights)))

    def __bytes__(self) -> bytes:
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, contents in self.files().items():
                archive.writestr(zipfile.ZipInfo(name), contents)
        return stream.getvalue()

    @staticmethod
    def read(data: bytes) -> NpuBlob:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                manifest, *rest = map(archive.read, _NAMES)
            if (version := msgspec.json.decode(manifest, type=_Versioned).version) > VERSION:
                raise LoadError(f"An npu region has format {version}, and this is {VERSION}. Upgrade Intarsia.")
            return NpuBlob(msgspec.json.decode(manifest, type=Manifest), *rest)
        except (zipfile.BadZipFile, KeyError, msgspec.DecodeError) as error:
            raise LoadError(f"An npu region is damaged ({error}). Compile the model again.") from None


class _Versioned(msgspec.Struct):
    version: int


_NAMES = ("manifest.json", "network.tosa", "commands.bin", "weights.bin")
