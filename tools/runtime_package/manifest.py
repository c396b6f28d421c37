"""Records what a build of the runtime can run, and checks artifacts against that."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from intarsia.dialects.target import Target
from intarsia.runtime.contents import Contents, StoredBlob
from intarsia.support import format
from intarsia.support.errors import Error
from intarsia.tools.runtime_package.linking import LinkedCode

FILE_NAME = "intarsia-runtime.json"
VERSION = 1


@dataclass(frozen=True)
class Manifest:
    target: str
    cpu_features: list[str]
    drivers: list[str]
    linked: list[str]
    """The names of the native blobs that are linked in."""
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
        """Returns a sentence for each reason why the artifact would be refused, or would not run as planned."""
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
        target = Target(self.target, "")
        # A build that links some code in is assumed to be for a platform that cannot load any other.
        loads_code = target.system not in ("wasi", "ios") and not self.linked
        if blob.architecture != target.image_kind:
            yield f"Its code is for {blob.architecture}. Compile it with --target {self.target}."
        elif lacking := [name for name in blob.features if name not in self.cpu_features]:
            yield f"It needs {', '.join(lacking)}, which the runtime's processor may lack. Give both the same --cpu."
        elif not loads_code and LinkedCode.of(blob).name not in self.linked:
            yield "Its code is not linked in. Build the runtime with --link and this artifact."
