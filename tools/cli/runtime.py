"""Defines `intarsia runtime`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from intarsia.dialects.target import PRECISIONS
from intarsia.lowering.processors import chosen_target
from intarsia.runtime import sources
from intarsia.support.errors import Error, OptionError
from intarsia.support.files import write_files
from intarsia.support.suggest import suggestion
from intarsia.tools.cli import printable
from intarsia.tools.runtime_package.build import RUNNER, Package
from intarsia.tools.runtime_package.manifest import Manifest

_FILE = click.Path(path_type=Path)
_BUILT_IN = ("cpu", "portable")


@click.command("runtime")
@click.option("-o", "--output", "--build", "folder", type=_FILE, default="intarsia-runtime", show_default=True)
@click.option("--target", metavar="TRIPLE", help="The machine to build for. [default: this one]")
@click.option("--cpu", metavar="NAME", help="The processor, whose features --check compares with an artifact's.")
@click.option("--backends", metavar="gpu,dsp,npu,remote", default="", help="The drivers to build in, besides cpu.")
@click.option("--link", multiple=True, type=_FILE, metavar="ARTIFACT", help="Links its code in, for iOS or WASI.")
@click.option("--java", is_flag=True, help="Also writes lib/intarsia.jar for a desktop. It needs a JDK.")
@click.option("--check", multiple=True, type=_FILE, metavar="ARTIFACT", help="Checks that it runs on the build.")
def command(
    folder: Path,
    target: str | None,
    cpu: str | None,
    backends: str,
    link: Sequence[Path],
    java: bool,
    check: Sequence[Path],
) -> None:
    """Builds the runtime for a device: the C library, its headers, a CMake package and a runner.

    The web gets an npm package instead, Android a Gradle module, and macOS and iOS a Swift package.

    With --check and no option that describes a build, it only checks artifacts against the one in the folder.
    """
    if not check or target or cpu or backends or link or java:
        package = Package(chosen_target(target, cpu, *PRECISIONS), _drivers(backends), link, java)
        write_files(folder, package.files(), executable=[RUNNER])
        click.echo(printable(f"Wrote {package.kind} for {package.target.triple} to {folder}."))
    for artifact in check:
        if problems := Manifest.read(folder).problems(artifact):
            raise Error(f"{artifact} does not fit the runtime in {folder}. {' '.join(problems)}")
        click.echo(printable(f"{artifact} fits the runtime in {folder}."))


def _drivers(backends: str) -> list[str]:
    wanted = sorted({name.strip() for name in backends.split(",")} - {"", *_BUILT_IN})
    for name in wanted:
        if name not in (known := [*sources.c_drivers(), *sources.FIRMWARE_DRIVERS]):
            hint = suggestion(name, [*known, *_BUILT_IN])
            raise OptionError(f"There is no C driver '{name}'. {hint} An application can register one of its own.")
    return wanted
