"""Chooses how a kernel is laid over a device, and lists the other choices that `--tune` measures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.gpu import QUAD

Schedule: TypeAlias = dict[str, Any]

_TILES = (
    (64, 64),
    (32, 64),
    (64, 32),
    (16, 64),
    (32, 32),
    (16, 32),
    (32, 16),
    (64, 8),
    (8, 32),
    (16, 16),
    (4, 32),
    (4, 16),
)
"""A larger tile needs fewer loads per multiply-add. A smaller one gives more groups, to keep the device busy."""
_TRIED_TILES = 4
_LOCAL_BYTES = 16 << 10
"""WebGPU promises this much local memory."""
_GROUPS_FOR_A_UNIT = 2
_ITEMS_FOR_A_UNIT = 512
_SHORTEST_ROW = 16
_LONGEST_SERIAL_SUM = 256


@dataclass(frozen=True)
class GpuModel:
    compute_units: int
    max_group: int

    def schedules(self, kernel: gpu.GpuKernel) -> list[Schedule]:
        """Lists a kernel's schedules. The first is the default, for when none has been measured."""
        anchor, size = kernel.stage.anchor, dims.upper(kernel.tensor.size)
        match kernel:
            case gpu.Packed():
                shares = _nearest_first((16, 8, 4, 2), dims.upper(kernel.product.terms) // 64)
                return [
                    tiling | {"shares": count} for tiling, count in zip(self._tilings(kernel), shares * _TRIED_TILES)
                ]
            case gpu.Gemm():
                return self._tilings(kernel)
            case gpu.Rows():
                groups = [group for group in (256, 128, 64, 32) if group <= self.max_group]
                return [{"group": group} for group in _nearest_first(groups, shared_row(anchor) // QUAD)]
            case gpu.Attention():
                groups = [group for group in (64, 128, 32) if group <= self.max_group]
                return [{"group": group, "queries": queries} for group, queries in product(groups, (4, 2))]
            case gpu.Window() if isinstance(anchor, nn.Spatial) and anchor.is_channels_last:
                return [{"width": width} for width in (4, 2, 1) if anchor.tensor.shape[-1] % width == 0]
            case gpu.Window():
                widths = [width for width in (4, 2, 1) if width <= dims.upper(kernel.tensor.shape[-1])]
                return [{"width": width} for width in _nearest_first(widths, self._spare(size))]
            case gpu.Map() if gpu.is_vectorizable(kernel):
                # Narrow elements go four to an item in any case, so that no two items share a word.
                most = QUAD if kernel.tensor.dtype.itemsize < 4 else self._spare(size)
                return [{"vector": vector} for vector in _nearest_first((4, 1), most)]
        return [{}]

    def _spare(self, size: int) -> int:
        """Gives how many elements an item can take without leaving some of the device idle."""
        return size // (_ITEMS_FOR_A_UNIT * self.compute_units)

    def _tilings(self, kernel: gpu.Gemm) -> list[Schedule]:
        sizes = kernel.product
        slots = dims.upper(sizes.terms) // sizes.slot

        def cost(tile: tuple[int, int]) -> int:
            """Counts the elements that are loaded for each term, as if idle compute units loaded too."""
            return max(math.prod(map(dims.upper, sizes.grid(tile))), _GROUPS_FOR_A_UNIT * self.compute_units) * sum(
                tile
            )

        def tiling(tile: tuple[int, int], splits: int) -> Schedule:
            return {"tile": tile, "depth": min(max(8 * splits, 16), 64), "splits": splits}

        def fits(schedule: Schedule) -> bool:
            is_small = gpu.local_bytes(**schedule, half=kernel.half) <= _LOCAL_BYTES
            return is_small and gpu.items_of(schedule["tile"], schedule["splits"]) <= self.max_group

        splits = [count for count in (16, 8, 4, 2, 1) if count == 1 or 8 * count <= slots]
        by_tile = (list(filter(fits, (tiling(tile, count) for count in splits))) for tile in sorted(_TILES, key=cost))
        return [schedule for each in list(filter(None, by_tile))[:_TRIED_TILES] for schedule in each[:2]]


def _nearest_first(falling: Sequence[int], most: int) -> list[int]:
    """Moves the largest choice that is not over `most` to the front, or else the smallest."""
    first = next((choice for choice in falling if choice <= most), falling[-1])
    return [first, *(choice for choice in falling if choice != first)]


def shared_row(op: object) -> int:
    """Gives the length of an op's rows if they are better shared by a work group than left to one item, and else 0."""
    match op:
        case nn.Reduce(axes=axes):
            pass
        case nn.Softmax(axis=axis):
            axes = (axis,)
        case nn.LayerNorm() | nn.FixedSoftmax():
            axes = (op.tensor.rank - 1,)
        case _:
            return 0
    shape = [*map(dims.upper, tensor(op.x).shape)]
    length = math.prod(shape[axis] for axis in axes)
    is_innermost = math.prod(shape[max(axes, default=0) + 1 :]) == 1
    return length if length >= (_SHORTEST_ROW if is_innermost else _LONGEST_SERIAL_SUM) else 0
