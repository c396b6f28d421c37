"""Holds the options and checks that several commands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from intarsia.support.errors import OptionError

F = TypeVar("F", bound=Callable[..., Any])


def assignments(context: click.Context, option: click.Parameter, given: Sequence[str]) -> Sequence[str] | None:
    """Checks the uses of a repeated `NAME=VALUE` option."""
    for item in given:
        if not all(item.partition("=")):
            raise click.BadParameter(f"'{item}' is not of the form {option.metavar}.")
    return given or None


def named(flag: str, keyword: str, metavar: str, help: str) -> Callable[[F], F]:
    """Declares a repeated `NAME=VALUE` option."""
    return click.option(flag, keyword, multiple=True, metavar=metavar, callback=assignments, help=help)


def check_output(output: Path, *sources: Path) -> None:
    """Refuses an output path that is unwritable or is one of the inputs, before any long work is done."""
    if os.path.isdir(output) or not os.path.isdir(output.parent):  # noqa: PTH112 (Path.is_dir raises on a long name)
        raise OptionError(f"Cannot write {output}: it must name a file in a folder that exists.")
    if any(os.path.realpath(source) == os.path.realpath(output) for source in sources):
        raise OptionError(f"Writing {output} would destroy an input. Name another file.")


input_option = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE",
    help="A .npy, image or WAV file. The only input needs no name, and an .npz file gives several by their names.",
)
driver_option = click.option(
    "--driver-option",
    "driver_options",
    multiple=True,
    metavar="DRIVER.KEY=VALUE",
    callback=lambda *given: dict(item.split("=", 1) for item in assignments(*given) or ()),
    help="A setting of a driver.",
)


def session_options(command: F) -> F:
    """Adds the arguments for the artifact, its entry and inputs, and the keywords of `intarsia.load`."""
    entry = click.option("--entry", metavar="NAME", help="The entry point to run. [default: the first]")
    artifact = click.argument("artifact", type=click.Path(path_type=Path))
    return artifact(input_option(entry(loading_options(command))))


def loading_options(command: F) -> F:
    """Adds an option for each of the common keywords of `intarsia.load`."""
    options = [
        click.option("--threads", type=click.IntRange(1), help="[default: 1, or the big cores of a big.LITTLE chip]"),
        click.option("--fallback/--no-fallback", default=True, help="Whether the CPU takes over from a failed device."),
        click.option("--objective", type=click.Choice(["latency", "energy", "energy-delay"]), default="latency"),
        click.option("--plan", metavar="NAME", help="Runs this plan of the artifact, and no other."),
        click.option("--denylist", type=click.Path(), help="A file of ops to keep off backends."),
        click.option("--public-key", metavar="PUBLIC.pem", help="Refuses an artifact that this key did not sign."),
        driver_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command
