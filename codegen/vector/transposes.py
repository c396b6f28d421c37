"""A `cpu.map` that changes which axis is last works on squares: it reads vectors along one axis, transposes them in
registers, and writes vectors along the other. Otherwise every lane would take a load of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.codegen.guards import guard
from intarsia.codegen.indexing import unravel
from intarsia.codegen.vector.buffers import Vector, limits
from intarsia.codegen.vector.lanes import Body, vector_type
from intarsia.codegen.vector.nests import counted, spans
from intarsia.dialects import dims, nn
from intarsia.dialects.base import ops
from intarsia.dialects.dataflow import users
from intarsia.dialects.dims import Dim, Shape

_UNROLLED_OPS = 6
"""A kernel with more ops than this loops over the vectors of a square, which keeps its code short."""


@dataclass(frozen=True)
class Squares:
    """Transposes in squares. Axes `read` of the result are innermost in the operand, and `written` in the result."""

    body: Body
    op: nn.Transpose
    read: tuple[int, ...]
    written: tuple[int, ...]

    @staticmethod
    def of(body: Body, fixed: int = 0) -> Squares | None:
        """Finds the kernel's one transpose of the last axis, if it fills most of a square.

        `fixed` axes stay outside.
        """
        members = [op for op in ops(body.kernel.block) if not isinstance(op, nn.Constant | nn.Yield)]
        found = [op for op in members if isinstance(op, nn.Transpose) and op.perm[-1] != len(op.perm) - 1]
        if len(found) != 1 or not _reaches_result_in_place(op := found[0]):
            return None
        merges = all(isinstance(each, nn.Elementwise) for each in members if each is not op)
        ends = op.perm.index(len(op.perm) - 1), len(op.perm) - 1
        squares = Squares(body, op, *(_run_up_to(op, end, fixed if merges else end) for end in ends))
        sides = (dims.upper(squares.size(axes)) for axes in (squares.read, squares.written))
        return squares if ends[0] >= fixed and min(sides) > body.kernel.lanes // 2 else None

    def size(self, axes: tuple[int, ...]) -> Dim:
        return dims.product(self.op.tensor.shape[axis] for axis in axes)

    @property
    def others(self) -> Shape:
        """The result's shape without the axes that the squares cover."""
        return tuple(size for axis, size in enumerate(self.op.tensor.shape) if axis not in self.read + self.written)

    def write(self, outer: Shape, start: Dim = 0, stop: Dim | None = None) -> None:
        """Writes the squares at one index of the other axes, from `start` to `stop` along the longer side."""
        source, width = self.body.source, self.body.kernel.lanes
        longer, shorter = self.sides
        for position, count in spans(source, start, longer if stop is None else stop, longer, width):
            for across in spans(source, 0, shorter, shorter, width):
                sides = ((position, count), across)
                self._square(outer, *(sides if longer == self.size(self.read) else sides[::-1]))

    @property
    def sides(self) -> list[Dim]:
        return sorted(map(self.size, (self.read, self.written)), key=dims.upper, reverse=True)

    def _square(self, outer: Shape, read: tuple[Dim, Dim], written: tuple[Dim, Dim]) -> None:
        source, op, width = self.body.source, self.op, self.body.kernel.lanes
        source.include("vector/include/transpose.h")
        rows, unroll = source.fresh("rows"), len(self.body.kernel.block.ops) <= _UNROLLED_OPS
        source.line(f"vi {rows}[LANES];")
        with counted(source, width, unroll) as row:
            source.line(f"{rows}[{source.index(row)}] = vi_splat(0);")
            with guard(source, (row + 1, written[1])):
                lanes = self.body.lanes(read[1])
                index = self._index(outer, read[0] + lanes.lane, written[0] + row)
                vector = lanes.at(op.x, tuple(index[op.perm.index(axis)] for axis in range(len(index))))
                source.line(f"{rows}[{source.index(row)}] = (vi){vector.less()};")
        source.line(f"vi_transpose({rows});")
        with counted(source, read[1], unroll) as row:
            lanes, dtype = self.body.lanes(written[1]), op.tensor.dtype
            index = self._index(outer, read[0] + row, written[0] + lanes.lane)
            lanes.bind(op.value, index, Vector(f"({vector_type(dtype)}){rows}[{source.index(row)}]", 0, *limits(dtype)))
            lanes.finish(index)

    def _index(self, outer: Shape, read: Dim, written: Dim) -> Shape:
        shape, rest = self.op.tensor.shape, iter(outer)
        known: dict[int, Dim] = {}
        for axes, flat in ((self.read, read), (self.written, written)):
            known.update(zip(axes, unravel(flat, [shape[axis] for axis in axes])))
        return tuple(known[axis] if axis in known else next(rest) for axis in range(len(shape)))


def _run_up_to(op: nn.Transpose, end: int, least: int) -> tuple[int, ...]:
    """Gives the axes up to `end`, and from `least` on, that the transpose keeps together."""
    start = end
    while start > least and op.perm[start - 1] == op.perm[start] - 1:
        start -= 1
    return tuple(range(start, end + 1))


def _reaches_result_in_place(op: nn.NnOp) -> bool:
    """Says whether only elementwise ops of the same shape follow an op."""
    reached = [op]
    for each in reached:
        for user in users(each.value):
            if isinstance(user, nn.Elementwise) and user.tensor.shape == op.tensor.shape:
                reached += [user] * (user not in reached)
            elif not isinstance(user, nn.Yield):
                return False
    return True
