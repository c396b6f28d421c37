"""Defines the kernel for convolutions whose few output channels would leave most lanes empty."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import require, tensor
from intarsia.dialects.cpu.kernels import Vectorized, round_up
from intarsia.dialects.types import F32


class Planar(Vectorized):
    """Computes a convolution with its lanes along the width, and an accumulator for each output channel.

    It moves down the image in vertical strips. A ring holds the strip's latest rows, with a plane for each channel.
    """

    name = "cpu.planar"
    anchors = (nn.Conv,)
    vectors: int = 1
    """The number of vectors of pixels that are accumulated at once."""
    strip: int = 16
    """The width of one strip, in output pixels."""

    def buffers(self) -> Mapping[str, int]:
        return {"ring": ring_bytes(self.find(nn.Conv), self.strip, self.lanes)}

    def check(self) -> None:
        super().check()
        require(suits_planar(self.find(nn.Conv)), "it takes a dense float convolution that has no stride across")
        image = self.find(nn.Conv).x.owner
        require(image is self.block or isinstance(image, nn.Constant), "it reads its image from memory")
        require(1 <= self.vectors <= 4, "it sums one to four vectors")
        is_whole = self.strip > 0 and self.strip % (self.vectors * self.lanes) == 0
        require(is_whole, "a strip is a whole number of tiles")


def suits_planar(conv: nn.Conv) -> bool:
    """Checks whether `cpu.planar` can run a convolution. It skips padding rows, which needs finite weights."""
    weight = nn.constant_of(conv.weight)
    is_plain = conv.tensor.rank == 4 and conv.tensor.dtype == F32 and conv.groups == conv.strides[1] == 1
    return is_plain and weight is not None and bool(np.isfinite(weight).all())


def plane_pitch(conv: nn.Conv, strip: int, lanes: int) -> int:
    """Returns the floats in one channel of a ring's row, with room for the last vector store to overrun."""
    return round_up(strip + conv.window.spans[1] - 1, lanes) + lanes * (conv.before[1] > 0)


def ring_bytes(conv: nn.Conv, strip: int, lanes: int) -> int:
    return 4 * conv.window.spans[0] * tensor(conv.weight).static_shape[-1] * plane_pitch(conv, strip, lanes)
