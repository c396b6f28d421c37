"""Reduces the forms of convolution, pooling, reduction and matrix product that kernels have to handle."""

from __future__ import annotations

from typing import Any

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn.core import replaced
from intarsia.dialects.nn.long_sums import LONGEST_PRODUCT
from intarsia.dialects.types import F32
from intarsia.passes.matching import may_reround
from intarsia.passes.rewriting import Rule, sole_producer

_BLOCK = 2048
_FLAT_WINDOW = {"kernel": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0}


def signal_as_image(op: nn.Conv | nn.Pool, b: nn.Builder) -> Value | None:
    """Rewrites a 1-D convolution or pool as a 2-D one over an image of one row."""
    if op.tensor.rank != 3:
        return None
    row = 1 if op.is_channels_last else 2
    changes: dict[str, Any] = {
        name: (flat, *getattr(op, name)) for name, flat in _FLAT_WINDOW.items() if name in op.fields
    }
    if isinstance(op, nn.Conv):
        changes["weight"] = b.unsqueeze(op.weight, 1)
    return b.squeeze(b.emit(op.updated(x=b.unsqueeze(op.x, row), **changes)), row)


def global_pool_as_reduce(op: nn.Pool, b: nn.Builder) -> Value | None:
    x = tensor(op.x)
    if x.dtype.kind != "f" or op.split(x.shape)[1] != op.kernel or any(op.before + op.after):
        return None
    first = 1 if op.is_channels_last else 2
    return b.reduce(op.x, "max" if op.combine == "max" else "mean", range(first, first + len(op.kernel)))


def idle_reduce(op: nn.Reduce, b: nn.Builder) -> Value | None:
    return op.x if tensor(op.x) == op.tensor else None


def reduce_of_reduce(op: nn.Reduce, b: nn.Builder) -> Value | None:
    inner = sole_producer(op.x, nn.Reduce)
    if inner is None or inner.combine != op.combine or not (op.combine in ("max", "min") or may_reround(op.x)):
        return None
    return b.reduce(inner.x, op.combine, inner.axes + op.axes)


def one_weight_matrix(op: nn.MatMul, b: nn.Builder) -> Value | None:
    *batch, rows, columns = tensor(op.weight).shape
    if not batch or set(batch) != {1} or nn.constant_of(op.weight) is None:
        return None
    return b.emit(op.updated(weight=b.reshape(op.weight, (rows, columns))))


def long_product_in_blocks(op: nn.MatMul, b: nn.Builder) -> Value | None:
    """Sums a very deep float product a block at a time, so that no total takes enough terms to lose precision.

    Trained weights have both signs, so their errors mostly cancel, and they keep their faster kernel for longer.
    """
    *rows, depth = tensor(op.x).shape
    limit = LONGEST_PRODUCT * (1 if nn.constant_of(op.weight) is None else 4)
    if op.tensor.dtype != F32 or dims.upper(depth) <= limit:
        return None
    blocks, weight = dims.ceil_div(depth, _BLOCK), b.with_rank(op.weight, len(rows) + 1)

    def in_blocks(x: Value, axis: int) -> Value:
        shape, none = tensor(x).shape, (0,) * tensor(x).rank
        if (extra := blocks * _BLOCK - depth) != 0:
            x = b.emit(nn.Pad(x, none, replaced(none, axis, extra)))
        return b.reshape(x, (*shape[:axis], blocks, _BLOCK, *shape[axis + 1 :]))

    products = b.matmul(b.move_axis(in_blocks(op.x, len(rows)), -2, -3), in_blocks(weight, len(rows) - 1))
    total = b.reduce(products, "sum", [-3], keep=False)
    return total if op.bias is None else b.add(total, op.bias)


RULES: tuple[Rule, ...] = (
    global_pool_as_reduce,
    signal_as_image,
    idle_reduce,
    reduce_of_reduce,
    one_weight_matrix,
    long_product_in_blocks,
)
