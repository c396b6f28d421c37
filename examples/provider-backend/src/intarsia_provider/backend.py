"""The compiler's half: admits the ops that can be exported, and makes each region's blob an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.onnx import export, obstacle
from intarsia.codegen.source import Tables
from intarsia.dialects import host, nn
from intarsia.dialects.base import Function, ops, tensor
from intarsia.dialects.types import F32
from intarsia.passes.backend import Backend, Reason, needs_static_shapes


@dataclass(frozen=True, kw_only=True)
class ProviderBackend(Backend):
    name = space = "provider"
    layout = "nchw"

    lacks: str = ""
    """Kinds of op that the intended provider cannot run, with commas between."""

    def decline(self, op: nn.NnOp) -> Reason | None:
        if op.kind in map(str.strip, self.lacks.split(",")):
            return Reason("unsupported", f"the provider lacks {op.kind}", "take it out of provider.lacks")
        if reason := needs_static_shapes(op):
            return reason
        if text := obstacle(op):
            return Reason("unsupported", text)
        if any(tensor(value).dtype != F32 for value in (*op.operands, *op.results)):
            return Reason("type", "the driver passes only float32", "use a float32 model")
        return None

    def lower(self, region: Function) -> None:
        """One kernel, since the provider schedules the region and keeps its intermediates."""
        host.Kernel.around([op for op in ops(region.block) if not isinstance(op, nn.Constant | nn.Yield)])

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        return [Entry(Blob(self.space, export(region.block, region.symbol).SerializeToString())) for region in regions]
