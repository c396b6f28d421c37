"""Text that travels with a model, such as its labels and version, from its file to its artifact."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Tag
from intarsia.support.errors import OptionError
from intarsia.support.format import DEFAULT_ENTRY
from intarsia.support.names import ALIAS_PREFIX

_METADATA = Tag[tuple[tuple[str, str], ...]]("metadata")
_ALIASES = Tag[tuple[tuple[str, str], ...]]("aliases")


def of(op: Operation) -> dict[str, str]:
    return dict(_METADATA.get(op) or ())


def attach(op: Operation, entries: Mapping[str, str]) -> None:
    """Adds entries to a graph or a module, in place of any with the same keys."""
    _METADATA.set(op, tuple((of(op) | dict(entries)).items()) or None)


def attach_aliases(graph: nn.Graph, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """Adds aliases for inputs and outputs. They become metadata once the graph's entry has its final name."""
    sides = ("input", inputs, graph.inputs), ("output", outputs, graph.outputs)
    found = (
        (f"{side}/{alias}", name)
        for side, aliases, names in sides
        for alias, name in aliases.items()
        if name in names and alias not in names and "\0" not in alias
    )
    _ALIASES.set(graph, tuple(found) or None)


def aliases_of(graph: nn.Graph, side: str) -> dict[str, str]:
    """Gives the name behind each alias of an "input" or an "output"."""
    pairs = _ALIASES.get(graph) or ()
    return {key.removeprefix(f"{side}/"): name for key, name in pairs if key.startswith(f"{side}/")}


def input_aliases(module: ModuleOp) -> tuple[tuple[str, str], ...]:
    """Lists the aliases of the inputs of all entries, each paired with the input's real name."""
    found = ((key.partition("/input/")[2], name) for key, name in of(module).items() if key.startswith(ALIAS_PREFIX))
    return tuple((alias, name) for alias, name in found if alias)


def gather(module: ModuleOp, given: Mapping[str, str]) -> None:
    """Moves each graph's entries to the module, and adds the user's, which win over the model's own."""
    for key, value in given.items():
        if not (isinstance(key, str) and isinstance(value, str) and key and "\0" not in key + value):
            raise OptionError(
                f"The metadata {key!r} must be text with no zero byte. Convert it with str or json.dumps."
            )
    for graph in reversed(list(module.ops)):
        attach(module, of(graph))
        if isinstance(graph, nn.Graph) and (aliases := _ALIASES.get(graph)):
            attach(module, {f"{ALIAS_PREFIX}{graph.entry or DEFAULT_ENTRY}/{key}": name for key, name in aliases})
            _ALIASES.set(graph, None)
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
