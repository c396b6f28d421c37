"""Describes convolutions whose window slides along one axis, as those of audio models do."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.cpu.products import Operands, ProductShape
from intarsia.dialects.dims import Dim, Shape


@dataclass(frozen=True)
class Signal:
    """The geometry of a window that slides along `axis`. The axes before it index lines, which are independent."""

    axis: int
    taps: int
    stride: int
    dilation: int
    before: int
    channels: int
    """The channels that one group reads."""
    problem: ProductShape
    """The equivalent matrix product, with a batch for each group of each line."""

    @staticmethod
    def of(op: nn.Conv | nn.MatMul) -> Signal | None:
        if not isinstance(op, nn.Conv) or not op.is_channels_last or nn.constant_of(op.weight) is None:
            return None
        window, shape, (outputs, *_, channels) = op.window, op.tensor.shape, tensor(op.weight).static_shape
        geometry = zip(window.kernel, window.strides, window.before, window.after)
        moving = [axis for axis, each in enumerate(geometry) if each != (1, 1, 0, 0)]
        if len(moving) != 1 or dims.product(shape[moving[0] + 2 : -1]) != 1:
            return None
        (along,) = moving
        taps, stride, dilation = window.kernel[along], window.strides[along], window.dilations[along]
        batches = dims.product(shape[: along + 1]) * op.groups
        problem = ProductShape(batches, shape[along + 1], taps * channels, outputs // op.groups)
        signal = Signal(along + 1, taps, stride, dilation, window.before[along], channels, problem)
        return signal if taps >= stride else None

    def reach(self, outputs: Dim) -> Dim:
        """Returns the number of input positions that this many consecutive outputs read."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def pitch(self, operands: Operands) -> int:
        """Returns the bytes of one packed position, rounded up to whole steps."""
        return dims.ceil_div(self.channels, operands.per_step) * operands.step_bytes

    def index(self, shape: Shape, line: Dim, position: Dim, channel: Dim) -> Shape:
        """Returns an index into the convolution's operand or result."""
        leading: list[Dim] = []
        for size in reversed(shape[1 : self.axis]):
            line, rest = line // size, line % size
            leading.insert(0, rest)
        return (line, *leading, position, *(0,) * (len(shape) - self.axis - 2), channel)
