"""Operators that combine, order or normalize along axes."""

from __future__ import annotations

from typing import Literal

import tflite

from intarsia.dialects import nn
from intarsia.dialects.base import Value, tensor
from intarsia.dialects.nn import integer
from intarsia.dialects.types import I32
from intarsia.importers.common import indexing, statistics
from intarsia.importers.tflite import fixed
from intarsia.importers.tflite.node import Node, Rule, Rules, is_quantized, refuse_quantized

Combine = Literal["sum", "mean", "prod", "max", "min"]


def _reduced(n: Node, combine: Combine) -> Value:
    b, x, axes = n.b, n[0], n.ints(1)
    if combine in ("sum", "mean") and is_quantized(x):
        return (integer.mean if combine == "mean" else integer.total)(b, x, axes, n.to)
    if combine == "mean" and tensor(x).dtype.kind != "f":
        return statistics.mean(b, x, sorted({b.axis(x, axis) for axis in axes}))
    if combine == "prod":
        refuse_quantized(x)
    return b.reduce(x, combine, axes)


def _reduction(combine: Combine) -> Rule:
    def rule(n: Node) -> Value:
        x = _reduced(n, combine)
        return x if n.options(tflite.ReducerOptions).KeepDims() else n.b.squeeze(x, *n.ints(1))

    return rule


def _arg(combine: Literal["max", "min"]) -> Rule:
    def rule(n: Node) -> Value:
        axis = n.b.axis(n[0], *n.ints(1))
        return n.b.cast(n.b.squeeze(n.b.emit(nn.ArgReduce(n[0], combine, axis)), axis), n.to.dtype)

    return rule


def _top_k(n: Node) -> list[Value]:
    indices = n.b.emit(nn.TopK(n[0], n.sizes(1)[0]))
    dtype = n.scope.subgraph.tensors[n.operator.outputs[1]].element.dtype
    return [indexing.gather_elements(n.b, n[0], indices, -1), n.b.cast(indices, dtype)]


def _cumsum(n: Node) -> Value:
    options = n.options(tflite.CumsumOptions)
    return statistics.accumulate(n.b, n[0], "sum", n.ints(1)[0], options.Exclusive(), options.Reverse())


def _l2_normalize(n: Node) -> Value:
    b, x = n.b, n[0]
    if is_quantized(x):
        return fixed.l2_normalize(b, x, n.to)
    return b.div(x, b.clamp(b.apply(nn.Sqrt, b.reduce(b.mul(x, x), "sum", [-1])), 1e-6))


def _local_response(n: Node) -> Value:
    b, x, options = n.b, n[0], n.options(tflite.LocalResponseNormalizationOptions)
    radius, rows = options.Radius(), b.reshape(b.mul(x, x), [-1, tensor(x).shape[-1], 1])
    means = b.emit(nn.Pool(rows, "average", "nhwc", (2 * radius + 1,), (1,), (1,), (radius,), (radius,), True))
    base = b.add(b.mul(b.reshape(means, tensor(x).shape), options.Alpha() * (2 * radius + 1)), options.Bias())
    return b.mul(x, b.apply(nn.Pow, base, -options.Beta()))


def _bucketize(n: Node) -> Value:
    b, boundaries = n.b, n.options(tflite.BucketizeOptions).BoundariesAsNumpy()
    passed = b.apply(nn.LessEqual, b.constant(boundaries), b.unsqueeze(n.real(n[0]), -1))
    return b.reduce(b.cast(passed, I32), "sum", [-1], keep=False)


RULES: Rules = {
    "MEAN": _reduction("mean"),
    "SUM": _reduction("sum"),
    "REDUCE_PROD": _reduction("prod"),
    "REDUCE_MAX": _reduction("max"),
    "REDUCE_MIN": _reduction("min"),
    "REDUCE_ANY": _reduction("max"),
    "REDUCE_ALL": _reduction("min"),
    "ARG_MAX": _arg("max"),
    "ARG_MIN": _arg("min"),
    "TOPK_V2": _top_k,
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalize,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "BUCKETIZE": _bucketize,
}
