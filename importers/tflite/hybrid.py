"""Float activations times 8-bit weights. As in LiteRT, each sample is quantized when it arrives."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import F32, I8, I32, Ints, Quant

_STEPS = Quant.of(1.0)


def is_hybrid(x: Value, weight: Value) -> bool:
    return tensor(x).dtype.kind == "f" and tensor(weight).dtype.kind != "f"


def _rounded(b: nn.Builder, x: Value) -> Value:
    return b.emit(nn.Quantize(x, tensor(x).with_dtype(I8, _STEPS), "half_away"))


def _symmetric(b: nn.Builder, x: Value, axes: Ints) -> tuple[Value, Value, None]:
    reach = b.reduce(b.apply(nn.Abs, x), "max", axes)
    reach = b.select(b.equal(reach, 0), 127, reach)
    return _rounded(b, b.mul(x, b.div(127, reach))), b.div(reach, 127), None


def _asymmetric(b: nn.Builder, x: Value, axes: Ints) -> tuple[Value, Value, Value]:
    low, high = b.clamp(b.reduce(x, "min", axes), high=0), b.clamp(b.reduce(x, "max", axes), low=0)
    scale = b.select(b.equal(low, high), 1, b.div(b.sub(high, low), 255))
    zero = b.cast(_rounded(b, b.sub(-128, b.div(low, scale))), F32)
    return _rounded(b, b.add(b.mul(x, b.div(1, scale)), zero)), scale, zero


def product(
    b: nn.Builder,
    x: Value,
    weight: Value,
    sums: Callable[[Value, Value], Value],
    weight_sums: Callable[[Value], Value],
    axes: Ints,
    is_asymmetric: bool,
) -> Value:
    """Quantizes each sample of `x`, calls `sums(x, weight)` on the integers, and scales the result to floats.

    A sample spans `axes` of `x`, and the result has its channels last. `weight_sums` adds up the weights of each
    channel. `x` must already be padded.
    """
    scales = np.array(integer.quant_of(weight).scales, F32)
    steps = b.cast(weight, I8, _STEPS)  # early converters stored signed weights as uint8
    quantized, scale, zero = (_asymmetric if is_asymmetric else _symmetric)(b, x, axes)
    total = sums(quantized, steps)
    if zero is not None:
        total = b.sub(total, b.mul(b.cast(zero, I32), weight_sums(steps)))
    return b.mul(b.cast(total, F32), b.mul(scale, b.constant(scales)))


def summed(b: nn.Builder, weight: Value, axes: Ints) -> Value:
    if (array := nn.constant_of(weight)) is not None:
        return b.constant(array.sum(axes, I32, keepdims=True))
    return b.reduce(b.cast(weight, I32), "sum", axes)


def matmul(b: nn.Builder, x: Value, weight: Value, is_asymmetric: bool) -> Value:
    return product(b, x, weight, b.matmul, lambda steps: summed(b, steps, (-2,)), (-1,), is_asymmetric)
