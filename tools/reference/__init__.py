"""Writes the reference pages that follow from the code: `python -m intarsia.tools.reference docs`."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module

import click

from intarsia.dialects import nn, syntax, text
from intarsia.dialects.base import Op
from intarsia.tools import cli, opt
from intarsia.tools.reference import operators
from intarsia.tools.reference.markdown import code, table

_NOTICE = "<!-- Generated: python -m intarsia.tools.reference docs -->"


def pages() -> dict[str, str]:
    """Returns each generated file's text, by its path from docs/."""
    written = {name: "\n\n".join([f"# {title}", _NOTICE, *body()]) + "\n" for name, (title, body) in _PAGES.items()}
    return written | {"../support/op_kinds.py": _op_kinds()}


def _op_kinds() -> str:
    about = "The kinds of op that a denylist may name, for a runtime that cannot import the dialects."
    lines = sorted(f'    "{op.name.removeprefix("nn.")}",\n' for op in nn.DIALECT.operations)
    return f'"""{about}"""\n\n# {_NOTICE.strip("<!-> ")}\nOP_KINDS = (\n{"".join(lines)})\n'


def _commands() -> Iterator[str]:
    root = click.Context(cli.main)
    commands = {f"intarsia {name}": cli.main.get_command(root, name) for name in cli.main.list_commands(root)}
    for name, command in (commands | {"intarsia-opt": opt.main}).items():
        assert command is not None
        # The help option is left out, since click fixes its names at a command's first use in the process.
        context = click.Context(command, info_name=name, terminal_width=120, help_option_names=[])
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```"


def _passes() -> Iterator[str]:
    yield "[Passes](passes.md) says how to run one, and how to add one."
    rows = []
    for name in opt.REGISTRY.names():
        if (kind := opt.REGISTRY.find(name)).__module__.startswith("intarsia."):
            rows.append((f"`{name}`", code(option.name for option in dataclasses.fields(kind)), opt.summary(kind)))
    yield table(("Pass", "Options", "Does"), rows)


def _dialects() -> Iterator[str]:
    yield "Every op is written `%y = dialect.op(%operand, ...) {parameter = value, ...} : type`, and then its regions."
    yield "An op that has no meaning here has that of its name, as in NumPy."
    for name in text.DIALECTS:
        module = import_module(f"intarsia.dialects.{name}")
        kinds = sorted((kind for kind in module.DIALECT.operations if issubclass(kind, Op)), key=lambda op: op.name)
        yield f"## {name}\n\n{inspect.getdoc(module)}"
        yield table(("Op", "Operands and regions", "Parameters", "Meaning"), map(_op_row, kinds))


def _op_row(kind: type[Op]) -> tuple[str, ...]:
    marks = {"operand": "", "optional": "?", "variadic": "...", "region": " {}"}
    operands = (name + marks[field.role] for name, field in kind.fields.items() if field.role in marks)
    parameters = (
        f"{name} = {syntax.value_text(field.default)}" if isinstance(field.default, int | float | str | tuple) else name
        for name, field in kind.fields.items()
        if field.role == "parameter"
    )
    return f"`{kind.name}`", code(operands), code(parameters), " ".join((vars(kind).get("__doc__") or "").split())


_PAGES: Mapping[str, tuple[str, Callable[[], Iterator[str]]]] = {
    "reference-commands.md": ("Commands and flags", _commands),
    "reference-passes.md": ("Every pass", _passes),
    "reference-dialects.md": ("Dialects", _dialects),
    "operators.md": ("Operators", operators.page),
}
