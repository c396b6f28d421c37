"""Chooses the kernels of a Cortex-M: the fastest whose scratch adds little to the memory that the model needs."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

from xdsl.ir import Block

from intarsia.dialects import cpu, dataflow, dims, host, nn
from intarsia.dialects.base import Function, Op, Value, ops, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.nn import integer
from intarsia.dialects.nn.quantized import is_centring
from intarsia.dialects.target import Target
from intarsia.dialects.types import F32
from intarsia.lowering.cpu.kernels import dissolve
from intarsia.lowering.portable import fit_to_loops
from intarsia.passes.backend import saves_memory
from intarsia.passes.fuse import groups
from intarsia.passes.rewriting import erase_dead

_SCRATCH_SHARE = 0.09
"""Scratch may be this share of the tensors' peak memory. With alignment, the arena then grows by 10% at most."""
_SCRATCH_SHARE_UNDER_A_LIMIT = 0.01
_SMALL_SCRATCH = 1024
"""The most scratch, in bytes, for a kernel that computes six output pixels a call. It gains little over three."""


def layer_groups(block: Block) -> list[list[Op]]:
    """Returns the block's groups, giving each 16-bit product its own copy of the ops that widen its operands."""
    chains: dict[Op, list[Op]] = {}
    for op in ops(block):
        if isinstance(op, nn.Conv | nn.MatMul) and cpu.widening(host.viewed(op.x)):
            chains[op] = _widen_again(op)
    copies = {step for chain in chains.values() for step in chain}
    others = ([op for op in group if op not in copies] for group in groups(block))
    return [[step for op in group for step in (*chains.get(op, ()), op)] for group in others if group]


def _widen_again(op: nn.Conv | nn.MatMul) -> list[Op]:
    """Widens a product's operands just before it, and after any reshape. Gives the ops that do so."""
    b, earlier = nn.Builder.before(op), [operand.owner for operand in op.operands[:2]]
    b.source, chain = op.source, cpu.widening(host.viewed(op.x))
    x = b.reshape(chain[0].operands[0], tensor(op.x).shape)
    op.operands[0] = b.cast(integer.centred(b, x) if is_centring(chain[0]) else x, tensor(op.x).dtype)
    added = cpu.widening(op.x)
    if isinstance(cast := op.weight.owner, nn.Cast) and nn.constant_of(cast.x) is not None:
        added.append(cast.updated())
        (op.operands[1],) = b.insert(added[-1])
    erase_dead(each for each in earlier if isinstance(each, Op))
    return added


def specialize(function: Function, target: Target) -> None:
    """Replaces each `cpu.loops` of a region with a faster kernel, where there is one."""
    in_use = _bytes_in_use(function.block)
    peak = max(in_use.values(), default=0)
    share = _SCRATCH_SHARE_UNDER_A_LIMIT if saves_memory(function) else _SCRATCH_SHARE
    for kernel, used in in_use.items():
        plan = _fastest_plan(kernel, target, max(peak - used, int(peak * share)))
        if plan is not None:
            product = cpu.MicroProduct.around(
                dissolve(kernel), extension=plan.extension, pixels=plan.pixels, scratch=plan.offsets["end"]
            )
            fit_to_loops(product)
            product.scratch = plan.offsets["end"]
        elif cpu.Micro.suits(kernel.block):
            fit_to_loops(cpu.Micro.around(dissolve(kernel)))
        elif cpu.MicroPool.suits(kernel.block):
            fit_to_loops(cpu.MicroPool.around(dissolve(kernel)))
        elif cpu.MicroMap.suits(kernel):
            fit_to_loops(cpu.MicroMap.around(dissolve(kernel)))


def _fastest_plan(kernel: Kernel, target: Target, room: int) -> cpu.MicroPlan | None:
    layer = cpu.MicroLayer.of(kernel.block)
    if layer is None or (tensor(layer.x).dtype == F32 and not target.triple.endswith("eabihf")):
        return None
    pixels = dims.upper(dims.product(layer.op.tensor.shape[:-1]))
    for count, most in ((6, min(room, _SMALL_SCRATCH)), (3, room), (1, room)):
        plan = cpu.MicroPlan(layer, "mve" if "mve" in target.features else "dsp", count)
        if count <= pixels and plan.is_possible and plan.offsets["end"] <= most:
            return plan
    return None


def _bytes_in_use(block: Block) -> Mapping[Kernel, int]:
    """Returns the bytes of the tensors that are live during each kernel."""
    members = ops(block)
    born: dict[Value, int] = dict.fromkeys(block.args, 0)
    last: dict[Value, int] = {}
    for index, op in enumerate(members):
        last |= {host.viewed(value): index for value in dataflow.reads(op)}
        born |= dict.fromkeys(op.results if isinstance(op, Kernel) else (), index)
    change = [0] * (len(members) + 1)
    for value, index in born.items():
        change[index] += tensor(value).max_bytes
        change[last.get(value, index) + 1] -= tensor(value).max_bytes

    def shared(kernel: Kernel, index: int) -> int:
        is_replaced = kernel.in_place is not None and last[host.viewed(kernel.inputs[kernel.in_place])] == index
        return tensor(kernel.results[0]).max_bytes if is_replaced else 0

    live = enumerate(zip(members, accumulate(change)))
    return {op: total - shared(op, index) for index, (op, total) in live if isinstance(op, Kernel)}
