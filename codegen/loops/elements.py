"""Builds the C expression for one element of a value, by inlining the ops that produce it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from intarsia.codegen.indexing import broadcast, ravel
from intarsia.codegen.kernel_source import KernelSource
from intarsia.codegen.literals import c_literal
from intarsia.codegen.loops import arithmetic, movement, packed
from intarsia.codegen.loops.scalars import call, held
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Op, Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F16, I64, U64, Array, DType

T = TypeVar("T")
Rule: TypeAlias = Callable[[Any, "Elements", Shape], str]

RULES: Mapping[type[Op], Rule] = {**arithmetic.RULES, **movement.RULES, nn.PackedGather: packed.gather}


def rule_for(op: Op, rules: Mapping[type[Op], T]) -> T:
    return next(rules[kind] for kind in type(op).__mro__ if kind in rules)


class Elements:
    """Computes each element once in a block of C, and remembers the variable that holds it."""

    def __init__(self, source: KernelSource) -> None:
        self.source = source
        self.in_memory: dict[Value, str] = {}
        """Pointers to the values that an earlier nest has stored."""
        source.include("loops/scalars.h")

    def at(self, value: Value, index: Shape) -> str:
        """Returns C for the element of `value` at `index`. Axes of size 1 broadcast, and a float16 comes as a float."""
        index = broadcast(index, tensor(value).shape)
        return self.source.recall((self, value, index)) or self.bind(value, index, self.compute(value, index))

    def bind(self, value: Value, index: Shape, text: str) -> str:
        """Records `text` as the value of an element, for the rest of this block."""
        name = text if text.isalnum() else self.source.define(held(tensor(value).dtype), text)
        return self.source.remember((self, value, broadcast(index, tensor(value).shape)), name)

    def compute(self, value: Value, index: Shape) -> str:
        if (array := nn.constant_of(value)) is not None:
            return self.lookup(array, index)
        if isinstance(value.owner, Op) and value not in self.in_memory:
            return rule_for(value.owner, RULES)(value.owner, self, index)
        pointer = self.in_memory.get(value) or self.source.pointer(value)
        return self.load(pointer, ravel(index, tensor(value).shape), tensor(value).dtype)

    def lookup(self, array: Array, index: Shape) -> str:
        """Returns C for an element of a constant array that broadcasts to `index`. A splat becomes a literal."""
        if array.size == 1 or (array.size and not any(array.strides)):
            return c_literal(array.flat[0], array.dtype)
        return self.load(self.source.constant(array), ravel(index, array.shape), array.dtype)

    def per_channel(self, array: Array, index: Shape) -> str:
        """Works like `lookup`, but scans the array, since per-channel scales are often all equal."""
        return c_literal(array.flat[0], array.dtype) if (array == array.flat[0]).all() else self.lookup(array, index)

    def load(self, pointer: str, offset: Dim, dtype: DType) -> str:
        element = f"{pointer}[{self.source.index(offset)}]"
        return f"inta_from_half({element})" if dtype == F16 else element

    def store(self, pointer: str, offset: Dim, dtype: DType, text: str) -> None:
        self.source.line(
            f"{pointer}[{self.source.index(offset)}] = {f'inta_to_half({text})' if dtype == F16 else text};"
        )

    def quotient(self, dtype: DType, x: str, y: str) -> str:
        """Divides floats, with the correct rounding that quantizing needs."""
        return call("div", dtype, x, y)

    def position(self, op: nn.NnOp, indices: Value, index: Shape, size: Dim) -> Dim:
        """Reads an element of `indices` as a position on an axis of `size`. One that is out of range fails the run."""
        given = self.at(indices, index)
        if tensor(indices).dtype == U64:
            given = f"(int64_t)inta_min_u64({given}, {c_literal(2**63 - 1, I64)})"
        name = self.source.define("inta_index", f"inta_wrap_index({given}, {self.source.index(size)})", "i")
        with self.source.block(f"if ({name} < 0)"):
            self.source.fail(nn.index_fault(op))
        return self.source.local(name, 0, dims.upper(size) - 1)
