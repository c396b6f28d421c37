"""Makes products and embeddings read a packed matrix directly, where the model unpacks all of it first."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.passes.rewriting import Rule, producer


def packed_product(op: nn.MatMul, b: nn.Builder) -> Value | None:
    if (whole := _whole_matrix(op.weight, is_transposed=True)) is None:
        return None
    return nn.packed_product(b, op.x, whole.weights, whole.bits, op.bias, may_round=False)


def packed_embedding(op: nn.Gather, b: nn.Builder) -> Value | None:
    if op.axis != 0 or (whole := _whole_matrix(op.x, is_transposed=False)) is None:
        return None
    rows = b.emit(whole.updated(x=op.indices))
    return b.cast(b.slice(rows, -1, 0, op.tensor.shape[-1]), op.tensor.dtype)


def _whole_matrix(value: Value, is_transposed: bool) -> nn.PackedGather | None:
    """Looks through a transpose, a change between floats, and a slice that only drops the padding of each row."""
    if tensor(value).rank != 2 or tensor(value).dtype.kind != "f":
        return None
    match op := value.owner:
        case nn.Transpose(perm=(1, 0)):
            return _whole_matrix(op.x, not is_transposed)
        case nn.Cast():
            return _whole_matrix(op.x, is_transposed)
        case nn.Slice(starts=(0, 0), steps=(1, 1)) if op.sizes[is_transposed] == tensor(op.x).shape[is_transposed]:
            return _whole_matrix(op.x, is_transposed)
        case nn.PackedGather() if not is_transposed and op.tensor.shape[0] == op.rows:
            rows = nn.constant_of(op.x)
            in_order = producer(op.x, nn.Iota) or (rows is not None and np.array_equal(rows, np.arange(op.rows)))
            return op if in_order else None
    return None


RULES: tuple[Rule, ...] = (packed_product, packed_embedding)
