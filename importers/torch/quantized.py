"""Quantization: PT2E, torchao and fake quantize

Each operator has a scale and a zero point for every block of its operand. Constants for the whole tensor, or for
each index of one axis, go into `nn`'s quantized types, which is what lets `integer-ops` make integer layers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.dims import Dim, Shape
from intarsia.dialects.nn import Operand
from intarsia.dialects.types import F32, I8, I16, I32, U8, U16, DType, Quant
from intarsia.importers.common import packed
from intarsia.importers.common.arithmetic import affine
from intarsia.importers.common.quantization import retyped
from intarsia.importers.refusals import Unsupported
from intarsia.importers.rules import Floats, Rule, Rules, shape_of
from intarsia.importers.torch.archive import dtype_of
from intarsia.importers.torch.node import Node

RULES = Rules()

_EPSILON = float(np.finfo(F32).eps)
_LEAST_OBSERVED_SCALE = 6.1e-5


class BlockGrid:
    """Divides a tensor into blocks of `sizes`, each with its own scale and zero point."""

    def __init__(self, x: Value, sizes: Sequence[Dim]) -> None:
        self.shape = shape_of(x)
        pairs = list(zip(self.shape, sizes, strict=True))
        self.counts = tuple(1 if size == whole else whole // size for whole, size in pairs)
        self.split: list[Dim] = []
        """The tensor's shape with an axis split in two wherever it has several blocks of several elements."""
        self.inner: list[int] = []
        """The axes of `split` that lie within a block."""
        for count, (whole, size) in zip(self.counts, pairs):
            require(count * size == whole, f"{tensor(x)} does not divide into blocks of {list(sizes)}")
            self.split += [count] if count != 1 or size == 1 else []
            if size != 1:
                self.inner.append(len(self.split))
                self.split.append(size)

    @staticmethod
    def along(x: Value, axis: int | None) -> BlockGrid:
        """Makes a block of each index of an axis, or one of the whole tensor."""
        rank = tensor(x).rank
        return BlockGrid(x, [1 if axis is not None and i == axis % rank else n for i, n in enumerate(shape_of(x))])

    @staticmethod
    def in_rows(x: Value, size: Dim | None = None) -> BlockGrid:
        *rows, length = shape_of(x)
        return BlockGrid(x, [1] * len(rows) + [length if size is None else dims.minimum(size, length)])

    def spread(self, b: Node, parameter: Operand) -> Value:
        """Shapes a scale or a zero point to broadcast against the split tensor."""
        value = b.typed(parameter, F32)
        sizes = [1 if axis in self.inner else size for axis, size in enumerate(self.split)]
        return b.reshape(value, () if tensor(value).size == 1 else sizes)

    def quant(self, b: Node, scale: Operand, zero: Operand | None) -> Quant | None:
        """Gives the quantized type's parameters, if it can hold them."""
        scales, zeros = (nn.constant_of(self.spread(b, 0 if p is None else p)) for p in (scale, zero))
        axes = [axis for axis, count in enumerate(self.counts) if count != 1]
        if scales is None or zeros is None or (zeros % 1).any() or len(axes) > 1:
            return None
        return Quant.of(scales, zeros, *axes) if all(self.counts[axis] == self.shape[axis] for axis in axes) else None


def _quantize(
    b: Node, x: Value, blocks: BlockGrid, scale: Operand, zero: Operand | None, bounds: tuple[int, int], dtype: DType
) -> Value:
    x, limits = b.cast(x, F32), np.iinfo(dtype)
    if quant := blocks.quant(b, scale, zero):
        steps = b.emit(nn.Quantize(x, tensor(x).with_dtype(dtype, quant)))
        return b.cast(steps if bounds == (limits.min, limits.max) else b.clamp(steps, *bounds), dtype)
    whole = b.apply(nn.Round, b.mul(b.reshape(x, blocks.split), b.div(1, blocks.spread(b, scale))))
    steps = affine(b, whole, None, None if zero is None else blocks.spread(b, zero))
    return b.reshape(b.cast(b.clamp(steps, *bounds), dtype), blocks.shape)


def _dequantize(b: Node, x: Value, blocks: BlockGrid, scale: Operand, zero: Operand | None) -> Value:
    if tensor(x).dtype.kind != "f" and (quant := blocks.quant(b, scale, zero)):
        return b.emit(nn.Dequantize(retyped(b, x, quant), tensor(x).with_dtype(F32)))
    stored, scales, zeros = (nn.constant_of(p) if isinstance(p, Value) else None for p in (x, scale, zero))
    lies_in_rows = len(blocks.shape) == 2 and blocks.counts[0] == blocks.shape[0]
    if lies_in_rows and stored is not None and scales is not None and (zero is None or zeros is not None):
        return packed.dequantized(b, stored, scales, zeros, stored.shape[-1] // dims.upper(blocks.counts[-1]))
    steps = b.cast(b.reshape(x, blocks.split), F32)
    steps = steps if zero is None else b.sub(steps, blocks.spread(b, zero))
    return b.reshape(b.mul(steps, blocks.spread(b, scale)), blocks.shape)


def _there_and_back(b: Node, x: Value, blocks: BlockGrid, scale: Operand, zero: Operand, low: int, high: int) -> Value:
    dtype = next(of for of in (I8, U8, I16, U16, I32) if np.iinfo(of).min <= low and high <= np.iinfo(of).max)
    return _dequantize(b, _quantize(b, x, blocks, scale, zero, (low, high), dtype), blocks, scale, zero)


# The operators of `quantized_decomposed` are given their operands in order, and the last ones only repeat types.


@RULES("quantized_decomposed.quantize_per_tensor")
def quantize_per_tensor(b: Node, x: Value, scale: Operand, zero: Operand, low: int, high: int, *_: Any) -> Value:
    return _quantize(b, x, BlockGrid.along(x, None), scale, zero, (low, high), b.dtype)


@RULES("quantized_decomposed.dequantize_per_tensor")
def dequantize_per_tensor(b: Node, x: Value, scale: Operand, zero: Operand, *_: Any) -> Value:
    return _dequantize(b, x, BlockGrid.along(x, None), scale, zero)


@RULES("quantized_decomposed.quantize_per_channel")
def quantize_per_channel(
    b: Node, x: Value, scale: Value, zero: Value, axis: int, low: int, high: int, *_: Any
) -> Value:
    return _quantize(b, x, BlockGrid.along(x, axis), scale, zero, (low, high), b.dtype)


@RULES("quantized_decomposed.dequantize_per_channel")
def dequantize_per_channel(b: Node, x: Value, scale: Value, zero: Value | None, axis: int, *_: Any) -> Value:
    return _dequantize(b, x, BlockGrid.along(x, axis), scale, zero)


@RULES("quantized_decomposed.quantize_per_token", "quantized_decomposed.quantize_per_channel_group")
def quantize_in_rows(
    b: Node, x: Value, scale: Value, zero: Value, low: int, high: int, _: Any, group: int | None = None
) -> Value:
    return _quantize(b, x, BlockGrid.in_rows(x, group), scale, zero, (low, high), b.dtype)


@RULES("quantized_decomposed.dequantize_per_token")
def dequantize_per_token(b: Node, x: Value, scale: Value, zero: Value, *_: Any) -> Value:
    return _dequantize(b, x, BlockGrid.in_rows(x), scale, zero)


@RULES("quantized_decomposed.dequantize_per_channel_group")
def dequantize_in_groups(
    b: Node, x: Value, scale: Value, zero: Value | None, low: int, high: int, stored: Any, group: int, *_: Any
) -> Value:
    return _dequantize(b, x, BlockGrid.in_rows(x, group), scale, zero)


@RULES("quantized_decomposed.embedding_byte")
def embedding(
    b: Node, table: Value, scale: Value, zero: Value | None, low: int, high: int, ids: Value, *_: Any
) -> Value:
    """Dequantizes only the rows that are looked up."""
    rows, (count, width) = b.gather(table, ids), shape_of(table)
    scale = b.gather(b.reshape(scale, (count, -1)), ids)
    zero = zero and b.gather(b.reshape(zero, (count, -1)), ids)
    return _dequantize(b, rows, BlockGrid.in_rows(rows, width // shape_of(scale)[-1]), scale, zero)


def _range(b: Node, x: Value, blocks: BlockGrid) -> tuple[Value, Value]:
    """Finds the least and the largest of each block, counting 0 among them."""
    split = b.reshape(b.cast(x, F32), blocks.split)
    least, most = b.reduce(split, "min", blocks.inner), b.reduce(split, "max", blocks.inner)
    return b.clamp(least, high=0), b.clamp(most, low=0)


def _chosen(b: Node, x: Value, blocks: BlockGrid, mapping: str, low: int, high: int, epsilon: float) -> list[Value]:
    """Chooses the scale and the zero point of each block, and shapes them as export recorded."""
    least, most = _range(b, x, blocks)
    if mapping == "ASYMMETRIC":
        scale = b.clamp(b.div(b.sub(most, least), high - low), epsilon)
        zero = b.clamp(b.sub(low, b.apply(nn.Round, b.div(least, scale))), low, high)
    else:
        below, above = ((low - high) / 2, (high - low) / 2) if mapping == "SYMMETRIC" else (low, high)
        scale = b.clamp(b.apply(nn.Max, b.div(least, below), b.div(most, above)), epsilon)
        zero = b.full(shape_of(scale), int((low + high + 1) / 2), F32)
    assert b.result is not None
    outer = [size for axis, size in enumerate(blocks.split) if axis not in blocks.inner]
    shape = {len(outer): outer, len(blocks.counts): blocks.counts}.get(len(b.result.sizes), b.result.example)
    return [b.reshape(scale, shape), b.reshape(zero, shape)]


def _choose_for_tensor(mapping: str) -> Rule:
    def rule(b: Node, x: Value, low: int, high: int, epsilon: float, _: Any) -> list[Value]:
        return _chosen(b, x, BlockGrid.along(x, None), mapping, low, high, epsilon)

    return rule


RULES["quantized_decomposed.choose_qparams"] = _choose_for_tensor("ASYMMETRIC")
RULES["quantized_decomposed.choose_qparams_symmetric"] = _choose_for_tensor("SYMMETRIC")


@RULES("quantized_decomposed.choose_qparams_per_token")
def choose_per_token(b: Node, x: Value, _: Any) -> list[Value]:
    return _chosen(b, x, BlockGrid.in_rows(x), "SYMMETRIC", -127, 127, 1e-5 / 127)


@RULES(
    "quantized_decomposed.choose_qparams_per_token_asymmetric",
    "quantized_decomposed._choose_qparams_per_token_asymmetric_impl",
)
def choose_per_token_asymmetric(b: Node, x: Value, _: Any) -> list[Value]:
    return _chosen(b, x, BlockGrid.in_rows(x), "ASYMMETRIC", -128, 127, _EPSILON)


def _bounds(dtype: DType, low: int | None, high: int | None) -> tuple[int, int]:
    return np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high


@RULES("torchao.choose_qparams_affine")
def choose_affine(
    b: Node,
    x: Value,
    mapping: Literal["SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC"],
    sizes: Shape,
    stored: int,
    low: int | None = None,
    high: int | None = None,
    epsilon: float = float(np.finfo(F32).tiny),
    *_: Any,
) -> list[Value]:
    return _chosen(b, x, BlockGrid(x, sizes), mapping, *_bounds(dtype_of(stored), low, high), epsilon)


@RULES("torchao.quantize_affine")
def quantize_affine(
    b: Node,
    x: Value,
    sizes: Shape,
    scale: Value,
    zero: Value | None,
    _: Any,
    low: int | None = None,
    high: int | None = None,
) -> Value:
    return _quantize(b, x, BlockGrid(x, sizes), scale, zero, _bounds(b.dtype, low, high), b.dtype)


@RULES("torchao.dequantize_affine")
def dequantize_affine(b: Node, x: Value, sizes: Shape, scale: Value, zero: Value | None, *_: Any) -> Value:
    return _dequantize(b, x, BlockGrid(x, sizes), scale, zero)


@RULES(
    *(f"fake_quantize_per_{unit}_affine{mask}" for unit in ("tensor", "channel") for mask in ("", "_cachemask")),
    *(f"_fake_quantize_learnable_per_{unit}_affine" for unit in ("tensor", "channel")),
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
    "quantized_decomposed.fake_quant_per_channel",
)
def fake_quantize(
    b: Node,
    x: Value,
    scale: Operand,
    zero_point: Operand,
    axis: int | None = None,
    quant_min: int = 0,
    quant_max: int = 255,
    fake_quant_enabled: bool = True,
    grad_factor: Any = None,
) -> Value:
    zero = b.clamp(b.apply(nn.Round, b.typed(zero_point, F32)), quant_min, quant_max)
    return (
        _there_and_back(b, x, BlockGrid.along(x, axis), scale, zero, quant_min, quant_max) if fake_quant_enabled else x
    )


@RULES("fused_moving_avg_obs_fake_quant")
def observed_fake_quantize(
    b: Node,
    x: Value,
    observer_on: bool,
    fake_quant_on: bool,
    running_min: Floats,
    running_max: Floats,
    scale: Value,
    zero_point: Value,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Value:
    if observer_on:
        raise Unsupported("its observer still learns, as it does until model.apply(disable_observer) is called")
    if not fake_quant_on:
        return x
    # PyTorch's kernel ignores the stored scale and zero point, and chooses them again from the observed range.
    least, most, levels = np.minimum(running_min, 0), np.maximum(running_max, 0), quant_max - quant_min
    is_symmetric = (least < 0) & (most > 0) & symmetric_quant
    step = np.where(is_symmetric, np.maximum(-least / (levels // 2 + 1), most / (levels // 2)), (most - least) / levels)
    step = np.where(step == 0, 0.1, step)
    zero = np.where(is_symmetric, (quant_min + quant_max) / 2, quant_min - least / step)
    chosen = b.constant(step.clip(_LEAST_OBSERVED_SCALE), F32), b.constant(zero, F32)
    return fake_quantize(b, x, *chosen, ch_axis if per_row_fake_quant else None, quant_min, quant_max)


@RULES("_int_mm")
def integer_product(b: Node, x: Value, mat2: Value) -> Value:
    return b.matmul(x, mat2)


@RULES("_weight_int8pack_mm")
def product_with_bytes(b: Node, x: Value, mat2: Value, scales: Value) -> Value:
    return b.matmul(b.cast(x, F32), b.transpose(_dequantize(b, mat2, BlockGrid.along(mat2, 0), scales, None), (1, 0)))
