"""`intarsia-opt`: runs passes on IR, and prints what comes of it."""

from __future__ import annotations

import re
from pathlib import Path

import click
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.arg_spec import parse_pipeline

from intarsia.dialects import text
from intarsia.passes.registry import Registry
from intarsia.support.errors import Error
from intarsia.tools.partitioning import Partition


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@click.option("-p", "--passes", default="")
@click.option("--split-input-file", is_flag=True)
@click.option("--verify-diagnostics", is_flag=True)
def main(file: Path, passes: str, split_input_file: bool, verify_diagnostics: bool) -> None:
    """Runs passes on the IR in FILE."""
    steps = [Registry(extra=(Partition,)).find(spec.name).from_spec(spec) for spec in parse_pipeline(passes)]
    source = click.open_file(file, encoding="utf-8-sig").read()
    for index, piece in enumerate(re.split(r"(?m)^// -----$", source) if split_input_file else [source]):
        click.echo("// -----\n" * (index > 0), nl=False)
        try:
            module: ModuleOp = text.from_text(piece, str(file))
            for step in steps:
                step.run(module)
                module.verify()
            click.echo(text.to_text(module), nl=False)
        except Error as error:
            if not verify_diagnostics:
                raise click.ClickException(str(error)) from None
            click.echo(f"error: {error}")


if __name__ == "__main__":
    main()
