"""Merges sibling matrix products, such as the query, key and value projections of attention."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from xdsl.ir import Operation

from intarsia.dialects import cpu, dataflow, nn
from intarsia.dialects.base import Value, ops, tensor
from intarsia.passes.base import Pass, blocks
from intarsia.passes.channels import channel_count, is_dense
from intarsia.passes.rewriting import replace

_WIDEST_BOTTLENECK = 8


@dataclass(frozen=True)
class MergeMatmuls(Pass):
    """Merges the float products of one input with constant weights into one product, followed by slices."""

    name = "merge-matmuls"

    def run(self, root: Operation) -> None:
        for block in blocks(root):
            siblings: dict[Hashable, list[nn.MatMul | nn.Conv]] = defaultdict(list)
            packed: dict[Hashable, list[nn.PackedMatMul]] = defaultdict(list)
            for op in ops(block):
                if isinstance(op, nn.MatMul | nn.Conv) and _is_mergeable(op):
                    siblings[op.x, op.name].append(op)
                elif isinstance(op, nn.PackedMatMul) and op.weights[0].has_one_use() and not _has_epilogue(op):
                    packed[op.x, op.bits, op.may_round, _row_types(op)].append(op)
            for products in siblings.values():
                if len(products) > 1:
                    _merge(products)
            for packed_products in packed.values():
                if len(packed_products) > 1:
                    _merge_packed(packed_products)


def _is_mergeable(op: nn.MatMul | nn.Conv) -> bool:
    if isinstance(op, nn.Conv) and not _is_bottleneck(op):
        return False
    return is_dense(op) and tensor(op.weight).dtype.kind == "f" and op.weight.has_one_use() and not _has_epilogue(op)


def _is_bottleneck(conv: nn.Conv) -> bool:
    """Checks for a pointwise layer so narrow that it mostly waits for its input, and that its slice is a small copy."""
    outputs, *_, inputs = tensor(conv.weight).static_shape
    return cpu.is_pointwise(conv) and outputs <= min(_WIDEST_BOTTLENECK, inputs // 4)


def _has_epilogue(op: nn.NnOp) -> bool:
    """Checks whether elementwise ops could fuse into the product's kernel, which a slice would prevent."""
    return any(isinstance(user, nn.Elementwise) for user in dataflow.users(op.value))


def _row_types(op: nn.PackedMatMul) -> Hashable:
    return tuple((tensor(part).shape[1], tensor(part).dtype) for part in op.weights)


def _merge(products: list[nn.MatMul | nn.Conv]) -> None:
    first = products[0]
    b, widths = nn.Builder.before(first), [channel_count(op.value) for op in products]
    axis = 0 if isinstance(first, nn.Conv) else 1
    weight = b.constant(np.concatenate([nn.array_of(op.weight) for op in products], axis))
    biases = [nn.array_of(op.bias) if op.bias else np.full(n, -0.0, op.tensor.dtype) for op, n in zip(products, widths)]
    bias = b.constant(np.concatenate(biases)) if any(op.bias for op in products) else None
    _replace_by_slices(products, b.emit(first.updated(weight=weight, bias=bias)), widths)


def _merge_packed(products: list[nn.PackedMatMul]) -> None:
    b = nn.Builder.before(products[0])
    weights = tuple(b.constant(np.concatenate(parts)) for parts in zip(*(op.matrix.arrays for op in products)))
    _replace_by_slices(products, b.emit(products[0].updated(weights=weights)), [op.rows for op in products])


def _replace_by_slices(products: Sequence[nn.NnOp], merged: Value, widths: list[int]) -> None:
    for op, start, width in zip(products, accumulate(widths, initial=0), widths):
        replace(op, nn.Builder.before(op).slice(merged, -1, start, width))
