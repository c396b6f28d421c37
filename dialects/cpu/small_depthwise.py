"""Defines the kernel for depthwise convolutions of small images, much of whose windows is padding."""

from __future__ import annotations

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import require, tensor
from intarsia.dialects.cpu.kernels import Vectorized
from intarsia.dialects.types import F32

WIDEST_IMAGE = 32
"""Each tile of a row has code of its own, so rows must be short."""
WIDEST_WINDOW = 7


class SmallDepthwise(Vectorized):
    """Convolves the whole image for one vector of channels at a time, in place, and skips the taps in the padding."""

    name = "cpu.small_depthwise"
    anchors = (nn.Conv,)
    pixels: int = 1
    """The number of output pixels that are accumulated at once."""

    def check(self) -> None:
        super().check()
        require(suits_small_depthwise(self.find(nn.Conv)), "it takes a depthwise float convolution of a small image")
        require(self.find(nn.Conv).x.owner is self.block, "it reads its image from memory")
        require(0 < self.pixels <= WIDEST_IMAGE, f"it sums 1 to {WIDEST_IMAGE} pixels")


def suits_small_depthwise(conv: nn.Conv) -> bool:
    """Checks for a short row of known length, and for finite weights, without which the padding would matter."""
    weight, x = nn.constant_of(conv.weight), tensor(conv.x)
    if weight is None or not conv.is_depthwise or x.rank != 4 or x.dtype != F32 or nn.constant_of(conv.x) is not None:
        return False
    is_small = isinstance(x.shape[2], int) and x.shape[2] <= WIDEST_IMAGE and conv.window.kernel[1] <= WIDEST_WINDOW
    return is_small and bool(np.isfinite(weight).all())
