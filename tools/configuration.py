"""What the options name: the target, the system, the backends and the rules."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from intarsia import backends
from intarsia.dialects import nn
from intarsia.dialects.target import Target
from intarsia.passes.backend import PORTABLE, Backend
from intarsia.passes.pipeline.schedule import Schedule
from intarsia.passes.placement import system
from intarsia.passes.placement.admission import Admission
from intarsia.passes.placement.placer import Placer
from intarsia.passes.placement.problem import Goal, Objective
from intarsia.passes.placement.rules import Deny, Pin
from intarsia.passes.placement.system import System
from intarsia.support.errors import OptionError
from intarsia.support.suggest import suggestion
from intarsia.support.units import parse_seconds
from intarsia.tools.options import Options

CPU = "cpu"


@dataclass(frozen=True)
class Configuration:
    options: Options
    schedule: Schedule = field(default_factory=Schedule)
    """What the pipeline script comes to. The pins of the options win over its own."""
    best_variant: Target | None = None

    def check(self) -> None:
        """Refuses a wrong option before any long work."""
        for name in self.options.plan_without or ():
            for absent in name.split("+"):
                if absent not in (devices := [each.name for each in self.offered if each.is_device]):
                    raise OptionError(
                        f"Cannot plan without '{absent}': it is no device here. {suggestion(absent, devices)}"
                    )
        known = {backend.name for backend in self.offered} | {CPU}
        for name in self._backend_options.keys() - known:
            backends.find(name)
            raise OptionError(f"There is an option for {name}, which is not in use. Add it to --backends.")
        self.placer(self.goals[0])

    @cached_property
    def target(self) -> Target:
        """Of several processors, the one with the most features."""
        return replace(self._targets[0][1], best_variant=self.best_variant)

    def variants(self) -> list[Configuration]:
        """One for each listed processor, in the order that the runtime should try them."""
        lesser = (replace(self.options, cpu=cpu) for cpu, _ in self._targets[1:])
        return [self, *(replace(self, options=options, best_variant=self.target) for options in lesser)]

    @cached_property
    def _targets(self) -> list[tuple[str | None, Target]]:
        given, triple = self.options.cpu, self.options.target
        names: Sequence[str | None] = [given] if given is None or isinstance(given, str) else given
        distinct = {Target.chosen(triple, name): name for name in names}
        return sorted(((name, target) for target, name in distinct.items()), key=lambda pair: -len(pair[1].features))

    @cached_property
    def system(self) -> System:
        given = self.options.system
        return given if isinstance(given, System) else system.load(given or system.DEFAULT)

    @cached_property
    def offered(self) -> list[Backend]:
        """In the order of preference. A backend that only a pin names comes after the others, and portable last."""
        is_for_any_machine = self.options.emit == "c" and not (self.options.target or self.options.cpu)
        usual = PORTABLE if is_for_any_machine else CPU
        wanted = self.options.backends or (tuple(self.system.devices) if self.options.system else (usual,))
        by_name: dict[str, str | Backend] = {}
        for each in (*wanted, *(pin.backend for pin in self.pins)):
            by_name.setdefault(each if isinstance(each, str) else each.name, each)
        last = by_name.pop(PORTABLE, PORTABLE)
        return [self._configured(each) for each in (*by_name.values(), last)]

    def backend(self, name: str) -> Backend:
        return next((each for each in self.offered if each.name == name), None) or self._configured(name)

    @property
    def goals(self) -> Sequence[Goal]:
        if isinstance(given := self.options.objective, str):
            return [given]
        return given or ["latency" if self.options.latency_limit is None else "energy"]

    @property
    def pins(self) -> list[Pin]:
        given = [Pin(pattern, backend) for pattern, backend in (self.options.place or {}).items()]
        return [rule for rule in self.schedule.rules if isinstance(rule, Pin)] + given

    @property
    def latency_limit_us(self) -> float:
        if (limit := self.options.latency_limit) is None:
            return math.inf
        if not isinstance(limit, str | int | float) or not (seconds := parse_seconds(limit)) > 0:
            raise OptionError(f"The latency limit is {limit!r}. Give a time above 0, such as '20ms'.")
        return seconds * 1e6

    def placer(self, goal: Goal, absent: Sequence[str] = ()) -> Placer:
        present = [backend for backend in self.offered if backend.name not in absent]
        admission = Admission(present, [pin for pin in self.pins if pin.backend not in absent], self._denials)
        objective = Objective(goal, self.latency_limit_us)
        return Placer(admission, self.system, self.options.partitioner, objective, self.options.granularity)

    def note_assumptions(self) -> None:
        guessed = [each.name for each in self.offered if each.is_device and each.name not in self.system.devices]
        if guessed and self.options.partitioner != "priority":
            logging.getLogger("intarsia").warning(
                f"The system '{self.system.name}' does not describe {' or '.join(guessed)}, so its costs are partly "
                "guessed. Name the board with --system, or use --partitioner priority."
            )

    @cached_property
    def _denials(self) -> list[Deny]:
        rules = [rule for rule in self.schedule.rules if isinstance(rule, Deny)]
        if self.options.denylist is None:
            return rules
        from intarsia.runtime.denylist import Denylist

        denylist = Denylist.read(self.options.denylist)
        for name in (backend.name for backend in self.offered):
            version = self.system.devices[name].driver_version if name in self.system.devices else None
            for kind in (op.name.removeprefix("nn.") for op in nn.DIALECT.operations):
                if line := denylist.denying_line(name, kind, version or None):
                    rules.append(Deny(f"nn.{kind}", name, f"line {line} of the denylist"))
        return rules

    @cached_property
    def _backend_options(self) -> Mapping[str, Mapping[str, Any]]:
        """From `{"npu.chip": ...}` or `{"npu": {"chip": ...}}`."""
        by_backend: dict[str, dict[str, Any]] = {}
        for key, value in (self.options.backend_options or {}).items():
            name, dot, option = key.partition(".")
            if not dot and not isinstance(value, Mapping | tuple):
                raise OptionError(f"The backend option '{key}' names no backend. Write it as in npu.chip=u55-128.")
            by_backend.setdefault(name, {}).update({option: value} if dot else value)
        return by_backend

    def _configured(self, backend: str | Backend) -> Backend:
        name = backend if isinstance(backend, str) else backend.name
        described = self.system.devices[name].options if name in self.system.devices else {}
        return backends.configure(backend, {**described, **self._backend_options.get(name, {})}, self.target)
