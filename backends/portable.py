"""Plain C loops for every op, in the instructions that every processor of an architecture has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from intarsia.codegen import loops
from intarsia.codegen.artifact import Entry
from intarsia.codegen.native import Generators, native_entries
from intarsia.codegen.tables import Tables
from intarsia.dialects import host, nn
from intarsia.dialects.base import Function
from intarsia.dialects.target import Target
from intarsia.lowering.portable import lower_block
from intarsia.lowering.processors import host_target
from intarsia.lowering.tallies import tallies
from intarsia.lowering.vector.machine import Machine
from intarsia.passes.backend import PORTABLE, Backend
from intarsia.passes.tally import Tally

GENERATORS: Generators = {host.Kernel: loops.generate}


@dataclass(frozen=True, kw_only=True)
class Portable(Backend):
    name = PORTABLE

    target: Target = field(default_factory=host_target)

    def decline(self, op: nn.NnOp) -> None:
        return None

    def lower(self, region: Function) -> None:
        lower_block(region.block)

    def tally(self, region: Function) -> list[Tally]:
        return tallies(region, Machine())

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        return native_entries(regions, GENERATORS, self.target.baseline(), tables)


BACKEND = Portable
