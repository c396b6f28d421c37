"""Makes the npu regions of firmware native, since firmware has no runtime to hand them to a driver."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from intarsia.dialects import host, npu
from intarsia.passes.base import Pass
from intarsia.support.format import NATIVE_DRIVER


@dataclass(frozen=True)
class LinkNpu(Pass):
    """Makes each npu region a native one without a fallback, whose kernel calls Arm's core driver.

    Its scratch is then planned in the arena, like any kernel's. Its fast scratch is another kind of memory.
    """

    name = "link-npu"

    def run(self, root: Operation) -> None:
        regions = host.regions(root)
        for region in regions.values():
            if region.is_native or not isinstance(network := region.block.first_op, npu.Network):
                continue
            if region.fallback is not None:
                Rewriter.erase_op(regions[region.fallback])
            region.driver, region.fallback = NATIVE_DRIVER, None
            network.scratch -= network.fast_scratch
