"""States which quantized types a backend computes with, and converts a model to them without loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation

from intarsia.dialects import nn
from intarsia.dialects.base import Op, tensor, touched
from intarsia.dialects.types import I8, I16, I32, U8, U16, DType
from intarsia.passes.quantize.per_channel_weights import PerChannelWeights
from intarsia.passes.quantize.uint8_to_int8 import Uint8ToInt8, is_lossless


@dataclass(frozen=True)
class QuantizationContract:
    """Lists the quantized types and weight formats that a backend accepts. The default accepts everything."""

    types: tuple[DType, ...] = (I8, U8, I16, U16, I32)
    asymmetric_weights: bool = True
    per_channel_weights: bool = True
    per_tensor_weights: bool = True

    def violation(self, op: Op) -> str | None:
        """Returns a clause that says how an op breaks the contract, or None if it does not.

        The lossless rescale at a model's uint8 input or output never breaks it, and is left to `Backend.decline`.
        """
        for of in touched(op):
            if of.quant and of.dtype not in self.types and not (of.dtype == U8 and is_lossless(op)):
                return f"it is quantized to {of.dtype}, not to {' or '.join(map(str, self.types))}"
        if isinstance(op, nn.Conv | nn.MatMul) and (quant := tensor(op.weight).quant):
            if any(quant.zeros) and not self.asymmetric_weights:
                return "its weights have a zero point other than 0"
            if quant.axis is not None and not self.per_channel_weights:
                return "its weights have a scale for each channel"
            if quant.axis is None and not self.per_tensor_weights:
                return "its weights have one scale for all channels"
        return None


def conform(root: Operation, contracts: Sequence[QuantizationContract]) -> None:
    """Makes each lossless conversion that some contract needs, unless it would break another that is met."""
    takes = [(U8 in contract.types, I8 in contract.types) for contract in contracts]
    if (False, True) in takes and (True, False) not in takes:
        Uint8ToInt8().run(root)
    if not all(c.per_tensor_weights for c in contracts) and all(c.per_channel_weights for c in contracts):
        PerChannelWeights().run(root)
