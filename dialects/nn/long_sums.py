"""Says how many terms a 32-bit accumulator can take.

A float32 total that takes n terms one after another can be off by about n / 10**8 of itself.
"""

from __future__ import annotations

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, tensor

LONGEST_PRODUCT = 1 << 16
_LONGEST_AVERAGE = 1 << 13
"""This is lower than for products, because pixels have one sign, so their rounding errors add up."""
_LONGEST_OF_BYTES = 1 << 22


def needs_wide_sums(op: Op) -> bool:
    """Checks whether an op's sums are too long for 32 bits. Portable kernels keep such sums in 64.

    Reductions are never too long: their kernels sum in blocks, or compensate.
    """
    match op:
        case nn.Pool(combine="average") if op.tensor.dtype.kind != "f":
            terms, limit = dims.product(op.kernel), _LONGEST_OF_BYTES
        case nn.Pool(combine="average"):
            terms, limit = dims.product(op.kernel), _LONGEST_AVERAGE
        case nn.Conv() if op.tensor.dtype.kind == "f":
            terms, limit = dims.product(tensor(op.weight).shape[1:]), LONGEST_PRODUCT
        case nn.Accumulate() if op.tensor.dtype.kind == "f":
            terms, limit = op.tensor.shape[op.axis], _LONGEST_AVERAGE
        case _:
            return False
    return dims.upper(terms) > limit
