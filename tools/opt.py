"""Defines `intarsia-opt`, which runs passes on IR and prints the result."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from intarsia.dialects import text
from intarsia.passes.base import Pass
from intarsia.passes.pipeline.parser import Parser
from intarsia.passes.pipeline.schedule import Facts, PassSchedule
from intarsia.passes.registry import Registry
from intarsia.support.errors import Error, ModelError
from intarsia.tools.cli import in_sentences

SEPARATOR = "// -----"
REGISTRY = Registry()


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path), default="-")
@click.option("-p", "--passes", metavar="'dce,layout{to=nchw}'", default="", help="Passes, as a script names them.")
@click.option("--pipeline", type=click.Path(path_type=Path), help="A script, whose passes run before those of -p.")
@click.option("--system", metavar="PRESET|FILE", help="What the script's conditions ask about. [default: host]")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Large constants go to an .npz file beside it.")
@click.option("--print-after-all", is_flag=True, help="Prints the IR after each pass, on standard error.")
@click.option("--split-input-file", is_flag=True, help=f"Takes each piece between lines of '{SEPARATOR}' by itself.")
@click.option("--verify-diagnostics", is_flag=True, help="Prints a piece's error in place of its IR, and goes on.")
@click.option("--list-passes", is_flag=True, help="Prints each pass and its options, and nothing else.")
def main(
    file: Path,
    passes: str,
    pipeline: Path | None,
    system: str | None,
    output: Path | None,
    print_after_all: bool,
    split_input_file: bool,
    verify_diagnostics: bool,
    list_passes: bool,
) -> None:
    """Runs passes on the IR in FILE, or on standard input. The IR is verified after each."""
    if output and (split_input_file or verify_diagnostics):
        raise click.UsageError("-o takes one module. Leave out --split-input-file and --verify-diagnostics.")
    with in_sentences():
        if list_passes:
            click.echo("\n".join(_descriptions()))
            return
        schedule = _schedule(passes, pipeline, system)
        for index, read in enumerate(_readers(file, split_input_file)):
            click.echo(f"{SEPARATOR}\n" * (index > 0), nl=False)
            try:
                _run(schedule, module := read(), print_after_all)
            except Error as error:
                if not verify_diagnostics:
                    raise
                click.echo(f"error: {error}")
                continue
            if output:
                text.save(module, output)
            else:
                click.echo(text.to_text(module), nl=False)


def _schedule(passes: str, pipeline: Path | None, system: str | None) -> PassSchedule:
    script = (Parser(REGISTRY).read(pipeline) if pipeline else ()) + Parser(REGISTRY, "-p").parse(passes)
    if not (pipeline or system):
        return PassSchedule.of(script, Facts())
    from intarsia.tools.driver.configuration import (
        Configuration,  # It is slow to import, and -p alone does not need it.
    )
    from intarsia.tools.driver.options import Options
    from intarsia.tools.driver.pipelines import facts_about

    return PassSchedule.of(script, facts_about(Configuration(Options(system=system))))


def _readers(file: Path, split: bool) -> list[Callable[[], ModuleOp]]:
    if not split and str(file) != "-":
        return [partial(text.load, file)]
    try:
        with click.open_file(file, encoding="utf-8-sig") as stream:
            source = stream.read()
    except UnicodeDecodeError:
        raise ModelError(f"{file} is not UTF-8 text. `intarsia compile --emit import` makes IR of a model.") from None
    pieces = re.split(rf"(?m)^{SEPARATOR}$", source) if split else [source]
    return [partial(text.from_text, piece, str(file)) for piece in pieces]


def _run(schedule: PassSchedule, module: ModuleOp, print_after_all: bool) -> None:
    for step in schedule.stepping(module):
        if print_after_all:
            click.echo(f"// IR after {step.name}\n{text.to_text(module)}", err=True)
        try:
            module.verify()
        except DiagnosticException as error:
            raise ModelError(
                f"The IR does not verify after {step.name}, which is a fault of that pass: {error}"
            ) from None


def summary(kind: type[Pass]) -> str:
    return " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())


def _descriptions() -> Iterator[str]:
    for name in REGISTRY.names():
        kind = REGISTRY.find(name)
        options = " ".join(f"{option.name}=..." for option in dataclasses.fields(kind))
        yield f"{name}{{{options}}}\n    {summary(kind)}" if options else f"{name}\n    {summary(kind)}"


if __name__ == "__main__":
    main()
