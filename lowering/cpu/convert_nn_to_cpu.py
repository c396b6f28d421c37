"""The pass that lowers a region to `cpu`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation

from intarsia.dialects import cpu, nn
from intarsia.dialects.base import Function, Op, ops
from intarsia.dialects.target import PRECISIONS, Target
from intarsia.lowering.cpu import micro
from intarsia.lowering.cpu.absorb import absorb_into, absorb_transposes
from intarsia.lowering.cpu.cache import attend_cache
from intarsia.lowering.cpu.chains import form_chains
from intarsia.lowering.cpu.halves import widen_halves
from intarsia.lowering.cpu.kernels import wrap
from intarsia.lowering.cpu.prepare import prepare
from intarsia.lowering.cpu.schedules import leanest
from intarsia.lowering.cpu.variants import narrow
from intarsia.lowering.portable import fit_to_loops, functions_of, is_view
from intarsia.lowering.processors import target_of
from intarsia.lowering.vector.machine import Machine
from intarsia.lowering.vector.memory import allot_memory
from intarsia.passes.backend import Preference, saves_memory
from intarsia.passes.base import Pass
from intarsia.passes.fuse import groups
from intarsia.passes.quantize.uint8_to_int8 import Uint8ToInt8


@dataclass(frozen=True)
class ConvertNnToCpu(Pass):
    """Puts each group of ops in a vector kernel, and chooses its algorithm and tiles for a processor."""

    name = "convert-nn-to-cpu"

    target: str = "x86_64"
    cpu: str = "haswell"
    precision: str = "float32"
    prefer: Preference = "speed"
    winograd: bool = True

    def run(self, root: Operation) -> None:
        target = target_of(self.target, self.cpu, *(each for each in PRECISIONS if each == self.precision))
        for function in functions_of(root, "cpu"):
            lower(function, target, machine_for(target, self.prefer, self.winograd))


def has_vectors(target: Target) -> bool:
    return target.vector_bytes > 0 and not target.is_microcontroller


def machine_for(
    target: Target, prefer: Preference = "speed", winograd: bool = True, amx: bool = True, skip_zeros: bool = True
) -> Machine:
    """Gives the machine that a target's kernels are scheduled for."""
    machine = replace(Machine.of(target.best_variant or target), prefers_size=prefer == "size", winograd=winograd)
    machine = replace(machine, has_amx=amx and machine.has_amx, skips_zeros=skip_zeros)
    # A variant without such arithmetic keeps float32 weights of its own.
    return machine if target.precision else replace(machine, inexact_multiply=None)


def lower(function: Function, target: Target, machine: Machine | None = None) -> None:
    block, machine = function.block, machine or machine_for(target)
    if has_vectors(target):
        widen_halves(block)
    if has_vectors(target) and not saves_memory(function):
        prepare(function, machine.prefers_size)
        for group in groups(block):
            _wrap(group, machine)
        absorb_transposes(block, machine)
        absorb_into(block, (cpu.Map,), machine)
        form_chains(block, machine)
        absorb_into(block, (cpu.MatMul, cpu.Winograd1d, cpu.PackedMatMul, cpu.Attention, cpu.Sweep), machine)
    elif "dsp" in target.features:
        Uint8ToInt8().run(function)  # The inner loops multiply signed bytes.
        for group in filter(_needs_kernel, micro.layer_groups(block)):
            fit_to_loops(cpu.Loops.around(group))
        micro.specialize(function, target)
    else:
        for group in filter(_needs_kernel, groups(block)):
            _wrap_lean(group, machine if has_vectors(target) else None)
    for op in ops(block):
        if isinstance(op, nn.CacheAttention):
            attend_cache(op, Machine.of(target))
    if target.best_variant:
        narrow(block, Machine.of(target))
    _allot_memory(block)


def _needs_kernel(group: list[Op]) -> bool:
    return not (is_view(group) or group[0].regions or isinstance(group[0], nn.Fail))


def _wrap(group: list[Op], machine: Machine) -> None:
    if not _needs_kernel(group) or isinstance(group[0], nn.CacheAttention):
        return
    if all(map(cpu.vectorizes, group)):
        wrap(group, machine)
    elif len(group) > 1 and any(isinstance(op, nn.Conv | nn.MatMul | nn.PackedMatMul) for op in group):
        for op in group:  # Vectorizing the product matters more than fusing it.
            _wrap([op], machine)
    else:
        fit_to_loops(cpu.Loops.around(group))


def _wrap_lean(group: list[Op], machine: Machine | None) -> None:
    if machine and all(map(cpu.vectorizes, group)) and (schedule := leanest(group, machine)):
        wrap(group, machine, schedule)
    else:
        fit_to_loops(cpu.Loops.around(group))


def _allot_memory(block: Block) -> None:
    for kernel in ops(block):
        if isinstance(kernel, cpu.Vectorized):
            allot_memory(kernel)
