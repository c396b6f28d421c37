"""`intarsia run`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import intarsia
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, session_options
from intarsia.tools.profiling.feeds import read_inputs, save_arrays


@click.command("run")
@session_options
@click.option("-o", "--output", type=click.Path(path_type=Path), help="An .npz file for the outputs, by name.")
def command(artifact: Path, inputs: Sequence[str], output: Path | None, **options: Any) -> None:
    """Runs an artifact once, and prints or saves its outputs."""
    if output:
        check_output(output, artifact)
    with intarsia.load(artifact, **options) as session:
        results = session.run(read_inputs(session.inputs, inputs))
    if output:
        save_arrays(output, results)
    for name, array in results.items():
        values = "" if output else "\n" + np.array2string(array, threshold=100, max_line_width=120)
        click.echo(printable(f"{name}: {array.dtype}{list(array.shape)}{values}"))
