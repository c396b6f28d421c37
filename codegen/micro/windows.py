"""Finds where a convolution's windows lie in its input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.codegen.kernel_source import KernelSource
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import I32, Array, Ints


@dataclass(frozen=True)
class Image:
    """The input of a layer. A sequence is an image of one row, and the rows of a matrix are images of one pixel."""

    source: KernelSource
    layer: cpu.MicroLayer
    window: nn.Window
    space: Ints
    pixel_bytes: int

    @staticmethod
    def of(layer: cpu.MicroLayer, source: KernelSource) -> Image:
        x, op = tensor(layer.x), layer.op
        window, space = (op.window, x.shape[1:-1]) if isinstance(op, nn.Conv) else (nn.Window((), (), (), (), ()), ())
        ones, zeros = (1,) * (2 - len(space)), (0,) * (2 - len(space))
        kernel, strides, dilations = (ones + field for field in (window.kernel, window.strides, window.dilations))
        window = nn.Window(kernel, strides, dilations, zeros + window.before, zeros + window.after)
        sizes = ones + tuple(map(dims.upper, space))
        return Image(source, layer, window, sizes, dims.upper(x.shape[-1]) * x.dtype.itemsize)

    @property
    def positions(self) -> Shape:
        """The number of images, and the rows and the columns of windows in each."""
        shape = self.layer.op.tensor.shape
        images = shape[0] if isinstance(self.layer.op, nn.Conv) else dims.product(shape[:-1])
        return (images, *self.window.positions(self.space))

    @property
    def is_padded(self) -> bool:
        return any(self.window.before + self.window.after)

    def inner(self, axis: int) -> range:
        """Returns the positions along an axis whose windows miss the padding."""
        stride, before = self.window.strides[axis], self.window.before[axis]
        return range(-(-before // stride), (self.space[axis] + before - self.window.spans[axis]) // stride + 1)

    def is_inner(self, position: Shape) -> str:
        tests = []
        for axis, at in enumerate(position):
            inner, text = self.inner(axis), self.source.index(at)
            tests += [f"{text} >= {inner.start}"] * (dims.lower(at) < inner.start)
            tests += [f"{text} < {inner.stop}"] * (dims.upper(at) >= inner.stop)
        return " && ".join(tests) or "1"

    def corner(self, image: Dim, position: Shape) -> str:
        """Returns the address of a window's first tap, as an integer, since it may lie outside the input."""
        row, column = self.window.input_index(position, (0, 0))
        offset = ((image * self.space[0] + row) * self.space[1] + column) * self.pixel_bytes
        text = f"(uintptr_t){self.source.pointer(self.layer.x)} + (uintptr_t)({self.source.index(offset)})"
        return self.source.define("uintptr_t", text)

    def tap_offsets(self) -> Array:
        """Returns each tap's offset in bytes from the first, as a matrix of the kernel's shape."""
        rows, columns = (np.arange(size) * step for size, step in zip(self.window.kernel, self.window.dilations))
        return np.asarray((rows[:, None] * self.space[1] + columns) * self.pixel_bytes, I32)

    def padding(self, size: int) -> Array:
        """Returns `size` bytes of the stored value that stands for 0."""
        dtype = tensor(self.layer.x).dtype
        return np.full(size // dtype.itemsize, cpu.zero_of(self.layer.op), dtype)

    def overhang(self, position: Shape) -> str:
        """Returns C for the last arguments of `micro_gather` and `micro_list_taps`: the window and its position."""
        kernel, dilations, pixel = self.window.kernel, self.window.dilations, self.pixel_bytes
        steps = (pixel, kernel[1] * pixel, dilations[0] * self.space[1] * pixel)
        fields = [*self.space, *kernel, *dilations, *steps, *self.padding(4).view(I32)]
        first_tap = ", ".join(map(self.source.index, self.window.input_index(position, (0, 0))))
        return f"(const micro_window *){self.source.constant(np.array(fields, I32))}, {first_tap}"
