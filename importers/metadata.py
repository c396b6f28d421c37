"""Text that travels with a model, such as its labels and version, from its file to its artifact."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from intarsia.dialects.base import Tag
from intarsia.support.errors import OptionError

_METADATA = Tag[tuple[tuple[str, str], ...]]("metadata")


def of(op: Operation) -> dict[str, str]:
    return dict(_METADATA.get(op) or ())


def attach(op: Operation, entries: Mapping[str, str]) -> None:
    """Adds entries to a graph or a module, in place of any with the same keys."""
    _METADATA.set(op, tuple((of(op) | dict(entries)).items()) or None)


def gather(module: ModuleOp, given: Mapping[str, str]) -> None:
    """Moves each graph's entries to the module, and adds the user's, which win over the model's own."""
    for key, value in given.items():
        if not (isinstance(key, str) and isinstance(value, str) and key and "\0" not in key + value):
            raise OptionError(
                f"The metadata {key!r} must be text with no zero byte. Convert it with str or json.dumps."
            )
    for graph in reversed(list(module.ops)):
        attach(module, of(graph))
        _METADATA.set(graph, None)
    attach(module, given)


def texts(entries: Iterable[tuple[str, bytes]]) -> dict[str, str]:
    """Keeps the entries that are UTF-8 text. Model files also hold binary ones, which only their own tools read."""
    found = {}
    for key, raw in entries:
        try:
            text = raw.rstrip(b"\0").decode("utf-8-sig")
        except UnicodeDecodeError:
            continue
        if key and text and "\0" not in key + text:
            found[key] = text
    return found
