"""Implements the lower phase, which converts each region to its backend's dialect and adds the fallbacks."""

from __future__ import annotations

import logging
from collections.abc import Container, Mapping
from dataclasses import replace

from msgspec import structs
from xdsl.dialects.builtin import ModuleOp

from intarsia.dialects import host, nn
from intarsia.dialects.kernel import computed
from intarsia.lowering.add_fallbacks import AddFallbacks
from intarsia.lowering.cpu.share_panels import share_panels
from intarsia.lowering.host import ConvertNnToHost
from intarsia.passes.backend import CPU, PORTABLE, Declined, Reason
from intarsia.passes.decompose import Decompose
from intarsia.passes.outline import Inline, Outline, graphs
from intarsia.passes.partition import place
from intarsia.passes.placement import tags
from intarsia.passes.placement.prices import described, device_of
from intarsia.passes.placement.system import System
from intarsia.passes.plan import plan_passes
from intarsia.tools.driver import report
from intarsia.tools.driver.configuration import Configuration

_LEAST_SHRINK = 1.1
"""Each overflow shrinks a device's assumed memory by at least this factor, so that few attempts are needed."""


def lower(module: ModuleOp, configuration: Configuration) -> ModuleOp:
    """Lowers every region, and places the model again if a backend declines one or a device's memory overflows."""
    devices = {each.name: described(configuration.system, each.name) for each in configuration.placement.offered}
    limits = {name: device.capacity for name, device in devices.items() if device and device.capacity}
    while True:
        is_certain = all(region.backend in (CPU, PORTABLE) for region in host.regions(module).values())
        lowered = module if is_certain else module.clone()
        if refusals := _lower_regions(lowered, configuration):
            for symbol, reason in refusals.items():
                _refuse(host.regions(module)[symbol], reason)
        elif not is_certain and (overflows := _overflows(module, lowered, limits, configuration.system)):
            for region in host.regions(lowered).values():
                host.KEEPS_TENSORS.set(region, None)
            when_copying = _overflows(module, lowered, limits, configuration.system)
            configuration = _relieved(configuration, overflows, when_copying)
        else:
            if len({graph.entry for graph in graphs(lowered)}) > 1 or graphs(lowered)[0].states:
                share_panels(lowered, configuration.target)
            return lowered
        Inline().run(module)
        for graph in graphs(module):
            place(graph, configuration.placement)
        Outline().run(module)


def _overflows(module: ModuleOp, lowered: ModuleOp, limits: Mapping[str, int], system: System) -> dict[str, float]:
    """Returns the ratio of use to capacity of each device that overflows.

    Placement counts only a device's largest op, and not the other tensors that are live during it.
    """
    if not limits:
        return {}
    planned, regions, fullness = lowered.clone(), host.regions(module), dict[str, float]()
    for step in plan_passes():
        step.run(planned)
    for graph, program in zip(graphs(module), graphs(planned)):
        assert isinstance(program, host.Program)
        for name, limit in limits.items():
            own = [region for region in host.called(graph, regions) if region.backend == name and not region.is_native]
            weights = (op.tensor.max_bytes for each in own for op in each.walk() if isinstance(op, nn.Constant))
            used = dict(program.spaces).get(own[0].driver, 0) if own else 0
            used += 0 if device_of(system, name, True).streams_weights else sum(weights)
            fullness[name] = max(fullness.get(name, 0), used / limit)
    return {name: times for name, times in fullness.items() if times > 1}


def _relieved(
    configuration: Configuration, overflows: Mapping[str, float], when_copying: Container[str]
) -> Configuration:
    """Makes each device that overflows stop keeping tensors if that is enough, and otherwise assumes less memory.

    `when_copying` has the devices that overflow even if they keep none.
    """
    devices, options = dict(configuration.system.devices), dict(configuration.options.backend_options or {})
    for name, times in overflows.items():
        if configuration.placement.backend(name).keep_tensors and name not in when_copying:
            options.pop(key := f"{name}.keep_tensors", None)  # The last of two settings wins.
            options[key] = False
        else:
            device = device_of(configuration.system, name, True)
            devices[name] = structs.replace(device, memory=int((device.capacity or 0) / max(times, _LEAST_SHRINK)))
    system, backends = structs.replace(configuration.system, devices=devices), configuration.placement.offered
    return replace(
        configuration, options=replace(configuration.options, system=system, backends=backends, backend_options=options)
    )


def _lower_regions(module: ModuleOp, configuration: Configuration) -> dict[str, Reason]:
    """Lowers each region, and returns the reason for each that is declined. If any is, the module is half lowered."""
    ConvertNnToHost().run(module)
    regions = host.regions(module)
    for program in graphs(module):
        report.record(program, regions, configuration)
    for op in module.walk():
        for tag in tags.ON_OPS:
            op.attributes.pop(tag.key, None)
    if configuration.placement.has_fallbacks:
        AddFallbacks().run(module)
    refusals: dict[str, Reason] = {}
    for region in sorted(host.regions(module).values(), key=lambda region: region.backend in (CPU, PORTABLE)):
        if refusals and region.backend in (CPU, PORTABLE):
            break
        if region.is_native and any(isinstance(op, nn.Composite) for op in region.block.ops):
            Decompose(("composite",)).run(region)
        backend = configuration.placement.backend(region.backend)
        host.KEEPS_TENSORS.set(region, (backend.keep_tensors and backend.is_device) or None)
        try:
            backend.lower(region)
        except Declined as declined:
            assert region.backend not in (CPU, PORTABLE), f"{region.backend} must lower any region: {declined}"
            refusals[region.symbol] = declined.reason
    return refusals


def _refuse(region: host.Region, reason: Reason) -> None:
    members = computed(region)
    message = f"{region.backend} declined a region of {len(members)} ops, which go elsewhere: {reason.text}."
    logging.getLogger("intarsia").warning(message)
    for op in members:
        refusal = (region.backend, reason.category, reason.text, reason.remedy)
        tags.REFUSED.set(op, (*(tags.REFUSED.get(op) or ()), refusal))
