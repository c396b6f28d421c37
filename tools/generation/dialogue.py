"""Handles the terminal for `intarsia generate`. Only the model's text goes to standard output."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import click

from intarsia.support.errors import OptionError
from intarsia.tools.generation.chat import Message, render
from intarsia.tools.generation.generator import ContextFullError, Generator
from intarsia.tools.generation.sampling import Sampling

_RESET = "/reset"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""These control characters are escaped, so that a model's text cannot move a terminal's cursor."""


@dataclass
class Dialogue:
    generator: Generator
    sampling: Sampling
    is_templated: bool
    system: str | None = None
    limit: int | None = None
    stops: Sequence[str] = ()
    is_quiet: bool = False
    messages: list[Message] = field(default_factory=list)

    @staticmethod
    def typed(raw: bytes) -> str:
        """Decodes typed or piped text, whatever its BOM and line ends, and drops the final newline."""
        try:
            text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        except UnicodeError:
            raise OptionError("The prompt is not UTF-8 text. Save it as UTF-8.") from None
        return text.replace("\r\n", "\n").removesuffix("\n")

    def answer(self, prompt: str) -> None:
        try:
            self._take_turn(prompt)
        except ContextFullError as error:
            raise ContextFullError(f"{error} Shorten the text, or compile with a larger --context.") from None

    def chat(self, first: str | None) -> None:
        """Answers each line of input. A message that does not fit is refused, and the conversation stays as it was."""
        refusal = None
        for message in self._lines(first):
            if message == _RESET:
                self.messages.clear()
                continue
            try:
                self._take_turn(message)
            except ContextFullError as error:
                refusal = error
                click.echo(f"{error} Type {_RESET} to begin again, or compile with a larger --context.", err=True)
            except KeyboardInterrupt:
                if not sys.stdin.isatty():
                    raise
        if refusal and not sys.stdin.isatty():
            raise click.exceptions.Exit(1)

    def _lines(self, first: str | None) -> Iterator[str]:
        if first:
            yield first
        while True:
            if sys.stdin.isatty():
                click.echo("> ", nl=False, err=True)
            if not (line := sys.stdin.buffer.readline()):
                return
            if message := self.typed(line).strip():
                yield message

    def _take_turn(self, message: str) -> None:
        """Answers one message. Whatever was shown stays in the conversation, even if the answer is cut short."""
        question, pieces = {"role": "user", "content": message}, list[str]()
        try:
            for piece in self.generator.text(self._prompt(question), self.sampling, self.limit, self.stops):
                pieces.append(piece)
                _show(piece)
        finally:
            if self.generator.reading.tokens:
                self.messages += [question, {"role": "assistant", "content": "".join(pieces)}]
                click.echo()
            if self.generator.reading.tokens and not self.is_quiet:
                click.echo(f"Read {self.generator.reading}, and then {self.generator.writing}.", err=True)

    def _prompt(self, question: Message) -> list[int]:
        text = question["content"]
        if self.is_templated:
            opening = [] if self.system is None else [{"role": "system", "content": self.system}]
            text = render(self.generator.settings, [*opening, *self.messages, question])
        return self.generator.encode(text, self.is_templated)


def _show(text: str) -> None:
    if sys.stdout.isatty():
        text = _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    click.echo(text.encode(sys.stdout.encoding or "utf-8", "replace"), nl=False)
