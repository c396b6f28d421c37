"""Defines the `intarsia` command. Each public module here is a subcommand of its name, and defines `command`."""

from __future__ import annotations

import errno
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from intarsia.support.errors import Error
from intarsia.support.suggest import suggestion


class _Commands(click.Group):
    """Imports a subcommand when it is needed, and prints its notes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (names := self.list_commands(ctx)):
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"There is no command '{cmd_name}'. {suggestion(cmd_name, names)}")
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        logging.getLogger("intarsia").addHandler(notes := _Notes())
        ctx.call_on_close(lambda: logging.getLogger("intarsia").removeHandler(notes))
        with in_sentences():
            return super().invoke(ctx)


@contextmanager
def in_sentences() -> Iterator[None]:
    """Turns any failure that a user can cause into a one-sentence message and an exit status."""
    try:
        yield
    except Error as error:
        raise click.ClickException(printable(str(error))) from None
    except MemoryError:
        raise click.ClickException("The machine ran out of memory. Free some, or use smaller shapes.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        try:
            sys.stdout.flush()
        except OSError:  # The buffered output would fail again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.ClickException(
            f"Cannot write: {error.strerror}. Make room for the output, and in TMPDIR."
        ) from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(128 + signal.SIGINT) from None


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        wipe = "\r\x1b[K" if sys.stderr.isatty() else ""  # A progress line may be showing.
        click.echo(f"{wipe}Note: {printable(record.getMessage())}", err=True)


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a model cannot move the cursor or fail to be encoded."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="intarsia")
def main() -> None:
    """Compiles a trained model into one file that runs it across the processors of a device."""
