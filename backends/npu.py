"""An Arm Ethos-U: int8 regions become TOSA, which Vela compiles for the chip."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.npu import tosa
from intarsia.codegen.npu.vela import Refused, Vela
from intarsia.codegen.tables import Tables
from intarsia.dialects import nn, npu
from intarsia.dialects.base import Function, Op, ops
from intarsia.dialects.types import I8, I32
from intarsia.lowering.npu import admission
from intarsia.lowering.npu.convert_nn_to_npu import ConvertNnToNpu
from intarsia.lowering.npu.operators import translate
from intarsia.passes.backend import Backend, Declined, Reason
from intarsia.passes.contract import QuantizationContract
from intarsia.support import tosa_tools
from intarsia.support.errors import ModelError, OptionError
from intarsia.support.npu_blob import NpuBlob


@dataclass(frozen=True, kw_only=True)
class NpuBackend(Backend):
    name = space = "npu"
    contract = QuantizationContract(types=(I8, I32))

    chip: npu.Chip = npu.DEFAULT_CHIP
    """The Ethos-U, and its multiply-adds in a cycle."""
    config: str = ""
    """Vela's .ini file for the board. By default, the one that comes with Vela."""
    system_config: str = ""
    memory_mode: str = ""
    """These two are sections of that file. Their defaults suit the chip."""

    def __post_init__(self) -> None:
        self.vela  # noqa: B018  a missing tool or a wrong option is reported before any work

    @cached_property
    def vela(self) -> Vela:
        return Vela.of(self.chip, self.config, self.system_config, self.memory_mode)

    def decline(self, op: nn.NnOp) -> Reason | None:
        return admission.decline(op, self.chip)

    def estimate(self, ops: Sequence[Op]) -> Mapping[Op, float]:
        """Vela's cycles for all of the ops as one network, shared out by its figures for each layer."""
        inside = set(ops)
        read = dict.fromkeys(value for op in ops for value in op.operands if value.owner not in inside)
        inputs = [value for value in read if nn.constant_of(value) is None]
        outputs = [op.value for op in ops if not op.value.uses or {u.operation for u in op.value.uses} - inside]
        written = translate(inputs, ops, outputs)
        try:
            manifest = self.vela.compile(written.block).manifest
        except Refused:
            return {}
        names, cycles = tosa.names_of(written.block), dict.fromkeys(ops, 0)
        for value, op in written.origins.items():
            cycles[op] += manifest.layer_cycles.get(names[value], 0)
        each_us = 1e6 * manifest.cycles / manifest.clock_hz / max(sum(cycles.values()), 1)
        return {op: count * each_us for op, count in cycles.items()}

    def lower(self, region: Function) -> None:
        conversion = ConvertNnToNpu(self.chip)
        operators = conversion.operators_of(region)
        try:
            manifest = self.vela.compile(operators.block).manifest
        except Refused as refusal:
            remedy = "keep the op that it names elsewhere with --place, or choose another npu.chip"
            raise Declined(Reason("unsupported", f"Vela did not compile its region: {refusal}", remedy)) from None
        conversion.install(region, operators, manifest.sram_bytes)

    def describe(self, region: Function) -> Mapping[str, str | float]:
        blob = self._blob(region)
        manifest = blob.manifest
        return {
            "chip": manifest.chip,
            "vela": manifest.vela,
            "system_config": manifest.system_config,
            "memory_mode": manifest.memory_mode,
            "estimated_cycles": manifest.cycles,
            "estimated_us": round(1e6 * manifest.cycles / manifest.clock_hz, 1),
            "estimated_sram_bytes": manifest.sram_bytes,
            "command_stream_bytes": len(blob.commands),
            "weight_bytes": len(blob.weights),
        }

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        if tosa_tools.reference_model() is None:
            logging.getLogger("intarsia").warning("This machine cannot simulate the NPU: %s.", tosa_tools.MISSING)
        return [Entry(Blob(self.space, bytes(self._blob(region)))) for region in regions]

    def _blob(self, region: Function) -> NpuBlob:
        (network,) = (op for op in ops(region.block) if isinstance(op, npu.Network))
        if network.chip != self.chip:
            raise OptionError(f"This IR was lowered for another chip. Add --backend-option npu.chip={network.chip}.")
        try:
            return self.vela.compile(network.tosa.block)
        except Refused as refusal:
            raise ModelError(f"Vela did not compile @{region.symbol}: {refusal}. Resume from `partition`.") from None


BACKEND = NpuBackend
