"""Random numbers"""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.dims import Shape
from intarsia.dialects.types import BOOL, DType
from intarsia.importers.common import noise
from intarsia.importers.onnx import files
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Rules, ranked, shape_of

RULES = Rules()


def _dtype(code: int, like: Value | None) -> DType:
    return tensor(like).dtype if like is not None and not code else files.dtype_of(code or TensorProto.FLOAT)


@RULES("RandomNormal", "RandomNormalLike")
def normal(
    b: Node,
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return noise.normal(b, shape if like is None else shape_of(like), _dtype(dtype, like), mean, scale, seed)


@RULES("RandomUniform", "RandomUniformLike")
def uniform(
    b: Node,
    like: Value | None = None,
    *,
    shape: Shape = (),
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return noise.uniform(b, shape if like is None else shape_of(like), _dtype(dtype, like), low, high, seed)


@RULES("Bernoulli")
def bernoulli(b: Node, chances: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    return b.cast(noise.bernoulli(b, shape_of(chances), chances, seed), _dtype(dtype, chances))


@RULES("Multinomial")
def multinomial(
    b: Node, logits: Value, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Value:
    ranked(logits, 2)
    return b.cast(noise.categorical(b, b.emit(nn.Softmax(logits, 1)), sample_size, seed), files.dtype_of(dtype))


@RULES("Dropout")
def dropout(
    b: Node,
    x: Value,
    ratio: nn.Operand = 0.5,
    training_mode: bool = False,
    *,
    seed: int | None = None,
    is_test: Any = None,
) -> list[Value]:
    if not training_mode:
        return [x, b.full(shape_of(x), True, BOOL if b.opset >= 10 else tensor(x).dtype)]
    share = b.sub(1, b.cast(ratio if isinstance(ratio, Value) else b.constant(ratio), tensor(x).dtype))
    kept = noise.bernoulli(b, shape_of(x), share, seed)
    return [b.select(kept, b.div(x, share), 0), kept]
