"""Support vector machines (`ai.onnx.ml`)"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, require
from intarsia.dialects.types import F32, Array, Ints
from intarsia.importers.common import activations, indexing, loops
from intarsia.importers.common.arithmetic import affine, negate, square
from intarsia.importers.onnx.ml import Transform, best_label, labels_of, rows_of, squared_distances, transformed
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Attributes, Floats, Rules, shape_of

RULES = Rules()


@dataclass(frozen=True)
class SupportVectors(Attributes):
    coefficients: Any
    rho: Floats
    support_vectors: Any = ()
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    kernel_params: Floats = (0.0, 0.0, 0.0)
    post_transform: Transform = "NONE"

    def similarities(self, b: Node, x: Value) -> Value:
        """Applies the kernel to each row and each support vector. Without any vectors, the model is linear."""
        x = rows_of(b, x)
        if not self.support_vectors:
            return x
        vectors = b.reshape(b.constant(self.support_vectors, F32), (-1, shape_of(x)[1]))
        gamma, offset, degree = self.kernel_params
        if self.kernel_type == "RBF":
            return b.apply(nn.Exp, b.mul(squared_distances(b, x, vectors), -gamma))
        products = b.matmul(x, b.transpose(vectors, (1, 0)))
        if self.kernel_type == "LINEAR":
            return products
        products = affine(b, products, gamma, offset)
        return b.apply(nn.Pow, products, degree) if self.kernel_type == "POLY" else activations.tanh(b, products)

    def decisions(self, b: Node, x: Value, weights: Array) -> Value:
        return b.matmul(self.similarities(b, x), b.constant(weights, F32), b.constant(self.rho, F32))


@RULES("ai.onnx.ml.SVMRegressor")
def regressor(b: Node, x: Value, *, n_supports: int = 0, one_class: bool = False, svm: SupportVectors) -> Value:
    y = svm.decisions(b, x, np.array(svm.coefficients)[:, None])
    return b.select(b.less(0, y), b.constant(1, F32), -1) if one_class else transformed(b, y, svm.post_transform)


@RULES("ai.onnx.ml.SVMClassifier")
def classifier(
    b: Node,
    x: Value,
    *,
    vectors_per_class: Ints,
    classlabels_ints: Ints = (),
    classlabels_strings: Any = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    svm: SupportVectors,
) -> list[Value]:
    """Holds a contest between each pair of classes, and gives the class that wins most."""
    classes, owners = len(vectors_per_class), np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)
    require(classes > 1, "it needs two classes")
    first, second = np.array(list(itertools.combinations(range(classes), 2))).T
    duals = np.reshape(svm.coefficients, (classes - 1, -1))
    weights = duals[second - 1] * (owners == first[:, None]) + duals[first] * (owners == second[:, None])
    margins = svm.decisions(b, x, weights.T)
    wins = b.matmul(b.cast(b.less(0, margins), F32), b.constant(np.eye(classes)[first] - np.eye(classes)[second], F32))
    votes = b.add(wins, b.constant(np.bincount(second), F32))
    label = best_label(b, votes, labels_of(b, classlabels_ints, classlabels_strings))
    if prob_a:
        logits = affine(b, margins, b.constant(prob_a, F32), b.constant(prob_b, F32))
        chances = b.clamp(activations.sigmoid(b, negate(b, logits)), 1e-7, 1 - 1e-7)
        places = np.full((classes, classes), 2 * len(first))
        places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
        none = b.full((shape_of(chances)[0], 1), 0, F32)
        scores = _coupled(b, b.gather(b.concat([chances, b.sub(1, chances), none], 1), b.constant(places), 1), classes)
    else:
        scores = b.concat([negate(b, margins), margins], 1) if classes == 2 else margins
    return [label, transformed(b, scores, svm.post_transform)]


def _coupled(b: Node, chances: Value, classes: int) -> Value:
    """Finds class probabilities from the chances [rows, i, j] that class i beats j.

    This is the second method of Wu, Lin and Weng, with LIBSVM's sweeps and its rule for stopping, which decide the
    third digit.
    """
    against, eye = b.transpose(chances, (0, 2, 1)), b.constant(np.eye(classes), F32)
    form = b.sub(b.mul(b.reduce(square(b, against), "sum", [2]), eye), b.mul(chances, against))

    def residuals(b: Node, shares: Value) -> Value:
        gradient = b.reduce(b.mul(form, b.unsqueeze(shares, 1)), "sum", [2], keep=False)
        return b.sub(b.reduce(b.mul(gradient, shares), "sum", [1]), gradient)

    def is_unsettled(b: Node, shares: Value) -> Value:
        return b.apply(nn.LessEqual, 0.005 / classes, b.reduce(b.apply(nn.Abs, residuals(b, shares)), "max", [1]))

    def improve(b: Node, index: Value, carried: Values) -> loops.IterationResult:
        step = b.div(residuals(b, carried[0]), b.reduce(b.mul(form, eye), "sum", [2], keep=False))
        moved = b.add(carried[0], b.mul(step, b.gather(eye, index)))
        return loops.IterationResult([b.div(moved, b.reduce(moved, "sum", [1]))])

    def sweep(b: Node, _: Value, carried: Values) -> loops.IterationResult:
        shares = b.select(is_unsettled(b, carried[0]), loops.scan(b, classes, carried, improve)[0][0], carried[0])
        return loops.IterationResult([shares], (), b.reduce(indexing.flatten(b, is_unsettled(b, shares)), "max", [0]))

    return loops.loop(b, 100, [b.full(shape_of(chances)[:2], 1 / classes, F32)], sweep)[1][0]
