"""Defines the type of a tensor, and the contents of a constant one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from intarsia.dialects import dims
from intarsia.dialects.dims import Dim, Shape
from intarsia.support import limits
from intarsia.support.errors import ShapeError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Ints: TypeAlias = tuple[int, ...]

BOOL = np.dtype("bool")
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))

DTYPE_NAMES: Mapping[DType, str] = {BOOL: "i1"} | {
    dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in (I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64)
}


class VaryingShapeError(ShapeError):
    """A size varies where only a fixed size is allowed."""


@dataclass(frozen=True)
class Quant:
    """Says that stored integers stand for `scale * (stored - zero)`, per tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zeros: Ints
    axis: int | None = None

    @staticmethod
    def of(scale: Any, zero: Any = 0, axis: int | None = None) -> Quant:
        """Builds one from numbers or arrays. A single scale and zero point make it per-tensor, whatever `axis` is."""
        scales, zeros = np.broadcast_arrays(np.asarray(scale, F32).ravel(), np.asarray(zero, I64).ravel())
        return Quant(tuple(scales.tolist()), tuple(zeros.tolist()), axis if scales.size > 1 else None)

    @property
    def scale(self) -> float:
        (scale,) = self.scales
        return scale

    @property
    def zero(self) -> int:
        (zero,) = set(self.zeros)
        return zero


@dataclass(frozen=True)
class Tensor:
    """The type of a dense, row-major tensor. If its shape has symbols, it is dense at their values in each run."""

    shape: Shape
    dtype: DType
    quant: Quant | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(d if isinstance(d, dims.Expr) else int(d) for d in self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        if self.dtype not in DTYPE_NAMES:
            raise ShapeError(f"tensors of {self.dtype} are not supported")
        if self.rank > limits.MAX_RANK:
            raise ShapeError(f"a tensor has rank {self.rank}, and the limit is {limits.MAX_RANK}")
        if any(dims.upper(dim) < 0 for dim in self.shape):
            raise ShapeError(f"{self} has a negative dimension")
        if self.max_bytes > limits.MAX_TENSOR_BYTES:
            raise ShapeError(f"{self} is over the limit of {limits.MAX_TENSOR_BYTES} bytes for a tensor")
        if (quant := self.quant) is not None:
            channels = 1 if quant.axis is None else self.shape[quant.axis] if 0 <= quant.axis < self.rank else None
            if self.dtype.kind not in "iu" or not len(quant.scales) == len(quant.zeros) == channels:
                raise ShapeError(f"{len(quant.scales)} scales on axis {quant.axis} do not fit {self}")

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def max_bytes(self) -> int:
        return dims.upper(self.size) * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    @property
    def static_shape(self) -> Ints:
        if not self.is_static:
            raise VaryingShapeError(f"{self} must have a fixed shape here")
        return cast(Ints, self.shape)

    @property
    def zero(self) -> int:
        """The stored value that stands for 0."""
        return self.quant.zero if self.quant else 0

    def with_shape(self, shape: Iterable[Dim]) -> Tensor:
        return Tensor(tuple(shape), self.dtype, self.quant)

    def transposed(self, perm: Ints) -> Tensor:
        quant = self.quant
        if quant and quant.axis is not None:
            quant = replace(quant, axis=perm.index(quant.axis))
        return Tensor(tuple(self.shape[axis] for axis in perm), self.dtype, quant)

    def with_dtype(self, dtype: DType, quant: Quant | None = None) -> Tensor:
        return Tensor(self.shape, dtype, quant)

    def along_channels(self, values: Iterable[float], dtype: DType) -> Array:
        """Returns scales or zero points, shaped to broadcast against this tensor."""
        axis = self.quant.axis if self.quant else None
        return np.array(tuple(values), dtype).reshape([-1 if i == axis else 1 for i in range(self.rank)])

    @property
    def zeros(self) -> Array:
        return self.along_channels(self.quant.zeros if self.quant else (0,), I64)

    @property
    def scales(self) -> Array:
        return self.along_channels(self.quant.scales if self.quant else (1.0,), F32)


class Payload:
    """A read-only array that compares by content. It is never copied, nor printed by accident."""

    def __init__(self, array: Array) -> None:
        self.array = np.asarray(array).view()
        self.array.flags.writeable = False

    @cached_property
    def digest(self) -> str:
        hashed = hashlib.sha256(f"{self.array.dtype}{self.array.shape}".encode())
        hashed.update(np.ascontiguousarray(self.array).reshape(-1).view(U8).data)
        return hashed.hexdigest()[:32]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Payload) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Payload({self.array.dtype}{list(self.array.shape)})"
