"""Defines pipelines, which say what passes run, where ops may go, and what must hold of the result."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from intarsia.passes.base import Pass
from intarsia.passes.pipeline import statements as st
from intarsia.passes.pipeline.parser import DEFAULT, Parser
from intarsia.passes.pipeline.schedule import Facts, PassSchedule
from intarsia.passes.registry import Registry
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion


class Pipeline:
    """A sequence of passes, script texts and other pipelines. A script may name the classes in `passes`."""

    def __init__(self, *parts: Pass | str | Pipeline, passes: Iterable[type[Pass]] = ()) -> None:
        parser = Parser(Registry(tuple(passes)))
        self._script: st.Script = ()
        for part in parts:
            if not isinstance(part, Pass | str | Pipeline):
                raise OptionError(f"A pipeline cannot hold {part!r}. Give an instance of a Pass, text or a Pipeline.")
            self._script += (
                parser.parse(part) if isinstance(part, str) else (part,) if isinstance(part, Pass) else part._script
            )

    @staticmethod
    def load(path: str | os.PathLike[str], passes: Iterable[type[Pass]] = ()) -> Pipeline:
        return Pipeline._of(Parser(Registry(tuple(passes))).read(Path(path)))

    @staticmethod
    def default() -> Pipeline:
        return Pipeline.load(DEFAULT)

    def inserting(self, *parts: Pass | str | Pipeline, before: str) -> Pipeline:
        """Returns a copy with `parts` inserted ahead of the first run of the pass named `before`."""
        script = self._script
        index = next((i for i, statement in enumerate(script) if before in _pass_names([statement])), None)
        if index is None:
            raise self._lacks(before)
        return Pipeline._of((*script[:index], *Pipeline(*parts)._script, *script[index:]))

    def without(self, name: str) -> Pipeline:
        """Returns a copy without any run of the named pass."""
        if name not in _pass_names(self._script):
            raise self._lacks(name)
        return Pipeline._of(_without(self._script, name))

    def _lacks(self, name: str) -> OptionError:
        return OptionError(f"The pipeline has no pass '{name}'. {suggestion(name, _pass_names(self._script))}")

    @staticmethod
    def _of(script: st.Script) -> Pipeline:
        pipeline = Pipeline()
        pipeline._script = script
        return pipeline


def resolve(pipeline: Pipeline, facts: Facts | None = None) -> PassSchedule:
    return PassSchedule.of(pipeline._script, facts or Facts())


def _pass_names(script: Iterable[st.Statement]) -> set[str]:
    names = set()
    for statement in script:
        match statement:
            case Pass():
                names.add(statement.name)
            case st.PassStatement():
                names.add(statement.kind.name)
            case st.Repeat():
                names |= _pass_names(statement.body)
            case st.Branch():
                names |= _pass_names(statement.then + statement.otherwise)
    return names


def _without(script: st.Script, name: str) -> st.Script:
    kept: list[st.Statement] = []
    for statement in script:
        if isinstance(statement, st.Repeat):
            kept.append(replace(statement, body=_without(statement.body, name)))
        elif isinstance(statement, st.Branch):
            kept.append(
                replace(statement, then=_without(statement.then, name), otherwise=_without(statement.otherwise, name))
            )
        elif name not in _pass_names([statement]):
            kept.append(statement)
    return tuple(kept)
