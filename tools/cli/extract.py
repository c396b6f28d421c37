"""Defines `intarsia extract`."""

from __future__ import annotations

from pathlib import Path

import click

from intarsia.codegen.npu import commands
from intarsia.runtime.contents import Contents
from intarsia.support.errors import LoadError, OptionError
from intarsia.support.files import atomic_write
from intarsia.support.npu_blob import NpuBlob
from intarsia.tools.cli import printable


@click.command("extract")
@click.argument("artifact", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The folder to write to.")
def command(artifact: Path, output: Path) -> None:
    """Writes each npu region's Ethos-U command stream, weights and memory map, and any TOSA."""
    blobs = [blob for blob in Contents(artifact).blobs() if blob.driver == "npu"]
    if not blobs:
        raise OptionError(f"{artifact} has no npu region. Compile an int8 model with --backends npu,cpu.")
    for index, blob in enumerate(blobs):
        folder = output / f"npu{index}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(f"Cannot make {folder}: {error.strerror}. Give another folder with -o.") from None
        network = NpuBlob.read(bytes(blob.data))
        try:
            listing = "".join(f"{access}\n" for access in commands.accesses(network.commands, network.manifest.chip))
        except commands.BadStream as fault:
            raise LoadError(f"A command stream in {artifact} is unsound: {fault}. Compile the model again.") from None
        for name, contents in (network.files() | {"accesses.txt": listing.encode()}).items():
            with atomic_write(folder / name) as stream:
                stream.write(contents)
        click.echo(printable(f"{folder}: {', '.join(blob.regions)}"))
