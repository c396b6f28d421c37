"""Decision trees, evaluated without branches: every tree goes down one level in each step, by gathers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.nn import Builder
from intarsia.dialects.types import I32, Array
from intarsia.importers.common import indexing, loops
from intarsia.importers.common.arithmetic import affine, is_nan
from intarsia.importers.rules import ranked

_LEVELS_PER_ITERATION = 4


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, with one entry for each node in each array but `roots`.

    A row goes to a node's first child if its feature compares with the threshold as `comparisons` says: one of
    `<=`, `<`, `>=`, `>`, `==` and `!=`. A leaf is both of its own children.
    """

    roots: Array
    features: Array
    comparisons: Array
    thresholds: Array
    children: Array
    """Each node's two children, as [nodes, 2]."""
    nan_goes_first: Array

    def depth(self) -> int:
        level, is_leaf = self.roots, self.children[:, 0] == np.arange(len(self.children))
        for depth in range(len(self.children) + 1):
            if not (level := level[~is_leaf[level]]).size:
                return depth
            level = np.unique(self.children[level])
        raise ValueError("a tree has a cycle")


def leaves(b: Builder, x: Value, forest: Forest) -> Value:
    """Finds the leaf of each tree that each row of `x` reaches, as int32 [rows, trees]."""
    rows, width = ranked(x, 2)
    known_width = tensor(x).with_shape([width]).static_shape[0]
    require(
        ((forest.features >= 0) & (forest.features < known_width)).all(), f"it reads features that {tensor(x)} lacks"
    )

    # Every comparison becomes `low <= x <= high`, or its negation, which exchanges the children.
    kinds, thresholds = forest.comparisons, forest.thresholds.astype(tensor(x).dtype)
    is_negated, is_equality = np.isin(kinds, (">", ">=", "!=")), np.isin(kinds, ("==", "!="))
    highs = np.where(np.isin(kinds, ("<", ">=")), np.nextafter(thresholds, -np.inf), thresholds)
    children = np.where(is_negated[:, None], forest.children[:, ::-1], forest.children)
    nan_is_inside = (forest.nan_goes_first | (kinds == "!=")) != is_negated
    nan_matters = (nan_is_inside & (children[:, 0] != children[:, 1])).any()

    tables = (forest.features.astype(I32), highs, children.astype(I32).ravel())
    features, high, child = map(b.constant, tables)
    low = b.constant(np.where(is_equality, thresholds, -np.inf), thresholds.dtype) if is_equality.any() else None
    takes_nan = b.constant(nan_is_inside) if nan_matters else None
    values = indexing.flatten(b, x)
    starts = None if rows == 1 else b.unsqueeze(b.mul(b.iota(rows, I32), width), 1)

    def descend(b: Builder, nodes: Value, levels: int) -> Value:
        for _ in range(levels):
            seen = b.gather(values, affine(b, b.gather(features, nodes), None, starts))
            inside = b.apply(nn.LessEqual, seen, b.gather(high, nodes))
            if low is not None:
                inside = b.apply(nn.And, inside, b.apply(nn.LessEqual, b.gather(low, nodes), seen))
            if takes_nan is not None:
                inside = b.select(is_nan(b, seen), b.gather(takes_nan, nodes), inside)
            first = b.add(nodes, nodes)
            nodes = b.gather(child, b.select(inside, first, b.add(first, 1)))
        return nodes

    def iteration(b: Builder, _: Value, carried: Values) -> loops.IterationResult:
        return loops.IterationResult([descend(b, carried[0], _LEVELS_PER_ITERATION)])

    iterations, rest = divmod(forest.depth(), _LEVELS_PER_ITERATION)
    nodes = descend(b, b.broadcast(b.constant(forest.roots[None], I32), (rows, len(forest.roots))), rest)
    return loops.scan(b, iterations, [nodes], iteration)[0][0] if iterations else nodes
