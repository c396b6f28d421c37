"""Defines integer kernels for a Hexagon with HVX: `cpu`'s vector kernels at 32 lanes, and three of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, dialect_of, require, tensor, touched
from intarsia.dialects.kernel import Kernel, computed
from intarsia.dialects.nn.spatial import Window
from intarsia.dialects.types import I16, I32, I64, Array, Ints

VECTOR_BYTES = 128
LANES = VECTOR_BYTES // 4
MAX_SUMS = 16
"""A tile's accumulators may take this many of the 32 vector registers."""
MAX_WINDOWS = 2
"""A byte permutation picks from 256 bytes at most."""


def has_vector_form(op: Op) -> bool:
    """Checks whether an op works on integers that are contiguous in memory. HVX has no gather, or floats before v68."""
    if any(each.dtype.kind == "f" for each in touched(op)):
        return False
    match op:
        case nn.Conv() | nn.MatMul():
            return Layer.of(op) is not None
        case nn.Resize(mode="bilinear") | nn.ArgReduce() | nn.TopK() | nn.Gather():
            return False
        case nn.Transpose():
            long = [axis for axis in op.perm if tensor(op.x).shape[axis] != 1]
            return long[-1:] == sorted(long)[-1:] and cpu.vectorizes(op)
        case nn.Slice() if op.steps[-1:] not in ((), (1,)):
            return False
    return cpu.vectorizes(op)


def samples_of(op: nn.Conv | nn.MatMul) -> Value:
    """Returns the value that a product loads, looking through the rescale that widens a 16-bit operand to 32 bits."""
    widening = op.x.owner
    if not isinstance(widening, nn.Rescale) or not widening.widens:
        return op.x
    only_widens = all(multiplier == 1 << shift for multiplier, shift in zip(widening.multipliers, widening.shifts))
    return widening.x if only_widens and tensor(widening.x).zeros.size == 1 else op.x


@dataclass(frozen=True)
class Layer:
    """A product as a window that slides over [images, ..., width, channels]. A matrix is one row of pixels."""

    samples: Value
    shape: Ints
    window: Window
    groups: int
    weights: Array
    """The weights minus their zero points, as [outputs, kernel..., channels / groups]."""

    @staticmethod
    def of(op: nn.Conv | nn.MatMul) -> Layer | None:
        """Returns the op as a layer, or None unless its samples and its constant weights have at most 16 bits."""
        samples, weights = samples_of(op), nn.constant_of(op.weight)
        x = tensor(samples)
        if weights is None or op.tensor.dtype != I32 or x.dtype.itemsize > 2 or not (x.is_static and x.size):
            return None
        weights = weights.astype(I32) - tensor(op.weight).zeros.astype(I32)
        if not weights.size or not -(2**15) < weights.min() <= weights.max() < 2**15:
            return None
        if isinstance(op, nn.Conv) and not op.is_channels_last:
            return None
        if isinstance(op, nn.Conv) and not cpu.is_pointwise(op):
            return Layer(samples, x.static_shape, op.window, op.groups, weights.astype(I16))
        if isinstance(op, nn.MatMul) and weights.ndim > 2:
            return None
        matrix, groups = (weights.T, 1) if isinstance(op, nn.MatMul) else (weights, op.groups)
        *rows, depth = x.static_shape
        point = Window((1,), (1,), (1,), (0,), (0,))
        return Layer(
            samples, (1, math.prod(rows), depth), point, groups, matrix.reshape(len(matrix), 1, -1).astype(I16)
        )

    @property
    def result_shape(self) -> Ints:
        return (self.shape[0], *map(dims.upper, self.window.positions(self.shape[1:-1])), len(self.weights))

    @property
    def multiply(self) -> cpu.Multiply:
        """The multiply instruction: `vrmpy` takes four bytes at a step, and `vdmpy` two halfwords."""
        dtype = tensor(self.samples).dtype
        if dtype.itemsize > 1 or not cpu.fits_int8(self.weights):
            return "i16"
        return "i8_dot" if dtype.kind == "i" else "u8_dot"

    @property
    def per_step(self) -> int:
        return 2 if self.multiply == "i16" else 4

    @property
    def batches(self) -> int:
        """The number of separate products. Groups whose outputs fit one vector form one block-diagonal product."""
        return 1 if len(self.weights) <= LANES else self.groups

    def runs(self, pixels: int) -> tuple[int, int]:
        """Returns the number and length of the contiguous runs that one row of the window reads for `pixels`
        outputs."""
        window, channels = self.window, self.shape[-1]
        if pixels == 1 and (self.batches > 1 or window.dilations[-1] > 1):
            return window.kernel[-1], channels // self.batches
        return 1, ((pixels - 1) * window.strides[-1] + window.spans[-1]) * channels

    def steps(self, pixels: int) -> int:
        count, length = self.runs(pixels)
        return math.prod(self.window.kernel[:-1]) * count * dims.ceil_div(length, self.per_step)


class Loops(Kernel):
    """Runs plain loops on the scalar core, for the small ops that would otherwise cut a region."""

    name = "dsp.loops"


class Hvx(cpu.Vectorized):
    def is_in_memory(self, value: Value) -> bool:
        return value.owner is self.block or isinstance(value.owner, nn.Constant)

    def check(self) -> None:
        require(self.lanes == LANES and len(self.results) == 1, f"it has {LANES} lanes, and one result")
        for op in computed(self):
            require(has_vector_form(op), f"{op.name} has no HVX form for these operands")


class Map(cpu.Map, Hvx):
    """Computes elementwise ops, movement and pooling."""

    name = "dsp.map"


class Sweep(cpu.Sweep, Hvx):
    """Computes a reduction."""

    name = "dsp.sweep"


class Multiplying(cpu.Tiled, Hvx):
    @property
    def anchor(self) -> nn.Conv | nn.MatMul:
        return next(op for op in self.block.ops if isinstance(op, nn.Conv | nn.MatMul))

    @property
    def layer(self) -> Layer:
        layer = Layer.of(self.anchor)
        assert layer is not None
        return layer

    def check(self) -> None:
        super().check()
        require(self.is_in_memory(self.layer.samples), "it multiplies an operand or a constant")
        require(self.multiply == self.layer.multiply, f"these operands need multiply = {self.layer.multiply}")
        require(min(self.tile) > 0 and math.prod(self.tile) <= MAX_SUMS, "its tile fits the registers")


class Product(Multiplying):
    """Computes a convolution or matrix product, copying its windows into rows a block at a time.

    With few outputs, one row makes several `pixels` from shifted copies of the weights, so that the lanes are full. For
    a FIR filter that is 32 samples at once.
    """

    name = "dsp.product"
    anchors = (nn.Conv, nn.MatMul)
    pixels: int = 1
    block_rows: int = 1

    def buffers(self) -> Mapping[str, int]:
        return {"rows": 4 * self.layer.steps(self.pixels) * self.block_rows + VECTOR_BYTES}

    def check(self) -> None:
        super().check()
        require(1 <= self.pixels <= max(LANES // len(self.layer.weights), 1), "its pixels fit one vector")
        require(self.block_rows > 0 and self.block_rows % self.tile[0] == 0, "a block is a whole number of tiles")


class Depthwise(Multiplying):
    """Computes a depthwise convolution. Its window's rows are interleaved, so each lane sums a column in one step."""

    name = "dsp.depthwise"
    anchors = (nn.Conv,)

    @property
    def row_words(self) -> int:
        """The number of words in one padded row, rounded up to whole vectors of samples."""
        layer = self.layer
        width = layer.window.before[1] + layer.shape[2] + layer.window.after[1]
        return cpu.round_up(width * layer.shape[-1], VECTOR_BYTES)

    def buffers(self) -> Mapping[str, int]:
        steps = dims.ceil_div(self.layer.window.kernel[0], self.layer.per_step)
        return {"words": 4 * steps * self.row_words + VECTOR_BYTES}

    def check(self) -> None:
        super().check()
        require(suits_depthwise(self.find(nn.Conv)), "it takes a depthwise convolution of an image")


def suits_depthwise(conv: nn.Conv) -> bool:
    return conv.is_depthwise and conv.tensor.rank == 4 and not cpu.is_pointwise(conv)


class Resize(Hvx):
    """Resizes an image with few channels. A byte permutation picks each lane's samples from `windows` vectors of a
    row."""

    name = "dsp.resize"
    anchors = (nn.Resize,)
    windows: Literal[1, 2] = 1

    def check(self) -> None:
        super().check()
        op = self.find(nn.Resize)
        require(self.is_in_memory(op.x) and windows_of(op) <= self.windows, "its windows hold all that a vector reads")


def picks_of(op: nn.Resize) -> Array:
    """Returns the offsets in an input row of the two samples that each lane of each output vector mixes."""
    channels, (lefts, rights, _) = op.tensor.static_shape[-1], op.samples(1)
    places = (np.stack([lefts, rights], -1)[:, None] * channels + np.arange(channels)[:, None]).reshape(-1, 2)
    return np.pad(places.astype(I64), [(0, -len(places) % LANES), (0, 0)], "edge").reshape(-1, LANES, 2)


def windows_of(op: nn.Resize) -> int:
    return int(np.ptp(picks_of(op), (1, 2)).max()) // VECTOR_BYTES + 1


DIALECT = dialect_of("dsp", globals().values())
