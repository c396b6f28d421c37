"""Defines the results of a compilation."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from intarsia.codegen import artifact
from intarsia.codegen.artifact_writer import write_artifact
from intarsia.codegen.firmware import Firmware
from intarsia.dialects import text
from intarsia.support.files import atomic_write, write_files
from intarsia.tools.driver.options import File


class Artifact:
    """A compiled model. `intarsia.load` takes its file, or its bytes."""

    def __init__(
        self,
        contents: artifact.ArtifactContents,
        server_halves: Sequence[artifact.ArtifactContents] = (),
        repository: Mapping[str, bytes] | None = None,
    ) -> None:
        self._contents, self._server_halves, self._repository = contents, server_halves, repository

    def server_repository(self, path: File) -> Path | None:
        """Returns the folder that `save(path)` writes the server's halves to, if they are ONNX models."""
        return Path(path).with_suffix(".server") if self._repository else None

    def server_halves(self, path: File) -> dict[Path, Artifact]:
        """Returns the artifacts that a server runs for the `remote` regions, by the paths that `save(path)` uses."""
        halves = {}
        for index, half in enumerate(self._server_halves):
            halves[Path(path).with_suffix(f".server{index + 1 if index else ''}.inta")] = Artifact(half)
        return halves

    def save(self, path: File) -> None:
        for beside, half in self.server_halves(path).items():
            half.save(beside)
        if self._repository and (folder := self.server_repository(path)):
            write_files(folder, self._repository)
        with atomic_write(path) as stream:
            write_artifact(self._contents, stream)

    def __bytes__(self) -> bytes:
        write_artifact(self._contents, stream := io.BytesIO())
        return stream.getvalue()

    def report(self) -> dict[str, Any]:
        """Returns the report that `intarsia inspect --json` prints."""
        copied: dict[str, Any] = json.loads(json.dumps(self._contents.report))
        return copied


class CSources:
    """A model as C, for a firmware project's own compiler."""

    def __init__(self, firmware: Firmware, report: Mapping[str, object], name: str) -> None:
        self._firmware, self._report, self._name = firmware, report, name

    def save(self, path: File) -> list[Path]:
        """Writes the files into a folder under the model's name, or beside a NAME.c under that name. Returns them."""
        path = Path(path)
        folder, name = (path.parent, path.stem) if path.suffix == ".c" else (path, self._name)
        files = self._firmware.files(name)
        write_files(folder, {name: content.encode() for name, content in files.items()})
        return [folder / name for name in files]

    def report(self) -> dict[str, Any]:
        copied: dict[str, Any] = json.loads(json.dumps(self._report))
        return copied


class Ir:
    """A model's IR after some phase. `intarsia.compile` can resume from it, or from its file."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module

    def save(self, path: File) -> None:
        """Writes the IR as text. Large constants go to `path` + `.npz`."""
        text.save(self.module, Path(path))

    def __str__(self) -> str:
        return text.to_text(self.module)
