"""The lower phase: each region goes into its backend's dialect, and each device's region gets a fallback."""

from __future__ import annotations

import logging

from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import host, nn
from intarsia.dialects.base import ops
from intarsia.lowering.host import ConvertNnToHost
from intarsia.passes.backend import PORTABLE, Declined, Reason
from intarsia.passes.outline import Inline, Outline, graphs
from intarsia.passes.placement import tags
from intarsia.tools import report
from intarsia.tools.configuration import CPU, Configuration
from intarsia.tools.partitioning import place


def lower(module: ModuleOp, configuration: Configuration) -> ModuleOp:
    """If a backend declines a region after all, the model is placed again with that region's ops denied to it."""
    while True:
        is_certain = all(region.backend in (CPU, PORTABLE) for region in host.regions(module).values())
        lowered = module if is_certain else module.clone()
        if not (refusals := _lower_regions(lowered, configuration)):
            return lowered
        for symbol, reason in refusals.items():
            _refuse(host.regions(module)[symbol], reason)
        Inline().run(module)
        for graph in graphs(module):
            place(graph, configuration)
        Outline().run(module)


def _lower_regions(module: ModuleOp, configuration: Configuration) -> dict[str, Reason]:
    """Why each declined region was. If any was, the module is left half lowered."""
    ConvertNnToHost().run(module)
    regions = host.regions(module)
    for program in graphs(module):
        report.record(program, regions, configuration)
    for op in module.walk():
        for tag in tags.ON_OPS:
            op.attributes.pop(tag.key, None)
    for region in regions.values():
        if not region.is_native and configuration.options.fallback:
            _add_fallback(region)
    refusals = {}
    for region in sorted(host.regions(module).values(), key=lambda region: region.backend in (CPU, PORTABLE)):
        if refusals and region.backend in (CPU, PORTABLE):
            break
        try:
            configuration.backend(region.backend).lower(region)
        except Declined as declined:
            assert region.backend not in (CPU, PORTABLE), f"{region.backend} must lower any region: {declined}"
            refusals[region.symbol] = declined.reason
    return refusals


def _add_fallback(region: host.Region) -> None:
    assert region.parent is not None
    region.fallback = f"{region.symbol}_fallback"
    region.parent.insert_op_after(host.Region(region.fallback, region.body.clone(), CPU), region)


def _refuse(region: host.Region, reason: Reason) -> None:
    members = [op for op in ops(region.block) if not isinstance(op, nn.Constant | nn.Yield)]
    message = f"{region.backend} declined a region of {len(members)} ops, which go elsewhere: {reason.text}."
    logging.getLogger("intarsia").warning(message)
    for op in members:
        refusal = (region.backend, reason.category, reason.text, reason.remedy)
        tags.REFUSED.set(op, (*(tags.REFUSED.get(op) or ()), refusal))
