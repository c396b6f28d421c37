"""Defines the op by which firmware reads an image a few rows at a time, as a camera delivers it."""

from __future__ import annotations

from intarsia.dialects.base import Tag, Tensors, Value, require, tensor
from intarsia.dialects.nn.control import Graph
from intarsia.dialects.nn.core import NnOp, replaced
from intarsia.dialects.types import Array

INPUT_BAND = Tag[int]("input_band")
"""The number of rows that the application supplies at a time, if a graph's first input is never in memory whole."""


def inputs_outside(graph: Graph, io_in_arena: bool) -> int:
    """Returns how many of a graph's leading inputs lie outside its arena."""
    return int(INPUT_BAND.get(graph) is not None) if io_in_arena else len(graph.inputs)


class ReadRows(NnOp):
    """Reads `rows` rows of the input `x`, from row `first` of axis 1.

    The first `kept` of them are the last rows of `previous`. The application is asked for the rest, `band` at a time.
    """

    name = "nn.read_rows"
    x: Value
    previous: Value | None
    first: int
    rows: int
    band: int
    kept: int = 0

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(x.is_static and x.rank >= 3 and x.shape[0] == 1, "it takes one image or sequence of fixed size")
        require(0 <= self.first < self.first + self.rows <= x.static_shape[1], f"it leaves {x}")
        earlier = 0 if self.previous is None else tensor(self.previous).static_shape[1]
        require(self.band > 0 and 0 <= self.kept <= min(earlier, self.rows), "it keeps rows that were not read")
        return (x.with_shape(replaced(x.shape, 1, self.rows)),)

    def evaluate(self, x: Array, previous: Array | None = None) -> Array:
        return x[:, self.first : self.first + self.rows]
