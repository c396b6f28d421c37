"""Converts modules to text and back. Large constants go to an .npz file beside the text, named by their digests."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Dialect, Operation
from xdsl.utils.exceptions import DiagnosticException, ParseError

from intarsia.dialects.syntax import PayloadParser, PayloadPrinter
from intarsia.dialects.types import Array
from intarsia.support.errors import ModelError
from intarsia.support.files import atomic_write

DIALECTS = ("nn", "host", "cpu", "gpu", "npu", "dsp", "remote")
"""Each is the `DIALECT` of the module of its name, which is imported when the text first uses it."""


def context() -> Context:
    def load(name: str) -> Dialect:
        dialect: Dialect = import_module(f"intarsia.dialects.{name}").DIALECT
        return dialect

    loaded = Context()
    loaded.load_dialect(Builtin)
    for name in DIALECTS:
        loaded.register_dialect(name, lambda name=name: load(name))  # type: ignore[misc]
    return loaded


def to_text(op: Operation, payloads: dict[str, Array] | None = None) -> str:
    """Prints an op. `payloads` receives the constants that are too large to print."""
    printer = PayloadPrinter(stream := io.StringIO())
    printer.payloads = {} if payloads is None else payloads
    printer.print_op(op)
    return stream.getvalue() + "\n"


def from_text(text: str, name: str = "<text>", payloads: Mapping[str, Array] | None = None) -> ModuleOp:
    """Parses and verifies a module."""
    parser = PayloadParser(context(), text, name)
    parser.payloads, parser.starts = payloads or {}, {}
    try:
        module = parser.parse_module()
    except ParseError as error:
        raise ModelError(f"{name} is not valid IR:\n{error}") from None
    for op in module.walk(region_first=True):
        try:
            op.verify(verify_nested_ops=False)
        except DiagnosticException as error:
            line = text.count("\n", 0, parser.starts.get(op, 0)) + 1
            raise ModelError(f"{name} does not verify, at line {line}: {error}") from None
    return module


def save(module: ModuleOp, path: Path) -> None:
    payloads: dict[str, Array] = {}
    text = to_text(module, payloads)
    with atomic_write(path) as stream:
        stream.write(text.encode())
        stream.flush()
        if payloads:
            with atomic_write(_beside(path)) as beside:
                np.savez(beside, allow_pickle=False, **payloads)


def load(path: Path) -> ModuleOp:
    try:
        text = path.read_text("utf-8-sig")
        if not _beside(path).exists():
            return from_text(text, str(path))
        with np.load(_beside(path)) as payloads:
            return from_text(text, str(path), payloads)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ModelError(f"Cannot read {path} as UTF-8 text with its constants beside it: {error}.") from None


def _beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.npz")
