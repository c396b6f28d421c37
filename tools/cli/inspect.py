"""`intarsia inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import cast

import click

from intarsia.runtime.contents import Contents
from intarsia.tools import report_text
from intarsia.tools.cli import printable
from intarsia.tools.report_format import Report


@click.command("inspect")
@click.argument("artifact", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Prints the whole report as JSON.")
@click.option("--all", "in_full", is_flag=True, help="Lists every region, boundary and op, however many.")
def command(artifact: Path, as_json: bool, in_full: bool) -> None:
    """Shows where an artifact's ops run, and why."""
    report = cast(Report, Contents(artifact).report())
    click.echo(json.dumps(report, indent=2) if as_json else printable(report_text.explanation(report, in_full)))
