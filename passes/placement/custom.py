"""Runs a user's partitioner, checks the tags that it returns, and places ops by them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from intarsia.dialects import dataflow
from intarsia.dialects.base import Op
from intarsia.passes.backend import Reason
from intarsia.passes.placement.admission import label
from intarsia.passes.placement.solvers import SOLVERS
from intarsia.passes.placement.survey import Survey
from intarsia.passes.placement.units import is_control
from intarsia.passes.placement.workload import macs
from intarsia.support.errors import OptionError
from intarsia.support.plugins import Plugins
from intarsia.support.suggest import suggestion

PLUGINS = Plugins("intarsia.partitioners", "partitioner '{}'")


@dataclass(frozen=True, eq=False)
class Candidate:
    """One op, as a partitioner sees it."""

    name: str
    kind: str
    macs: int
    costs_us: Mapping[str, float]
    """The op's predicted time on each backend that admits it, in order of preference."""
    declined: Mapping[str, str]
    """Maps each backend that declines the op to its reason."""
    inputs: Sequence[Candidate] = field(repr=False)
    op: Op = field(repr=False)


Tagger: TypeAlias = Callable[[Sequence[Candidate]], Mapping[Candidate, str | None]]
"""A user's partitioner. It maps some of a block's ops to backend names, and the rest stay on the CPU."""


def find(partitioner: str | Tagger) -> Tagger | None:
    """Returns the user's function, or None for a partitioner that is built in."""
    if not isinstance(partitioner, str):
        return partitioner
    if partitioner in SOLVERS:
        return None
    found: Tagger | None = PLUGINS.load(partitioner)
    if found is None:
        hint = suggestion(partitioner, {*SOLVERS, *PLUGINS.names()})
        raise OptionError(f"The partitioner cannot be '{partitioner}'. {hint}")
    return found


def name_of(partitioner: str | Tagger) -> str:
    return partitioner if isinstance(partitioner, str) else getattr(partitioner, "__name__", type(partitioner).__name__)


def kept_whole(partitioner: str | Tagger) -> Collection[str]:
    """Returns the source operators that a partitioner wants to see undecomposed."""
    names = getattr(find(partitioner), "keep_whole", ())
    return (names,) if isinstance(names, str) else tuple(names)


def follow_tags(survey: Survey, partitioner: str | Tagger) -> None:
    """Restricts each unit to the backend that it is tagged with. The solver then forms acyclic regions."""
    tagger, name, candidates = find(partitioner), name_of(partitioner), _candidates(survey)
    assert tagger is not None
    tags = tagger(list(candidates.values()))
    is_of_ops = isinstance(tags, Mapping) and tags.keys() <= set(candidates.values())
    if not is_of_ops or not all(isinstance(tag, str | None) for tag in tags.values()):
        raise OptionError(f"The partitioner {name} must return a dict from the ops that it gets to backends' names.")
    for unit, verdict in zip(survey.units, survey.verdicts):
        if is_control(unit.root):
            continue
        chosen = {backend: op for op in unit.ops if (backend := tags.get(candidates[op])) is not None}
        if len(chosen) > 1:
            first, second, *_ = (f"{label(op)} for {backend}" for backend, op in chosen.items())
            raise OptionError(f"The partitioner {name} tagged {first} and {second}, but they must run together.")
        for backend, op in chosen.items():
            if backend not in verdict.admitting:
                objection = candidates[op].declined.get(backend)
                why = f"{objection}." if objection else f"it is not in use. {suggestion(str(backend), survey.prices)}"
                raise OptionError(f"The partitioner {name} tagged {label(op)} for {backend}, but {why}")
        # An untagged unit may be left with only a device, if it is pinned or the CPU lacks its operator.
        backend = next(iter(chosen), verdict.native if verdict.native in verdict.admitting else verdict.admitting[0])
        for other in verdict.admitting:
            if other != backend:
                verdict.refuse(other, Reason("denied", f"the partitioner {name} did not tag it for {other}"))


def _candidates(survey: Survey) -> Mapping[object, Candidate]:
    found: dict[object, Candidate] = {}
    for unit, verdict in zip(survey.units, survey.verdicts):
        declined = {backend: reason.text for backend, (_, reason) in verdict.reasons.items()}
        for op in () if is_control(unit.root) else unit.ops:
            costs = {backend: survey.compute(op, backend).latency_us for backend in verdict.admitting}
            inputs = [found[value.owner] for value in dataflow.reads(op) if value.owner in found]
            found[op] = Candidate(op.source, op.kind, macs(op), costs, declined, inputs, op)
    return found
