"""Measures an op's work in terms that hold for any processor. A size that varies counts at its upper bound."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.types import F16
from intarsia.passes.placement.system import Arithmetic, OpClass


@dataclass(frozen=True)
class Workload:
    kind: OpClass
    arithmetic: Arithmetic
    count: int
    """The number of multiply-adds, or of elements if the op has none."""
    bytes: int
    """The bytes that the op adds to its fused group's memory traffic."""
    kernels: int
    """This is 1 if the op ends a kernel, and 0 if it is fused into a later op."""
    weight_bytes: int = 0
    """The size of the constants that the op reads whole. They are not counted in `bytes`."""
    footprint: int = 0
    """The bytes of all weights read between two runs of the op, which decides the cache level that serves its own."""


def workloads(block: Iterable[Op]) -> dict[Op, Workload]:
    """Returns the workload of each op of one block, with the block's footprint."""
    work = {op: workload(op) for op in block}
    footprint = sum(tensor(value).max_bytes for value in {value for op in work for value in _weights(op)})
    return {op: replace(each, footprint=footprint) for op, each in work.items()}


def workload(op: Op) -> Workload:
    if isinstance(op, nn.Reshape):
        return Workload("movement", "f32", 0, 0, 0)
    if isinstance(op, nn.Scatter) and op.appends:  # It writes in place, so the cache's size does not count.
        rows = tensor(op.updates)
        return Workload("movement", _arithmetic(op), dims.upper(rows.size), 2 * rows.max_bytes, 1)
    kind, count = _work(op)
    stored = [r for r in op.results if not r.uses or not all(is_fused(r, use.operation) for use in r.uses)]
    weights = _weights(op)
    loaded = [value for value in _read_whole(op) if value not in weights and not is_fused(value, op)]
    traffic, weight_bytes = (sum(tensor(value).max_bytes for value in each) for each in ((*loaded, *stored), weights))
    return Workload(kind, _arithmetic(op), count, traffic, int(bool(stored)), weight_bytes)


def _read_whole(op: Op) -> list[Value]:
    return [] if isinstance(op, nn.Gather | nn.PackedGather | nn.Slice | nn.Reshape) else list(op.operands)


def _weights(op: Op) -> list[Value]:
    return [value for value in _read_whole(op) if isinstance(value.owner, nn.Constant)]


def is_fused(value: Value, user: object) -> bool:
    """Checks whether a value reaches its user without going through memory, provided that both are in one region."""
    if not (isinstance(value.owner, Op) and isinstance(user, Op)) or isinstance(value.owner, nn.Constant):
        return False
    group = nn.GROUP.get(user)
    return group is not None and group == nn.GROUP.get(value.owner)


def macs(op: Op) -> int:
    return dims.upper(op.macs) if isinstance(op, nn.NnOp) else 0


def signature(op: Op) -> str:
    """Returns a key that is equal for ops which should take the same time."""
    operands = (("fused " if is_fused(value, op) else "") + str(tensor(value)) for value in op.operands)
    variant = getattr(op, "perm", None) or getattr(op, "kernel", "")
    return f"{op.kind}{variant}: {', '.join(operands)} -> {result_types(op)}"


def result_types(op: Op) -> str:
    return ", ".join(str(tensor(result)) for result in op.results)


def layer_key(name: str, kind: str, result_types: str) -> str:
    """Returns a key that names one op of one model, as reports print it."""
    return f"{kind} '{name}' -> {result_types}"


def _work(op: Op) -> tuple[OpClass, int]:
    made = max((dims.upper(tensor(result).size) for result in op.results), default=0)
    match op:
        case nn.Conv():
            is_pointwise = set(op.window.kernel) == {1}
            return "depthwise" if op.is_depthwise else "matmul" if is_pointwise else "conv", macs(op)
        case nn.NnOp() if op.macs != 0:
            return "matmul", macs(op)
        case nn.Pool():
            return "reduction", made * math.prod(op.kernel)
        case nn.Resize() if op.mode != "nearest":
            return "elementwise", made * 4  # Each result mixes four samples.
        case nn.TopK():  # Each element is compared, and a few are sifted through a heap.
            return "function", dims.upper(tensor(op.x).size) * (1 + dims.upper(op.k).bit_length()) // 4
    if nn.is_transcendental(op) or isinstance(op, nn.Softmax):
        return "function", made
    if isinstance(op, nn.Movement):
        return "movement", made
    if isinstance(op, nn.Elementwise):
        return "elementwise", made
    return "reduction", max([made, *(dims.upper(tensor(value).size) for value in op.operands)])


def _arithmetic(op: Op) -> Arithmetic:
    if isinstance(op, nn.PackedMatMul) and op.may_round:
        return "i8"
    dtype = touched(op)[0].dtype
    return "f16" if dtype == F16 else "f32" if dtype.kind == "f" else "i8"
