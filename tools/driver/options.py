"""Defines the options of a compilation: the keywords of `intarsia.compile` and the flags of `intarsia compile`."""

# ruff: noqa: RUF009 (`_option` makes a field)

from __future__ import annotations

import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, Literal, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects.base import Tag
from intarsia.dialects.target import Precision
from intarsia.importers.custom import Operator
from intarsia.importers.sizes import DimOptions, ShapeOptions
from intarsia.passes.backend import Backend, Preference
from intarsia.passes.pack_weights import WeightFormat
from intarsia.passes.pipeline import Pipeline
from intarsia.passes.placement import custom
from intarsia.passes.placement.custom import Tagger
from intarsia.passes.placement.problem import Goal
from intarsia.passes.placement.system import System
from intarsia.passes.placement.units import Granularity
from intarsia.passes.quantize.settings import Boundary, Ranges
from intarsia.support.errors import ModelError, OptionError
from intarsia.support.settings import pairs
from intarsia.support.suggest import suggestion

Phase: TypeAlias = Literal["import", "optimize", "partition", "lower", "plan"]
PHASES: tuple[Phase, ...] = typing.get_args(Phase)
PHASE = Tag[Phase]("phase")
"""The last phase that a module has been through."""

File: TypeAlias = str | os.PathLike[str]
BUILT_IN_PYTHON = "<python>"
"""The IR records this in place of a pipeline or a partitioner that was given as a Python object."""


def _option(phase: Phase, default: Any = None, choices: Any = None) -> Any:
    """Declares an option that takes effect in `phase`. The IR records it, so that a resumed compilation keeps it."""
    return field(default=default, metadata={"phase": phase, "choices": typing.get_args(choices)})


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of one compilation, as docs/python.md describes them. A list may also be text with commas."""

    shapes: ShapeOptions | None = None
    dims: DimOptions | None = None
    operators: File | Operator | Sequence[File | Operator] | None = None
    context: int | None = None
    seed: int = 0

    pipeline: File | Pipeline | None = _option("optimize")
    weights: WeightFormat | None = _option("optimize", None, WeightFormat)

    quantize: Literal["int8"] | None = field(default=None, metadata={"choices": ("int8",)})
    calibration: File | Iterable[Any] | None = None
    validation: File | Iterable[Any] | None = None
    image_scaling: str | None = None
    ranges: Ranges | None = field(default=None, metadata={"choices": typing.get_args(Ranges)})
    percentile: float | None = None
    keep_float: Sequence[str] | None = None
    keep_worst: int | None = None
    quantize_io: Boundary | None = field(default=None, metadata={"choices": typing.get_args(Boundary)})

    backends: Sequence[str | Backend] | None = _option("partition")
    backend_options: Mapping[str, Any] | None = _option("lower")
    partitioner: str | Tagger = _option("partition", "cost")
    granularity: Granularity = _option("partition", "operator", Granularity)
    split_layers: bool = _option("partition", True)
    place: Mapping[str, str] | None = _option("partition")
    denylist: File | None = _option("partition")
    system: File | System | None = _option("partition")
    profile: File | None = _option("partition")
    objective: Goal | Sequence[Goal] | None = _option("partition", None, Goal)
    latency_limit: str | float | None = _option("partition")
    plan_without: Sequence[str] | None = _option("partition")
    fallback: bool = _option("lower", True)

    target: str | None = _option("lower")
    cpu: str | Sequence[str] | None = _option("lower")
    precision: Precision | Literal["float32"] = _option("partition", "float32", Literal[Precision, "float32"])
    prefer: Preference = _option("lower", "speed", Preference)
    tune: File | None = _option("lower")
    max_ram: str | int | None = _option("partition")
    input_band: int | None = _option("partition")

    metadata: Mapping[str, str] | None = None

    emit: Phase | Literal["c"] | None = field(default=None, metadata={"choices": (*PHASES, "c")})
    verify_each: bool = False
    progress: bool = False

    @property
    def is_for_firmware(self) -> bool:
        """Whether the plan is for C sources. IR emitted with `input_band` counts, since only firmware reads bands."""
        return self.emit == "c" or self.input_band is not None

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> Options:
        """Checks and converts the keywords that a user gave. `None` leaves an option at its default."""
        known = {each.name: each for each in fields(Options)}
        settings: dict[str, Any] = {}
        for name, value in keywords.items():
            if name not in known:
                raise OptionError(f"There is no option '{name}'. {suggestion(name, known)}")
            if value is None:
                continue
            if name in _LISTS:
                value = _listed(name, value)
            elif name in _MAPPINGS:
                value = pairs(name, value)
            settings[name] = value
            _check_type(name, value)
            if name == "partitioner" and value != BUILT_IN_PYTHON:
                custom.find(value)
            choices = known[name].metadata.get("choices")
            for item in value if name in _LISTS else [value]:
                if choices and item not in choices:
                    raise OptionError(f"The {name} cannot be '{item}'. {suggestion(str(item), choices)}")
        return Options(**settings)

    def remember(self, module: ModuleOp) -> None:
        for each in fields(self):
            if "phase" in each.metadata:
                value = getattr(self, each.name)
                Tag[Any](each.name).set(module, None if value == each.default else _stored(value))

    def resumed(self, module: ModuleOp) -> Options:
        """Merges in the options that the IR records, and refuses a change to one whose phase is over."""
        done, remembered = phases_done(module), {}
        for each in (each for each in fields(self) if "phase" in each.metadata):
            given, stored = getattr(self, each.name), Tag[Any](each.name).get(module)
            if given == each.default:
                remembered[each.name] = dict(stored) if stored and each.name in _MAPPINGS else stored
            elif each.metadata["phase"] in done and _stored(given) != stored:
                late = f"This IR is past `{each.metadata['phase']}`, where {each.name} takes effect"
                raise OptionError(f"{late}. Leave it out, or start from an earlier phase.")
        checked = Options.of(remembered)
        return replace(self, **{name: getattr(checked, name) for name in remembered})


_LISTS = ("cpu", "backends", "keep_float", "objective", "plan_without")
_MAPPINGS = ("shapes", "dims", "backend_options", "place", "metadata")
_TYPES: Mapping[str, tuple[Any, str]] = {
    "system": (str | os.PathLike | System, "a preset's name or a path"),
    "partitioner": (str | Callable, "a name or a function"),
    "seed": (int, "a whole number"),
    "profile": (str | os.PathLike, "a path"),
    "denylist": (str | os.PathLike, "a path"),
    "place": (str, "the name of a backend for each pattern"),
    "input_band": (int, "a number of rows"),
    "fallback": (bool, "True or False"),
    "split_layers": (bool, "True or False"),
    "target": (str, "a triple, as text"),
}


def _check_type(name: str, value: Any) -> None:
    kind, expected = _TYPES.get(name, (object, ""))
    if not all(isinstance(item, kind) for item in (chain(*value.items()) if name == "place" else [value])):
        raise OptionError(f"The option {name} cannot be {value!r}. Give {expected}.")


def phases_done(module: ModuleOp) -> tuple[Phase, ...]:
    if (phase := PHASE.get(module) or "import") not in PHASES:
        raise ModelError(f"The IR names the phase '{phase}'. {suggestion(str(phase), PHASES)}")
    return PHASES[: PHASES.index(phase) + 1]


def _listed(name: str, value: Any) -> tuple[Any, ...]:
    items = [item.strip() for item in value.split(",")] if isinstance(value, str) else value
    listed = tuple(item for item in items if item != "") if isinstance(items, Iterable) else ()
    if not listed or not all(isinstance(item, str | Backend) for item in listed):
        raise OptionError(f"The option {name} takes a list of names, and got {value!r}.")
    return listed


def _stored(value: Any) -> Any:
    match value:
        case Mapping():
            return tuple((key, _stored(item)) for key, item in value.items())
        case tuple():
            return tuple(map(_stored, value))
        case Backend() | System():
            return value.name
        case _ if isinstance(value, Pipeline) or callable(value):
            return BUILT_IN_PYTHON
    return os.fspath(value) if isinstance(value, os.PathLike) else value
