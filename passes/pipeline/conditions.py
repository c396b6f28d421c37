"""Decides the conditions of `if` and `assert`, from a table of the facts that they may ask about."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from intarsia.passes.pipeline import statements as st
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion

Subject = TypeVar("Subject")

_OPERATORS: Mapping[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class Fact(Generic[Subject]):
    get: Callable[[Subject, str], Any]
    """Computes the fact from the subject and the argument, which is "" if there is none."""
    read: Callable[[str], Any] | None = None
    """Parses the value that the fact is compared with. It is None for a boolean fact."""
    show: Callable[[Any], str] = str
    argument: Literal["none", "optional", "required"] = "none"
    check_argument: Callable[[str], object] | None = None


@dataclass(frozen=True)
class VariableScope:
    """The variables that are set at some line of a script."""

    variables: Mapping[str, st.Text]

    def text(self, value: st.Text) -> str:
        if not value.is_variable:
            return value.text
        if value.text not in self.variables:
            remedy = suggestion(value.text, self.variables) if self.variables else "Set it with 'let'."
            raise value.place.error(f"there is no variable '{value.text}'. {remedy}")
        return self.variables[value.text].text

    def read(self, value: st.Text, reader: Callable[[str], Any]) -> Any:
        text = self.text(value)
        try:
            return reader(text)
        except OptionError as error:
            raise value.place.error(error) from None


@dataclass(frozen=True)
class Question(Generic[Subject]):
    """A condition that has been checked as far as it can be without its subject."""

    condition: st.Condition
    facts: Mapping[str, Fact[Subject]]
    scope: VariableScope

    def __post_init__(self) -> None:
        for comparison in _comparisons(self.condition):
            self._parts(comparison)

    def holds(self, subject: Subject, condition: st.Condition | None = None) -> bool:
        condition = condition or self.condition
        if isinstance(condition, st.Negation):
            return not self.holds(subject, condition.part)
        if isinstance(condition, st.Junction):
            return (all if condition.needs_all else any)(self.holds(subject, part) for part in condition.parts)
        fact, argument, wanted = self._parts(condition)
        return _OPERATORS[condition.operator or "=="](fact.get(subject, argument), wanted)

    def findings(self, subject: Subject) -> str:
        """Describes the value of each fact in the condition, as in "regions(npu) is 4"."""
        found = []
        for comparison in _comparisons(self.condition):
            fact, argument, _ = self._parts(comparison)
            name = comparison.subject.text + (f"({argument})" if argument else "")
            found.append(f"{name} is {fact.show(fact.get(subject, argument))}")
        return " and ".join(dict.fromkeys(found))

    def _parts(self, comparison: st.ComparisonCondition) -> tuple[Fact[Subject], str, Any]:
        """Checks a comparison, and returns its fact, the fact's argument, and the value to compare with."""
        name, place, fact = comparison.subject.text, comparison.subject.place, self._fact(comparison)
        if (fact.argument, comparison.argument is None) in (("none", False), ("required", True)):
            form = name if fact.argument == "none" else f"{name}(NAME)"
            raise place.error(f"'{name}' is written as {form}.")
        if comparison.argument and fact.check_argument:
            self.scope.read(comparison.argument, fact.check_argument)
        argument = self.scope.text(comparison.argument) if comparison.argument else ""
        if comparison.value is None:
            if fact.read:
                raise place.error(f"'{name}' is not true or false. Compare it with something.")
            return fact, argument, True
        wanted = self.scope.read(comparison.value, fact.read or read_truth)
        if isinstance(wanted, str | bool) and comparison.operator not in ("==", "!="):
            raise place.error(f"'{name}' is not a number. Compare it with == or !=.")
        return fact, argument, wanted

    def _fact(self, comparison: st.ComparisonCondition) -> Fact[Subject]:
        subject = comparison.subject
        if subject.is_variable:
            reader = {None: None, "==": str, "!=": str}.get(comparison.operator, read_number)
            value = self.scope.read(subject, reader or read_truth)
            return Fact(lambda _subject, _argument: value, reader)
        if subject.text not in self.facts:
            raise subject.place.error(f"'{subject.text}' is not known here. {suggestion(subject.text, self.facts)}")
        return self.facts[subject.text]


def read_truth(text: str) -> bool:
    if text not in ("true", "false"):
        raise OptionError(f"'{text}' is neither true nor false. Write one of them.")
    return text == "true"


def read_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise OptionError(f"'{text}' is not a number. Write it with digits and no unit.") from None


def _comparisons(condition: st.Condition) -> Iterator[st.ComparisonCondition]:
    if isinstance(condition, st.ComparisonCondition):
        yield condition
    else:
        for part in condition.parts if isinstance(condition, st.Junction) else [condition.part]:
            yield from _comparisons(part)
