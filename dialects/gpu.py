"""OpenCL kernels. Each says how its body is laid over work items and work groups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from intarsia.dialects import dims, nn
from intarsia.dialects.base import dialect_of, require, tensor
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.stages import Stage, Stages
from intarsia.dialects.types import F32, Ints

MAX_GROUP = 256
"""The work items in a group. The GPUs of phones allow this many."""
MAX_LOCAL_BYTES = 32 << 10
"""What OpenCL 1.2 promises."""
QUAD = 4
"""The elements in a vector."""


class GpuKernel(Kernel):
    @property
    def stage(self) -> Stage:
        return Stages.of(self.block).stages[0]

    def check(self) -> None:
        stages = Stages.of(self.block)
        require(stages.is_parallel and not stages.scratch, "its body is one nest")
        require(all(tensor(value).is_static for value in (*self.inputs, *self.results)), "its shapes are fixed")


class Map(GpuKernel):
    """A work item for each element of the result, or for each vector of them."""

    name = "gpu.map"
    vector: Literal[1, 4] = 1

    def check(self) -> None:
        super().check()
        require(self.vector == 1 or is_vectorizable(self), "only whole vectors of float32 are loaded and stored")


def is_vectorizable(kernel: GpuKernel) -> bool:
    fits = len(kernel.results) == 1 and kernel.tensor.dtype == F32 and kernel.tensor.size % QUAD == 0
    return fits and isinstance(kernel.stage.anchor, nn.Concat | None)


class Rows(GpuKernel):
    """A work group for each row, whose items add up their shares in local memory."""

    name = "gpu.rows"
    anchors = (nn.Reduce, nn.Softmax, nn.LayerNorm)
    group: Literal[32, 64, 128, 256] = 64


class Window(GpuKernel):
    """A work item for each run of `width` pixels of one channel, which loads what their windows share once."""

    name = "gpu.window"
    anchors = (nn.Conv, nn.Pool)
    width: Literal[1, 2, 4] = 1

    def check(self) -> None:
        super().check()
        require(slides_by_channel(self.stage.anchor), "it is a pool or a depthwise convolution, on images")


def slides_by_channel(op: object) -> bool:
    by_channel = isinstance(op, nn.Pool) or (isinstance(op, nn.Conv) and tensor(op.weight).shape[-1] == 1 < op.groups)
    return by_channel and isinstance(op, nn.Spatial) and op.tensor.rank == 4


class Gemm(GpuKernel):
    """A matrix product or a convolution, with a work group for each tile of the result.

    The group brings `depth` terms of both factors into local memory at a time. Each item sums a block of 4 x 4,
    over one of `splits` shares of the terms.
    """

    name = "gpu.gemm"
    anchors = (nn.Conv, nn.MatMul)
    tile: tuple[int, int] = (32, 32)
    depth: int = 16
    splits: int = 1
    half: bool = False
    """Weights are stored as float16, and multiplied so where the device can."""

    @property
    def group(self) -> int:
        return self.tile[0] * self.tile[1] // QUAD**2 * self.splits

    @property
    def local_floats(self) -> int:
        """Both factors' tiles, each with a vector of padding on its rows; and later the items' sums."""
        return max(self.depth * (sum(self.tile) + 2 * QUAD), self.group * QUAD**2)

    def check(self) -> None:
        super().check()
        require(all(side > 0 and side % QUAD == 0 for side in self.tile), f"a tile's sides are multiples of {QUAD}")
        require(0 < self.splits <= self.depth and self.depth % self.splits == 0, "its splits divide its depth")
        require(self.group <= MAX_GROUP and 4 * self.local_floats <= MAX_LOCAL_BYTES, "its tile is too large")


@dataclass(frozen=True)
class Product:
    """An op as matrix products. A convolution has a row for each output channel and a column for each pixel."""

    batch: Ints
    rows: int
    columns: int
    terms: int

    @staticmethod
    def of(op: nn.Conv | nn.MatMul) -> Product:
        shape, weight = op.tensor.static_shape, tensor(op.weight).static_shape
        if isinstance(op, nn.Conv):
            pixels, terms = (dims.upper(dims.product(sizes)) for sizes in (op.split(shape)[1], weight[1:]))
            return Product((shape[0], op.groups), weight[0] // op.groups, pixels, terms)
        batch = shape[:-2] if len(weight) > 2 else ()
        return Product(batch, dims.upper(dims.product(shape[len(batch) : -1])), shape[-1], weight[-2])

    def grid(self, tile: tuple[int, int]) -> Ints:
        return (*self.batch, dims.ceil_div(self.rows, tile[0]), dims.ceil_div(self.columns, tile[1]))


DIALECT = dialect_of("gpu", globals().values())
