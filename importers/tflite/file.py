"""Reads a .tflite file into plain records. Constants stay in the mapped file until a rule asks for them."""

from __future__ import annotations

import math
import mmap
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from intarsia.dialects.base import require
from intarsia.dialects.types import BOOL, DTYPE_NAMES, F32, I8, I32, I64, U8, Array, DType, Ints, Quant, Tensor
from intarsia.importers.refusals import Unsupported, check_limits
from intarsia.support.errors import ModelError


def names_of(enum: type) -> Mapping[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


_OPERATORS, _TYPES = names_of(tflite.BuiltinOperator), names_of(tflite.TensorType)
_DTYPES: Mapping[str, DType] = {dtype.name.upper(): dtype for dtype in DTYPE_NAMES} | {"INT4": I8, "COMPLEX64": F32}
_BLOCKWISE = 2
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


@dataclass(frozen=True)
class BlockQuantization:
    """Each `size` elements of a row share a scale and a zero point. `scales` and `zeros` are tensor indices."""

    scales: int
    zeros: int
    """This is negative if there are no zero points."""
    size: int


@dataclass(frozen=True)
class TensorDeclaration:
    """A tensor, as the file declares it."""

    name: str
    kind: str
    shape: Ints
    signature: Ints
    """The shape, with -1 for each free size."""
    is_variable: bool
    data: Array
    table: Any

    @cached_property
    def element(self) -> Tensor:
        """The tensor's element type, as a scalar. With a scale for each channel, it keeps its shape too."""
        if self.kind not in _DTYPES:
            raise Unsupported(f"tensor '{self.name}' holds {self.kind.lower()}")
        dtype, quant = _DTYPES[self.kind], self.quant
        if dtype.kind not in "iu" or dtype.itemsize > 2:  # A bias has its accumulator's scale, whatever the file says.
            quant = None
        return Tensor(self.shape if quant and quant.axis is not None else (), dtype, quant)

    @cached_property
    def quant(self) -> Quant | None:
        if (table := self.table.Quantization()) is None or self.blocks:
            return None
        if table.DetailsType():
            raise Unsupported(f"tensor '{self.name}' is quantized along several axes, or in a custom way")
        scales, zeros = _vector(table.ScaleAsNumpy(), F32), _vector(table.ZeroPointAsNumpy(), I64)
        if not scales.any() and not self.data.size * scales.size:
            return None
        require(np.isfinite(scales).all() and scales.min() >= 0, f"tensor '{self.name}' has a scale of {scales.min()}")
        require(np.abs(zeros.astype(float)).max(initial=0) < 2**16, f"the zero point of '{self.name}' is out of range")
        return Quant.of(scales, zeros if zeros.size else 0, table.QuantizedDimension() if len(self.shape) > 1 else 0)

    @cached_property
    def blocks(self) -> BlockQuantization | None:
        """Reads schema.fbs's `BlockwiseQuantization`, which the `tflite` package is too old to know."""
        if (table := self.table.Quantization()) is None or table.DetailsType() != _BLOCKWISE:
            return None
        details = table.Details()
        scales, zeros, size = (details.GetSlot(field, 0, flatbuffers.number_types.Int32Flags) for field in (4, 6, 8))
        if (shape := details.Offset(10)) and details.VectorLen(shape):
            *leading, size = ints(details.GetVectorAsNumpy(flatbuffers.number_types.Int32Flags, shape))
            if set(leading) - {1}:
                raise Unsupported(f"tensor '{self.name}' is quantized in blocks that span several rows")
        if not self.is_constant:
            raise Unsupported(f"tensor '{self.name}' is quantized in blocks, and is not a constant")
        return BlockQuantization(scales, zeros, size)

    @property
    def is_constant(self) -> bool:
        return not self.is_variable and (self.data.size > 0 or 0 in self.shape or self.table.Sparsity() is not None)

    def array(self) -> Array:
        if self.kind == "COMPLEX64":
            raise Unsupported(f"tensor '{self.name}' is a complex constant")
        of = self.element.with_shape(self.shape)
        if self.kind == "INT4":
            nibbles = np.stack([self.data << 4, self.data], 1).view(I8) >> 4
            values = nibbles.ravel()[: math.prod(self.shape)]
        else:
            values = self.data != 0 if of.dtype == BOOL else self.data.view(of.dtype)
        if (sparsity := self.table.Sparsity()) is not None:
            return _dense(values, self.shape, sparsity)
        require(values.size == of.size, f"tensor '{self.name}' is {of}, but holds {values.size} values")
        return np.asarray(np.require(values.reshape(self.shape), requirements="A"))


@dataclass(frozen=True)
class SavedOperator:
    kind: str
    name: str
    """The name of the operator's first result."""
    inputs: Ints
    outputs: Ints
    table: Any
    version: int

    @property
    def custom_options(self) -> bytes:
        return _vector(self.table.CustomOptionsAsNumpy(), U8).tobytes()

    @cached_property
    def named_options(self) -> Mapping[str, Any]:
        """Reads the options of a custom operator that keeps them in a FlexBuffer."""
        return dict(flexbuffers.Loads(self.custom_options))

    def options(self, schema: type) -> Any:
        options = schema()
        table = self.table.BuiltinOptions() or self.table.BuiltinOptions2()
        options.Init(*((table.Bytes, table.Pos) if table else _empty_table()))
        return options


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[TensorDeclaration, ...]
    operators: tuple[SavedOperator, ...]
    inputs: Ints
    outputs: Ints


@dataclass(frozen=True)
class TfliteModel:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, int]
    """The subgraph of each entry point."""
    aliases: Mapping[str, tuple[Mapping[str, int], Mapping[str, int]]]
    """Each entry point's signature, which maps its input names and its output names to tensor indices."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports a parsing error as a damaged file. Tables are read lazily, so one can arise at any time."""
    try:
        yield
    except (struct.error, LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"{path} is damaged or cut short ({error}). Download or export it again.") from error


def parse(path: Path) -> TfliteModel:
    with path.open("rb") as stream:
        contents = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    if contents[4:8] != b"TFL3":
        raise ModelError(f"{path} is not a TFLite model: it lacks the mark TFL3. Check that it is the right file.")
    root = tflite.Model.GetRootAs(contents)
    kinds = [(_kind(code), code.Version()) for code in _tables(root, "OperatorCodes")]
    buffers = [_buffer(contents, buffer) for buffer in _tables(root, "Buffers")]
    subgraphs = tuple(_subgraph(subgraph, kinds, buffers) for subgraph in _tables(root, "Subgraphs"))
    if not subgraphs:
        raise ValueError("it has no graph")
    signatures = {text(signature.SignatureKey()): signature for signature in _tables(root, "SignatureDefs")}
    aliases = {key: (_aliases(each, "Inputs"), _aliases(each, "Outputs")) for key, each in signatures.items()}
    return TfliteModel(subgraphs, {key: each.SubgraphIndex() for key, each in signatures.items()}, aliases)


def _aliases(signature: Any, side: str) -> dict[str, int]:
    return {text(entry.Name()): entry.TensorIndex() for entry in _tables(signature, side)}


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def ints(vector: Array | int) -> Ints:
    return tuple(_vector(vector, I32).tolist())


def _vector(vector: Array | int, dtype: DType) -> Array:
    """Returns a vector as an array. The generated accessors return 0 for one that is absent."""
    return vector if isinstance(vector, np.ndarray) else np.zeros(0, dtype)


def _tables(parent: Any, field: str) -> list[Any]:
    count = getattr(parent, f"{field}Length")()
    if 4 * count > len(parent._tab.Bytes):
        raise ValueError(f"it claims {count} {field.lower()}")
    check_limits(count if field == "Operators" else 0)
    return [getattr(parent, field)(index) for index in range(count)]


def _empty_table() -> tuple[bytes, int]:
    builder = flatbuffers.Builder(0)
    builder.StartObject(0)
    builder.Finish(builder.EndObject())
    contents = bytes(builder.Output())
    return contents, int.from_bytes(contents[:4], "little")


def _kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    kind = _OPERATORS.get(number, f"builtin operator {number}")
    return text(code.CustomCode()) if kind == "CUSTOM" else kind


def _buffer(contents: mmap.mmap, buffer: Any) -> Array:
    if buffer.Offset() > 1:  # a model over 2 GB keeps its weights after the flatbuffer
        return np.frombuffer(contents, U8, buffer.Size(), buffer.Offset())
    return _vector(buffer.DataAsNumpy(), U8)


def _subgraph(table: Any, kinds: list[tuple[str, int]], buffers: list[Array]) -> Subgraph:
    tensors = tuple(_declared(index, tensor, buffers) for index, tensor in enumerate(_tables(table, "Tensors")))

    def indices(vector: Array | int, least: int = 0) -> Ints:
        if not all(least <= index < len(tensors) for index in ints(vector)):
            raise ValueError("it names a tensor that it lacks")
        return ints(vector)

    def operator(index: int, entry: Any) -> SavedOperator:
        (kind, version), outputs = kinds[entry.OpcodeIndex()], indices(entry.OutputsAsNumpy())
        name = tensors[outputs[0]].name if outputs else f"{kind}_{index}"
        return SavedOperator(kind, name, indices(entry.InputsAsNumpy(), -1), outputs, entry, version)

    operators = tuple(operator(*entry) for entry in enumerate(_tables(table, "Operators")))
    return Subgraph(tensors, operators, indices(table.InputsAsNumpy()), indices(table.OutputsAsNumpy()))


def _declared(index: int, table: Any, buffers: list[Array]) -> TensorDeclaration:
    shape, signature = ints(table.ShapeAsNumpy()), ints(table.ShapeSignatureAsNumpy())
    return TensorDeclaration(
        text(table.Name()) or f"tensor{index}",
        _TYPES.get(table.Type(), f"values of type {table.Type()}"),
        shape,
        signature if len(signature) == len(shape) else shape,
        table.IsVariable(),
        buffers[table.Buffer()] if table.Buffer() else np.zeros(0, U8),
        table,
    )


def _dense(values: Array, shape: Ints, sparsity: Any) -> Array:
    """Expands a sparse tensor. Each level is dense or compressed, and the levels after its axes index blocks."""
    order, blocked = ints(sparsity.TraversalOrderAsNumpy()), ints(sparsity.BlockMapAsNumpy())
    levels = _tables(sparsity, "DimMetadata")
    places: list[Array] = []
    count = 1
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            require(0 < count * level.DenseSize() <= math.prod(shape), "its sparse layout is larger than its shape")
            parents, place = np.divmod(np.arange(count * level.DenseSize()), level.DenseSize())
        else:
            place = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            ends = _indices(level.ArraySegmentsType(), level.ArraySegments())[1:]
            parents = np.searchsorted(ends, np.arange(len(place)), side="right")
        places, count = [*(earlier[parents] for earlier in places), place], len(place)
    index = [places[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(blocked, len(shape)):
        index[axis] = index[axis] * levels[order.index(block)].DenseSize() + places[order.index(block)]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(index)] = values
    return dense


def _indices(kind: int, table: Any) -> Array:
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return _vector(vector.ValuesAsNumpy(), I64).astype(I64)
