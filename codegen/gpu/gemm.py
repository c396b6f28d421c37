"""Matrix products and convolutions, tiled in local memory. A convolution's patches are gathered as they are loaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from intarsia.codegen.gpu.source import GpuSource
from intarsia.codegen.guards import guarded, within
from intarsia.codegen.indexing import ravel
from intarsia.codegen.loops import Elements
from intarsia.codegen.loops.generator import finish, result_homes
from intarsia.codegen.loops.products import biased
from intarsia.dialects import dims, gpu, nn
from intarsia.dialects.base import tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.gpu import QUAD
from intarsia.dialects.types import F16, F32, Array


@dataclass(frozen=True)
class _Factor:
    """One side of a product. Its places are the result's rows for the left side, and its columns for the right."""

    element: Callable[[Dim, Dim], str]
    """By term and place."""
    has_adjacent_terms: bool
    """Whether terms, and not places, lie side by side in memory."""
    weights: Array | None = None
    """If it is constant: by matrix, term and place."""
    matrix: Dim = 0


@dataclass(frozen=True)
class _Sides:
    left: _Factor
    right: _Factor
    result: Callable[[Dim, Dim], tuple[Shape, Dim]]
    """The index of the element in a row and a column, and that of its bias."""


def _matmul(op: nn.MatMul, elements: Elements, batch: Shape) -> _Sides:
    weights = nn.constant_of(op.weight) if tensor(op.weight).rank == 2 else None

    def row_index(row: Dim) -> Shape:
        return (*batch, *elements.source.unravel(row, op.tensor.shape[len(batch) : -1]))

    return _Sides(
        _Factor(lambda term, row: elements.at(op.x, (*row_index(row), term)), True),
        _Factor(
            lambda term, column: elements.at(op.weight, (*batch, term, column)),
            False,
            None if weights is None else weights[None],
        ),
        lambda row, column: ((*row_index(row), column), column),
    )


def _conv(op: nn.Conv, elements: Elements, batch: Shape) -> _Sides:
    source, window, (image, group) = elements.source, op.window, batch
    outputs, *taps = tensor(op.weight).static_shape
    space, pixels, first = op.split(tensor(op.x).shape)[1], op.split(op.tensor.shape)[1], group * (outputs // op.groups)
    if (weights := nn.constant_of(op.weight)) is not None:
        weights = weights.reshape(op.groups, outputs // op.groups, -1).swapaxes(1, 2)

    def patch(term: Dim, pixel: Dim) -> str:
        *tap, channel = source.unravel(term, taps)
        place = window.input_index(source.unravel(pixel, pixels), tap)
        index = op.join(image, place, group * taps[-1] + channel)
        return guarded(source, within(place, space), "float", lambda: elements.at(op.x, index), "0.0f")

    return _Sides(
        _Factor(
            lambda term, row: elements.at(op.weight, (first + row, *source.unravel(term, taps))), True, weights, group
        ),
        _Factor(patch, op.is_channels_last),
        lambda row, pixel: (op.join(image, source.unravel(pixel, pixels), first + row), first + row),
    )


class _Tile:
    """One factor's part of local memory: `depth` terms of `extent` places. It is filled by way of registers."""

    def __init__(self, gemm: _Gemm, factor: _Factor, extent: int, places: int, number: Dim, start: int) -> None:
        self.gemm, self.factor, self.extent, self.places, self.number = gemm, factor, extent, places, number
        source, real = gemm.source, gemm.real
        self.stride = extent // QUAD + 1  # in vectors: the padding puts a place's terms in different banks
        self.vectors = source.define(f"local {real}4 *", f"(local {real}4 *){gemm.memory} + {start}", "l")
        self.count = gemm.kernel.depth * extent // (1 if factor.weights is None else QUAD)
        self.registers = source.fresh()
        per_item = dims.ceil_div(self.count, source.group)
        source.line(f"{real}{'' if factor.weights is None else QUAD} {self.registers}[{per_item}];")

    def fetch(self, step: Dim) -> None:
        source, depth, factor = self.gemm.source, self.gemm.kernel.depth, self.factor
        with source.shared_loop(self.gemm.item, self.count) as (turn, number):
            if factor.weights is None:
                term, place = self._element_of(number)
                index = (step * depth + term, self.number * self.extent + place)
                bounds = within(index, (self.gemm.product.terms, self.places))
                text = guarded(source, bounds, "float", lambda: factor.element(*index), "0.0f")
            else:
                packed = self._packed(factor.weights)
                quad = source.index(ravel((factor.matrix, self.number, step), packed.shape[:3]) * self.count + number)
                pointer = source.constant(packed)
                is_half = self.gemm.kernel.half
                text = (
                    f"inta_load_narrow4({quad}, {pointer})"
                    if is_half
                    else f"((global const float4 *){pointer})[{quad}]"
                )
            source.line(f"{self.registers}[{source.index(turn)}] = {text};")

    def keep(self) -> None:
        source = self.gemm.source
        with source.shared_loop(self.gemm.item, self.count) as (turn, number):
            if self.factor.weights is None:
                term, place = self._element_of(number)
                home = f"((local {self.gemm.real} *){self.vectors})[{source.index(term * self.stride * QUAD + place)}]"
            else:
                home = self.vector(*source.unravel(number, (self.gemm.kernel.depth, self.extent // QUAD)))
            source.line(f"{home} = {self.registers}[{source.index(turn)}];")

    def vector(self, term: Dim, quad: Dim) -> str:
        return f"{self.vectors}[{self.gemm.source.index(term * self.stride + quad)}]"

    def _element_of(self, number: Dim) -> Shape:
        """Neighbouring items take elements that are neighbours in memory."""
        order = -1 if self.factor.has_adjacent_terms else 1
        return self.gemm.source.unravel(number, (self.gemm.kernel.depth, self.extent)[::order])[::order]

    def _packed(self, weights: Array) -> Array:
        """Whole tiles, in the order in which a group reads them."""
        (matrices, terms, places), depth = weights.shape, self.gemm.kernel.depth
        padded = np.pad(weights, ((0, 0), (0, -terms % depth), (0, -places % self.extent)))
        tiles = padded.reshape(matrices, -1, depth, padded.shape[2] // self.extent, self.extent).transpose(
            0, 3, 1, 2, 4
        )
        return np.ascontiguousarray(tiles, F16 if self.gemm.kernel.half else F32)


class _Gemm:
    def __init__(self, kernel: gpu.Gemm, source: GpuSource) -> None:
        self.kernel, self.source, self.elements, self.stage = kernel, source, Elements(source), kernel.stage
        op = self.stage.anchor
        assert isinstance(op, nn.Conv | nn.MatMul)
        self.op, self.product, self.real = op, gpu.Product.of(op), "inta_narrow" if kernel.half else "float"
        self.memory = source.local_array("float4", kernel.local_floats // QUAD)
        grid, self.item = source.in_groups(self.product.grid(kernel.tile), kernel.group)
        self.corner, (rows, columns) = grid[-2:], kernel.tile
        self.sides = (
            _conv(op, self.elements, grid[:-2]) if isinstance(op, nn.Conv) else _matmul(op, self.elements, grid[:-2])
        )
        self.left = _Tile(self, self.sides.left, rows, self.product.rows, self.corner[0], 0)
        self.right = _Tile(
            self, self.sides.right, columns, self.product.columns, self.corner[1], kernel.depth * self.left.stride
        )
        self.block = source.unravel(self.item, (kernel.splits, rows // QUAD, columns // QUAD))
        self.sums = [source.variable("float4", "0") for _ in range(QUAD)]

    def write(self) -> None:
        """Each step's loads start ahead of the last step's arithmetic, which hides how long they take."""
        source, steps = self.source, dims.ceil_div(self.product.terms, self.kernel.depth)
        with source.loop(0, steps + 1) as step:
            with source.where((step,), (steps,)):
                self.left.fetch(step)
                self.right.fetch(step)
            with source.where((step - 1,), (steps,)):
                self._multiply()
            source.barrier()
            with source.where((step,), (steps,)):
                self.left.keep()
                self.right.keep()
            source.barrier()
        self._finish()

    def _multiply(self) -> None:
        """Halves are summed for one step only, and floats take over from there."""
        source, kernel, vector, (split, row, column) = self.source, self.kernel, f"{self.real}4", self.block
        sums = [source.variable(vector, "0") for _ in self.sums] if kernel.half else self.sums
        with source.loop(0, kernel.depth // kernel.splits) as turn:
            left = source.define(vector, self.left.vector(turn * kernel.splits + split, row))
            right = source.define(vector, self.right.vector(turn * kernel.splits + split, column))
            for lane, total in enumerate(sums):
                source.line(f"{total} = mad(({vector})({left}.s{lane}), {right}, {total});")
        for total, part in zip(self.sums, sums) if kernel.half else ():
            source.line(f"{total} += convert_float4({part});")

    def _finish(self) -> None:
        """The sums go through local memory, where the splits meet, and leave it in the order of the result."""
        source, kernel, (rows, columns), (split, row, column) = self.source, self.kernel, self.kernel.tile, self.block
        for lane, total in enumerate(self.sums):
            quad = ravel((split, row * QUAD + lane, column), (kernel.splits, rows, columns // QUAD))
            source.line(f"{self.memory}[{source.index(quad)}] = {total};")
        source.barrier()
        with source.shared_loop(self.item, rows * columns) as (_, number):
            in_tile = source.unravel(number, kernel.tile)
            place = tuple(corner * side + offset for corner, side, offset in zip(self.corner, kernel.tile, in_tile))
            with source.where(place, (self.product.rows, self.product.columns)):
                total = source.variable("float", "0")
                with source.loop(0, kernel.splits) as share:
                    source.line(
                        f"{total} += ((local float *){self.memory})[{source.index(share * rows * columns + number)}];"
                    )
                index, channel = self.sides.result(*place)
                text = biased(self.op, self.elements, total, F32, channel)
                finish(self.stage, self.elements, index, text, result_homes(source))


def gemm_kernel(kernel: gpu.Gemm, source: GpuSource) -> None:
    _Gemm(kernel, source).write()
