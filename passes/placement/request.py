"""Holds what a user asks of placement: the system, the backends in order, the rules and the objectives."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from intarsia.dialects.target import Target
from intarsia.passes import backend_registry
from intarsia.passes.backend import CPU, PORTABLE, Backend
from intarsia.passes.placement.admission import Admission
from intarsia.passes.placement.custom import Tagger
from intarsia.passes.placement.placer import Placer
from intarsia.passes.placement.prices import described
from intarsia.passes.placement.problem import Goal, Objective
from intarsia.passes.placement.rules import Deny, Pin
from intarsia.passes.placement.system import System
from intarsia.passes.placement.units import Granularity
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion


@dataclass(frozen=True, kw_only=True)
class Request:
    system: System
    backends: Sequence[str | Backend]
    backend_options: Mapping[str, Any] = field(default_factory=dict)
    """The options are written as `{"npu.chip": ...}` or as `{"npu": {"chip": ...}}`."""
    target: Target | None = None
    common_options: Mapping[str, Any] = field(default_factory=dict)
    """Options that name no backend. Each applies to every backend that has it, unless `backend_options` overrides
    it."""
    pins: Sequence[Pin] = ()
    denials: Sequence[Deny] = ()
    partitioner: str | Tagger = "cost"
    granularity: Granularity = "operator"
    split_layers: bool = True
    has_fallbacks: bool = True
    goals: Sequence[Goal] = ("latency",)
    latency_limit_us: float = math.inf
    plan_without: Sequence[str] = ()
    """Each entry asks for one more plan, which avoids the devices that the entry names, as in "gpu+npu"."""

    def check(self) -> None:
        """Refuses a wrong option before any long work."""
        devices = [backend.name for backend in self.offered if backend.is_device]
        for absent in (name for absence in self.absences for name in absence if name not in devices):
            raise OptionError(f"Cannot plan without '{absent}': it is no device here. {suggestion(absent, devices)}")
        for name in self._options_by_backend.keys() - {backend.name for backend in self.offered} - {CPU}:
            backend_registry.find(name)
            raise OptionError(f"There is an option for {name}, which is not in use. Add it to --backends.")
        self.placer(self.goals[0])

    @property
    def absences(self) -> list[tuple[str, ...]]:
        """The devices that each plan avoids. The first plan avoids none."""
        return [(), *(tuple(names.split("+")) for names in self.plan_without)]

    @cached_property
    def offered(self) -> list[Backend]:
        """The backends in order of preference. One that only a pin names follows the others, and portable is last."""
        by_name: dict[str, str | Backend] = {}
        for each in (*self.backends, *(pin.backend for pin in self.pins)):
            by_name.setdefault(each if isinstance(each, str) else each.name, each)
        last = by_name.pop(PORTABLE, PORTABLE)
        return [self._configured(each) for each in (*by_name.values(), last)]

    def backend(self, name: str) -> Backend:
        return next((each for each in self.offered if each.name == name), None) or self._configured(name)

    def placer(self, goal: Goal, absent: Sequence[str] = ()) -> Placer:
        present = [backend for backend in self.offered if backend.name not in absent]
        admission = Admission(present, [pin for pin in self.pins if pin.backend not in absent], self.denials)
        objective = Objective(goal, self.latency_limit_us)
        return Placer(admission, self.system, self.partitioner, objective, self.granularity, self.has_fallbacks)

    def note_assumptions(self) -> None:
        guessed = [each.name for each in self.offered if each.is_device and not described(self.system, each.name)]
        if guessed and self.partitioner in ("cost", "greedy"):
            logging.getLogger("intarsia").warning(
                f"The system '{self.system.name}' does not describe {' or '.join(guessed)}, so its costs are partly "
                "guessed. Name the board with --system, or use --partitioner priority."
            )

    @cached_property
    def _options_by_backend(self) -> Mapping[str, Mapping[str, Any]]:
        by_backend: dict[str, dict[str, Any]] = {}
        for key, value in self.backend_options.items():
            name, dot, option = key.partition(".")
            if not dot and not isinstance(value, Mapping | tuple):
                raise OptionError(f"The backend option '{key}' names no backend. Write it as in npu.chip=u55-128.")
            by_backend.setdefault(name, {}).update({option: value} if dot else value)
        return by_backend

    def _configured(self, backend: str | Backend) -> Backend:
        name = backend if isinstance(backend, str) else backend.name
        defaults = self.system.devices[name].options if name in self.system.devices else {}
        kind = backend_registry.find(backend) if isinstance(backend, str) else backend
        defaults = {**defaults, **{key: value for key, value in self.common_options.items() if hasattr(kind, key)}}
        return backend_registry.configure(backend, {**defaults, **self._options_by_backend.get(name, {})}, self.target)
