"""Defines `intarsia inspect`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import click

import intarsia
from intarsia.runtime.contents import Contents
from intarsia.support.errors import OptionError
from intarsia.support.files import atomic_write
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, session_options
from intarsia.tools.profiling.feeds import given_or_made_up
from intarsia.tools.profiling.recording import Profile, recorded
from intarsia.tools.reports import report_text
from intarsia.tools.reports.measured import summarized
from intarsia.tools.reports.page import page
from intarsia.tools.reports.report_format import Report


@click.command("inspect")
@click.option("--json", "as_json", is_flag=True, help="Prints the whole report as JSON.")
@click.option("--all", "in_full", is_flag=True, help="Lists every region, boundary and op, however many.")
@click.option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Writes the report as one web page.")
@click.option("--measure", is_flag=True, help="Runs the artifact here, with the options below, for the page's times.")
@click.option(
    "--profile", type=click.Path(), metavar="FILE", help="Adds the times that `intarsia-run --profile` wrote."
)
@session_options
def command(
    artifact: Path,
    as_json: bool,
    in_full: bool,
    html: Path | None,
    measure: bool,
    profile: str | None,
    inputs: Sequence[str],
    **given: Any,
) -> None:
    """Shows where an artifact's ops run, and why."""
    _check_usage(click.get_current_context(), ("inputs", *given))
    report = cast(Report, Contents(artifact).report())
    times = Profile.read(profile) if profile else None
    if times and times.report != report:
        raise OptionError(f"{profile} is the profile of another artifact than {artifact}. Profile this one.")
    measured = times.measured if times else None
    if html is None:
        whole = {**report, "measured": measured} if measured else report
        click.echo(
            json.dumps(whole, indent=2) if as_json else printable(report_text.explanation(report, in_full, measured))
        )
        return
    check_output(html, artifact)
    if measure:
        with intarsia.load(artifact, profile=True, **given) as session:
            records = recorded(session, given_or_made_up(session.inputs, inputs), seconds=1)
            measured = summarized(records, {device.driver: device.name for device in session.devices if device.name})
    with atomic_write(html) as stream:
        stream.write(page(artifact.name, report, measured).encode())
    click.echo(printable(f"Wrote {html}."))


def _check_usage(context: click.Context, of_a_run: Sequence[str]) -> None:
    given = {
        name for name in context.params if context.get_parameter_source(name) != click.core.ParameterSource.DEFAULT
    }
    if {"html", "as_json"} <= given:
        context.fail("Give either --html or --json.")
    if {"measure", "profile"} <= given:
        context.fail("Give either --measure or --profile.")
    if "measure" in given and "html" not in given:
        context.fail("--measure adds times to the page. Add --html FILE, or use `intarsia bench`.")
    if "measure" not in given and given.intersection(of_a_run):
        context.fail("Inputs and session options are for a run. Add --html FILE --measure.")
