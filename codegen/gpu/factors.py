"""The two sides of a matrix product or a convolution. A convolution's patches are gathered as they are loaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from intarsia.codegen.gpu.source import GpuSource
from intarsia.codegen.guards import Inequality, within
from intarsia.dialects import gpu, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import Array

Located: TypeAlias = tuple[Shape, list[Inequality]]
"""An index, with the conditions under which it is not in the padding."""


@dataclass(frozen=True)
class Factor:
    """One operand of a product.

    A term is a position along the depth. A place is a row of the result for the left operand, and a column for the
    right.
    """

    value: Value
    locate: Callable[[Dim, Dim], Located]
    """Maps a term and a place to an index in `value`."""
    has_adjacent_terms: bool
    """Whether terms, and not places, lie side by side in memory."""
    weights: Array | None = None
    """A constant's elements, by matrix, term and place."""
    matrix: Dim = 0


@dataclass(frozen=True)
class Sides:
    left: Factor
    right: Factor
    result: Callable[[Dim, Dim], tuple[Shape, Dim]]
    """Gives the index of the element in a row and a column, and that of its bias."""


def sides_of(op: gpu.Multiplying, source: GpuSource, batch: Shape) -> Sides:
    return _conv(op, source, batch) if isinstance(op, nn.Conv) else _matmul(op, source, batch)


def _matmul(op: nn.MatMul | nn.PackedMatMul, source: GpuSource, batch: Shape) -> Sides:
    weight = op.weight if isinstance(op, nn.MatMul) else op.weights[0]
    weights = nn.constant_of(weight) if isinstance(op, nn.MatMul) and tensor(weight).rank == 2 else None

    def row_index(row: Dim) -> Shape:
        return (*batch, *source.unravel(row, op.tensor.shape[len(batch) : -1]))

    return Sides(
        Factor(op.x, lambda term, row: ((*row_index(row), term), []), True),
        Factor(
            weight, lambda term, column: ((*batch, term, column), []), False, None if weights is None else weights[None]
        ),
        lambda row, column: ((*row_index(row), column), column),
    )


def _conv(op: nn.Conv, source: GpuSource, batch: Shape) -> Sides:
    (image, group), (outputs, *taps) = batch, tensor(op.weight).static_shape
    space, pixels, first = op.split(tensor(op.x).shape)[1], op.split(op.tensor.shape)[1], group * (outputs // op.groups)
    if (weights := nn.constant_of(op.weight)) is not None:
        weights = weights.reshape(op.groups, outputs // op.groups, -1).swapaxes(1, 2)

    def patch(term: Dim, pixel: Dim) -> Located:
        *tap, channel = source.unravel(term, taps)
        place = op.window.input_index(source.unravel(pixel, pixels), tap)
        return op.join(image, place, group * taps[-1] + channel), within(place, space)

    def result(pixel: Dim, output: Dim) -> tuple[Shape, Dim]:
        return op.join(image, source.unravel(pixel, pixels), first + output), first + output

    patches = Factor(op.x, patch, op.is_channels_last)
    filters = Factor(
        op.weight, lambda term, output: ((first + output, *source.unravel(term, taps)), []), True, weights, group
    )
    if gpu.has_pixel_rows(op):
        return Sides(patches, filters, result)
    return Sides(filters, patches, lambda output, pixel: result(pixel, output))
