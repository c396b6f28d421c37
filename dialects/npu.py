"""Describes work for an Arm Ethos-U, as one network of TOSA 1.0 operators for each region.

The operators mean what TOSA's of the same names do, on plain integers. Zero points, multipliers and shapes, which TOSA
passes as constant tensors, are parameters here.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from xdsl.ir import Operation, Region

from intarsia.dialects import nn
from intarsia.dialects.base import Op, Tensors, Value, Values, dialect_of, require, tensor, touched
from intarsia.dialects.kernel import Kernel
from intarsia.dialects.types import I8, I32, U8, Ints, Payload, Tensor

Chip: TypeAlias = Literal[
    "u55-32", "u55-64", "u55-128", "u55-256", "u65-256", "u65-512",
    "u85-128", "u85-256", "u85-512", "u85-1024", "u85-2048",
]  # fmt: skip
DEFAULT_CHIP: Chip = "u85-256"
MAX_RANK = 6


def plain(of: Tensor) -> Tensor:
    """Returns a type as TOSA has it, with no scale and at least one axis."""
    return Tensor(of.shape or (1,), of.dtype)


class Network(Kernel):
    """Runs the TOSA operators in `tosa`. Its body says in `nn` what they compute."""

    name = "npu.network"
    tosa: Region  # type: ignore[misc]
    chip: Chip = DEFAULT_CHIP
    fast_scratch: int = 0
    """The bytes of SRAM that cache a scratch in slower memory. On a device, `scratch` includes them, at its end."""
    ports: Ints = ()
    """The offset in scratch at which the NPU expects each operand and then each result, or -1 if it is unused."""
    budget: int | None = None
    """The bytes of SRAM that Vela was told to stay within. With 0, it was told to use the least."""

    @property
    def places_in_scratch(self) -> Mapping[Value, int]:
        return {value: at for value, at in zip((*self.inputs, *self.results), self.ports) if at >= 0}

    def check(self) -> None:
        edges = zip((*self.inputs, *self.outputs), (*self.tosa.block.args, *nn.yielded(self.tosa.block)), strict=False)
        require(len(self.tosa.block.args) == len(self.inputs), "its operators take its operands")
        require(len(nn.yielded(self.tosa.block)) == len(self.outputs), "its operators give its results")
        require(len(self.ports) in (0, len(self.inputs) + len(self.outputs)), "each operand and result has a port")
        require(all(plain(tensor(outer)) == tensor(inner) for outer, inner in edges), "its two forms differ in type")
        require(all(isinstance(op, Tosa | nn.Constant | nn.Yield) for op in self.tosa.ops), "it holds only npu ops")


def networks(*holders: Operation) -> list[Network]:
    return [op for holder in holders for op in holder.walk() if isinstance(op, Network)]


def fast_scratch_bytes(every: Iterable[Network]) -> int:
    """Returns the size of the fast scratch, which networks share since they run one at a time."""
    return max((network.fast_scratch for network in every), default=0)


class Tosa(Op):
    def check(self) -> None:
        for of in touched(self):
            require(of.is_static and of.size != 0 and 0 < of.rank <= MAX_RANK, f"{of} has no fixed, small shape")
            require(of.dtype in (I8, U8, I32) and not of.quant, f"it does not take {of}")


class Declared(Tosa):
    """An operator on one tensor, whose result type is declared and not inferred."""

    x: Value
    result: Tensor


class Sliding(Declared):
    """An operator on [batch, height, width, channels]. `pad` is top, bottom, left and right, and leaves no
    remainder."""

    stride: Ints
    pad: Ints

    def check(self) -> None:
        super().check()
        require(tensor(self.x).rank == self.result.rank == len(self.pad) == 2 * len(self.stride) == 4, "it is 2-D")


class Conv2d(Tosa):
    """`weight` is [outputs, height, width, inputs]. `zeros` are the zero points of `x` and `weight`."""

    name = "npu.conv2d"
    x: Value
    weight: Value
    bias: Value
    result: Tensor
    stride: Ints
    pad: Ints
    dilation: Ints
    zeros: Ints

    def check(self) -> None:
        super().check()
        require(tensor(self.x).rank == tensor(self.weight).rank == len(self.pad) == 4, "it is 2-D")
        require(tensor(self.bias) == Tensor(self.result.shape[-1:], I32), "it has a bias for each channel")


class DepthwiseConv2d(Conv2d):
    """`weight` is [height, width, inputs, multiplier]."""

    name = "npu.depthwise_conv2d"


class MaxPool2d(Sliding):
    name = "npu.max_pool2d"
    kernel: Ints


class AvgPool2d(Sliding):
    name = "npu.avg_pool2d"
    kernel: Ints
    zero: int = 0


class Matmul(Tosa):
    name = "npu.matmul"
    x: Value
    y: Value
    zeros: Ints

    def infer(self) -> Tensors:
        x, y = tensor(self.x), tensor(self.y)
        require(x.rank == y.rank == 3 and x.shape[::2] == y.shape[:2], f"{x} cannot be multiplied by {y}")
        return (Tensor((*x.shape[:2], y.shape[2]), I32),)


class Rescale(Declared):
    """Several multipliers apply along the last axis. `zeros` are the zero points of `x` and of the result."""

    name = "npu.rescale"
    multipliers: Ints
    shifts: Ints
    zeros: Ints = (0, 0)
    rounding: Literal["single", "double"] = "single"

    def check(self) -> None:
        super().check()
        require(len(self.multipliers) == len(self.shifts) in (1, self.result.shape[-1]), "its factors do not fit")


class Resize(Declared):
    """Result row `i` lies at `(i * scale[1] + offset[0]) / scale[0]`, and columns likewise."""

    name = "npu.resize"
    mode: Literal["nearest", "bilinear"]
    scale: Ints
    offset: Ints
    border: Ints


class Unary(Tosa):
    x: Value

    def infer(self) -> Tensors:
        return (tensor(self.x),)


class Identity(Unary):
    name = "npu.identity"


class Clz(Unary):
    name = "npu.clz"


class Clamp(Unary):
    name = "npu.clamp"
    low: int
    high: int


class Table(Unary):
    name = "npu.table"
    entries: Payload


class Reverse(Unary):
    name = "npu.reverse"
    axis: int


class Binary(Tosa):
    x: Value
    y: Value

    def infer(self) -> Tensors:
        require(tensor(self.x).dtype == tensor(self.y).dtype == I32, "it takes int32")
        return (Tensor(nn.broadcast_shape([tensor(self.x).shape, tensor(self.y).shape]), I32),)


class Add(Binary):
    name = "npu.add"


class Sub(Binary):
    name = "npu.sub"


class Maximum(Binary):
    name = "npu.maximum"


class Minimum(Binary):
    name = "npu.minimum"


class Mul(Binary):
    name = "npu.mul"
    shift: int = 0


class LogicalLeftShift(Binary):
    name = "npu.logical_left_shift"


class ArithmeticRightShift(Binary):
    """Shifts right, with ties rounded up."""

    name = "npu.arithmetic_right_shift"


class Reduce(Tosa):
    x: Value
    axis: int

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(0 <= self.axis < x.rank, f"{x} has no axis {self.axis}")
        return (x.with_shape(1 if axis == self.axis else size for axis, size in enumerate(x.shape)),)


class ReduceSum(Reduce):
    name = "npu.reduce_sum"


class ReduceMax(Reduce):
    name = "npu.reduce_max"


class ReduceMin(Reduce):
    name = "npu.reduce_min"


class Cast(Declared):
    name = "npu.cast"


class Reshape(Declared):
    name = "npu.reshape"


class Tile(Declared):
    name = "npu.tile"


class Slice(Declared):
    name = "npu.slice"
    starts: Ints


class Pad(Declared):
    name = "npu.pad"
    before: Ints
    fill: int


class Transpose(Declared):
    name = "npu.transpose"
    perm: Ints


class Concat(Tosa):
    name = "npu.concat"
    parts: Values
    result: Tensor
    axis: int


DIALECT = dialect_of("npu", globals().values())
