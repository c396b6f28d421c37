"""Defines the syntax tree of a script. Every node keeps its source position, for messages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from intarsia.passes.base import Pass
from intarsia.support.errors import OptionError


@dataclass(frozen=True)
class SourceLocation:
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}, column {self.column}"

    def error(self, message: object) -> OptionError:
        return OptionError(f"{self}: {message}")


@dataclass(frozen=True)
class Text:
    """A value as written. It stays text until the option or fact that takes it parses it."""

    text: str
    place: SourceLocation
    is_variable: bool = False


@dataclass(frozen=True)
class ComparisonCondition:
    """Compares a fact or a variable with a value. Without an operator, it tests whether the subject is true."""

    subject: Text
    argument: Text | None
    operator: str | None
    value: Text | None


@dataclass(frozen=True)
class Junction:
    needs_all: bool
    parts: tuple[Condition, ...]


@dataclass(frozen=True)
class Negation:
    part: Condition


Condition: TypeAlias = ComparisonCondition | Junction | Negation


@dataclass(frozen=True)
class PassStatement:
    kind: type[Pass]
    options: Mapping[str, tuple[Text, ...]]
    place: SourceLocation


@dataclass(frozen=True)
class Let:
    name: str
    value: Text


@dataclass(frozen=True)
class Repeat:
    limit: Text | None
    body: Script
    place: SourceLocation


@dataclass(frozen=True)
class Branch:
    condition: Condition
    then: Script
    otherwise: Script


@dataclass(frozen=True)
class Placing:
    """A `pin` statement if `pins` is set, and otherwise a `deny` statement."""

    pins: bool
    pattern: Text
    backend: Text


@dataclass(frozen=True)
class Assertion:
    condition: Condition
    text: str
    place: SourceLocation


Statement: TypeAlias = PassStatement | Let | Repeat | Branch | Placing | Assertion | Pass
Script: TypeAlias = tuple[Statement, ...]
