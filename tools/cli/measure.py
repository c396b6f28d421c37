"""`intarsia measure`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import structs

import intarsia
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, named


@click.command("measure")
@click.argument("models", nargs=-1, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), default="system.toml", show_default=True)
@click.option("--backends", metavar="gpu,cpu", help="[default: cpu, and gpu if it works]")
@named("--backend-option", "backend_options", "gpu.fp16=true", "An option of a backend.")
@named("--shape", "shapes", "NAME=1x3x224x224", "The shape of an input of the models.")
@named("--dim", "dims", "NAME=128", "A named dimension of the models.")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--seconds", type=click.FloatRange(0, 60), default=0.25, show_default=True, help="For each timing.")
def command(models: Sequence[Path], output: Path, **options: Any) -> None:
    """Writes this machine's system file, with the times of the ops of any MODELS. Run it when the machine is idle."""
    check_output(output, *models)
    system = intarsia.measure(*models, progress=True, **options)
    structs.replace(system, name=output.stem).save(output)
    for name, device in system.devices.items():
        rates = ", ".join(f"{table.conv:.3g} in {arithmetic}" for arithmetic, table in device.throughput.items())
        launch = f"; {device.launch_us:.3g} us a launch" if device.launch_us else ""
        click.echo(f"  {name}: billions of multiply-adds a second in convolutions, {rates}{launch}")
    click.echo(printable(f"Wrote {output}. Compile with --system {output}."))
