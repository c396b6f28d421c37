"""Defines `intarsia verify`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from intarsia.tools.cli import compile, printable
from intarsia.tools.cli._common import driver_option, input_option
from intarsia.tools.verification import verify
from intarsia.tools.verification.comparison import TOLERANCE
from intarsia.tools.verification.precision import REDUCED_TOLERANCE

_NOT_OF_VERIFY = ("output", "emit", "quiet", "fallback")


@click.command("verify", params=[each for each in compile.command.params if each.name not in _NOT_OF_VERIFY])
@input_option
@click.option("--artifact", type=click.Path(path_type=Path), help="Checks this file, and not a new compilation.")
@click.option("--runs", type=click.IntRange(1), default=2, show_default=True, help="How many inputs to make up.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, max_open=True),
    help="How far a float may be off, as a share of its output's largest magnitude. "
    f"[default: {TOLERANCE}, or {REDUCED_TOLERANCE} with --precision]",
)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@driver_option
@click.option(
    "--reproducer",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for a small model that shows a mismatch. [default: the model's name, with .reproducer]",
)
def command(models: Sequence[str], reproducer: Path | None, **options: Any) -> None:
    """Checks that a model's answer survives compilation, and names the pass or the op that changes it."""
    verdict = verify(model := compile.model_of(models), **options)
    click.echo(printable(str(verdict)))
    if verdict.culprit and verdict.culprit.excerpt:
        name = model.stem if isinstance(model, Path) else next(iter(model))
        again = verdict.culprit.save(reproducer or Path(f"{name}.reproducer"))
        count = len(verdict.culprit.excerpt.ops)
        click.echo(printable(f"A model of {count} op{'s' * (count > 1)} shows it:\n  {shlex.join(again)}"))
    if not verdict:
        raise click.exceptions.Exit(1)
