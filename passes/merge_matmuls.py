"""Merges sibling matrix products, such as the query, key and value projections of attention."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import dataflow, nn
from intarsia.dialects.base import Value, ops, tensor
from intarsia.dialects.types import Array
from intarsia.passes.base import Pass, blocks
from intarsia.passes.rewriting import replace


@dataclass(frozen=True)
class MergeMatmuls(Pass):
    """Makes one product, followed by slices, of the float products of one input with constant weights."""

    name = "merge-matmuls"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            siblings: dict[Value, list[nn.MatMul]] = defaultdict(list)
            for op in ops(block):
                if isinstance(op, nn.MatMul) and _is_mergeable(op):
                    siblings[op.x].append(op)
            for products in siblings.values():
                if len(products) > 1:
                    _merge(products)


def _is_mergeable(op: nn.MatMul) -> bool:
    weight = tensor(op.weight)
    is_constant = all(nn.constant_of(operand) is not None for operand in op.operands[1:])
    has_epilogue = any(
        isinstance(user, nn.Elementwise) for user in dataflow.users(op.value)
    )  # a slice would cut it off
    return (
        weight.dtype.kind == "f" and weight.rank == 2 and is_constant and op.weight.has_one_use() and not has_epilogue
    )


def _merge(products: list[nn.MatMul]) -> None:
    first = products[0]
    b, widths = nn.Builder.before(first), [tensor(op.weight).static_shape[1] for op in products]
    weight = b.constant(np.concatenate([_array(op.weight) for op in products], axis=1))
    biases = [_array(op.bias) if op.bias else np.full(n, -0.0, op.tensor.dtype) for op, n in zip(products, widths)]
    merged = b.matmul(first.x, weight, b.constant(np.concatenate(biases)) if any(op.bias for op in products) else None)
    for op, start, width in zip(products, accumulate(widths, initial=0), widths):
        replace(op, nn.Builder.before(op).slice(merged, -1, start, width))


def _array(constant: Value) -> Array:
    assert isinstance(constant.owner, nn.Constant)
    return constant.owner.payload.array
