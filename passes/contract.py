"""The quantized values that a backend can compute with."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.dialects import nn
from intarsia.dialects.base import Op, tensor
from intarsia.dialects.types import I8, I16, I32, U8, U16, DType


@dataclass(frozen=True)
class QuantizationContract:
    """The default accepts everything."""

    types: tuple[DType, ...] = (I8, U8, I16, U16, I32)
    asymmetric_weights: bool = True
    per_channel_weights: bool = True

    def violation(self, op: Op) -> str | None:
        """A clause that says how an op breaks the contract, if it does."""
        for of in map(tensor, (*op.operands, *op.results)):
            if of.quant and of.dtype not in self.types:
                return f"it is quantized to {of.dtype}, not to {' or '.join(map(str, self.types))}"
        if isinstance(op, nn.Conv | nn.MatMul) and (quant := tensor(op.weight).quant):
            if any(quant.zeros) and not self.asymmetric_weights:
                return "its weights have a zero point other than 0"
            if quant.axis is not None and not self.per_channel_weights:
                return "its weights have a scale for each channel"
        return None
