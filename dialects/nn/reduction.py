"""Defines the ops that combine or order the elements along axes."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims
from intarsia.dialects.base import Tensors, Value, require, tensor
from intarsia.dialects.dims import Dim
from intarsia.dialects.nn.core import NnOp, replaced, require_axis, require_per_tensor
from intarsia.dialects.types import F32, F64, I64, Array, DType, Ints, Tensor


def extremes(dtype: DType) -> tuple[Any, Any]:
    """Returns the identities of `max` and of `min`."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _require_float(value: Value) -> None:
    require(tensor(value).dtype.kind == "f", f"it does not take {tensor(value).dtype}")


class Reduce(NnOp):
    """Reduced axes stay, with size 1. `mean` is for floats; `max` and `min` give NaN if they meet one."""

    name = "nn.reduce"
    x: Value
    combine: Literal["sum", "mean", "prod", "max", "min"]
    axes: Ints

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(list(self.axes) == sorted(set(self.axes)), "its axes are in rising order")
        for axis in self.axes:
            require_axis(self.x, axis)
        if self.combine == "mean":
            _require_float(self.x)
        require(self.combine in ("max", "min") or not (x.quant or x.dtype.kind == "b"), "it sums plain numbers")
        require_per_tensor(self.x)
        return (x.with_shape(1 if axis in self.axes else size for axis, size in enumerate(x.shape)),)

    def evaluate(self, x: Array) -> Any:
        if self.combine in ("max", "min"):
            return getattr(x, self.combine)(self.axes, keepdims=True, initial=extremes(x.dtype)[self.combine == "min"])
        wide = F64 if x.dtype.kind == "f" else x.dtype
        if self.combine == "prod":
            return x.prod(self.axes, wide, keepdims=True)
        total = x.sum(self.axes, wide, keepdims=True)
        return total if self.combine == "sum" else total / np.prod([x.shape[axis] for axis in self.axes])


class ArgReduce(NnOp):
    """Gives the index of the first largest or least element, or of the first NaN. The axis stays, with size 1."""

    name = "nn.arg_reduce"
    x: Value
    combine: Literal["max", "min"]
    axis: int

    def infer(self) -> Tensors:
        require_axis(self.x, self.axis)
        require_per_tensor(self.x)
        require(tensor(self.x).shape[self.axis] != 0, "its axis is empty")
        return (Tensor(replaced(tensor(self.x).shape, self.axis, 1), I64),)

    def evaluate(self, x: Array) -> Any:
        return (x.argmax if self.combine == "max" else x.argmin)(self.axis, keepdims=True)


class Accumulate(NnOp):
    """Gives running sums or products, each including its own element."""

    name = "nn.accumulate"
    x: Value
    combine: Literal["sum", "prod"]
    axis: int

    def infer(self) -> Tensors:
        require_axis(self.x, self.axis)
        require(not tensor(self.x).quant and tensor(self.x).dtype.kind != "b", "it sums plain numbers")
        return (tensor(self.x),)

    def evaluate(self, x: Array) -> Any:
        return (x.cumsum if self.combine == "sum" else x.cumprod)(self.axis, F64 if x.dtype.kind == "f" else x.dtype)


class TopK(NnOp):
    """Gives the indices of the `k` largest or least elements of the last axis, best first, with ties in index order."""

    name = "nn.top_k"
    x: Value
    k: Dim
    largest: bool = True

    def infer(self) -> Tensors:
        x = tensor(self.x)
        require(x.rank and not dims.at_most(x.shape[-1] + 1, self.k), f"{x} has no {self.k} elements in a row")
        return (Tensor((*x.shape[:-1], self.k), I64),)

    def evaluate(self, x: Array) -> Any:
        if self.largest:  # NaN counts as the largest value.
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], stable=True)[..., ::-1]
        else:
            order = np.argsort(x, stable=True)
        return order[..., : self.tensor.static_shape[-1]]


class Softmax(NnOp):
    name = "nn.softmax"
    x: Value
    axis: int

    def infer(self) -> Tensors:
        require_axis(self.x, self.axis)
        _require_float(self.x)
        return (tensor(self.x),)

    def evaluate(self, x: Array) -> Array:
        return softmax(x, self.axis)


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x.astype(F64) - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


class LayerNorm(NnOp):
    """Computes `(x - mean) / sqrt(variance + epsilon)` along the last axis. Gain and bias are ops of their own.

    If not `centred`, the mean is taken to be 0, which is RMS normalization.
    """

    name = "nn.layer_norm"
    x: Value
    epsilon: float
    centred: bool = True

    def infer(self) -> Tensors:
        require_axis(self.x, 0)
        _require_float(self.x)
        return (tensor(self.x),)

    def evaluate(self, x: Array) -> Any:
        x = x.astype(F64)
        if self.centred:
            x = x - x.sum(-1, keepdims=True) / x.shape[-1]
        return x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + self.epsilon)


class Suppress(NnOp):
    """Runs non-max suppression for each batch and class. Gives up to `limit` box indices, best first, then -1s.

    `boxes` is [batch, n, 4], as two opposite corners (y, x, y, x), and `scores` is [batch, classes, n]. A box stays if
    its score is above `score_threshold` and its overlap with each box before it is not above `iou_threshold`.
    """

    name = "nn.suppress"
    boxes: Value
    scores: Value
    iou_threshold: Value
    score_threshold: Value
    limit: int

    def infer(self) -> Tensors:
        boxes, scores = tensor(self.boxes), tensor(self.scores)
        require(all(tensor(operand).dtype == F32 for operand in self.operands), "it takes float32")
        require(
            scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4), f"{boxes} does not fit {scores}"
        )
        require(tensor(self.iou_threshold).size == tensor(self.score_threshold).size == 1, "thresholds are numbers")
        return (Tensor((*scores.shape[:2], self.limit), I64),)

    def evaluate(self, boxes: Array, scores: Array, iou_threshold: Array, score_threshold: Array) -> Array:
        low, high = np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])
        area = (high - low).prod(-1)
        chosen = np.full((*scores.shape[:2], self.limit), -1)
        for batch, label in np.ndindex(scores.shape[:2]):
            score = scores[batch, label]
            left = np.argsort(-score, stable=True)
            left = left[score[left] > score_threshold.reshape(())]
            for slot in range(self.limit):
                if not left.size:
                    break
                chosen[batch, label, slot], best, left = left[0], left[0], left[1:]
                sides = np.minimum(high[batch, best], high[batch, left]) - np.maximum(
                    low[batch, best], low[batch, left]
                )
                shared = np.maximum(sides, 0).prod(-1)
                left = left[~(shared / (area[batch, best] + area[batch, left] - shared) > iou_threshold.reshape(()))]
        return chosen
