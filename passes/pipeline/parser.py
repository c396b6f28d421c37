"""Reads a script, and those that it includes, into statements."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import lark
from lark.exceptions import UnexpectedInput, UnexpectedToken

from intarsia.passes.pipeline import statements as st
from intarsia.passes.registry import Registry
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion

VERSION = 1
DEFAULT = Path(__file__).with_name("default.pipeline")
MAX_FILE_BYTES = 1 << 20
MAX_STATEMENTS = 5_000
MAX_DEPTH = 64

Tree: TypeAlias = "lark.Tree[Any]"

_KEYWORDS = ("version", "include", "let", "repeat", "if", "pin", "deny", "assert")
_TERMINALS = {
    **dict.fromkeys(("COMMA", "SEMICOLON", "_NEWLINE", "$END"), "the end of the line"),
    **dict.fromkeys(("NUMBER", "STRING", "VARIABLE"), "a value"),
    "WORD": "a name",
    "KEY": "NAME = VALUE",
    "OPERATOR": "a comparison such as <=",
    "_ELSE": "'else'",
}


@cache
def _grammar() -> lark.Lark:
    return lark.Lark.open("grammar.lark", rel_to=__file__, parser="lalr", propagate_positions=True)


def _parts(node: Tree) -> list[Any]:
    """Returns a node's children: trees, tokens, and None for an optional part that is absent."""
    return node.children


@dataclass(frozen=True)
class Parser:
    registry: Registry
    name: str = "<pipeline>"
    files: tuple[Path, ...] = ()
    """The chain of includes, ending in the file being read."""
    depth: int = 0
    tally: Iterator[int] = field(default_factory=count)

    def read(self, path: Path) -> st.Script:
        try:
            if (file := path.resolve()) in self.files:
                raise OptionError(f"{path} includes itself. Take that line out.")
            with file.open(encoding="utf-8-sig") as stream:
                source = stream.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise OptionError(f"Cannot read {path}: {error.strerror}. Check the script's path.") from None
        except ValueError:
            raise OptionError(f"{path} is not UTF-8 text. Save the script as UTF-8.") from None
        if not source.strip():
            raise OptionError(f"{path} is empty. `intarsia pipeline` prints a script to start from.")
        return dataclasses.replace(self, name=str(path), files=(*self.files, file)).parse(source)

    def parse(self, source: str) -> st.Script:
        if len(source) > MAX_FILE_BYTES:
            raise OptionError(f"{self.name} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a script.")
        source = "\n".join(source.splitlines()) + "\n"
        try:
            return self._script(_grammar().parse(source), source)
        except UnexpectedInput as error:
            raise self._syntax_error(error, source) from None

    def _syntax_error(self, error: UnexpectedInput, source: str) -> OptionError:
        line = source.split("\n")[error.line - 1]
        if (first := re.match(r"\s*([\w-]+)[ \t]", line)) and first[1] not in (names := self._names()):
            place = st.SourceLocation(self.name, error.line, first.start(1) + 1)
            if first[1] != "else":
                return place.error(f"'{first[1]}' is no pass and no statement. {suggestion(first[1], names)}")
        place = st.SourceLocation(self.name, error.line, error.column)
        if not isinstance(error, UnexpectedToken):
            return place.error(f"{line[error.column - 1]!r} cannot stand here. Put such a name in straight quotes.")
        if error.token.type == "$END":
            return place.error("the script ends inside braces. Close them with '}'.")
        wanted = {_TERMINALS.get(name) or f"'{_grammar().get_terminal(name).pattern.value}'" for name in error.accepts}
        found = repr(error.token.strip()) if error.token.strip() else "the end of the line"
        return place.error(
            f"expected {' or '.join(sorted(wanted - {f'{k!r}' for k in _KEYWORDS}))}, but found {found}."
        )

    def _names(self) -> list[str]:
        return [*_KEYWORDS, *self.registry.names()]

    def _place(self, node: Tree | lark.Token) -> st.SourceLocation:
        position = node if isinstance(node, lark.Token) else node.meta
        return st.SourceLocation(self.name, position.line or 1, position.column or 1)

    def _deeper(self, node: Tree) -> Parser:
        if self.depth >= MAX_DEPTH:
            raise self._place(node).error(f"this is nested over {MAX_DEPTH} deep. Flatten the script.")
        return dataclasses.replace(self, depth=self.depth + 1)

    def _script(self, node: Tree | None, source: str) -> st.Script:
        if node is not None and node.data == "block":
            node = node.children[0]
        nodes = [] if node is None else node.children if node.data == "start" else [node]
        return tuple(statement for child in nodes for statement in self._deeper(child)._statements(child, source))

    def _statements(self, node: Tree, source: str) -> st.Script:
        place, parts = self._place(node), _parts(node)
        if next(self.tally) > MAX_STATEMENTS:
            raise place.error(f"the script, with its includes, is over the limit of {MAX_STATEMENTS} statements.")
        match node.data:
            case "version":
                if (version := self._text(parts[0]).text) != str(VERSION):
                    raise place.error(f"this release reads version {VERSION}, not {version}. Upgrade Intarsia.")
                return ()
            case "include":
                return self._included(self._text(parts[0]))
            case "let":
                return (st.Let(str(parts[0]), self._text(parts[1])),)
            case "repeat":
                return (st.Repeat(parts[0] and self._text(parts[0]), self._script(parts[1], source), place),)
            case "branch":
                return (st.Branch(self._condition(parts[0]), *(self._script(part, source) for part in parts[1:])),)
            case "pin" | "deny":
                return (st.Placing(node.data == "pin", self._text(parts[0]), self._text(parts[1])),)
            case "assertion":
                return (
                    st.Assertion(self._condition(parts[0]), source[node.meta.start_pos : node.meta.end_pos], place),
                )
        return (self._step(node),)

    def _included(self, name: st.Text) -> st.Script:
        if name.is_variable:
            raise name.place.error("a variable cannot name the script to include. Choose one with 'if'.")
        folder = self.files[-1].parent if self.files else Path()
        try:
            return self.read(DEFAULT if name.text == "default" else folder / name.text)
        except OptionError as error:
            raise name.place.error(error) from None

    def _step(self, node: Tree) -> st.PassStatement:
        name, *items = node.children
        try:
            kind = self.registry.find(str(name))
        except OptionError as error:
            raise self._place(node).error(error) from None
        options: dict[str, tuple[st.Text, ...]] = {}
        valid, key = [each.name for each in dataclasses.fields(kind)], ""
        for before, item in zip([None, *items], items):
            if item == ",":
                continue
            if before == "," and item.data != "setting" and key:
                options[key] += (self._text(item),)
                continue
            word = str(item.children[0])
            if (key := word.replace("-", "_")) not in valid:
                raise self._place(item).error(f"{name} has no option '{word}'. {suggestion(word, valid)}")
            if key in options:
                raise self._place(item).error(f"the option '{word}' is given twice. Keep one.")
            options[key] = (
                self._text(item.children[1]) if item.data == "setting" else st.Text("true", self._place(item)),
            )
        return st.PassStatement(kind, options, self._place(node))

    def _condition(self, node: Tree) -> st.Condition:
        if node.data != "comparison":
            parts = tuple(map(self._deeper(node)._condition, node.children))
            return st.Negation(parts[0]) if node.data == "negated" else st.Junction(node.data == "all_of", parts)
        subject, operator, value = _parts(node)
        argument = _parts(subject)[1] if subject.data == "fact" else None
        return st.ComparisonCondition(
            self._text(subject),
            argument and self._text(argument),
            operator and str(operator),
            value and self._text(value),
        )

    def _text(self, node: Tree) -> st.Text:
        token = _parts(node)[0]
        text = token[1:-1] if node.data == "string" else token.removeprefix("$")
        return st.Text(str(text), self._place(token), node.data == "variable")
