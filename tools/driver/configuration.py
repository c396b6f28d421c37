"""Resolves the options into the target, the system, the backends and the rules."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NoReturn

from intarsia.dialects.target import PRECISIONS, Target
from intarsia.lowering.processors import chosen_target
from intarsia.passes.backend import CPU, PORTABLE, Backend
from intarsia.passes.pipeline.schedule import PassSchedule
from intarsia.passes.placement import cores, system
from intarsia.passes.placement.request import Request
from intarsia.passes.placement.rules import Deny, Pin
from intarsia.passes.placement.system import System
from intarsia.support.errors import OptionError
from intarsia.support.op_kinds import OP_KINDS
from intarsia.support.units import parse_seconds
from intarsia.tools.driver.options import BUILT_IN_PYTHON, Options


@dataclass(frozen=True)
class Configuration:
    options: Options
    schedule: PassSchedule = field(default_factory=PassSchedule)
    """The resolved pipeline script. Pins from the options win over the script's."""
    best_variant: Target | None = None

    @cached_property
    def target(self) -> Target:
        """The target to compile for. If several processors are listed, it is the one with the most features."""
        return replace(self._targets[0][1], best_variant=self.best_variant)

    def variants(self) -> list[Configuration]:
        """Returns a configuration for each listed processor, in the order that the runtime should try them."""
        lesser = (replace(self.options, cpu=cpu) for cpu, _ in self._targets[1:])
        return [self, *(replace(self, options=options, best_variant=self.target) for options in lesser)]

    @cached_property
    def _targets(self) -> list[tuple[str | None, Target]]:
        given, triple = self.options.cpu, self.options.target
        names: Sequence[str | None] = [given] if given is None or isinstance(given, str) else given
        asked = [each for each in PRECISIONS if each == self.options.precision]
        distinct = {chosen_target(triple, name, *asked): name for name in names}
        return sorted(((name, target) for target, name in distinct.items()), key=lambda pair: -len(pair[1].features))

    @cached_property
    def system(self) -> System:
        """The system that costs are predicted for. If nothing describes the target, a workstation ranks the choices."""
        board = self._described or system.load(system.DEFAULT)
        if self.options.profile is None:
            return board
        from intarsia.tools.driver.profiled import with_profile  # It needs the runtime, which compiling does not.

        return with_profile(board, self.options.profile)

    @property
    def can_predict(self) -> bool:
        return self._described is not None or self.options.profile is not None

    @property
    def lowers_precision(self) -> bool:
        """Whether any backend computes in the precision that was asked for."""
        has_halves = any(getattr(each, "fp16", False) for each in self.placement.offered)
        return bool(self.target.precision) or (has_halves and self.options.precision == "float16")

    def note_unused_precision(self) -> None:
        if self.options.precision != "float32" and not self.lowers_precision:
            processor = self._targets[0][0] or (
                f"a plain {self.target.triple}" if self.options.target else "this machine"
            )
            logging.getLogger("intarsia").warning(
                f"There are no {self.options.precision} kernels for {processor}, so the model stays in float32. "
                "Give --cpu a processor that has such arithmetic."
            )

    def note_another_board(self) -> None:
        """Warns if the system file is for another architecture, since it changes only the costs and not the code."""
        board, options = self.system, self.options
        if board.target and board.target.partition("-")[0] != self.target.architecture and options.emit != "c":
            flags = f"--target {board.target}" + f" --cpu {board.cpu}" * bool(board.cpu)
            logging.getLogger("intarsia").warning(
                f"Times are for the system '{board.name}', but the code and the memory plan are for "
                f"{self.target.triple}. For the board itself, compile with {flags}."
            )

    @cached_property
    def _described(self) -> System | None:
        if given := self.options.system:
            return given if isinstance(given, System) else system.load(given)
        if core := cores.system_of(self._targets[0][0] or self.target.cpu):
            return core
        is_for_here = not (self.options.target or self.options.cpu or self.options.emit == "c")
        is_workstation = self.target.architecture == "x86_64" and (self.options.target or self.options.cpu)
        return system.load(system.DEFAULT) if is_for_here or is_workstation else None

    @cached_property
    def placement(self) -> Request:
        options = self.options
        is_for_any_machine = options.emit == "c" and not (options.target or options.cpu)
        usual = tuple(self.system.devices) if options.system else (PORTABLE if is_for_any_machine else CPU,)
        pins = [rule for rule in self.schedule.rules if isinstance(rule, Pin)]
        goals = (options.objective,) if isinstance(options.objective, str) else options.objective
        request = Request(
            system=self.system,
            backends=options.backends or usual,
            backend_options=options.backend_options or {},
            target=self.target,
            common_options=({"fp16": True} if options.precision == "float16" else {})
            | ({"prefer": "size"} if options.prefer == "size" else {}),
            pins=pins + [Pin(pattern, backend) for pattern, backend in (options.place or {}).items()],
            partitioner=_not_given_again if options.partitioner == BUILT_IN_PYTHON else options.partitioner,
            granularity=options.granularity,
            # The halves of a layer need more memory than the layer, and firmware runs one step at a time.
            split_layers=options.split_layers and options.max_ram is None and options.emit != "c",
            has_fallbacks=options.fallback and not options.is_for_firmware,
            goals=goals or ("latency" if options.latency_limit is None else "energy",),
            latency_limit_us=self._latency_limit_us(),
            plan_without=options.plan_without or (),
        )
        return replace(request, denials=self._denials(request.offered))

    def _latency_limit_us(self) -> float:
        if (limit := self.options.latency_limit) is None:
            return math.inf
        if not isinstance(limit, str | int | float) or not (seconds := parse_seconds(limit)) > 0:
            raise OptionError(f"The latency limit is {limit!r}. Give a time above 0, such as '20ms'.")
        return seconds * 1e6

    def _denials(self, offered: Sequence[Backend]) -> list[Deny]:
        rules = [rule for rule in self.schedule.rules if isinstance(rule, Deny)]
        if self.options.denylist is None:
            return rules
        from intarsia.runtime.denylist import Denylist

        denylist = Denylist.read(self.options.denylist)
        for name in (backend.name for backend in offered):
            version = self.system.devices[name].driver_version if name in self.system.devices else None
            for kind in OP_KINDS:
                if line := denylist.denying_line(name, kind, version or None):
                    rules.append(Deny(f"nn.{kind}", name, f"line {line} of the denylist"))
        return rules


def _not_given_again(ops: object) -> NoReturn:
    raise OptionError("This IR was made with a partitioner written in Python. Give it again, to place the ops.")
