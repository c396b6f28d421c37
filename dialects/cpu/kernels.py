"""Defines the main CPU kernels, and the scratch that each schedule needs. Images are channels-last throughout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeVar

from xdsl.utils.exceptions import VerifyException

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, ops, require, tensor
from intarsia.dialects.cpu.products import AMX_STEPS, AMX_TILE, MULTIPLY_STEPS, Multiply, Operands, problem_of
from intarsia.dialects.cpu.row_patches import RowPatches
from intarsia.dialects.cpu.signals import Signal
from intarsia.dialects.cpu.vectorizable import computes_in_halves, vectorizes
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.kernel import Kernel

OpT = TypeVar("OpT", bound=Op)
CACHE_LINE = 64
NEVER_SLIDES: tuple[Multiply, ...] = ("bf16", "i16_crossed")


def round_up(size: Dim, multiple: int) -> int:
    """Rounds the upper bound of `size` up to a multiple."""
    return dims.ceil_div(dims.upper(size), multiple) * multiple


class Loops(Kernel):
    """Runs plain loops, for ops that have no vector form."""

    name = "cpu.loops"


class Vectorized(Kernel):
    lanes: int = 4
    """The number of 32-bit lanes in one vector."""
    fused: bool = False
    """Whether the target has a fused multiply-add, which rounds once."""
    fixed_point: bool = False
    """Whether integers are rescaled by fixed-point multiplies and saturating shifts, which NEON has."""
    parallel: bool = False
    """Whether the kernel has enough work to share between threads."""
    narrow_weights: bool = False
    """Whether float weights are stored in int8 or float16, if that holds them exactly."""

    def find(self, *kinds: type[OpT]) -> OpT:
        return next(op for op in ops(self.block) if isinstance(op, kinds))

    def buffers(self) -> Mapping[str, int]:
        """Returns the size in bytes of each buffer in the kernel's scratch."""
        return {}

    def offsets(self) -> Mapping[str, int]:
        """Returns each buffer's offset, and the total as "end". A spare line lets vector loads overrun each buffer."""
        starts, end = {}, 0
        for name, size in self.buffers().items():
            starts[name], end = end, end + round_up(size, CACHE_LINE) + CACHE_LINE
        return starts | {"end": end}

    def check(self) -> None:
        require(self.lanes in (4, 8, 16) and len(self.results) == 1, "it has 4, 8 or 16 lanes, and one result")
        require(self.lanes == 4 or not self.fixed_point, "fixed_point needs 4 lanes")
        for op in ops(self.block):
            require(isinstance(op, Kernel) or vectorizes(op), f"{op.name} has no vector form for these types")
            require(isinstance(op, Kernel) or not computes_in_halves(op), f"{op.name} must be widened to float32")

    def verify_(self) -> None:
        super().verify_()
        if self.scratch < self.offsets()["end"]:
            raise VerifyException(f"{self.name}: it needs {self.offsets()['end']} bytes of scratch")


class Map(Vectorized):
    """Computes elementwise ops, movement, pooling and resizing, one vector of the result at a time."""

    name = "cpu.map"
    merged: int = 1
    """The number of trailing axes that are flattened for the lanes to run along."""


class Sweep(Vectorized):
    """Computes a reduction or normalization, with the lanes `along` the reduced axes or `across` the others."""

    name = "cpu.sweep"
    anchors = (nn.Reduce, nn.ArgReduce, nn.Softmax, nn.LayerNorm, nn.TopK)
    direction: Literal["along", "across"] = "along"

    @property
    def anchor(self) -> nn.Reduce | nn.ArgReduce | nn.Softmax | nn.LayerNorm | nn.TopK:
        return self.find(*self.anchors)  # type: ignore[return-value]

    @property
    def axes(self) -> tuple[int, ...]:
        if isinstance(anchor := self.anchor, nn.Reduce):
            return anchor.axes
        return (anchor.tensor.rank - 1,) if isinstance(anchor, nn.LayerNorm | nn.TopK) else (anchor.axis,)

    def check(self) -> None:
        super().check()
        if isinstance(self.anchor, nn.TopK):
            require(self.direction == "along" and self.outputs[0].owner is self.anchor, "a top-k ends a sweep along it")

    @property
    def length(self) -> Dim:
        return dims.product(tensor(self.anchor.x).shape[axis] for axis in self.axes)

    def buffers(self) -> Mapping[str, int]:
        if isinstance(self.anchor, nn.Reduce | nn.ArgReduce):
            return {}
        if isinstance(self.anchor, nn.TopK):
            return {"row": 8 * (dims.upper(self.anchor.k) + 1)}
        return {"row": 4 * round_up(self.length * (1 if self.direction == "along" else self.lanes), self.lanes)}


class Tiled(Vectorized):
    """A kernel built on a matrix product, whose accumulators stay in registers."""

    multiply: Multiply = "f32"
    tile: tuple[int, int] = (1, 1)
    """The register tile, in rows by vectors of columns."""
    amx: bool = False
    """Whether the sums are in AMX's tiles instead."""
    padded_steps: int = 1
    """Each run of weights is padded with zeros to a multiple of this many steps."""

    @property
    def panel(self) -> int:
        """The width of one tile, in columns."""
        return self.tile[1] * self.lanes

    def check(self) -> None:
        super().check()
        joined = MULTIPLY_STEPS[self.multiply].vectors
        fits = self.amx or self.tile[0] * self.tile[1] <= 32 * joined
        require(min(*self.tile, self.padded_steps) > 0 and fits, "its tile fits the registers")
        if self.amx:
            takes = isinstance(self, MatMul | Conv) and self.multiply in ("u8_dot", "bf16")
            require(takes and self.lanes == 16, "AMX takes a direct product in u8_dot or bf16, with 16 lanes")
            is_whole = self.tile == AMX_TILE and self.padded_steps == AMX_STEPS
            require(is_whole, f"AMX needs the tile {list(AMX_TILE)} and padded_steps = {AMX_STEPS}")
        if self.multiply == "i16_crossed":
            takes = isinstance(self, MatMul | Conv) and suits_crossing(self.find(*self.anchors))
            require(takes, "i16_crossed takes a direct product of 12, 16, 20 or more channels")
        require(self.tile[1] % joined == 0, f"{self.multiply} takes {joined} vectors of columns at a time")
        summed = self.find(*self.anchors).tensor.dtype
        require(summed == MULTIPLY_STEPS[self.multiply].sums, f"{self.multiply} does not give {summed}")


class MatMul(Tiled):
    """Computes any product or convolution. Rows that cannot be read in place are packed a block at a time."""

    name = "cpu.matmul"
    anchors = (nn.MatMul, nn.Conv)
    block_rows: int = 1
    split: Literal["rows", "columns"] = "rows"
    slides: bool = False
    """Whether a block packs the stretch of signal under its windows once, instead of once for each tap."""

    @property
    def anchor(self) -> nn.MatMul | nn.Conv:
        return self.find(*self.anchors)  # type: ignore[return-value]

    @property
    def format(self) -> Operands:
        return Operands.of(tensor(self.anchor.x), self.multiply)

    @property
    def reads_in_place(self) -> bool:
        anchor, x = self.anchor, tensor(self.anchor.x)
        plain = isinstance(anchor, nn.MatMul) or (is_pointwise(anchor) and anchor.groups == 1)
        whole_steps = x.shape[-1] % self.format.per_step == 0
        is_ready = anchor.x.owner is self.block and x.dtype == self.format.dtype and whole_steps
        return plain and is_ready and not self.amx

    @property
    def row_bytes(self) -> Dim:
        """The distance between rows. AMX reads whole cache lines, and an odd number spreads them over the sets."""
        size = self.format.step_bytes * self.format.steps(problem_of(self.anchor).depth)
        return round_up(size, CACHE_LINE) | CACHE_LINE if self.amx else size

    @property
    def packs_weights(self) -> bool:
        weight = self.anchor.weight
        return nn.constant_of(weight) is None or (isinstance(self.anchor, nn.MatMul) and tensor(weight).rank > 2)

    def buffers(self) -> Mapping[str, int]:
        if self.slides:
            signal = Signal.of(self.find(nn.Conv))
            assert signal is not None
            return {"rows": dims.upper(signal.reach(self.block_rows)) * signal.pitch(self.format)}
        problem = problem_of(self.anchor)
        step_bytes = self.format.step_bytes * dims.upper(self.format.steps(problem.depth))
        rows = {} if self.reads_in_place else {"rows": self.block_rows * dims.upper(self.row_bytes)}
        rows |= {"row_terms": 4 * self.block_rows} if self.multiply == "i16_crossed" else {}
        return rows | ({"weights": round_up(problem.columns, self.panel) * step_bytes} if self.packs_weights else {})

    def check(self) -> None:
        super().check()
        require(self.block_rows > 0 and self.block_rows % self.tile[0] == 0, "a block is a whole number of tiles")
        is_plain = self.multiply not in ("f16", "bf16", "i16_crossed") and not self.amx
        require(is_plain or not self.packs_weights, f"{self.multiply} needs constant weights")
        require(not self.slides or (self.multiply not in NEVER_SLIDES and not self.amx), "its multiply does not slide")
        require(not self.slides or Signal.of(self.anchor), "only a convolution along one axis slides")


class Winograd(Tiled):
    """Computes a 3×3 convolution with (`patch` + 2)² multiplications for `patch`² outputs, instead of 9 each."""

    name = "cpu.winograd"
    anchors = (nn.Conv,)
    patch: Literal[2, 4] = 2
    block_rows: int = 1
    """The patches that are transformed at once."""
    split: Literal["rows", "columns"] = "rows"
    filter_steps: int = 0
    """Unless this is 0, the filters stay 3×3 in the artifact, and the kernel transforms so many steps at a time."""
    in_registers: bool = False
    """Whether the transformed filters go straight into the products, and not to the scratch."""

    @property
    def pitches(self) -> tuple[int, int]:
        """The plane strides of the two buffers, in bytes. An odd number of cache lines avoids conflict misses."""
        x = tensor(self.find(nn.Conv).x)
        row = round_up(x.shape[-1], self.lanes) * Operands.of(x, self.multiply).dtype.itemsize
        first, second = (round_up(self.block_rows * size, CACHE_LINE) | CACHE_LINE for size in (row, 4 * self.panel))
        return first, second

    def buffers(self) -> Mapping[str, int]:
        pitches = dict(zip(("patches", "sums"), self.pitches))
        if self.filter_steps and not self.in_registers:  # A spare step spreads these planes over the sets too.
            pitches["filters"] = 4 * (self.filter_steps + 1) * self.panel
        return {name: (self.patch + 2) ** 2 * pitch for name, pitch in pitches.items()}

    def check(self) -> None:
        super().check()
        require(suits_winograd(self.find(nn.Conv)), "it takes a dense 3×3 convolution of stride 1")
        require(self.multiply == "f32" or (self.multiply, self.patch) == ("i16", 2), "integers need 2×2 patches")
        require(self.filter_steps >= 0, "filter_steps is not negative")
        fits = self.filter_steps and self.patch == 4 and self.tile[0] <= 4 and self.tile[1] == 1
        require(fits or not self.in_registers, "in_registers needs filter_steps, 4×4 patches and a tile up to [4, 1]")
        require(self.block_rows > 0 and self.block_rows % self.tile[0] == 0, "a block is a whole number of tiles")


class Attention(Tiled):
    """Computes attention a block of queries at a time, so that the scores are never stored whole."""

    name = "cpu.attention"
    anchors = (nn.Attention,)
    block_rows: int = 1

    def buffers(self) -> Mapping[str, int]:
        anchor = self.find(nn.Attention)
        (length, depth), width = tensor(anchor.key).shape[-2:], anchor.tensor.shape[-1]
        floats = {
            "queries": self.block_rows * dims.upper(depth),
            "keys": round_up(length, self.panel) * dims.upper(depth),
            "values": round_up(width, self.panel) * dims.upper(length),
            "scores": self.block_rows * round_up(length, self.panel),
            "scales": self.block_rows,
        }
        return {name: 4 * count for name, count in floats.items()}


class Conv(Tiled):
    """Computes one row of a dense convolution, as a stage of `cpu.chain`."""

    name = "cpu.conv"
    anchors = (nn.Conv,)
    winograd: bool = False
    """Whether it uses Winograd along the row, four pixels at a time. A row of its tile is then a patch."""

    @property
    def patches(self) -> RowPatches | None:
        return RowPatches.of(self.find(nn.Conv)) if self.winograd else None

    def check(self) -> None:
        super().check()
        fits = self.patches and self.multiply == "f32"
        require(fits or not self.winograd, "Winograd takes float32, a known width and 2 to 5 taps for each stride")


class Depthwise(Vectorized):
    """Computes one row of a depthwise convolution, as a stage of `cpu.chain`.

    With `f32`, integers are summed as floats, which is exact. With the other integer forms, the window's rows are
    interleaved in twos or fours, so that one dot product takes a column of the window.
    """

    name = "cpu.depthwise"
    anchors = (nn.Conv,)
    pixels: int = 1
    """The number of output pixels that are accumulated at once."""
    vectors: int = 1
    """The number of vectors of channels that are accumulated at once."""
    multiply: Literal["f32", "f16", "i16", "i8_dot", "u8_dot"] = "f32"
    order: Literal["pixels", "channels"] = "pixels"
    """The axis of the outer loop. With `channels`, their weights stay in registers along the row."""

    @property
    def rows_in_a_step(self) -> int:
        return MULTIPLY_STEPS[self.multiply].depth

    @property
    def steps(self) -> int:
        """The number of steps that cover the window's height."""
        return dims.ceil_div(self.find(nn.Conv).window.kernel[0], self.rows_in_a_step)

    def check(self) -> None:
        super().check()
        registers = self.vectors / MULTIPLY_STEPS[self.multiply].vectors
        require(self.pixels > 0 and registers in (1, 2), "it sums at least one pixel, in one or two registers")
        require(self.multiply != "f16" or self.find(nn.Conv).tensor.dtype.kind == "f", "f16 needs floats")
        has_lanes, lanes = (self.lanes > 4, "8 or 16") if self.multiply == "u8_dot" else (self.lanes == 4, "4")
        takes_bytes = has_lanes and self.find(nn.Conv).tensor.dtype.kind == "i"
        require(self.rows_in_a_step == 1 or takes_bytes, f"{self.multiply} needs integers and {lanes} lanes")


def is_pointwise(conv: nn.Conv) -> bool:
    return set(conv.window.kernel + conv.strides) == {1} and not any(conv.before + conv.after)


def suits_crossing(op: nn.Conv | nn.MatMul) -> bool:
    """Checks that no step of `i16_crossed` reaches past its run, since what lies there could overflow its additions.

    With 8 channels or fewer, a run may lie along the image's width.
    """
    channels = tensor(op.weight).shape[-1 if isinstance(op, nn.Conv) else -2]
    return channels % 4 == 0 and dims.lower(channels) > 8


def patch_grid(conv: nn.Conv, patch: int) -> Shape:
    """Counts the images, and the patches down and across one. Those of a dilated window are interleaved."""
    images, *sizes, _ = conv.tensor.shape
    return images, *(dims.ceil_div(size, patch * step) * step for size, step in zip(sizes, conv.dilations))


def suits_winograd(conv: nn.Conv) -> bool:
    dense = conv.window.kernel == (3, 3) and set(conv.strides) == {1} and conv.groups == 1
    return dense and nn.constant_of(conv.weight) is not None
