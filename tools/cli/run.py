"""Defines `intarsia run`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import intarsia
from intarsia.runtime.tensors import Array, Arrays, TensorInfo, find_entry
from intarsia.support.errors import RunError
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, session_options
from intarsia.tools.profiling.feeds import read_runs, save_arrays
from intarsia.tools.profiling.media import Media

_LABELS_SHOWN = 5


@click.command("run")
@session_options
@click.argument("files", nargs=-1, metavar="[INPUT]...")
@click.option("--image-scaling", metavar="0..1|-1..1|0..255|imagenet|MEAN/STD", help="The model's pixel scaling.")
@click.option("--sample-rate", type=click.IntRange(1, 10**6), metavar="HZ", help="Sound is resampled to this rate.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="An .npz file for the outputs, by name.")
def command(
    artifact: Path,
    inputs: Sequence[str],
    files: Sequence[str],
    entry: str | None,
    image_scaling: str | None,
    sample_rate: int | None,
    output: Path | None,
    **options: Any,
) -> None:
    """Runs an artifact on arrays, an image or a sound, and prints or saves its outputs.

    A sound that is longer than the model's only input is run frame by frame, and each output is then a stack.
    """
    if output:
        check_output(output, artifact)
    with intarsia.load(artifact, **options) as session:
        media = Media(image_scaling, sample_rate).completed(session.metadata)
        chosen = find_entry(session.entries, entry)
        runs = [session.run(feed, entry=entry) for feed in read_runs(chosen.inputs, (*inputs, *files), media)]
        labels = [text.splitlines() for key, text in session.metadata.items() if "label" in key.lower()]
    results = runs[0] if len(runs) == 1 else _stacked(runs)
    if output:
        save_arrays(output, results)
    for tensor in chosen.outputs:
        array = results[tensor.name]
        values = "" if output else "\n" + _shown(array, tensor, labels)
        click.echo(
            printable(f"{' or '.join((*tensor.aliases, tensor.name))}: {array.dtype}{list(array.shape)}{values}")
        )


def _stacked(runs: Sequence[Arrays]) -> Arrays:
    for name, first in runs[0].items():
        if any(run[name].shape != first.shape for run in runs):
            raise RunError(f"Output '{name}' changes shape from frame to frame. Give a sound of one frame.")
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}


def _shown(array: Array, tensor: TensorInfo, labels: Sequence[Sequence[str]]) -> str:
    """Lists the highest scores by name if the metadata has a label for each, and otherwise the values."""
    names = next((names for names in labels if len(names) == array.size > 1 and array.size in array.shape), None)
    if names is None:
        return np.array2string(array, threshold=100, max_line_width=120)
    scores = (array.ravel().astype(float) - tensor.zero_point) * (tensor.scale or 1)
    return "\n".join(f"{scores[i]:10.4g}  {names[i]}" for i in np.argsort(-scores, kind="stable")[:_LABELS_SHOWN])
