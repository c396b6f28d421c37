"""Preprocessing and linear models (`ai.onnx.ml`)

No tensor holds strings. A string constant stands for its place in the model's list of them, so a classifier with
named classes gives the index of the class.
"""

from __future__ import annotations

import logging
import math
from typing import Any, Literal, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, F64, I64, Ints
from intarsia.importers.common import activations, arithmetic, indexing, loops, movement, statistics
from intarsia.importers.common.arithmetic import affine, square
from intarsia.importers.onnx.node import Node, Stored
from intarsia.importers.rules import Floats, Rules, ranked, shape_of

RULES = Rules()

Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def rows_of(b: Node, x: Value, keeps_doubles: bool = False) -> Value:
    """Converts features to a float matrix. A vector is one row."""
    x = b.with_rank(x if keeps_doubles and tensor(x).dtype == F64 else b.cast(x, F32), 2)
    ranked(x, 2)
    return x


def labels_of(b: Node, integers: Ints, strings: Any) -> Value:
    return b.constant(b.scope.model.numbered(strings) if strings else integers, I64)


def best_label(b: Node, scores: Value, labels: Value) -> Value:
    return b.gather(labels, b.squeeze(b.emit(nn.ArgReduce(scores, "max", 1)), 1))


def transformed(b: Node, scores: Value, transform: Transform) -> Value:
    match transform:
        case "SOFTMAX":
            return activations.softmax(b, scores)
        case "LOGISTIC":
            return activations.sigmoid(b, scores)
        case "SOFTMAX_ZERO":
            return activations.softmax(b, b.select(b.less(1e-7, b.apply(nn.Abs, scores)), scores, -math.inf))
        case "PROBIT":
            return _probit(b, scores)
    return scores


def _probit(b: Node, chance: Value) -> Value:
    """Uses Winitzki's approximation of the inverse error function, as ONNX Runtime does."""
    x = affine(b, chance, 2, -1)
    logarithm = b.apply(nn.Log, b.mul(b.sub(1, x), b.add(1, x)))
    centre = affine(b, logarithm, 0.5, 2 / (math.pi * 0.147))
    root = b.apply(nn.Sqrt, b.sub(b.apply(nn.Sqrt, b.sub(square(b, centre), b.div(logarithm, 0.147))), centre))
    return b.mul(b.mul(arithmetic.sign(b, x), root), math.sqrt(2))


def _linear(b: Node, x: Value, coefficients: Floats, intercepts: Floats) -> Value:
    x = rows_of(b, x)
    weight = b.transpose(b.reshape(b.constant(coefficients, F32), (-1, shape_of(x)[1])), (1, 0))
    return b.matmul(x, weight, b.constant(intercepts, F32) if intercepts else None)


@RULES("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    b: Node,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: Transform = "NONE",
) -> Value:
    y = _linear(b, x, coefficients, intercepts)
    require(shape_of(y)[1] == targets, f"its coefficients are not those of {targets} targets")
    return transformed(b, y, post_transform)


@RULES("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    b: Node,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Any = (),
    multi_class: Any = None,
    post_transform: Transform = "NONE",
) -> list[Value]:
    scores, labels = _linear(b, x, coefficients, intercepts), labels_of(b, classlabels_ints, classlabels_strings)
    if shape_of(scores)[1] != 1:
        return [best_label(b, scores, labels), transformed(b, scores, post_transform)]
    is_positive = b.cast(b.squeeze(b.less(0, scores), 1), I64)
    if tensor(labels).size != 2:
        return [is_positive, transformed(b, scores, post_transform)]
    both = transformed(b, scores, "PROBIT") if post_transform == "PROBIT" else b.concat([b.sub(1, scores), scores], 1)
    return [b.gather(labels, is_positive), both]


def squared_distances(b: Node, x: Value, y: Value) -> Value:
    """Returns the squared distance from each row of `x` to each of `y`.

    It subtracts first, because expanding the square would lose precision to cancellation.
    """
    return b.reduce(square(b, b.sub(b.unsqueeze(x, 1), b.unsqueeze(y, 0))), "sum", [2], keep=False)


@RULES("com.microsoft.CDist")
def distances(b: Node, x: Value, y: Value, *, metric: Literal["sqeuclidean", "euclidean"] = "sqeuclidean") -> Value:
    squares = squared_distances(b, x, y)
    return squares if metric == "sqeuclidean" else b.apply(nn.Sqrt, squares)


@RULES("ai.onnx.ml.Scaler")
def scaler(b: Node, x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    return b.mul(b.sub(b.cast(x, F32), b.constant(offset, F32)), b.constant(scale, F32))


@RULES("ai.onnx.ml.Normalizer")
def normalizer(b: Node, x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    x = b.cast(x, F32)
    size = b.reduce(x, "max", [-1]) if norm == "MAX" else statistics.norm(b, x, [-1], int(norm[1]))
    return b.div(x, b.select(b.equal(size, 0), 1, size))


@RULES("ai.onnx.ml.Binarizer")
def binarizer(b: Node, x: Value, *, threshold: float = 0.0) -> Value:
    return b.cast(b.less(threshold, x if tensor(x).dtype.kind == "f" else b.cast(x, F64)), tensor(x).dtype)


@RULES("ai.onnx.ml.Imputer")
def imputer(
    b: Node,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    replaced = replaced_value_float if tensor(x).dtype.kind == "f" else replaced_value_int64
    is_missing = arithmetic.is_nan(b, x) if math.isnan(replaced) else b.equal(x, replaced)
    return b.select(is_missing, b.constant(imputed_value_floats or imputed_value_int64s, tensor(x).dtype), x)


@RULES("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(b: Node, x: Value, indices: Value) -> Value:
    return b.gather(b.with_rank(x, 2), indexing.flatten(b, indices), -1)


@RULES("ai.onnx.ml.FeatureVectorizer")
def join_features(b: Node, *parts: Value, inputdimensions: Ints) -> Value:
    """Cuts each part to its width, or pads it with zeros."""
    matrices = [rows_of(b, indexing.merge(b, x, 1, tensor(x).rank) if tensor(x).rank > 2 else x) for x in parts]
    pairs = zip(matrices, inputdimensions, strict=True)
    return b.concat([movement.pad_axis(b, x, 1, 0, width - shape_of(x)[1]) for x, width in pairs], 1)


@RULES("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(b: Node, x: Value, *, cats_int64s: Ints = (), cats_strings: Any = (), zeros: bool = True) -> Value:
    matches = b.equal(b.unsqueeze(b.cast(x, I64), -1), labels_of(b, cats_int64s, cats_strings))
    if not zeros:
        is_known = b.reduce(b.reduce(matches, "max", [-1]), "min", range(tensor(matches).rank), keep=False)
        loops.fail_if(b, b.apply(nn.Not, is_known), f"Node '{b.source}' met a category that it does not know.")
    return b.cast(matches, F32)


@RULES("ai.onnx.ml.LabelEncoder")
def label_encoder(
    b: Node,
    x: Value,
    *,
    keys_int64s: Ints = (),
    keys_floats: Floats = (),
    keys_strings: Any = (),
    keys_tensor: Stored | None = None,
    values_int64s: Ints = (),
    values_floats: Floats = (),
    values_strings: Any = (),
    values_tensor: Stored | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "_Unused",
    default_tensor: Stored | None = None,
) -> Value:
    def column(integers: Ints, floats: Floats, strings: Any, stored: Stored | None) -> Value:
        return b.stored(stored) if stored else b.constant(floats, F32) if floats else labels_of(b, integers, strings)

    keys = column(keys_int64s, keys_floats, keys_strings, keys_tensor)
    values = column(values_int64s, values_floats, values_strings, values_tensor)
    defaults = ((default_int64,), (default_float,) * (tensor(values).dtype.kind == "f"))
    default = column(*defaults, (default_string,) * bool(values_strings), default_tensor)
    x = b.unsqueeze(x, -1)
    matches = b.apply(nn.Or, b.equal(x, keys), b.apply(nn.And, arithmetic.is_nan(b, x), arithmetic.is_nan(b, keys)))
    places = b.reduce(b.select(matches, b.add(b.iota(tensor(keys).size), 1), 0), "max", [-1], keep=False)
    return b.gather(b.concat([b.cast(b.reshape(default, [1]), tensor(values).dtype), values], 0), places)


@RULES("ai.onnx.ml.ZipMap")
def zip_map(b: Node, scores: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Any = ()) -> Value:
    """Leaves the scores as a matrix, since the keys of every row's dictionary are the same constants."""
    labels = classlabels_strings or classlabels_int64s
    require(shape_of(scores)[-1:] == (len(labels),), f"{tensor(scores)} does not have {len(labels)} columns")
    note = "'%s' is a matrix, not a list of dictionaries. Its columns are the classes %s."
    logging.getLogger("intarsia").warning(note, b.outputs[0], list(labels))
    return b.with_rank(scores, 2)
