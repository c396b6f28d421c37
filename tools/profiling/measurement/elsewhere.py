"""Times probes on another machine, as a folder that is carried there by hand or through a shell."""

from __future__ import annotations

import io
import shlex
import subprocess
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import msgspec
import numpy as np

from intarsia.dialects.target import Target
from intarsia.lowering.processors import target_of
from intarsia.runtime.contents import Contents
from intarsia.runtime.tensors import dense_inputs
from intarsia.support.errors import Error, OptionError
from intarsia.support.files import write_files
from intarsia.tools.profiling.feeds import given_or_made_up
from intarsia.tools.profiling.measurement import readings
from intarsia.tools.profiling.measurement.probes import Feed, Probe
from intarsia.tools.profiling.recording import Profile
from intarsia.tools.runtime_package.build import RUNNER, Package

MANIFEST, SCRIPT = "probes.json", "run.sh"

_SCRIPT = """\
#!/bin/sh
# Times each probe. Run it while the device is idle, and then give this folder to `intarsia measure --from-probes`.
cd "$(dirname "$0")" && chmod +x intarsia-run || exit 1
for probe in *.inta; do
    set -- "$probe".*.npy
    [ -e "$1" ] || set --
    $EMULATOR ./intarsia-run "$probe" "$@" --no-fallback --threads {threads} --seconds {seconds} \\
        --profile "$probe.json" >&2
done
"""
# The folder arrives on standard input, and the profiles leave on standard output.
_VISIT = (
    'd="${{TMPDIR:-/tmp}}/intarsia-probes-$$" && mkdir "$d" && cd "$d" && tar xf - || exit; '
    'EMULATOR={emulator} sh run.sh; tar cf - *.inta.json; status=$?; cd / && rm -r "$d"; exit $status'
)


class BundleManifest(msgspec.Struct):
    target: str
    cpu: str
    threads: int
    probes: list[Probe]


def write_folder(
    folder: Path, probes: Iterable[tuple[Probe, bytes, Feed]], target: Target, cpu: str, threads: int, seconds: float
) -> None:
    if not target.triple.partition("-")[2].startswith("linux"):
        raise OptionError(f"Probes need Linux or Android, and the target is {target.triple}. Describe it by hand.")
    if any(folder.glob("*.inta*")):
        raise OptionError(f"{folder} holds artifacts or their times already. Give the probes a new folder.")
    manifest = BundleManifest(target.triple, cpu, threads, [])
    for number, (probe, artifact, given) in enumerate(probes):
        write_files(folder, {f"{number}.inta": artifact} | _input_files(number, artifact, given))
        manifest.probes.append(probe)
    drivers = sorted({probe.backend for probe in manifest.probes if probe.is_device})
    files = {
        "intarsia-run": _runner(target, drivers),
        SCRIPT: _SCRIPT.format(threads=threads, seconds=seconds).encode(),
        MANIFEST: msgspec.json.encode(manifest),
    }
    write_files(folder, files, executable=["intarsia-run", SCRIPT])


def _input_files(number: int, artifact: bytes, given: Feed) -> dict[str, bytes]:
    """Returns a .npy file for each input of a model that was given any. The files sort in the inputs' order."""
    if not given:
        return {}
    expected, files = Contents(artifact).inputs, {}
    for index, array in enumerate(dense_inputs(expected, given_or_made_up(expected, given)).values()):
        np.save(stream := io.BytesIO(), array)
        files[f"{number}.inta.{index:05}.npy"] = stream.getvalue()
    return files


def _runner(target: Target, drivers: Sequence[str]) -> bytes:
    """Builds the runner. A static one works on any Linux or Android, but only a dynamic one can load a GPU's
    library."""
    if not drivers:
        target = target_of(f"{target.architecture}-linux-musl{'eabihf' * (target.architecture == 'arm')}")
    elif "linux-gnu" not in target.triple:
        raise OptionError(f"Measuring {drivers[0]} needs a linux-gnu target. Describe it by hand, or leave it out.")
    return Package(target, drivers).files()[RUNNER]


def run_folder(folder: Path, shell: str | None, emulator: str | None) -> None:
    """Runs the probes through `shell`, which takes a script as `ssh HOST` does. `emulator` starts each program."""
    command = [*shlex.split(shell or "sh -c"), _VISIT.format(emulator=shlex.quote(emulator or ""))]
    with TemporaryFile() as sent, TemporaryFile() as received:
        with tarfile.open(fileobj=sent, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)
        sent.seek(0)
        try:
            done = subprocess.run(command, stdin=sent, stdout=received, stderr=subprocess.PIPE)
        except OSError as error:
            raise OptionError(f"Cannot start {command[0]}: {error.strerror}. Check the command.") from None
        complaint = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[:2])
        if done.returncode:
            raise Error(f"The probes did not run, and the command ended with status {done.returncode}: {complaint}")
        received.seek(0)
        try:
            with tarfile.open(fileobj=received) as archive:
                for member in archive:
                    if stream := member.isfile() and archive.extractfile(member):
                        write_files(folder, {Path(member.name).name: stream.read()})
        except tarfile.TarError:
            raise Error(f"{command[0]} printed something besides the times. Silence its login scripts.") from None


def read_folder(folder: Path) -> BundleManifest:
    """Reads the probes with their times. Memory probes may be missing, since a small board cannot hold the largest."""
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=BundleManifest)
    except (OSError, msgspec.DecodeError):
        raise OptionError(f"{folder} is not a folder from `intarsia measure --write-probes`. Check the path.") from None
    timed = []
    for number, probe in enumerate(manifest.probes):
        if (path := folder / f"{number}.inta.json").exists():
            timed.append(readings.timed(probe, Profile.read(path).records))
        elif probe.role != "memory":
            raise Error(
                f"There is no time for {probe.subject} on {probe.backend}. Run `sh {SCRIPT}` on the device, "
                f"see what it says of {number}.inta, and bring the folder back."
            )
    return msgspec.structs.replace(manifest, probes=timed)
