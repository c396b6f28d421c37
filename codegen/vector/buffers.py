"""Describes vectors of values, and the buffers that they are loaded from and stored to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from intarsia.codegen.indexing import ravel
from intarsia.codegen.literals import c_type
from intarsia.dialects import cpu
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.types import BOOL, F16, I32, DType, Tensor

WORD = np.iinfo(I32)


@dataclass(frozen=True)
class Narrowing:
    """A second C expression for a `Vector`, from which a narrow store takes fewer instructions.

    `form` says how `text` holds the values:

    - `top`: each lane of a `vi` has its value in the top byte.
    - `saturated`, `unsigned`: each lane of a `vi` gives its value when it is saturated to int8, or to uint8.
    - `lower`, `upper`: the values are float16, in that half of a `vh`.
    """

    form: Literal["top", "saturated", "unsigned", "lower", "upper"]
    text: str

    @property
    def is_of_halves(self) -> bool:
        return self.form in ("lower", "upper")


@dataclass(frozen=True)
class Vector:
    """A C expression of type `vf`, or of type `vi` whose value is `text + offset` and lies from `low` to `high`.

    Zero points are tracked in `offset`, so one that is added and later subtracted costs no instruction.
    """

    text: str
    offset: int = 0
    low: int = WORD.min
    high: int = WORD.max
    real: str | None = None
    """`text` as a `vf`, if that is already available without a conversion."""
    narrowing: Narrowing | None = None

    def as_floats(self, less: int = 0) -> str:
        return self.real if self.real and less == self.offset else f"vf_of({self.less(less)})"

    def less(self, amount: int = 0) -> str:
        """Returns C for the value minus `amount`, with the pending `offset` applied."""
        rest = self.offset - amount
        return f"vi_add({self.text}, vi_splat({rest}))" if rest else self.text


def limits(dtype: DType) -> tuple[int, int]:
    if dtype.kind not in "iu" or dtype.itemsize > 4:
        return WORD.min, WORD.max
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@dataclass(frozen=True)
class TensorBuffer:
    """Memory that holds elements of type `holds`, stored as `format`.

    `locate` maps an index to a pointer and offset.
    """

    holds: DType
    format: cpu.Operands
    locate: Callable[[Shape], tuple[str, Dim]]
    roomy: bool = False
    """Whether it is padded, so that a whole vector may be read and written where only some lanes matter."""

    @staticmethod
    def dense(pointer: str, of: Tensor) -> TensorBuffer:
        return TensorBuffer(of.dtype, cpu.Operands(of.dtype), lambda index: (pointer, ravel(index, of.shape)))

    @staticmethod
    def matrix(bytes_pointer: str, pitch: Dim, holds: DType, format: cpu.Operands, roomy: bool = False) -> TensorBuffer:
        pointer = f"({c_type(format.dtype)} *){bytes_pointer}"
        return TensorBuffer(holds, format, lambda index: (pointer, index[0] * pitch + index[1]), roomy)

    @property
    def element(self) -> str:
        """The name of the element type in memory.h."""
        return {BOOL: "uint8", F16: "uint16"}.get(self.format.dtype, self.format.dtype.name)

    @property
    def kind(self) -> str:
        """The type of vector that is loaded and stored. A float16 is moved as its bits, in a `vi`."""
        return "vf" if self.element == "float32" else "vi"

    @property
    def _holds_bfloats(self) -> bool:
        return self.holds.kind == "f" and self.format.dtype == cpu.BF16

    def decode(self, loaded: str) -> Vector:
        if self.holds == BOOL:
            return Vector(f"({loaded} != 0)")
        if self.format.dtype == F16:
            return Vector(f"vf_from_half({loaded})")
        if self._holds_bfloats:
            return Vector(f"vf_from_bfloat({loaded})")
        as_floats = self.format.dtype.kind == "f" != self.holds.kind
        return Vector(f"vi_of({loaded})" if as_floats else loaded, self.format.shift, *limits(self.holds))

    def encode(self, vector: Vector) -> str:
        if self.holds == BOOL:
            return f"({vector.text} & 1)"
        if self.format.dtype == F16:
            return f"vi_to_half({vector.text})"
        if self._holds_bfloats:
            return f"vi_to_bfloat({vector.text})"
        as_floats = self.format.dtype.kind == "f" != self.holds.kind
        return vector.as_floats(self.format.shift) if as_floats else vector.less(self.format.shift)
