"""Writes a block of `npu` ops as a TOSA 1.0 flatbuffer. Tables list their fields in the order of tosa.fbs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import flatbuffers
import numpy as np
from xdsl.ir import Block

from intarsia.dialects import nn, npu
from intarsia.dialects.base import Value, ops, tensor
from intarsia.dialects.types import I8, I32, I64, U8, Array, DType, Ints

_TYPES: Mapping[DType, int] = {I8: 3, U8: 3, I32: 5}
"""TOSA's code for each type. Its integers are signless: a rescale says how it reads them."""
_CONST, _CONST_SHAPE = 67, 75
_PROPAGATE_NAN = 1


@dataclass(frozen=True)
class Byte:
    """A field that is a boolean, or the tag of a union. Other numbers have 32 bits."""

    value: int


@dataclass(frozen=True)
class ShapeOperand:
    """An operand of TOSA's shape type."""

    values: Sequence[int]


Field: TypeAlias = "int | Byte | str | Array | Table | list[Table] | list[str] | None"
Table: TypeAlias = tuple[Field, ...]
Encoding: TypeAlias = tuple[int, Sequence[Array | ShapeOperand], Table]
"""An operator's number, the constant operands that follow its own, and its attribute."""


def _ints(values: Sequence[int]) -> Array:
    return np.array(values, I32)


def _one(value: int, dtype: DType = I8) -> Array:
    return np.array([value], dtype)


def _convolution(number: int, op: npu.Conv2d) -> Encoding:
    return number, [*map(_one, op.zeros)], (_ints(op.pad), _ints(op.stride), _ints(op.dilation), Byte(0), _TYPES[I32])


def _window(op: npu.MaxPool2d | npu.AvgPool2d) -> Table:
    return _ints(op.kernel), _ints(op.stride), _ints(op.pad)


def _rescale(op: npu.Rescale) -> Encoding:
    dtypes = tensor(op.x).dtype, op.result.dtype
    operands = [_ints(op.multipliers), np.array(op.shifts, I8), *map(_one, op.zeros, dtypes)]
    rounding = {"single": 1, "double": 3}[op.rounding]
    return 66, operands, (Byte(1), rounding, Byte(len(op.shifts) > 1), *(Byte(dtype == U8) for dtype in dtypes))


def _extents(op: npu.Declared) -> list[tuple[int, int]]:
    return list(zip(tensor(op.x).static_shape, op.result.static_shape))


def _pad(op: npu.Pad) -> Encoding:
    amounts = [n for (size, padded), before in zip(_extents(op), op.before) for n in (before, padded - size - before)]
    return 56, [ShapeOperand(amounts), _one(op.fill, op.result.dtype)], ()


_ENCODINGS: Mapping[type[npu.Tosa], Callable[[Any], Encoding]] = {
    npu.AvgPool2d: lambda op: (2, [_one(op.zero)] * 2, (*_window(op), _TYPES[I32])),
    npu.Conv2d: lambda op: _convolution(3, op),
    npu.DepthwiseConv2d: lambda op: _convolution(5, op),
    npu.Matmul: lambda op: (7, [*map(_one, op.zeros)], ()),
    npu.MaxPool2d: lambda op: (8, [], (*_window(op), _PROPAGATE_NAN)),
    npu.Clamp: lambda op: (11, [], (_one(op.low), _one(op.high), _PROPAGATE_NAN)),
    npu.Add: lambda op: (15, [], ()),
    npu.ArithmeticRightShift: lambda op: (16, [], (Byte(1),)),
    npu.LogicalLeftShift: lambda op: (22, [], ()),
    npu.Maximum: lambda op: (26, [], (_PROPAGATE_NAN,)),
    npu.Minimum: lambda op: (27, [], (_PROPAGATE_NAN,)),
    npu.Mul: lambda op: (28, [_one(op.shift)], ()),
    npu.Sub: lambda op: (30, [], ()),
    npu.Table: lambda op: (31, [op.entries.array], ()),
    npu.Clz: lambda op: (35, [], ()),
    npu.ReduceMax: lambda op: (51, [], (op.axis, _PROPAGATE_NAN)),
    npu.ReduceMin: lambda op: (52, [], (op.axis, _PROPAGATE_NAN)),
    npu.ReduceSum: lambda op: (54, [], (op.axis,)),
    npu.Concat: lambda op: (55, [], (op.axis,)),
    npu.Pad: _pad,
    npu.Reshape: lambda op: (57, [ShapeOperand(op.result.shape)], ()),
    npu.Reverse: lambda op: (58, [], (op.axis,)),
    npu.Slice: lambda op: (59, [ShapeOperand(op.starts), ShapeOperand(op.result.shape)], ()),
    npu.Tile: lambda op: (60, [ShapeOperand([tiled // size for size, tiled in _extents(op)])], ()),
    npu.Transpose: lambda op: (61, [], (_ints(op.perm),)),
    npu.Resize: lambda op: (64, [*map(ShapeOperand, (op.scale, op.offset, op.border))], (1 + (op.mode == "bilinear"),)),
    npu.Cast: lambda op: (65, [], ()),
    npu.Rescale: _rescale,
    npu.Identity: lambda op: (68, [], ()),
}


def inputs_of(block: Block) -> list[Value]:
    return [value for value in block.args if value.uses]


def names_of(block: Block) -> dict[Value, str]:
    """Returns the name that the file gives each value."""
    names = {op.value: f"t{index}" for index, op in enumerate(ops(block)[:-1])}
    names |= {value: f"output{index}" for index, value in enumerate(nn.yielded(block))}
    return names | {value: f"input{value.index}" for value in block.args}


@dataclass
class _Graph:
    operators: list[Table] = field(default_factory=list)
    tensors: list[Table] = field(default_factory=list)
    shapes: list[Table] = field(default_factory=list)

    def tensor(self, name: str, shape: Ints, dtype: DType, data: Array | None = None) -> None:
        self.tensors.append((name, _ints(shape), _TYPES[dtype], None if data is None else _bytes(data)))

    def operator(self, number: int, attribute: Table, inputs: list[str], output: str) -> None:
        self.operators.append((number, Byte(number), attribute, inputs, [output]))

    def constant(self, name: str, contents: Array | ShapeOperand) -> str:
        if isinstance(contents, ShapeOperand):
            self.shapes.append((name, len(contents.values), _bytes(np.array(contents.values, I64))))
        else:
            self.tensor(name, contents.shape, contents.dtype, contents)
        self.operator(_CONST_SHAPE if isinstance(contents, ShapeOperand) else _CONST, (), [], name)
        return name


def serialize(block: Block) -> bytes:
    graph, names = _Graph(), names_of(block)
    for value in inputs_of(block):
        graph.tensor(names[value], tensor(value).static_shape, tensor(value).dtype)
    for op in ops(block):
        if isinstance(op, nn.Constant):
            graph.constant(names[op.value], op.payload.array)
        elif isinstance(op, npu.Tosa):
            name, (number, constants, attribute) = names[op.value], _ENCODINGS[type(op)](op)
            extra = [graph.constant(f"{name}.{index}", contents) for index, contents in enumerate(constants)]
            graph.tensor(name, op.tensor.static_shape, op.tensor.dtype)
            graph.operator(number, attribute, [*(names[value] for value in op.operands), *extra], name)
    inputs, outputs = ([names[value] for value in values] for values in (inputs_of(block), nn.yielded(block)))
    main: Table = ("main", graph.operators, graph.tensors, inputs, outputs, graph.shapes)
    region: Table = ("main", [main])
    version: Table = (1, 0, 0, Byte(0))
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    builder.Finish(_write(builder, (version, [region])), b"TOSA")
    return bytes(builder.Output())


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(U8)


def _write(builder: Any, item: Field) -> Any:
    """Writes a string, a vector or a nested table, and returns its offset."""
    if isinstance(item, str):
        return builder.CreateSharedString(item)
    if isinstance(item, np.ndarray):
        builder.Prep(8, item.nbytes)
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_write(builder, each) for each in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    assert isinstance(item, tuple)
    offsets = [None if each is None or isinstance(each, int | Byte) else _write(builder, each) for each in item]
    builder.StartObject(len(item))
    for slot, (each, offset) in enumerate(zip(item, offsets)):
        if offset is not None:
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        elif isinstance(each, Byte):
            builder.PrependUint8Slot(slot, each.value, 0)
        elif each is not None:
            builder.PrependInt32Slot(slot, each, 0)
    return builder.EndObject()
