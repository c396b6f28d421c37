"""Decision trees and their ensembles (`ai.onnx.ml`)"""

from __future__ import annotations

import typing
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import BOOL, F32, F64, I64, Array, Ints
from intarsia.importers.common import forests, indexing
from intarsia.importers.common.arithmetic import affine, negate
from intarsia.importers.onnx.ml import Transform, best_label, labels_of, rows_of, transformed
from intarsia.importers.onnx.node import Node, Stored
from intarsia.importers.rules import Attributes, Rules

RULES = Rules()

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]
_COMPARISONS = {"LEQ": "<=", "LT": "<", "GTE": ">=", "GT": ">", "EQ": "==", "NEQ": "!="}
"""The comparisons, in the order of TreeEnsemble's codes."""
_MEMBER = 6


def _numbers(b: Node, floats: Any, stored: Stored | None) -> Array:
    return np.asarray(floats if stored is None else b.scope.model.weights.array(stored), F64)


def _scores(
    b: Node, x: Value, forest: forests.Forest, votes: tuple[Array, Array, Array], targets: int, how: Aggregate
) -> Value:
    """Combines the votes of the leaves that each row reaches. A vote is a node, a target and a weight."""
    nodes, columns, weights = votes
    require(((columns >= 0) & (columns < targets)).all(), f"it has only {targets} targets")
    voters, rows = np.unique(nodes, return_inverse=True)
    nothing = {"MIN": np.inf, "MAX": -np.inf}.get(how, 0.0)
    table = np.full((len(voters) + 1, targets), nothing, tensor(x).dtype)
    combine: Any = {"MIN": np.minimum, "MAX": np.maximum}.get(how, np.add)
    combine.at(table, (rows, columns), weights)
    row_of = np.full(len(forest.features), len(voters), np.int32)
    row_of[voters] = np.arange(len(voters))
    cast = b.gather(b.constant(table), b.gather(b.constant(row_of), forests.leaves(b, x, forest)))
    if how in ("SUM", "AVERAGE"):
        return b.reduce(cast, "sum" if how == "SUM" else "mean", [1], keep=False)
    extreme = b.reduce(cast, "min" if how == "MIN" else "max", [1], keep=False)
    return b.select(b.equal(extreme, nothing), 0, extreme)


@dataclass(frozen=True)
class NumberedTrees(Attributes):
    """The trees of the two older operators, which name each node by its tree and its number there."""

    nodes_treeids: Any
    nodes_nodeids: Any
    nodes_featureids: Any
    nodes_modes: Any
    nodes_truenodeids: Any
    nodes_falsenodeids: Any
    nodes_values: Any = ()
    nodes_values_as_tensor: Any = None
    nodes_missing_value_tracks_true: Any = ()
    nodes_hitrates: Any = None
    nodes_hitrates_as_tensor: Any = None
    base_values: Any = ()
    base_values_as_tensor: Any = None
    post_transform: Transform = "NONE"

    def places(self, trees: Any, numbers: Any) -> Array:
        index = {name: place for place, name in enumerate(zip(self.nodes_treeids, self.nodes_nodeids, strict=True))}
        return np.array([index[name] for name in zip(trees, numbers, strict=True)], I64)

    def forest(self, b: Node) -> forests.Forest:
        is_leaf = np.array(self.nodes_modes) == "LEAF"
        sides = [
            np.where(is_leaf, self.nodes_nodeids, ids) for ids in (self.nodes_truenodeids, self.nodes_falsenodeids)
        ]
        children = np.stack([self.places(self.nodes_treeids, side.tolist()) for side in sides], 1)
        return forests.Forest(
            np.setdiff1d(np.arange(len(children)), children[~is_leaf]),
            np.where(is_leaf, 0, self.nodes_featureids),
            np.array(
                ["<=" if mode == "LEAF" else _COMPARISONS[mode.removeprefix("BRANCH_")] for mode in self.nodes_modes]
            ),
            _numbers(b, self.nodes_values, self.nodes_values_as_tensor),
            children,
            np.array(self.nodes_missing_value_tracks_true or np.zeros_like(is_leaf), BOOL),
        )

    def base(self, b: Node) -> Array:
        return _numbers(b, self.base_values, self.base_values_as_tensor)


def _with_base(b: Node, scores: Value, base: Array) -> Value:
    return affine(b, scores, None, b.constant(base, tensor(scores).dtype) if base.any() else None)


@RULES("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    b: Node,
    x: Value,
    *,
    n_targets: int,
    target_treeids: Any,
    target_nodeids: Any,
    target_ids: Any,
    target_weights: Any = (),
    target_weights_as_tensor: Stored | None = None,
    aggregate_function: Aggregate = "SUM",
    trees: NumberedTrees,
) -> Value:
    weights = _numbers(b, target_weights, target_weights_as_tensor)
    votes = (trees.places(target_treeids, target_nodeids), np.array(target_ids), weights)
    scores = _scores(b, rows_of(b, x, keeps_doubles=True), trees.forest(b), votes, n_targets, aggregate_function)
    return transformed(b, b.cast(_with_base(b, scores, trees.base(b)), F32), trees.post_transform)


@RULES("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(
    b: Node,
    x: Value,
    *,
    class_treeids: Any,
    class_nodeids: Any,
    class_ids: Any,
    class_weights: Any = (),
    class_weights_as_tensor: Stored | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Any = (),
    trees: NumberedTrees,
) -> list[Value]:
    labels, classes = (
        labels_of(b, classlabels_int64s, classlabels_strings),
        len(classlabels_strings or classlabels_int64s),
    )
    weights, base = _numbers(b, class_weights, class_weights_as_tensor), trees.base(b)
    has_one_score = classes == 2 and len(set(class_ids)) == 1
    votes = (trees.places(class_treeids, class_nodeids), np.array(class_ids) * (not has_one_score), weights)
    scores = _scores(
        b, rows_of(b, x, keeps_doubles=True), trees.forest(b), votes, 1 if has_one_score else classes, "SUM"
    )
    scores = _with_base(b, scores, base[-1:] if has_one_score else base)
    if not has_one_score:
        return [best_label(b, scores, labels), transformed(b, b.cast(scores, F32), trees.post_transform)]
    # The one score is the second class's probability if no weight is negative, and otherwise its margin.
    is_probability = (weights >= 0).all()
    label = b.gather(labels, b.cast(indexing.flatten(b, b.less(0.5 if is_probability else 0, scores)), I64))
    scores = b.cast(scores, F32)
    if is_probability and trees.post_transform == "NONE":
        return [label, b.concat([b.sub(1, scores), scores], 1)]
    return [label, transformed(b, b.concat([negate(b, scores), scores], 1), trees.post_transform)]


@RULES("ai.onnx.ml.TreeEnsemble")
def ensemble(
    b: Node,
    x: Value,
    *,
    n_targets: int,
    tree_roots: Any,
    nodes_featureids: Any,
    nodes_modes: Stored,
    nodes_splits: Stored,
    nodes_truenodeids: Any,
    nodes_trueleafs: Any,
    nodes_falsenodeids: Any,
    nodes_falseleafs: Any,
    leaf_targetids: Any,
    leaf_weights: Stored,
    nodes_missing_value_tracks_true: Any = (),
    nodes_hitrates: Any = None,
    membership_values: Stored | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    """Numbers the leaves after the other nodes. A test for membership of a set becomes a chain of equalities."""
    modes, splits, weights = (_numbers(b, (), stored) for stored in (nodes_modes, nodes_splits, leaf_weights))
    count, comparisons = len(modes), [*_COMPARISONS.values(), "=="]
    first = np.add(nodes_truenodeids, np.multiply(nodes_trueleafs, count))
    second = np.add(nodes_falsenodeids, np.multiply(nodes_falseleafs, count))
    columns = (nodes_featureids, modes, splits, first, second, nodes_missing_value_tracks_true or [0] * count)
    nodes = [list(node) for node in zip(*columns, strict=True)]
    nodes += [[0, 0, 0, leaf, leaf, 0] for leaf in range(count, count + len(weights))]
    members = iter(_numbers(b, (), membership_values))
    for node in (nodes[index] for index in np.flatnonzero(modes == _MEMBER)):
        node[2] = next(members, np.nan)
        while not np.isnan(member := next(members, np.nan)):
            nodes.append([*node[:2], member, *node[3:]])
            node[4], node = len(nodes) - 1, nodes[-1]
    features, kinds, thresholds, first, second, nan_goes_first = map(np.array, zip(*nodes))
    children, kinds = np.stack([first, second], 1), np.take(comparisons, kinds.astype(I64))
    forest = forests.Forest(np.array(tree_roots), features, kinds, thresholds, children, nan_goes_first != 0)
    votes = (np.arange(len(weights)) + count, np.array(leaf_targetids), weights)
    how = typing.get_args(Aggregate)[aggregate_function]
    scores = _scores(b, rows_of(b, x, keeps_doubles=True), forest, votes, n_targets, how)
    return b.cast(transformed(b, scores, typing.get_args(Transform)[post_transform]), tensor(x).dtype)
