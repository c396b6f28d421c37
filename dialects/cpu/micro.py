"""The kernel for microcontrollers, which have too little memory for the others' scratch."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import require, tensor
from intarsia.dialects.cpu.products import centred_weights, fits_int8
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.stages import Stages


class Micro(Kernel):
    """An 8-bit product or convolution with its epilogue, on Cortex-M's DSP or Helium instructions."""

    name = "cpu.micro"
    anchors = (nn.Conv, nn.MatMul)
    channels: ClassVar[int] = 4
    """The output channels that are summed at once."""

    def check(self) -> None:
        require(self.suits(self.block), "it takes one 8-bit product of an operand and constant weights")

    @classmethod
    def suits(cls, body: Block) -> bool:
        stage, *others = Stages.of(body).stages
        op = stage.anchor
        if others or len(nn.yielded(body)) != 1 or not isinstance(op, nn.Conv | nn.MatMul) or op.x.owner is not body:
            return False
        if tensor(op.x).dtype.itemsize != 1 or 0 in (op.tensor.size, tensor(op.weight).size):
            return False
        if isinstance(op, nn.Conv):
            is_depthwise = op.is_depthwise and op.groups % cls.channels == 0
            if not op.is_channels_last or not (op.groups == 1 or is_depthwise):
                return False
        return (weights := centred_weights(op)) is not None and fits_int8(weights)
