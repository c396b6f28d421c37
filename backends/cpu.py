"""Vector kernels, generated for the model's shapes and the target's instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from intarsia.codegen.artifact import Entry
from intarsia.codegen.cpu import GENERATORS
from intarsia.codegen.native import native_entries
from intarsia.codegen.tables import Tables
from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Function, touched
from intarsia.dialects.target import Target
from intarsia.lowering.cpu.concatenate_in_place import ConcatenateInPlace
from intarsia.lowering.cpu.convert_nn_to_cpu import has_vectors, lower, machine_for
from intarsia.lowering.processors import host_target
from intarsia.lowering.tallies import tallies
from intarsia.lowering.vector.machine import Machine
from intarsia.passes.backend import Backend, Preference, Reason
from intarsia.passes.tally import Tally


@dataclass(frozen=True, kw_only=True)
class Cpu(Backend):
    name = "cpu"

    target: Target = field(default_factory=host_target)
    prefer: Preference = "speed"
    """With `size`, weights take no more room than they do in the model. `--prefer` sets this."""
    winograd: bool = True
    """Whether Winograd may be used. Without it, an output depends only on the inputs in its window."""
    amx: bool = True
    """Whether products use AMX, on a processor that has it."""
    skip_zeros: bool = True
    """Whether products may skip the zeros that a ReLU leaves. Without it, their time does not depend on the input."""

    @property
    def machine(self) -> Machine:
        return machine_for(self.target, self.prefer, self.winograd, self.amx, self.skip_zeros)

    def decline(self, op: nn.NnOp) -> Reason | None:
        if "dsp" in self.target.features:
            return None  # 8-bit products get their own kernels, and other ops get plain loops.
        if not has_vectors(self.target):
            return Reason("unsupported", f"there are no vector kernels for {self.target.cpu}")
        if isinstance(op, nn.Reshape | nn.Scatter | nn.Composite | nn.Custom | nn.CacheAttention) or cpu.vectorizes(op):
            return None
        types = [each.dtype for each in touched(op)]
        if wide := [dtype for dtype in types if dtype not in cpu.LANE_TYPES]:
            return Reason("type", f"its vector kernels do not take {wide[0]}")
        return Reason("unsupported", f"it has no vector kernel for this {op.kind}")

    def lower(self, region: Function) -> None:
        lower(region, self.target, self.machine)

    def tally(self, region: Function) -> list[Tally]:
        ConcatenateInPlace().run(region)
        return tallies(region, self.machine)

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        return native_entries(regions, GENERATORS, self.target, tables)


BACKEND = Cpu
