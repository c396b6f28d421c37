"""Defines the kernels for OpenCL and WebGPU. Each says how its body maps to work items and work groups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from intarsia.dialects import dims, nn
from intarsia.dialects.base import dialect_of, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.stages import Stage, Stages

MAX_GROUP = 256
"""The most work items in a group that WebGPU promises."""
MAX_LOCAL_BYTES = 32 << 10
"""The local memory that OpenCL 1.2 promises."""
MAX_GROUPS_IN_LINE = 65535
MAX_SIZES = 256
"""How many of a plan's sizes may vary."""
PLAIN_GROUP = 64
QUAD = 4
"""The elements in a vector."""

Multiplying: TypeAlias = nn.Conv | nn.MatMul | nn.PackedMatMul


class GpuKernel(Kernel):
    @property
    def stage(self) -> Stage:
        return Stages.of(self.block).stages[0]

    def adopt(self, schedule: Mapping[str, object]) -> None:
        for name, value in schedule.items():
            setattr(self, name, value)

    def check(self) -> None:
        stages = Stages.of(self.block)
        require(stages.is_parallel and not self.scratch, "its body is one nest")


def keeps_order(stage: Stage) -> bool:
    """Checks whether a loop nest stores each element at the index that its anchor computes."""
    return all(isinstance(op, nn.Elementwise) for op in stage.followers)


class Map(GpuKernel):
    """Uses one work item for each element of the result, or for each vector of them."""

    name = "gpu.map"
    vector: Literal[1, 4] = 1

    def check(self) -> None:
        super().check()
        require(not Stages.of(self.block).scratch, "its body needs no working memory")
        require(self.vector == 1 or is_vectorizable(self), "only whole vectors are loaded and stored")


def is_vectorizable(kernel: GpuKernel) -> bool:
    fits = len(kernel.results) == 1 and kernel.tensor.dtype.itemsize <= 4 and kernel.tensor.size % QUAD == 0
    return fits and isinstance(kernel.stage.anchor, nn.Concat | None)


class Rows(GpuKernel):
    """Uses one work group for each row. Its items combine their partial results in local memory."""

    name = "gpu.rows"
    anchors = (nn.Reduce, nn.Softmax, nn.FixedSoftmax, nn.LayerNorm)
    group: Literal[32, 64, 128, 256] = 64


class Window(GpuKernel):
    """Uses one work item for each `width` results along the last axis, and loads what their windows share once."""

    name = "gpu.window"
    anchors = (nn.Conv, nn.Pool)
    width: Literal[1, 2, 4] = 1

    def check(self) -> None:
        super().check()
        op = self.stage.anchor
        require(slides_by_channel(op), "it is a pool or a depthwise convolution, on images")
        assert isinstance(op, nn.Spatial)
        require(not op.is_channels_last or op.tensor.shape[-1] % self.width == 0, "its width divides its channels")


def slides_by_channel(op: object) -> bool:
    by_channel = isinstance(op, nn.Pool) or (isinstance(op, nn.Conv) and tensor(op.weight).shape[-1] == 1 < op.groups)
    if not (by_channel and isinstance(op, nn.Spatial) and op.tensor.rank == 4):
        return False
    return op.tensor.dtype.kind == "f" or (op.is_channels_last and tensor(op.operands[0]).dtype.itemsize == 1)


class Gemm(GpuKernel):
    """Computes a matrix product or a convolution, with a work group for each tile of the result.

    The group loads `depth` terms of both operands into local memory at a time, or as many words of four bytes. Each
    item accumulates a block of 4 x 4, over one of `splits` shares of the terms.
    """

    name = "gpu.gemm"
    anchors: ClassVar[tuple[type[nn.NnOp], ...]] = (nn.Conv, nn.MatMul)
    tile: tuple[int, int] = (32, 32)
    depth: int = 16
    splits: int = 1
    half: bool = False
    """Whether weights are stored as float16."""

    @property
    def multiplying(self) -> Multiplying:
        return next(op for op in self.block.ops if isinstance(op, Multiplying))

    @property
    def product(self) -> GemmShape:
        return GemmShape.of(self.multiplying)

    @property
    def group(self) -> int:
        return items_of(self.tile, self.splits)

    def check(self) -> None:
        super().check()
        require(all(side > 0 and side % QUAD == 0 for side in self.tile), f"a tile's sides are multiples of {QUAD}")
        require(0 < self.splits <= self.depth and self.depth % self.splits == 0, "its splits divide its depth")
        local = local_bytes(self.tile, self.depth, self.splits, self.half)
        require(self.group <= MAX_GROUP and local <= MAX_LOCAL_BYTES, "its tile is too large")
        require(not self.half or self.multiplying.tensor.dtype.kind == "f", "only floats are stored as halves")


def items_of(tile: tuple[int, int], splits: int) -> int:
    return tile[0] * tile[1] // QUAD**2 * splits


def local_bytes(tile: tuple[int, int], depth: int, splits: int, half: bool) -> int:
    """Returns the local memory that a tile needs. Each row of the operands' tiles has a vector of padding.

    The items' partial sums reuse that memory. With `half`, the larger operand's tile is kept apart from them.
    """
    sums, factors = items_of(tile, splits) * QUAD**2, [depth * (side + QUAD) for side in tile]
    return 4 * max(sum(factors), sums + half * max(factors))


class Packed(Gemm):
    """Multiplies by a packed matrix: up to `few_rows` rows while streaming the matrix, and more rows in tiles.

    With few rows, `shares` items divide the blocks of each four columns between them.
    """

    name = "gpu.packed"
    anchors = (nn.PackedMatMul,)
    few_rows: int = 4
    shares: Literal[1, 2, 4, 8, 16] = 8


class Attention(GpuKernel):
    """Computes attention over a cache. A group takes `queries` queries that share their keys, or one if there are
    few."""

    name = "gpu.attention"
    anchors = (nn.CacheAttention,)
    group: Literal[32, 64, 128] = 64
    queries: Literal[1, 2, 4] = 4


class Append(GpuKernel):
    """Writes rows past the filled part of a cache, with a work item for each word of them."""

    name = "gpu.append"
    anchors = (nn.Scatter,)

    @property
    def scatter(self) -> nn.Scatter:
        return next(op for op in self.block.ops if isinstance(op, nn.Scatter))

    @property
    def row_words(self) -> int:
        return dims.upper(dims.product(self.tensor.shape[1:])) * self.tensor.dtype.itemsize // 4

    def check(self) -> None:
        super().check()
        require(appends_words(self.scatter), "it appends rows of whole words")


def appends_words(op: nn.Scatter) -> bool:
    """Checks whether `gpu.append` can run a scatter. Only appended rows are known to be distinct, and so parallel."""
    row_bytes = dims.product(op.tensor.shape[1:]) * (size := op.tensor.dtype.itemsize)
    return op.appends and op.combine == "replace" and size <= 4 and isinstance(row_bytes, int) and row_bytes % 4 == 0


def has_pixel_rows(op: nn.Conv) -> bool:
    """Checks whether pixels are the product's rows.

    Columns must be contiguous in the result, except that integer weights are always the right operand.
    """
    return op.is_channels_last or op.tensor.dtype.kind != "f"


@dataclass(frozen=True)
class GemmShape:
    """An op viewed as matrix products. A convolution's rows and columns are its pixels and its output channels."""

    batch: Shape
    rows: Dim
    columns: Dim
    terms: Dim
    slot: int = 1
    """How many terms one instruction multiplies: four, if they are bytes and the weights have one zero point."""

    @staticmethod
    def of(op: Multiplying) -> GemmShape:
        shape = op.tensor.shape
        if isinstance(op, nn.PackedMatMul):
            return GemmShape((), dims.product(shape[:-1]), shape[-1], tensor(op.x).shape[-1])
        weight = tensor(op.weight)
        is_matrix = nn.constant_of(op.weight) is not None and (isinstance(op, nn.Conv) or weight.rank == 2)
        slot = QUAD if is_matrix and weight.dtype.itemsize == 1 and weight.zeros.min() == weight.zeros.max() else 1
        if isinstance(op, nn.Conv):
            pixels, outputs = dims.product(op.split(shape)[1]), weight.shape[0] // op.groups
            rows, columns = (pixels, outputs) if has_pixel_rows(op) else (outputs, pixels)
            return GemmShape((shape[0], op.groups), rows, columns, dims.product(weight.shape[1:]), slot)
        batch = shape[:-2] if weight.rank > 2 else ()
        return GemmShape(batch, dims.product(shape[len(batch) : -1]), shape[-1], weight.shape[-2], slot)

    def grid(self, tile: tuple[int, int]) -> Shape:
        return (*self.batch, dims.ceil_div(self.rows, tile[0]), dims.ceil_div(self.columns, tile[1]))


DIALECT = dialect_of("gpu", globals().values())
