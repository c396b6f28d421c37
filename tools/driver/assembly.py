"""Assembles the artifact: each backend serializes its regions, and the plans and their report are joined."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from intarsia.backends import Serializer
from intarsia.codegen.artifact import ArtifactContents, Entry, Plan, PredictedCost
from intarsia.codegen.firmware import Firmware
from intarsia.codegen.firmware.interface import EntryInterface, Interface
from intarsia.codegen.native import SourceTables
from intarsia.codegen.program import states_of, symbols_of, translate
from intarsia.codegen.tables import Tables
from intarsia.codegen.weights import WeightPool
from intarsia.dialects import host
from intarsia.passes.outline import graphs
from intarsia.passes.placement import tags
from intarsia.passes.plan.check_plan import arena_use
from intarsia.passes.strips.strip_layers import EXTRA_MACS
from intarsia.support.errors import ModelError, OptionError
from intarsia.tools.driver import quantization
from intarsia.tools.driver.configuration import Configuration
from intarsia.tools.driver.footprint import Footprint
from intarsia.tools.driver.ram import device_bytes, ram_bytes
from intarsia.tools.driver.report import recorded
from intarsia.tools.reports import report_text
from intarsia.tools.reports.kernel_report import kernel_reports
from intarsia.tools.reports.memory_report import timeline
from intarsia.tools.reports.report_format import VERSION, Memory, PlanReport, Report


def assemble(
    module: ModuleOp, configuration: Configuration, variants: Sequence[tuple[ModuleOp, Configuration]] = ()
) -> ArtifactContents:
    """Builds the artifact of a planned module. `variants` are the same model, planned for older processors."""
    weights, footprint, programs = WeightPool(), Footprint(), _programs(module)
    plans, reports = zip(*(_plan(program, Tables(weights), configuration, footprint) for program in programs))
    for planned, lesser in variants:
        # At equal cost the runtime takes the first plan that the processor can run.
        others = (_plan(program, Tables(weights), lesser, footprint)[0] for program in _programs(planned))
        plans += tuple(replace(other, cost=plan.cost) for other, plan in zip(others, plans))
    report = _report(module, configuration, reports, weights)
    report["size"] = footprint.report(module)
    if variants:
        report["variants"] = [list(each.target.features) for each in (configuration, *(v for _, v in variants))]
    return ArtifactContents(plans, weights, states_of(programs[0]), report)


def assemble_firmware(module: ModuleOp, configuration: Configuration) -> tuple[Firmware, Report]:
    programs, tables = _programs(module), SourceTables()
    if len({program.entry for program in programs}) < len(programs):
        raise OptionError("C sources hold one plan an entry. Give each dimension one size or range, and one objective.")
    if not programs[0].io_in_arena:
        raise OptionError("This IR was planned for an artifact. For --emit c, resume from `lower` or before.")
    plans, reports = zip(*(_plan(program, tables, configuration, Footprint()) for program in programs))
    interface = Interface(list(map(EntryInterface, programs, plans)))
    return Firmware(interface, tables), _report(module, configuration, reports, tables.weights)


def _programs(module: ModuleOp) -> list[host.Program]:
    programs = [graph for graph in graphs(module) if isinstance(graph, host.Program)]
    if not programs:
        raise ModelError("The IR holds no host.program, so it is not lowered. Set its `phase` to an earlier one.")
    return programs


def _report(
    module: ModuleOp, configuration: Configuration, reports: Sequence[PlanReport], weights: WeightPool
) -> Report:
    report = Report(
        version=VERSION,
        target=configuration.target.triple,
        cpu_features=list(configuration.target.features),
        weight_bytes=weights.size,
        **reports[0],  # type: ignore[typeddict-item]
        other_plans=list(reports[1:]),
    )
    for warning in report_text.warnings(report):
        logging.getLogger("intarsia").warning(warning)
    if quantized := quantization.recorded(module):
        report["quantization"] = quantized
    return report


def _plan(
    program: host.Program, tables: Tables, configuration: Configuration, footprint: Footprint
) -> tuple[Plan, PlanReport]:
    report, uses = recorded(program), arena_use(program)
    if program.entry:
        report["entry"] = program.entry
    report["memory"] = Memory(
        arena_bytes=program.arena or 0,
        lower_bound_bytes=max(use.bytes for use in uses),
        device_bytes=device_bytes(program),
        ram_bytes=ram_bytes(program),
        extra_macs=EXTRA_MACS.get(program) or 0,
        timeline=timeline(uses),
    )
    regions = {region.symbol: region for region in host.called(program, host.regions(program.parent_op()))}
    tables.symbols, entries = symbols_of(program), dict[str, Entry]()
    for name in dict.fromkeys(region.backend for region in regions.values()):
        backend, own = (
            configuration.placement.backend(name),
            [region for region in regions.values() if region.backend == name],
        )
        assert isinstance(backend, Serializer)
        entries |= zip((region.symbol for region in own), footprint.serialize(name, backend, own, tables), strict=True)
    described = [each for each in (*report["regions"], *report["host_regions"]) if each["name"] in regions]
    positions = {op["name"]: position for position, op in enumerate(report["ops"])}
    for each in described:
        if details := configuration.placement.backend(each["backend"]).describe(regions[each["name"]]):
            each["details"] = dict(details)
        if regions[each["name"]].is_native:
            each["kernels"] = kernel_reports(regions[each["name"]], positions)
    kinds = {each["name"]: sorted({*each["ops"], *each.get("stands_for", ())}) for each in described}
    costs = {each["name"]: PredictedCost(each["latency_us"], each["energy_uj"]) for each in described}
    plan = translate(program, entries, tables.weights, tables.messages, kinds, costs)
    latency_us, energy_uj = tags.PREDICTED.get(program) or (0, 0)
    if set(configuration.placement.goals) == {"throughput"}:  # The runtime takes the plan with the least time.
        latency_us = report.get("period_us", latency_us)
    plan = replace(plan, cost=PredictedCost(latency_us, energy_uj))
    if not configuration.can_predict:
        report["predicted"] = report["host_alone"] = None
    return plan, report
