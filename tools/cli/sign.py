"""Defines `intarsia sign`."""

from __future__ import annotations

from pathlib import Path

import click

from intarsia.runtime import signing
from intarsia.runtime.model import open_model
from intarsia.support.files import atomic_write
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output

_FILE = click.Path(path_type=Path)


@click.command("sign")
@click.argument("artifact", type=_FILE)
@click.option("--key", type=_FILE, required=True, metavar="PRIVATE.pem", help="An Ed25519 private key.")
@click.option("-o", "--output", type=_FILE, help="[default: the artifact itself]")
def command(artifact: Path, key: Path, output: Path | None) -> None:
    """Signs an artifact, so that an application with the public key can refuse any other.

    An encrypted key's passphrase is read from the terminal, or else from standard input.
    """
    output = output or artifact
    check_output(output, key)
    private = signing.private_key(key, lambda: click.prompt("Passphrase", hide_input=True, err=True))
    open_model(artifact)  # Signing repairs the checksum, so a damaged file must be refused first.
    contents = signing.signed(artifact.read_bytes(), private)
    with atomic_write(output) as stream:
        stream.write(contents)
    click.echo(printable(f"Signed {output}."))
