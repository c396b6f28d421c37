"""Cuts the rows of an image into patches, for a chain's convolution that uses Winograd along its rows alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.types import F32

PATCH = 4
"""The number of outputs in one patch."""
MOST_TAPS = 5
"""A longer window would need interpolation points that lose too much precision."""


@dataclass(frozen=True)
class RowPatches:
    """The patches of one row.

    The `stride` pixels between two outputs are taken as one pixel, with a phase of channels for each. That leaves a
    convolution of stride 1 and fewer taps.
    """

    conv: nn.Conv

    @staticmethod
    def of(conv: nn.Conv) -> RowPatches | None:
        weight, x = nn.constant_of(conv.weight), tensor(conv.x)
        if weight is None or x.rank != 4 or x.dtype != F32 or conv.groups > 1 or conv.dilations[1] > 1:
            return None
        patches = RowPatches(conv)
        suits = isinstance(x.shape[2], int) and 2 <= patches.taps <= MOST_TAPS and np.isfinite(weight).all()
        return patches if suits else None

    @property
    def stride(self) -> int:
        return self.conv.strides[1]

    @property
    def channels(self) -> int:
        return tensor(self.conv.weight).static_shape[-1]

    @property
    def taps(self) -> int:
        return dims.ceil_div(self.conv.window.kernel[1], self.stride)

    @property
    def count(self) -> int:
        return dims.ceil_div(dims.upper(self.conv.tensor.shape[2]), PATCH)

    @property
    def depths(self) -> list[int]:
        """The channels that each plane multiplies. The last plane takes only the last tap, which may lack phases."""
        phases = self.conv.window.kernel[1] - (self.taps - 1) * self.stride
        return [self.stride * self.channels] * (PATCH + self.taps - 2) + [phases * self.channels]

    @property
    def after(self) -> int:
        """The pixels of padding that the last patch reads on the right."""
        read = (PATCH * self.count + self.taps - 1) * self.stride
        return max(read - self.conv.before[1] - dims.upper(tensor(self.conv.x).shape[2]), 0)

    def plane_floats(self, lanes: int) -> int:
        """Sizes one plane of a transformed row. Whole vectors are stored, so the last patch is followed by room."""
        return (dims.ceil_div(self.count * self.depths[0], lanes) + 1) * lanes

    def row_bytes(self, lanes: int) -> int:
        return 4 * len(self.depths) * self.plane_floats(lanes)
