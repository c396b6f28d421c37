"""Defines `intarsia pipeline`."""

import click

from intarsia.passes.pipeline.parser import DEFAULT


@click.command("pipeline")
def command() -> None:
    """Prints the default pipeline script, to edit and give to --pipeline."""
    click.echo(DEFAULT.read_text("utf-8"), nl=False)
