"""Joins a pipeline to a compilation: what its conditions and assertions may ask, and how each is answered."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from intarsia.passes import backend_registry
from intarsia.passes.pipeline import Pipeline, resolve
from intarsia.passes.pipeline.conditions import Fact, read_number
from intarsia.passes.pipeline.schedule import Facts, PassSchedule
from intarsia.passes.placement.prices import described
from intarsia.support import units
from intarsia.support.errors import OptionError
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.options import BUILT_IN_PYTHON, Options
from intarsia.tools.reports.report_format import Coverage, PlanReport, Report

_LATER_PHASES = ("intarsia.lowering.", "intarsia.passes.outline.", "intarsia.passes.plan.")


def configured(options: Options) -> Configuration:
    """Builds the configuration with its resolved script. A script that names no pass gets the default passes."""
    given = options.pipeline
    if given == BUILT_IN_PYTHON:
        raise OptionError("This IR was made with a pipeline that was built in Python. Give that `pipeline` again.")
    if not isinstance(given, str | os.PathLike | Pipeline | None):
        raise OptionError(f"The pipeline cannot be {given!r}. Give a script's path, or an intarsia.Pipeline.")
    bare = Configuration(replace(options, denylist=None))  # Reading the denylist twice would warn twice.
    pipeline = given if isinstance(given, Pipeline) else Pipeline.load(given) if given else Pipeline()
    schedule = resolve(pipeline, replace(facts_about(bare), later_phases=_LATER_PHASES))
    return Configuration(options, replace(schedule, steps=schedule.steps or resolve(Pipeline.default()).steps))


def check_assertions(schedule: PassSchedule, report: Report) -> None:
    """Checks the script's assertions against every plan, except the plans for an absent device."""
    plans = [plan for plan in (report, *report["other_plans"]) if not plan["without"]]
    for plan in plans:
        schedule.check({**report, **plan}, f" in the plan '{plan['plan']}'" if len(plans) > 1 else "")


def facts_about(configuration: Configuration) -> Facts:
    def check_backend(name: str) -> None:
        if name not in configuration.system.devices and not _has(configuration, name):
            backend_registry.find(name)

    def checked(facts: Mapping[str, Fact[Any]]) -> Mapping[str, Fact[Any]]:
        return {
            name: replace(fact, check_argument=fact.check_argument or check_backend) for name, fact in facts.items()
        }

    return Facts(checked(_OF_THE_SYSTEM), checked(_OF_THE_PLAN), configuration, check_backend)


def _has(configuration: Configuration, backend: str) -> bool:
    return any(each.name == backend for each in configuration.placement.offered)


def _memory(configuration: Configuration, backend: str) -> float:
    device = described(configuration.system, backend)
    return 0 if device is None else float("inf") if device.capacity is None else device.capacity


def _shares_memory(configuration: Configuration, backend: str) -> bool:
    return (device := described(configuration.system, backend)) is not None and device.link.shared


_OF_THE_SYSTEM: Mapping[str, Fact[Configuration]] = {
    "system": Fact(lambda c, _: c.system.name, str),
    "target": Fact(lambda c, _: c.target.triple, str),
    "objective": Fact(lambda c, _: c.placement.goals[0], str),
    "feature": Fact(lambda c, name: name in c.target.features, argument="required", check_argument=str),
    "has": Fact(_has, argument="required"),
    "memory": Fact(_memory, units.parse_bytes, argument="required"),
    "shares_memory": Fact(_shares_memory, argument="required"),
}


def _read_share(text: str) -> float:
    if not text.endswith("%"):
        raise OptionError(f"'{text}' is not a share. Write it as in 90%.")
    return read_number(text.removesuffix("%"))


def _share(part: Callable[[Report, Coverage], float]) -> Fact[Report]:
    def percent(report: Report, backend: str) -> float:
        return round(100 * sum(part(report, each) for each in report["coverage"] if each["backend"] == backend), 6)

    return Fact(percent, _read_share, lambda share: f"{share:.4g}%", "required")


def _regions(plan: PlanReport, backend: str) -> int:
    return sum(backend in ("", region["backend"]) for region in plan["regions"])


def _declined(plan: PlanReport, backend: str) -> int:
    return sum(backend in ("", op["backend"]) for op in plan["declined"])


def _copied(plan: PlanReport, backend: str) -> int:
    return sum(each["bytes"] for each in plan["boundaries"] if each["copied"] and backend in ("", each["backend"]))


def _predicted(plan: PlanReport, figure: Literal["latency_us", "energy_uj"]) -> float:
    if plan["predicted"]:
        return plan["predicted"][figure]
    logging.getLogger("intarsia").warning(
        "Nothing describes the target, so the script's assertion is held against a workstation. Give --system."
    )
    return sum(region[figure] for region in (*plan["regions"], *plan["host_regions"]))


_OF_THE_PLAN: Mapping[str, Fact[Report]] = {
    "regions": Fact(_regions, read_number, argument="optional"),
    "declined": Fact(_declined, read_number, argument="optional"),
    "host_ops": Fact(lambda plan, _: len(plan["host_ops"]), read_number),
    "cost": _share(lambda _, coverage: coverage["cost_share"]),
    "ops": _share(lambda _, coverage: coverage["op_share"]),
    "macs": _share(lambda plan, coverage: coverage["macs"] / (plan["macs"] or 1)),
    "latency": Fact(
        lambda plan, _: _predicted(plan, "latency_us"), lambda text: units.parse_seconds(text) * 1e6, units.time_text
    ),
    "energy": Fact(
        lambda plan, _: _predicted(plan, "energy_uj"), lambda text: units.parse_joules(text) * 1e6, units.energy_text
    ),
    "copied": Fact(_copied, units.parse_bytes, units.bytes_text, "optional"),
    "arena": Fact(lambda plan, _: plan["memory"]["arena_bytes"], units.parse_bytes, units.bytes_text),
    "weights": Fact(lambda plan, _: plan["weight_bytes"], units.parse_bytes, units.bytes_text),
}
