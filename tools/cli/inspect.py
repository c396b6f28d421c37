"""`intarsia inspect`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import click

import intarsia
from intarsia.runtime.contents import Contents
from intarsia.support.files import atomic_write
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, session_options
from intarsia.tools.profiling.feeds import given_or_made_up
from intarsia.tools.reports import report_text
from intarsia.tools.reports.page import measuring, page
from intarsia.tools.reports.report_format import Report


@click.command("inspect")
@click.option("--json", "as_json", is_flag=True, help="Prints the whole report as JSON.")
@click.option("--all", "in_full", is_flag=True, help="Lists every region, boundary and op, however many.")
@click.option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Writes the report as one web page.")
@click.option("--measure", is_flag=True, help="Runs the artifact here, with the options below, for the page's times.")
@session_options
def command(
    artifact: Path, as_json: bool, in_full: bool, html: Path | None, measure: bool, inputs: Sequence[str], **given: Any
) -> None:
    """Shows where an artifact's ops run, and why."""
    _check_usage(click.get_current_context(), ("inputs", *given))
    report = cast(Report, Contents(artifact).report())
    if html is None:
        click.echo(json.dumps(report, indent=2) if as_json else printable(report_text.explanation(report, in_full)))
        return
    check_output(html, artifact)
    measured = None
    if measure:
        with intarsia.load(artifact, profile=True, **given) as session:
            measured = measuring.measure(session, report, given_or_made_up(session.inputs, inputs))
    with atomic_write(html) as stream:
        stream.write(page(artifact.name, report, measured).encode())
    click.echo(printable(f"Wrote {html}."))


def _check_usage(context: click.Context, of_a_run: Sequence[str]) -> None:
    given = {
        name for name in context.params if context.get_parameter_source(name) != click.core.ParameterSource.DEFAULT
    }
    if {"html", "as_json"} <= given:
        context.fail("Give either --html or --json.")
    if "measure" in given and "html" not in given:
        context.fail("--measure adds times to the page. Add --html FILE, or use `intarsia bench`.")
    if "measure" not in given and given.intersection(of_a_run):
        context.fail("Inputs and session options are for a run. Add --html FILE --measure.")
