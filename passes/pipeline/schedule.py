"""Resolves a script for one system into a list of passes, rules for the partitioner, and assertions."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xdsl.ir import Operation

from intarsia.dialects.text import to_text
from intarsia.passes.base import Pass
from intarsia.passes.pipeline import statements as st
from intarsia.passes.pipeline.conditions import Fact, Question, VariableScope
from intarsia.passes.placement.rules import Deny, Pin
from intarsia.support.errors import OptionError
from intarsia.support.settings import converted

MAX_ROUNDS = 100


@dataclass(frozen=True)
class Rounds:
    """Steps that are repeated until the IR stops changing, or `limit` times."""

    steps: Sequence[Pass | Rounds]
    limit: int | None
    place: st.SourceLocation


@dataclass(frozen=True)
class Facts:
    """The facts that a script may use. An `if` asks `before` about the `system`, and an `assert` `after` about a
    report."""

    before: Mapping[str, Fact[Any]] = field(default_factory=dict)
    after: Mapping[str, Fact[Any]] = field(default_factory=dict)
    system: object = None
    check_backend: Callable[[str], object] = str
    later_phases: tuple[str, ...] = ()
    """The modules and packages whose passes a script may not name."""


@dataclass
class PassSchedule:
    steps: list[Pass | Rounds] = field(default_factory=list)
    rules: list[Pin | Deny] = field(default_factory=list)
    assertions: list[tuple[st.Assertion, Question[Any]]] = field(default_factory=list)

    @staticmethod
    def of(script: st.Script, facts: Facts) -> PassSchedule:
        schedule = PassSchedule()
        schedule.steps += schedule._resolve(script, facts, {})
        return schedule

    def run(self, root: Operation) -> None:
        for _ in self.stepping(root):
            pass

    def stepping(self, root: Operation) -> Iterator[Pass]:
        """Runs the passes one by one, and yields each after it has run."""
        return _stepping(self.steps, root)

    def check(self, report: object, plan: str = "") -> None:
        """Raises one error that lists every failed assertion."""
        failures = [
            f"{assertion.place}: `{assertion.text}` fails{plan}: {question.findings(report)}."
            for assertion, question in self.assertions
            if not question.holds(report)
        ]
        if failures:
            raise OptionError("\n".join([*failures, "Compile without it, and `intarsia inspect` tells why."]))

    def _resolve(self, script: st.Script, facts: Facts, variables: dict[str, st.Text]) -> Iterator[Pass | Rounds]:
        scope = VariableScope(variables)
        for statement in script:
            match statement:
                case Pass():
                    yield statement
                case st.PassStatement(kind, _, place) if f"{kind.__module__}.".startswith(facts.later_phases):
                    raise place.error(f"'{kind.name}' belongs to a later phase. Run it with intarsia-opt.")
                case st.PassStatement():
                    yield _configured(statement, scope)
                case st.Let(name, value):
                    variables[name] = st.Text(scope.text(value), value.place)
                case st.Repeat(limit, body, place):
                    rounds = scope.read(limit, _read_rounds) if limit else None
                    yield Rounds(list(self._resolve(body, facts, variables)), rounds, place)
                case st.Branch(condition, then, otherwise):
                    holds = Question(condition, facts.before, scope).holds(facts.system)
                    yield from self._resolve(then if holds else otherwise, facts, variables)
                case st.Placing(pins, pattern, backend):
                    scope.read(backend, facts.check_backend)
                    names = scope.text(pattern), scope.text(backend)
                    origin = f"line {pattern.place.line} of the pipeline script"
                    self.rules.append(Pin(*names) if pins else Deny(*names, origin))
                case st.Assertion(condition):
                    self.assertions.append(
                        (statement, Question(condition, facts.after, VariableScope(dict(variables))))
                    )


def _stepping(steps: Sequence[Pass | Rounds], root: Operation) -> Iterator[Pass]:
    for step in steps:
        if isinstance(step, Pass):
            step.run(root)
            yield step
            continue
        text = to_text(root)
        for _ in range(step.limit or MAX_ROUNDS):
            yield from _stepping(step.steps, root)
            if text == (text := to_text(root)):
                break
        else:
            if step.limit is None:
                raise step.place.error(
                    f"the IR still changes after {MAX_ROUNDS} rounds. Set a limit, as in 'repeat 3'."
                )


def _read_rounds(text: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_ROUNDS):
        raise OptionError(f"'{text}' is no number of rounds. Give one from 1 to {MAX_ROUNDS}.")
    return int(text)


def _configured(step: st.PassStatement, scope: VariableScope) -> Pass:
    annotations, settings = typing.get_type_hints(step.kind), {}
    for name, values in step.options.items():
        option, annotation = f"{name} of {step.kind.name}", annotations[name]
        is_list = typing.get_origin(annotation) is tuple
        if len(values) > 1 and not is_list:
            raise values[1].place.error(f"the option {option} takes one value. Keep one.")
        reader = partial(converted, option, annotation=typing.get_args(annotation)[0] if is_list else annotation)
        items = tuple(scope.read(value, reader) for value in values)
        settings[name] = items if is_list else items[0]
    for each in dataclasses.fields(step.kind):
        if each.name not in settings and each.default is each.default_factory is dataclasses.MISSING:
            raise step.place.error(f"an option is missing. Write {step.kind.name}{{{each.name}=...}}.")
    return step.kind(**settings)
