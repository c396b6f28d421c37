"""Computes any value of a kernel's body, a vector at a time. Each op pulls its operands at the index it needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

import numpy as np

from intarsia.codegen.indexing import broadcast, ravel, reshaped
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.codegen.vector.buffers import TensorBuffer, Vector, limits
from intarsia.codegen.vector.nests import counted
from intarsia.codegen.vector.stores import NarrowStore, write_stores
from intarsia.dialects import cpu, dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import BOOL, I8, I32, U8, Array, DType


@singledispatch
def pull(op: Op, lanes: Lanes, index: Shape) -> Vector:
    """Returns an op's vector at an index. The rules are in arithmetic.py, rescale.py, movement.py and gather.py."""
    raise NotImplementedError(op.name)


def vector_type(dtype: DType) -> str:
    return "vf" if dtype.kind == "f" else "vi"


def splat(number: float, dtype: DType) -> Vector:
    if dtype.kind == "f":
        return Vector(f"vf_splat({c_literal(number, dtype)})")
    whole = -int(bool(number)) if dtype == BOOL else int(number)
    return Vector(f"vi_splat({c_literal(whole, I32)})", 0, whole, whole)


@dataclass(frozen=True)
class Body:
    """A kernel's body, with a buffer for each argument and one for the result."""

    source: KernelSource
    kernel: cpu.Vectorized
    buffers: Mapping[Value, TensorBuffer]
    output: TensorBuffer
    vectors: dict[str, Vector] = field(default_factory=dict)
    """The offset and range of the vector in each C variable."""
    fits: dict[Hashable, Any] = field(default_factory=dict)
    """Caches the results of the searches for rescale factors, which each copy of the epilogue needs."""
    waiting: list[list[NarrowStore]] = field(default_factory=list)
    """The stores that `joined_stores` is holding back."""

    @staticmethod
    def of(kernel: cpu.Vectorized, source: KernelSource) -> Body:
        buffers: dict[Value, TensorBuffer] = {
            v: TensorBuffer.dense(source.pointer(v), tensor(v)) for v in kernel.block.args
        }
        output = TensorBuffer.dense(source.result(0), kernel.tensor)
        if isinstance(part := kernel.parent_op(), cpu.Part):
            output = TensorBuffer.dense(f"({source.result(0)} + {part.start})", part.tensor)
        return Body(source, kernel, buffers, output)

    def lanes(self, count: Dim) -> Lanes:
        return Lanes(self, count)

    @contextmanager
    def joined_stores(self) -> Iterator[None]:
        """Defers the narrow stores that are made inside this block, and then combines those that are adjacent."""
        self.waiting.append([])
        yield
        write_stores(self.source, self.waiting.pop())

    @property
    def is_heavy(self) -> bool:
        """Whether the epilogue is so long that it should loop over a tile, rather than be unrolled."""
        costly = nn.Rescale | nn.Table | nn.Pool | nn.Resize
        kinds = [type(op) for op in self.kernel.block.ops if isinstance(op, costly) or nn.is_transcendental(op)]
        return kinds not in ([], [nn.Rescale])


@dataclass(frozen=True)
class Lanes:
    """Emits vector code for `count` active lanes. An index uses the symbol `lane` to say which element each lane is."""

    body: Body
    count: Dim

    @property
    def source(self) -> KernelSource:
        return self.body.source

    @property
    def width(self) -> int:
        return self.body.kernel.lanes

    @property
    def lane(self) -> Dim:
        return self.source.local("lane", 0, dims.upper(self.count) - 1)

    def varies(self, position: Dim) -> bool:
        return bool(dims.symbols(position) & dims.symbols(self.lane))

    def in_lane(self, position: Dim, lane: Dim) -> Dim:
        return dims.substitute(position, dict.fromkeys(dims.symbols(self.lane), lane))

    def at(self, value: Value, index: Shape) -> Vector:
        """Returns the vector of `value` at `index`. Axes of size 1 broadcast."""
        index = broadcast(index, tensor(value).shape)
        if name := self.source.recall((value, index, self.count)):
            return self.body.vectors[name]
        if value in self.body.buffers:
            vector = self.load(self.body.buffers[value], index)
        elif (array := nn.constant_of(value)) is not None:
            vector = self.constant(array, index)
        else:
            assert isinstance(value.owner, Op)
            vector = pull(value.owner, self, index)
        return self.bind(value, index, vector)

    def bind(self, value: Value, index: Shape, vector: Vector) -> Vector:
        name = self.source.define(vector_type(tensor(value).dtype), vector.text)
        self.source.remember((value, broadcast(index, tensor(value).shape), self.count), name)
        self.body.vectors[name] = named = replace(vector, text=name)
        return named

    def load(self, buffer: TensorBuffer, index: Shape) -> Vector:
        pointer, offset = buffer.locate(index)
        kind = buffer.kind
        if not self.varies(offset) and not (buffer.roomy and self.count == 1):
            return buffer.decode(f"{kind}_splat(({pointer})[{self.source.index(offset)}])")
        if not self.varies(start := offset - self.lane):
            count = self.source.index(self.width if buffer.roomy else self.count)
            return buffer.decode(f"load_{buffer.element}({pointer} + ({self.source.index(start)}), {count})")
        found = self.source.variable(kind, "{0}")
        with counted(self.source, self.count) as lane:
            element = f"({pointer})[{self.source.index(self.in_lane(offset, lane))}]"
            self.source.line(f"{found}[{self.source.index(lane)}] = {element};")
        return buffer.decode(found)

    def store(self, buffer: TensorBuffer, index: Shape, vector: Vector) -> None:
        pointer, offset = buffer.locate(index)
        if not self.varies(start := offset - self.lane):
            count = self.source.index(self.width if buffer.roomy else self.count)
            address = f"{pointer} + ({self.source.index(start)})"
            self.source.line(f"store_{buffer.element}({address}, {buffer.encode(vector)}, {count});")
            return
        stored = self.source.define(buffer.kind, buffer.encode(vector))
        with counted(self.source, self.count) as lane:
            element = f"({pointer})[{self.source.index(self.in_lane(offset, lane))}]"
            self.source.line(f"{element} = {stored}[{self.source.index(lane)}];")

    def constant(self, array: Array, index: Shape) -> Vector:
        if array.tobytes() == array.flat[0].tobytes() * array.size:
            return splat(array.flat[0].item(), array.dtype)
        offset = ravel(index, array.shape)
        match dims.terms(offset):  # Lanes that wrap around a short axis read a repeated copy of it.
            case (((dims.Application("mod", left, array.size),), 1),) if not self.varies(left - self.lane):
                offset = (left - self.lane) % array.size + self.lane
        stored = array.astype(I32) if array.dtype.kind in "iu" and array.size <= 4096 else array
        pointer = self.source.constant(np.resize(stored, array.size + self.width))
        vector = self.load(
            TensorBuffer(array.dtype, cpu.Operands(stored.dtype), lambda _: (pointer, offset), True), index
        )
        return replace(vector, low=int(array.min()), high=int(array.max())) if array.dtype.kind in "iu" else vector

    def one_by_one(self, value: Value, index: Shape) -> Vector:
        """Computes each lane separately. This is the fallback for an op whose lanes take different branches."""
        dtype = tensor(value).dtype
        found = self.source.variable(vector_type(dtype), "{0}")
        with counted(self.source, self.count, unroll=False) as lane:
            single = self.body.lanes(1).at(value, tuple(self.in_lane(position, lane) for position in index))
            self.source.line(f"{found}[{self.source.index(lane)}] = {single.less()}[0];")
        return Vector(found, 0, *limits(dtype))

    def finish(self, index: Shape, anchor: Value | None = None, known: Vector | None = None) -> None:
        """Runs the epilogue and stores the result.

        `index` is into `anchor`, whose vector is `known`, or else into the result.
        """
        (value,) = self.body.kernel.outputs
        moves: list[Callable[[Shape], Shape]] = []
        if anchor is not None and known is not None:
            self.bind(anchor, index, known)
            while isinstance(move := value.owner, nn.Transpose | nn.Reshape):
                moves.append(_forward(move))
                value = move.x
        vector = self.at(value, index)
        for moved in reversed(moves):
            index = moved(index)
        output = self.body.output
        pointer, offset = output.locate(index)
        is_whole = not self.varies(start := offset - self.lane) and (output.roomy or self.count == self.width)
        if not is_whole or (store := NarrowStore.of(output, pointer, start, self.width, vector)) is None:
            self.store(output, index, vector)
        elif self.body.waiting:
            self.body.waiting[-1].append(store)
        else:
            write_stores(self.source, [store])

    def copy_bytes(self, to: TensorBuffer, place: Shape, value: Value, index: Shape, count: Dim) -> bool:
        """Copies `count` consecutive elements if both buffers hold bytes, and returns whether it did."""
        given = self.body.buffers.get(value)
        if given is None or any(each.format.dtype not in (I8, U8) for each in (given, to)):
            return False
        addresses = (
            f"{pointer} + ({self.source.index(at)})" for pointer, at in (to.locate(place), given.locate(index))
        )
        addend = given.format.shift - to.format.shift
        self.source.line(f"copy_bytes({', '.join(addresses)}, {self.source.index(count)}, {addend});")
        return True


def _forward(move: nn.Transpose | nn.Reshape) -> Callable[[Shape], Shape]:
    if isinstance(move, nn.Transpose):
        return lambda index: tuple(index[axis] for axis in move.perm)
    return lambda index: reshaped(index, tensor(move.x).shape, move.result.shape)
