"""The last step: each backend serializes its regions, and the plans and their report become one artifact."""

from __future__ import annotations

import logging
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from intarsia.backends import Serializer
from intarsia.codegen.artifact import Artifact, Cost, Entry, Plan
from intarsia.codegen.program import states_of, symbols_of, translate
from intarsia.codegen.source import Tables
from intarsia.codegen.weights import Weights
from intarsia.dialects import host
from intarsia.passes.outline import graphs
from intarsia.passes.plan.check_plan import check_plan
from intarsia.support.errors import ModelError
from intarsia.tools import quantization, report_text
from intarsia.tools.configuration import Configuration
from intarsia.tools.report import recorded
from intarsia.tools.report_format import VERSION, Memory, PlanReport, Report


def assemble(module: ModuleOp, configuration: Configuration) -> Artifact:
    weights, programs = Weights(), [graph for graph in graphs(module) if isinstance(graph, host.Program)]
    if not programs:
        raise ModelError("The IR says that it is lowered, and holds no host.program. Mend its `phase` attribute.")
    plans, reports = zip(*(_plan(program, weights, configuration) for program in programs))
    first: PlanReport = reports[0]
    report = Report(
        version=VERSION,
        target=configuration.target.triple,
        cpu_features=list(configuration.target.features),
        weight_bytes=weights.size,
        **first,
        other_plans=list(reports[1:]),
    )
    for warning in report_text.warnings(report):
        logging.getLogger("intarsia").warning(warning)
    if quantized := quantization.recorded(module):
        report["quantization"] = quantized
    return Artifact(plans, weights, states_of(programs[0]), report)


def _plan(program: host.Program, weights: Weights, configuration: Configuration) -> tuple[Plan, PlanReport]:
    report, bound = recorded(program), check_plan(program)
    report["memory"] = Memory(
        arena_bytes=program.arena or 0, lower_bound_bytes=bound, device_bytes=dict(program.spaces)
    )
    regions = {region.symbol: region for region in host.called(program, host.regions(program.parent_op()))}
    tables, entries = Tables(weights, symbols_of(program)), dict[str, Entry]()
    for name in dict.fromkeys(region.backend for region in regions.values()):
        backend, own = configuration.backend(name), [region for region in regions.values() if region.backend == name]
        assert isinstance(backend, Serializer)
        entries |= zip((region.symbol for region in own), backend.serialize(own, tables), strict=True)
    described = [each for each in (*report["regions"], *report["host_regions"]) if each["name"] in regions]
    for each in described:
        if details := configuration.backend(each["backend"]).describe(regions[each["name"]]):
            each["details"] = dict(details)
    kinds = {each["name"]: sorted(set(each["ops"])) for each in described}
    costs = {each["name"]: Cost(each["latency_us"], each["energy_uj"]) for each in described}
    plan = translate(program, entries, weights, tables.messages, kinds, costs)
    return replace(plan, cost=Cost(**report["predicted"])), report
