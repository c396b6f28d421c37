"""The pass that lowers a region to `cpu`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation

from intarsia.dialects import cpu, host, nn
from intarsia.dialects.base import Function, Op, ops
from intarsia.dialects.target import Target
from intarsia.lowering.cpu.absorb import absorb_into, absorb_transposes
from intarsia.lowering.cpu.chains import form_chains
from intarsia.lowering.cpu.kernels import allot_memory, dissolve, wrap
from intarsia.lowering.cpu.machine import Machine
from intarsia.lowering.cpu.prepare import prepare
from intarsia.lowering.cpu.variants import narrow
from intarsia.lowering.portable import fit_to_loops, is_view
from intarsia.passes.base import Pass
from intarsia.passes.fuse import groups


@dataclass(frozen=True)
class ConvertNnToCpu(Pass):
    """Puts each group of ops in a vector kernel, and chooses its algorithm and tiles for a processor."""

    name = "convert-nn-to-cpu"

    target: str = "x86_64"
    cpu: str = "haswell"

    def run(self, root: Operation) -> None:
        for function in [op for op in root.walk() if isinstance(op, Function)]:
            if not isinstance(function, host.Region) or function.backend == "cpu":
                lower(function, Target.of(self.target, self.cpu))


def has_vectors(target: Target) -> bool:
    return target.vector_bytes > 0 and not target.is_microcontroller


def lower(function: Function, target: Target) -> None:
    block, machine = function.block, Machine.of(target.best_variant or target)
    if has_vectors(target):
        prepare(function)
    for group in groups(block):
        _wrap(group, machine if has_vectors(target) else None)
    absorb_transposes(block, machine)
    absorb_into(block, (cpu.Map,), machine)
    form_chains(block, machine)
    absorb_into(block, (cpu.MatMul, cpu.Attention, cpu.Sweep), machine)
    if target.best_variant:
        narrow(block, Machine.of(target))
    if "dsp" in target.features:
        _choose_micro(block)
    _allot_memory(block)


def _choose_micro(block: Block) -> None:
    for kernel in ops(block):
        if isinstance(kernel, cpu.Loops) and cpu.Micro.suits(kernel.block):
            fit_to_loops(cpu.Micro.around(dissolve(kernel)))


def _wrap(group: list[Op], machine: Machine | None) -> None:
    if is_view(group) or group[0].regions or isinstance(group[0], nn.Fail):
        return
    if machine and all(map(cpu.vectorizes, group)):
        wrap(group, machine)
    elif machine and len(group) > 1 and any(isinstance(op, nn.Conv | nn.MatMul) for op in group):
        for op in group:  # the product matters more than the fusion
            _wrap([op], machine)
    else:
        fit_to_loops(cpu.Loops.around(group))


def _allot_memory(block: Block) -> None:
    for kernel in ops(block):
        if isinstance(kernel, cpu.Vectorized):
            allot_memory(kernel)
