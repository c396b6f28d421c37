"""Defines `intarsia measure`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import structs

import intarsia
from intarsia.tools.cli import printable
from intarsia.tools.cli._common import check_output, input_option, named
from intarsia.tools.profiling import measurement

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("measure")
@click.argument("models", nargs=-1, type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), default="system.toml", show_default=True)
@click.option("--backends", metavar="gpu,cpu", help="[default: cpu, and gpu if it works]")
@named("--backend-option", "backend_options", "gpu.fp16=true", "An option of a backend.")
@named("--shape", "shapes", "NAME=1x3x224x224", "The shape of an input of the models.")
@named("--dim", "dims", "NAME=128", "A named dimension of the models.")
@input_option
@click.option("--target", metavar="TRIPLE", help="The machine to measure, if it is not this one.")
@click.option("--cpu", metavar="NAME", help="Its processor, as clang names it.")
@click.option(
    "--shell", metavar="'ssh HOST'|'adb shell'", help="Runs the probes on that machine, through this command."
)
@click.option("--emulator", metavar="'qemu-aarch64'", help="Starts each probe with this command.")
@click.option("--write-probes", type=_FOLDER, help="Only writes the probes, to be carried to the machine by hand.")
@click.option("--from-probes", type=_FOLDER, help="Reads such a folder, after its run.sh has run there.")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option(
    "--seconds", type=click.FloatRange(0, 60), default=0.25, show_default=True, help="The length of each timing."
)
def command(
    models: Sequence[Path], output: Path, write_probes: Path | None, from_probes: Path | None, **options: Any
) -> None:
    """Writes a machine's system file, with the times of the ops of any MODELS. Run it when that machine is idle."""
    ways = [write_probes, from_probes, options["shell"] or options["emulator"]]
    if sum(map(bool, ways)) > 1 or (from_probes and models):
        raise click.UsageError("Give one of --write-probes, --from-probes and a command. Models go with the probes.")
    if options["inputs"] and len(models) != 1:
        raise click.UsageError("--input is for one model. Give exactly one.")
    options["inputs"] = [options["inputs"]] * len(models)
    if write_probes:
        del options["shell"], options["emulator"]
        measurement.write_probes(write_probes, *models, progress=True, **options)
        click.echo(printable(f"Wrote {write_probes}. Run `sh run.sh` in it on the device, and bring it back."))
        click.echo(printable(f"Then run: intarsia measure --from-probes {write_probes}"))
        return
    check_output(output, *models)
    system = (
        measurement.from_probes(from_probes) if from_probes else intarsia.measure(*models, progress=True, **options)
    )
    structs.replace(system, name=output.stem).save(output)
    for name, device in system.devices.items():
        rates = ", ".join(f"{table.conv:.3g} in {arithmetic}" for arithmetic, table in device.throughput.items())
        launch = f"; {device.launch_us:.3g} us a launch" if device.launch_us else ""
        click.echo(f"  {name}: billions of multiply-adds a second in convolutions, {rates}{launch}")
    click.echo(printable(f"Wrote {output}. Compile with --system {output}."))
