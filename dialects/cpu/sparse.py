"""Defines the kernel for products whose activations are often zero, as they are after a ReLU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import require, tensor
from intarsia.dialects.cpu.kernels import Tiled
from intarsia.dialects.cpu.products import centred_weights, problem_of
from intarsia.dialects.types import F32

LONGEST_STRETCH = 64
"""A stretch's mask has a bit for each of its channels."""
_STRETCH_BYTES = 16


class Sparse(Tiled):
    """Computes a product one row at a time, and skips the steps whose activation is zero.

    The depth is cut into stretches of channels. One stretch of a panel stays in L1 while a block's rows pass over it.
    """

    name = "cpu.sparse"
    anchors = (nn.MatMul, nn.Conv)
    block_rows: int = 1
    split: Literal["rows", "columns"] = "rows"
    stretch: int = LONGEST_STRETCH

    @property
    def anchor(self) -> nn.MatMul | nn.Conv:
        return self.find(*self.anchors)  # type: ignore[return-value]

    @property
    def stretches(self) -> int:
        """The number of stretches in one row of the product."""
        channels = dims.upper(tensor(self.anchor.x).shape[-1])
        return dims.upper(problem_of(self.anchor).depth) // channels * dims.ceil_div(channels, self.stretch)

    def buffers(self) -> Mapping[str, int]:
        return {"found": self.block_rows * self.stretches * _STRETCH_BYTES, "sums": self.block_rows * 4 * self.panel}

    def check(self) -> None:
        super().check()
        require(suits_sparse(self.anchor), "it takes a dense float product with finite, constant weights")
        require(self.anchor.x.owner is self.block, "it reads its activations from memory")
        require(self.multiply == "f32" and self.tile[0] == 1 and self.block_rows > 0, "its tile is one row of f32")
        require(not self.narrow_weights, "its weights are stored in float32")
        require(0 < self.stretch <= LONGEST_STRETCH, f"a stretch has 1 to {LONGEST_STRETCH} channels")


def suits_sparse(op: nn.Conv | nn.MatMul) -> bool:
    """Checks that a zero activation adds nothing to any sum. Times an infinite weight, it would add a NaN."""
    if op.tensor.dtype != F32 or (matrix := centred_weights(op)) is None:
        return False
    return len(matrix) == 1 and matrix.size > 0 and bool(np.isfinite(matrix).all())
