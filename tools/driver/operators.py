"""Finds the operators that the user defines, and decides which stay whole."""

from __future__ import annotations

import os
import runpy
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import nn
from intarsia.importers.custom import Operator
from intarsia.passes.backend import Backend
from intarsia.passes.decompose import decomposed
from intarsia.passes.rewriting import replace
from intarsia.support.errors import Error, OptionError
from intarsia.support.plugins import Plugins

PLUGINS = Plugins("intarsia.operators", "operator '{}'")


def gathered(given: Any) -> list[Operator]:
    """Returns the installed operators, then the `given` ones, each an operator or a Python file that defines some."""
    installed = [PLUGINS.load(name) for name in sorted(PLUGINS.names())]
    items: list[Any] = [*installed, *(given if isinstance(given, list | tuple) else [] if given is None else [given])]
    operators = [each for item in items for each in (_of_file(item) if isinstance(item, str | os.PathLike) else [item])]
    for operator in operators:
        if not isinstance(operator, Operator):
            raise OptionError(f"The option operators cannot hold {operator!r}. Give an intarsia.Operator or a file.")
    return operators


def _of_file(path: str | os.PathLike[str]) -> Iterable[Operator]:
    try:
        names = runpy.run_path(os.fspath(path))
    except Error:
        raise
    except Exception as error:  # The file is the user's code, which can raise anything.
        raise OptionError(f"Cannot run {path}: {type(error).__name__}: {error}.") from error
    if not (found := [value for value in names.values() if isinstance(value, Operator)]):
        raise OptionError(f"{path} defines no operator. Assign each intarsia.Operator to a name at its top level.")
    return found


def open_unclaimed(module: ModuleOp, backends: Sequence[Backend]) -> None:
    """Replaces each composite that no device admits by its body, which can then fuse with its neighbours."""
    for op in [op for op in module.walk() if isinstance(op, nn.Composite)]:
        if all(backend.decline(op) for backend in backends if backend.is_device):
            value = decomposed(op, nn.Builder.before(op))
            assert value is not None
            replace(op, value)
