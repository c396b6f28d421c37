"""The loop generator's elements, as a GPU loads, computes and stores them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from intarsia.codegen.gpu.source import FLOAT4, LANES, GpuSource, in_quads, type_name_of
from intarsia.codegen.literals import c_literal, c_type
from intarsia.codegen.loops import Elements
from intarsia.codegen.loops.arithmetic import centred
from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import F16, F32, I32, I64, U8, U32, U64, DType


class GpuElements(Elements):
    """Vectorizes memory access: neighbours that a work item reads together are loaded as one vector or word."""

    source: GpuSource

    def __init__(self, source: GpuSource) -> None:
        super().__init__(source)
        self._parts: dict[str, tuple[str, int, int]] = {}
        """Maps each expression that only extracts a lane from a word to that word, the lane and the element's size."""
        self._open_words: dict[str, str] | None = None

    def bind(self, value: Value, index: Shape, text: str) -> str:
        name = super().bind(value, index, text)
        if text in self._parts:
            self._parts[name] = self._parts[text]
        return name

    def load(self, pointer: str, offset: Dim, dtype: DType) -> str:
        wide = FLOAT4 if dtype == F32 else U32 if dtype.itemsize < 4 else None
        split = None if wide is None else in_quads(offset, wide.itemsize // dtype.itemsize)
        if wide is None or not split or not (vector := self.load_wide(pointer, split[0], wide)):
            return super().load(pointer, offset, dtype)
        if dtype == F32:
            return f"{vector}.{LANES[split[1]]}"
        text = f"({c_type(dtype)})({vector} >> {8 * dtype.itemsize * split[1]})"
        text = f"inta_from_half({text})" if dtype == F16 else text
        self._parts[text] = vector, split[1], dtype.itemsize
        return text

    def load_wide(self, pointer: str, offset: Dim, wide: DType) -> str | None:
        """Loads a vector or a word, once in a block, if the pointer is aligned for that."""
        source = self.source
        if not (view := source.viewed(pointer, wide)):
            return None
        text = f"{view}[{source.index(offset)}]"
        return source.recall(text) or source.remember(text, source.define(type_name_of(wide), text))

    def word(self, texts: Sequence[str], dtype: DType) -> str:
        """Gives the 32 bits that hold these elements side by side."""
        parts = [self._parts.get(text) for text in texts]
        if parts[0] and parts == [(parts[0][0], lane, dtype.itemsize) for lane in range(len(texts))]:
            return parts[0][0]
        shifted = (f"{_bits(text, dtype)} << {8 * dtype.itemsize * lane}" for lane, text in enumerate(texts))
        return f"({' | '.join(shifted)})"

    @contextmanager
    def whole_words(self, is_promised: bool) -> Iterator[None]:
        """Combines narrow stores into words, if the caller promises that each item stores whole quads, in order."""
        self._open_words = {} if is_promised else None
        yield
        self._open_words = None

    def store(self, pointer: str, offset: Dim, dtype: DType, text: str) -> None:
        source, lanes = self.source, max(4 // dtype.itemsize, 1)
        if lanes == 1 or self._open_words is None or not (words := source.viewed(pointer, U32)):
            source.contended |= {pointer} if lanes > 1 else set()
            return super().store(pointer, offset, dtype, text)
        if pointer not in self._open_words:
            self._open_words[pointer] = source.outer_variable("uint32_t")
        word, bits = self._open_words[pointer], 8 * dtype.itemsize
        source.line(f"{word} = {word} >> {bits} | {_bits(text, dtype)} << {32 - bits};")
        with source.where((lanes - 1 - offset % lanes,), (1,)):
            return source.line(f"{words}[{source.index(offset // lanes)}] = {word};")

    def position(self, op: nn.NnOp, indices: Value, index: Shape, size: Dim) -> Dim:
        """Reads an index. One that is out of range is reported as a fault, and then treated as 0."""
        source, known = self.source, nn.constant_of(indices)
        if known is not None and -dims.lower(size) <= int(known.min()) <= int(known.max()) < dims.lower(size):
            given = source.let(self.lookup(known.astype(I32), index), int(known.min()), int(known.max()))
            return given % size
        text = self.at(indices, index)
        if tensor(indices).dtype == U64:
            text = f"(int64_t)inta_min_u64({text}, {c_literal(2**63 - 1, I64)})"
        name = source.define("inta_index", f"inta_wrap_index({text}, {source.index(size)})", "i")
        with source.block(f"if ({name} < 0)"):
            source.fail(nn.index_fault(op))
        return source.let(f"inta_max({name}, 0)", 0, max(dims.upper(size) - 1, 0))

    def quotient(self, dtype: DType, x: str, y: str) -> str:
        return f"inta_quotient({x}, {y})"

    def compute(self, value: Value, index: Shape) -> str:
        if isinstance(op := value.owner, nn.Rescale) and value not in self.in_memory and _fits_words(op):
            return self._rescale(op, index)
        return super().compute(value, index)

    def _rescale(self, op: nn.Rescale, index: Shape) -> str:
        """Rescales in 32-bit words. Most GPUs have no 64-bit multiplier, and emulate one at several times this cost."""
        (multipliers, shifts), result = op.factors(), op.tensor
        factors = (self.per_channel(multipliers.astype(I32), index), self.per_channel(shifts.astype(U8), index))
        x = self.at(op.x, index) if tensor(op.x).dtype == I32 else centred(op.x, self, index)
        text = f"inta_scale_{op.rounding}({x}, {', '.join(factors)})"
        if result.dtype == I32:
            return text
        limits, zero = np.iinfo(result.dtype), self.per_channel(result.zeros.astype(I32), index)
        return (
            f"({c_type(result.dtype)})(inta_clamp_i32({text}, {limits.min} - {zero}, {limits.max} - {zero}) + {zero})"
        )


def _fits_words(op: nn.Rescale) -> bool:
    return all(
        each.dtype.itemsize < 4 or (each.dtype == I32 and not each.zeros.any()) for each in (tensor(op.x), op.tensor)
    )


def _bits(text: str, dtype: DType) -> str:
    if dtype.kind == "f":
        return f"(uint32_t)inta_to_half({text})" if dtype == F16 else f"inta_bits_f32({text})"
    return f"(uint32_t)(uint{8 * dtype.itemsize}_t)({text})"
