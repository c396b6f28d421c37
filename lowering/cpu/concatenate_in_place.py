"""The pass that has kernels write their results where a concatenation of channels would copy them to."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

from xdsl.ir import Operation, Region
from xdsl.rewriter import Rewriter

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Value, new_block, ops, tensor
from intarsia.dialects.kernel import computed
from intarsia.lowering.portable import functions_of
from intarsia.passes.backend import saves_memory
from intarsia.passes.base import Pass

_LEAST_BYTES = 8192
"""A smaller concatenation is copied in less time than this would save."""


@dataclass(frozen=True)
class ConcatenateInPlace(Pass):
    """Has the CPU's kernels write straight into a concatenation of channels, where it alone reads their results."""

    name = "concatenate-in-place"

    def run(self, root: Operation) -> None:
        for function in functions_of(root, "cpu"):
            for kernel in [] if saves_memory(function) else ops(function.block):
                if isinstance(kernel, cpu.Map) and (parts := _parts(kernel)):
                    _replace(kernel, parts)


def _parts(kernel: cpu.Map) -> list[Value]:
    """Gives the parts of a concatenation of channels, if at least half of it can be written in place."""
    match computed(kernel):
        case [nn.Concat() as op] if op.axis == op.tensor.rank - 1 and all(x.owner is kernel.block for x in op.parts):
            parts = [kernel.inputs[kernel.block.args.index(part)] for part in op.parts]
        case _:
            return []
    if not all(isinstance(width := tensor(part).shape[-1], int) and width > 0 for part in parts):
        return []
    direct = sum(tensor(part).max_bytes for part in parts if _can_write_anywhere(part, kernel))
    is_contiguous = dims.product(kernel.tensor.shape[:-1]) == 1  # The planner then lays the parts side by side.
    return parts if 2 * direct >= max(kernel.tensor.max_bytes, 2 * _LEAST_BYTES) and not is_contiguous else []


def _can_write_anywhere(part: Value, concatenation: cpu.Map) -> bool:
    kernel, inside = part.owner, concatenation.block.args[concatenation.inputs.index(part)]
    if not (part.has_one_use() and inside.has_one_use() and isinstance(kernel, cpu.Vectorized)):
        return False
    last = kernel.stages[-1] if isinstance(kernel, cpu.Chain) else kernel
    if isinstance(last, cpu.Map):  # Its lanes must keep within a pixel.
        has_lanes = dims.upper(kernel.tensor.shape[-1]) >= kernel.lanes
        return has_lanes and not any(isinstance(op, nn.Concat | nn.Transpose) for op in computed(last))
    return isinstance(last, cpu.MatMul | cpu.Winograd | cpu.Sparse | cpu.Conv | cpu.Depthwise | cpu.SmallDepthwise)


def _replace(concatenation: cpu.Map, parts: list[Value]) -> None:
    block, starts = concatenation.parent, [0, *accumulate(dims.upper(tensor(part).shape[-1]) for part in parts)]
    assert block is not None
    direct = [_can_write_anywhere(part, concatenation) for part in parts]
    kernels = [part.owner if is_direct else _copier(part, concatenation) for part, is_direct in zip(parts, direct)]
    whole = None
    order: list[object] = list(ops(block))
    for kernel, start in sorted(zip(kernels, starts), key=lambda pair: order.index(pair[0])):
        assert isinstance(kernel, cpu.Vectorized)
        whole = _as_part(kernel, start, starts[-1], whole).value
    Rewriter.replace_op(concatenation, [], [whole])


def _copier(value: Value, concatenation: cpu.Map) -> cpu.Map:
    body = new_block([tensor(value)])
    body.add_op(nn.Yield(tuple(body.args)))
    copier = cpu.Map((value,), Region(body), lanes=concatenation.lanes, parallel=concatenation.parallel)
    nn.Builder.before(concatenation).insert(copier)
    copier.source = concatenation.source
    return copier


def _as_part(kernel: cpu.Vectorized, start: int, channels: int, earlier: Value | None) -> cpu.Part:
    block, follower, own = kernel.parent, kernel.next_op, kernel.tensor
    assert block is not None and follower is not None
    inputs = (*kernel.inputs, *([] if earlier is None else [earlier]))
    b = nn.Builder(body := new_block(map(tensor, inputs)))
    body.add_op(block.detach_op(kernel))
    kernel.operands, kernel.in_place = body.args[: len(kernel.inputs)], None
    if isinstance(last := kernel.stages[-1] if isinstance(kernel, cpu.Chain) else kernel, cpu.Map):
        last.merged = 1
    axis, stop = own.rank - 1, start + own.shape[-1]
    if earlier is None:
        whole = b.insert(nn.Pad(kernel.value, (*[0] * axis, start), (*[0] * axis, channels - stop)))
    else:
        before, after = b.slice(body.args[-1], axis, 0, start), b.slice(body.args[-1], axis, stop, channels - stop)
        whole = b.insert(nn.Concat((before, kernel.value, after), axis))
    b.insert(nn.Yield(whole))
    in_place = None if earlier is None else len(inputs) - 1
    block.insert_op_before(part := cpu.Part(inputs, Region(body), kernel.scratch, in_place, start=start), follower)
    part.source = kernel.source
    return part
