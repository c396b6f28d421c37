"""Linear algebra"""

from __future__ import annotations

from intarsia.dialects.base import Value, tensor
from intarsia.importers.common import linear
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rules, ranked

RULES = Rules(MatMul=linear.product, Einsum=linear.einsum, Det=linear.determinant)


@RULES("Gemm")
def gemm(
    b: Node,
    x: Value,
    weight: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    ranked(weight, 2)
    x = b.move_axis(x, -1, -2) if transA and tensor(x).rank > 1 else x
    return linear.gemm(b, x, b.transpose(weight, (1, 0)) if transB else weight, addend, alpha, beta)
