"""Defines the kernels for Cortex-M, which has too little memory for the vector kernels' scratch and code."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

from xdsl.ir import Block

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Value, require, tensor
from intarsia.dialects.cpu.micro_layer import MicroLayer
from intarsia.dialects.cpu.products import centred_weights, fits_int8
from intarsia.dialects.cpu.words import Words
from intarsia.dialects.kernel import Kernel, computed
from intarsia.dialects.nn.quantized import is_centring
from intarsia.dialects.stages import Stages
from intarsia.dialects.types import F32, I8, I16

Extension: TypeAlias = Literal["dsp", "mve"]
"""The instruction set, which is the DSP extension or Helium. With `dsp`, floats use the scalar FPU."""

_MAX_TAPS = 64
_DEPTH_OF_A_WORD = 496
"""This many products of 16 bits by 8 bits cannot overflow a 32-bit accumulator."""


class Micro(Kernel):
    """Computes an 8-bit product or convolution with no scratch. It is slower than `cpu.micro_product`, but more
    general."""

    name = "cpu.micro"
    anchors = (nn.Conv, nn.MatMul)
    channels: ClassVar[int] = 4
    """The number of output channels that are accumulated at once."""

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


@dataclass(frozen=True)
class MicroTile:
    """The register tile of an inner loop. One load takes `depth` activations of a pixel."""

    pixels: int
    channels: int
    depth: int


@dataclass(frozen=True)
class MicroPlan:
    """The schedule and scratch layout of a layer that runs `pixels` at a time."""

    layer: MicroLayer
    extension: Extension
    pixels: int

    @property
    def is_depthwise(self) -> bool:
        return isinstance(self.layer.op, nn.Conv) and self.layer.op.groups > 1

    @property
    def tile(self) -> MicroTile:
        """The register tile. A depthwise layer needs whole tiles of channels, which predication keeps small on
        Helium."""
        x, is_helium = tensor(self.layer.x).dtype, self.extension == "mve"
        if self.is_depthwise:
            return MicroTile(1, (1 if x == F32 else 2) if is_helium else 4, 1)
        if x == F32:
            return MicroTile(min(self.pixels, 3), 8 if is_helium else 4, 1)
        if is_helium:
            return MicroTile(1, 4, 16 // x.itemsize)
        return MicroTile(3, 2, 4) if self.pixels % 3 == 0 else MicroTile(1, 4, 4)

    @property
    def gathers(self) -> bool:
        """Whether each pixel's window is first copied into one row, which is called its patch."""
        op = self.layer.op
        if isinstance(op, nn.Conv) and (set(op.window.kernel + op.strides) != {1} or any(op.before + op.after)):
            return not self.is_depthwise
        return self.extension == "dsp" and self.layer.weights.shape[1] % self.tile.depth != 0

    @property
    def depth(self) -> int:
        """The length of the rows that the inner loop reads."""
        depth, step = self.layer.weights.shape[1], self.tile.depth
        return int(depth + -depth % step if self.gathers else depth)

    @property
    def parts(self) -> list[range]:
        """The ranges of the depth that are accumulated separately, so that each partial sum fits 32 bits."""
        step = _DEPTH_OF_A_WORD if self.layer.has_wide_sums else self.depth
        return [range(start, min(start + step, self.depth)) for start in range(0, self.depth, step)]

    @property
    def channels(self) -> int:
        """The channels that the inner loop writes for each pixel."""
        channels = len(self.layer.weights)
        return channels if self.is_depthwise else channels + -channels % self.tile.channels

    @property
    def is_staged(self) -> bool:
        """Whether the inner loop writes to scratch, for an epilogue to finish."""
        layer = self.layer
        return bool(layer.rest.followers) or layer.has_wide_sums or self.channels != len(layer.weights)

    @cached_property
    def offsets(self) -> dict[str, int]:
        """The offset of each buffer in scratch, and the total as "end"."""
        op, item = self.layer.op, tensor(self.layer.x).dtype.itemsize
        is_padded = isinstance(op, nn.Conv) and any(op.before + op.after)
        sizes = {
            "taps": 4 * self.depth * (self.is_depthwise and is_padded),
            "patches": self.pixels * self.depth * item * self.gathers,
            "widened": 2 * 3 * len(self.parts[0]) * (self.tile == MicroTile(3, 2, 4)),
            "staged": len(self.parts) * self.pixels * self.channels * self.layer.stored.itemsize * self.is_staged,
            "end": 0,
        }
        offsets, end = {}, 0
        for name, size in sizes.items():
            offsets[name], end = end, end + size + -size % 4
        return offsets

    @property
    def is_possible(self) -> bool:
        op = self.layer.op
        if isinstance(op, nn.MatMul):
            return True
        if not _is_plain_image(op):
            return False
        if self.is_depthwise:
            return op.is_depthwise and op.groups >= self.tile.channels and self.depth <= _MAX_TAPS
        return True


class MicroProduct(Kernel):
    """Computes a convolution or product of int8, int16 or float32 activations, with an inner loop in assembly."""

    name = "cpu.micro_product"
    anchors = (nn.Conv, nn.MatMul)

    extension: Extension = "dsp"
    pixels: int = 1
    """How many pixels share the scratch at once. The DSP extension works on three together, if they come in threes."""

    @property
    def plan(self) -> MicroPlan:
        layer = MicroLayer.of(self.block)
        require(layer, "it takes one product of an operand and constant weights")
        assert layer is not None
        return MicroPlan(layer, self.extension, self.pixels)

    def check(self) -> None:
        require(self.pixels > 0, "`pixels` is positive")
        plan = self.plan
        require(plan.is_possible, "it takes dense and depthwise convolutions of fixed size, with their channels last")
        require(self.scratch >= plan.offsets["end"], f"it needs {plan.offsets['end']} bytes of scratch")


class MicroPool(Kernel):
    """Pools int8 or int16 values, or sums them over the pixels, several channels at a time."""

    name = "cpu.micro_pool"
    anchors = (nn.Pool, nn.Reduce)

    def check(self) -> None:
        require(self.suits(self.block), "it pools an operand whose channels are last and come in fours")

    @classmethod
    def suits(cls, body: Block) -> bool:
        stage, *others = Stages.of(body).stages
        x = cls.pooled(stage.anchor)
        if others or len(nn.yielded(body)) != 1 or x is None or x.owner is not body:
            return False
        of = tensor(x)
        is_plain = of.dtype in (I8, I16) and not (of.quant and of.quant.axis is not None)
        return is_plain and of.is_static and of.size != 0 and of.shape[-1] % 4 == 0

    @staticmethod
    def pooled(anchor: Op | None) -> Value | None:
        """Returns the stored values that a pool or a sum reads, or None if this kernel cannot compute the op."""
        match anchor:
            case nn.Pool() if anchor.is_channels_last and math.prod(anchor.kernel) < 2**13:
                return anchor.x
            case nn.Reduce() if anchor.combine == "sum" and anchor.tensor.rank - 1 not in anchor.axes:
                return anchor.x.owner.operands[0] if is_centring(anchor.x.owner) else None
        return None


class MicroMap(Kernel):
    """Computes elementwise integer ops in 32-bit words, four at a time on Helium."""

    name = "cpu.micro_map"

    def check(self) -> None:
        require(self.suits(self), "it takes elementwise integer ops that cannot overflow 32 bits")

    @staticmethod
    def suits(kernel: Kernel) -> bool:
        ops = computed(kernel)
        return bool(ops) and kernel.outputs == (*ops[-1].results,) and Words.of(ops) is not None


def _is_plain_image(op: nn.Conv) -> bool:
    space = tensor(op.x).shape[1:-1]
    return op.is_channels_last and len(space) <= 2 and all(isinstance(size, int) and size > 0 for size in space)
