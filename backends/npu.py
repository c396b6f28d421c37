"""An Arm Ethos-U: int8 regions become TOSA, which Vela compiles for the chip."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xdsl.ir import Block

from intarsia.codegen.artifact import Blob, Entry
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.native import SourceTables, native_entries
from intarsia.codegen.npu import firmware, tosa
from intarsia.codegen.npu.vela import Refused, Vela
from intarsia.codegen.tables import Tables
from intarsia.dialects import host, nn, npu
from intarsia.dialects.base import Function, Op
from intarsia.dialects.target import Target
from intarsia.dialects.types import I8, I32
from intarsia.lowering.npu import admission
from intarsia.lowering.npu.convert_nn_to_npu import ConvertNnToNpu
from intarsia.lowering.npu.operators import translate
from intarsia.lowering.processors import host_target
from intarsia.passes.backend import Backend, Declined, Reason, ram_budget
from intarsia.passes.contract import QuantizationContract
from intarsia.support import tosa_tools
from intarsia.support.errors import ModelError, OptionError
from intarsia.support.npu_blob import BlobManifest, NpuBlob, in_lines


@dataclass(frozen=True, kw_only=True)
class NpuBackend(Backend):
    name = space = "npu"
    contract = QuantizationContract(types=(I8, I32))

    chip: npu.Chip = npu.DEFAULT_CHIP
    """The model of Ethos-U, with its number of multiply-adds per cycle."""
    config: str = ""
    """Vela's .ini file for the board. By default, the one that comes with Vela."""
    system_config: str = ""
    memory_mode: str = ""
    """`system_config` and `memory_mode` name sections of that file. Their defaults suit the chip."""
    tosa: bool = False
    """Whether an artifact for another machine keeps its TOSA, which only the simulator reads."""
    target: Target = field(default_factory=host_target)

    def __post_init__(self) -> None:
        self.vela  # noqa: B018  a missing tool or a wrong option is reported before any work

    @cached_property
    def vela(self) -> Vela:
        return Vela.of(self.chip, self.config, self.system_config, self.memory_mode)

    def decline(self, op: nn.NnOp) -> Reason | None:
        return admission.decline(op, self.chip)

    def estimate(self, ops: Sequence[Op]) -> Mapping[Op, float]:
        """Compiles the ops as one network, and divides Vela's total time among them by its cycles for each layer."""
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
            budget, manifest = self._fitted(operators.block, ram_budget(region))
        except Refused as refusal:
            remedy = "keep the op that it names elsewhere with --place, or choose another npu.chip"
            raise Declined(Reason("unsupported", f"Vela did not compile its region: {refusal}", remedy)) from None
        conversion.install(region, operators, budget=budget, **_memory(manifest, len(region.block.args)))

    def describe(self, region: Function) -> Mapping[str, str | float]:
        if not npu.networks(region):  # In firmware, a region that only slices or joins tensors may become a view.
            return {}
        blob = self._blob(_network(region))
        manifest = blob.manifest
        return {
            "chip": manifest.chip,
            "vela": manifest.vela,
            "system_config": manifest.system_config,
            "memory_mode": manifest.memory_mode,
            "estimated_cycles": manifest.cycles,
            "estimated_us": round(1e6 * manifest.cycles / manifest.clock_hz, 1),
            "estimated_sram_bytes": manifest.sram_bytes,
            "scratch_bytes": manifest.scratch.size,
            "fast_scratch_bytes": manifest.fast_scratch.size,
            "command_stream_bytes": len(blob.commands),
            "weight_bytes": len(blob.weights),
        }

    def serialize(self, regions: Sequence[Function], tables: Tables) -> list[Entry]:
        if isinstance(tables, SourceTables):
            return native_entries(regions, {npu.Network: self._invoke}, self.target, tables)
        is_simulated = self.tosa or self.target.image_kind == host_target().image_kind
        if is_simulated and tosa_tools.reference_model() is None:
            logging.getLogger("intarsia").warning("This machine cannot simulate the NPU: %s.", tosa_tools.MISSING)
        entries = []
        for network in map(_network, regions):
            blob = self._blob(network) if is_simulated else replace(self._blob(network), tosa=b"")
            entries.append(Entry(Blob(self.space, blob.packed(host.SCRATCH_AT.get(network) or 0))))
        return entries

    def _fitted(self, operators: Block, limit: int | None) -> tuple[int | None, BlobManifest]:
        """Returns a memory budget for Vela, and the manifest that results.

        The schedule is Vela's fastest that fits in `limit` bytes, or its smallest if none fits.
        """
        manifest = self.vela.compile(operators).manifest
        if limit is None or manifest.scratch.size + manifest.fast_scratch.size <= limit:
            return None, manifest
        # Where there is a fast scratch, Vela's budget is for that alone, and the board's memory mode has set it.
        if limit and not manifest.fast_scratch.size:
            manifest = self.vela.compile(operators, limit).manifest
            if manifest.scratch.size <= limit:
                return limit, manifest
        return 0, self.vela.compile(operators, 0).manifest

    def _invoke(self, network: npu.Network, source: KernelSource) -> None:
        blob = self._blob(network)
        planned = {"scratch": network.scratch + network.fast_scratch, "fast_scratch": network.fast_scratch}
        if planned | {"ports": network.ports} != _memory(blob.manifest, len(network.inputs)):
            raise ModelError("This IR has another memory map than Vela now gives its NPU. Resume from `partition`.")
        firmware.invoke(network, blob, source)

    def _blob(self, network: npu.Network) -> NpuBlob:
        if network.chip != self.chip:
            raise OptionError(f"This IR was lowered for another chip. Add --backend-option npu.chip={network.chip}.")
        try:
            return self.vela.compile(network.tosa.block, network.budget)
        except Refused as refusal:
            raise ModelError(f"Vela did not compile a region: {refusal}. Resume from `partition`.") from None


def _network(region: Function) -> npu.Network:
    (network,) = npu.networks(region)
    return network


def _memory(manifest: BlobManifest, input_count: int) -> dict[str, Any]:
    """Returns the parameters of an `npu.network` that tell the memory planner its scratch sizes and port offsets."""
    inputs = {port.index: port.memory.offset for port in manifest.inputs}
    ports = (*(inputs.get(index, -1) for index in range(input_count)), *(p.memory.offset for p in manifest.outputs))
    scratch, fast_scratch = in_lines(manifest.scratch.size), in_lines(manifest.fast_scratch.size)
    return {"scratch": scratch + fast_scratch, "fast_scratch": fast_scratch, "ports": ports}


BACKEND = NpuBackend
