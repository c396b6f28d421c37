"""What a build of the runtime can run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from intarsia.dialects.target import Target
from intarsia.runtime.contents import Contents, StoredBlob
from intarsia.support import format
from intarsia.support.errors import Error

FILE_NAME = "intarsia-runtime.json"
VERSION = 1
_WASM_MAGIC = b"\0asm"


@dataclass(frozen=True)
class Manifest:
    target: str
    cpu_features: list[str]
    drivers: list[str]
    linked: list[str]
    """The names of the WebAssembly blobs that are linked in."""
    artifact_format: int = format.VERSION
    version: int = VERSION

    def text(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @staticmethod
    def read(folder: Path) -> Manifest:
        try:
            fields = json.loads((folder / FILE_NAME).read_bytes())
            if fields["version"] > VERSION:
                raise Error(f"The runtime in {folder} is from a newer Intarsia. Check with that one.")
            return Manifest(**fields)
        except (OSError, ValueError, TypeError, KeyError):
            raise Error(f"{folder} has no valid {FILE_NAME}. Name a folder that `intarsia runtime` wrote.") from None

    def problems(self, artifact: Path) -> list[str]:
        """Why the artifact would be refused, or would not run as planned: a sentence each."""
        contents = Contents(artifact)
        if contents.version > self.artifact_format:
            return [f"Its format is {contents.version}, and the runtime reads {self.artifact_format}. Rebuild that."]
        blobs = contents.blobs()
        missing = sorted({blob.driver for blob in blobs} - set(self.drivers))
        found = [f"It needs the driver {name}, which the runtime lacks. Add it to --backends." for name in missing]
        native = [blob for blob in blobs if blob.driver == format.NATIVE_DRIVER]
        # Variants have the same regions, and one that fits is enough.
        covered = {region for blob in native if not any(self._misfits(blob)) for region in blob.regions}
        unmet = (blob for blob in native if not covered.issuperset(blob.regions))
        return list(dict.fromkeys([*found, *(problem for blob in unmet for problem in self._misfits(blob))]))

    def _misfits(self, blob: StoredBlob) -> Iterator[str]:
        if blob.architecture != Target(self.target, "").image_kind:
            yield f"Its code is for {blob.architecture}. Compile it with --target {self.target}."
        elif lacking := [name for name in blob.features if name not in self.cpu_features]:
            yield f"It needs {', '.join(lacking)}, which the runtime's processor may lack. Give both the same --cpu."
        elif blob.architecture == "wasm32" and Linkable.of(blob).name not in self.linked:
            yield "Its code is not linked in. Build the runtime with --link and this artifact."


@dataclass(frozen=True)
class Linkable:
    """A WebAssembly blob. Its object defines NAMEinta_entry_0 and so on."""

    name: str
    entries: int
    object: bytes

    @staticmethod
    def of(blob: StoredBlob) -> Linkable:
        head, magic, rest = bytes(blob.data).partition(_WASM_MAGIC)
        name = head.lstrip(b"\0").decode(errors="replace")
        if not (magic and name.isascii() and name.isidentifier()):
            raise Error("The artifact's WebAssembly code is malformed. Compile it again.")
        return Linkable(name, (len(head) - len(name)) // 4, magic + rest)
