"""Makes a region one network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.ir import Operation, Region

from intarsia.dialects import host, nn, npu
from intarsia.dialects.base import Function, new_block, tensor
from intarsia.dialects.kernel import computed
from intarsia.lowering.npu import admission
from intarsia.lowering.npu.operators import translate
from intarsia.passes.base import Pass
from intarsia.support.errors import ModelError


@dataclass(frozen=True)
class ConvertNnToNpu(Pass):
    """Writes each region of the npu backend in TOSA's operators."""

    name = "convert-nn-to-npu"
    chip: npu.Chip = npu.DEFAULT_CHIP

    def run(self, root: Operation) -> None:
        for region in [op for op in root.walk() if isinstance(op, host.Region) and op.backend == "npu"]:
            if not isinstance(region.block.first_op, npu.Network):
                self.install(region, self.operators_of(region))

    def operators_of(self, region: Function) -> Region:
        members = computed(region)
        for op in members:
            if reason := admission.decline(op, self.chip):
                raise ModelError(f"{op.name} in @{region.symbol} cannot run on npu: {reason.text}. Partition again.")
        return Region(translate(region.block.args, members, nn.yielded(region.block)).block)

    def install(self, region: Function, operators: Region, **memory: Any) -> None:
        body = region.body.detach_block(region.block)
        region.body.add_block(block := new_block(map(tensor, body.args)))
        builder = nn.Builder(block)
        network = npu.Network(block.args, Region(body), tosa=operators, chip=self.chip, **memory)
        builder.insert(nn.Yield(builder.insert(network)))
