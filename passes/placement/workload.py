"""How much work an op is, on any processor. A size that varies counts at its bound."""

from __future__ import annotations

import math
from dataclasses import dataclass

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor, touched
from intarsia.dialects.types import F16
from intarsia.passes.placement.system import Arithmetic, OpClass


@dataclass(frozen=True)
class Workload:
    kind: OpClass
    arithmetic: Arithmetic
    count: int
    """Multiply-adds or elements."""
    bytes: int
    """What it adds to its fused group's memory traffic."""
    kernels: int
    """1 if it ends a kernel, and 0 if it is fused into a later op."""


def workload(op: Op) -> Workload:
    if isinstance(op, nn.Reshape):
        return Workload("movement", "f32", 0, 0, 0)
    kind, count = _work(op)
    fused = [value for value in op.operands if is_fused(value, op)]
    stored = [r for r in op.results if not r.uses or not all(is_fused(r, use.operation) for use in r.uses)]
    loaded = [] if isinstance(op, nn.Gather | nn.Slice) else [value for value in op.operands if value not in fused]
    traffic = sum(tensor(value).max_bytes for value in (*loaded, *stored))
    return Workload(kind, _arithmetic(op), count, traffic, int(bool(stored)))


def is_fused(value: Value, user: object) -> bool:
    """Whether a value reaches its user without going through memory, so long as both are in one region."""
    if not (isinstance(value.owner, Op) and isinstance(user, Op)) or isinstance(value.owner, nn.Constant):
        return False
    group = nn.GROUP.get(user)
    return group is not None and group == nn.GROUP.get(value.owner)


def macs(op: Op) -> int:
    return dims.upper(op.macs) if isinstance(op, nn.NnOp) else 0


def signature(op: Op) -> str:
    """What two ops share if they take the same time."""
    operands = (("fused " if is_fused(value, op) else "") + str(tensor(value)) for value in op.operands)
    variant = getattr(op, "perm", None) or getattr(op, "kernel", "")
    return f"{op.kind}{variant}: {', '.join(operands)} -> {', '.join(str(tensor(r)) for r in op.results)}"


def _work(op: Op) -> tuple[OpClass, int]:
    made = max((dims.upper(tensor(result).size) for result in op.results), default=0)
    match op:
        case nn.Conv():
            is_pointwise = set(op.window.kernel) == {1}
            return "depthwise" if op.is_depthwise else "matmul" if is_pointwise else "conv", macs(op)
        case nn.MatMul() | nn.Attention() | nn.CacheAttention():
            return "matmul", macs(op)
        case nn.Pool():
            return "reduction", made * math.prod(op.kernel)
    if nn.is_transcendental(op) or isinstance(op, nn.Softmax):
        return "function", made
    if isinstance(op, nn.Movement):
        return "movement", made
    if isinstance(op, nn.Elementwise):
        return "elementwise", made
    return "reduction", max([made, *(dims.upper(tensor(value).size) for value in op.operands)])


def _arithmetic(op: Op) -> Arithmetic:
    dtype = touched(op)[0].dtype
    return "f16" if dtype == F16 else "f32" if dtype.kind == "f" else "i8"
