"""Gives each region that runs on a device a twin for the CPU, which the runtime runs if the device fails."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from intarsia.dialects import host, nn
from intarsia.passes.backend import CPU
from intarsia.passes.base import Pass


@dataclass(frozen=True)
class AddFallbacks(Pass):
    """Copies each device's region for the CPU, unless it has a fallback already or holds an op that the CPU lacks."""

    name = "add-fallbacks"

    def run(self, root: Operation) -> None:
        for region in host.regions(root).values():
            if not region.is_native and region.fallback is None and not any(map(nn.needs_a_backend, region.walk())):
                region.fallback = f"{region.symbol}_fallback"
                Rewriter.insert_op(host.Region(region.fallback, region.body.clone(), CPU), InsertPoint.after(region))
