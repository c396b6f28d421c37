"""Derives Winograd's transforms along one axis, and writes them as C."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from intarsia.codegen.literals import c_literal
from intarsia.codegen.source import Source
from intarsia.codegen.vector.buffers import Vector
from intarsia.dialects.cpu.row_patches import PATCH
from intarsia.dialects.types import F32, Array

_POINTS = (0, 1, -1, -2, 0.5, 2, -0.5)
"""The interpolation points are the first few of these, and infinity. Powers of 2 keep the errors small."""


@cache
def transforms(taps: int) -> tuple[Array, Array, Array]:
    """Returns the Toom-Cook matrices, for which `outputs @ ((weights @ window) * (inputs @ x))` convolves `x`."""
    points = np.array(_POINTS[: PATCH + taps - 2], float)
    others = [np.delete(points, i) for i in range(len(points))]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.array([*(np.r_[np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]])
    scales = np.array([*(np.prod(point - roots) for point, roots in zip(points, others)), 1])
    return inputs, powers(taps) / scales[:, None], powers(PATCH).T


def mixed(source: Source, matrix: Array, vectors: Sequence[Vector]) -> list[str]:
    """Returns C for each row of `matrix @ vectors`, without the terms whose factor is 0."""
    names, matrix = [source.define("vf", vector.text) for vector in vectors], matrix.copy()
    is_odd = np.arange(len(matrix)) % 2 == 1
    for a, b in combinations(range(len(names)), 2):
        # Of two opposite points, even rows need only the sum, and odd rows only the difference.
        if matrix[:, a].all() and np.array_equal(matrix[:, b], np.where(is_odd, -1, 1) * matrix[:, a]):
            names[a], names[b] = (source.define("vf", f"{names[a]} {sign} {names[b]}") for sign in "+-")
            matrix[:, a], matrix[:, b] = matrix[:, a] * ~is_odd, matrix[:, a] * is_odd
    return [_weighted_sum(factors, names) for factors in matrix]


def _weighted_sum(factors: Array, names: Sequence[str]) -> str:
    (factor, text), *rest = sorted((term for term in zip(factors, names) if term[0]), key=lambda term: term[0] != 1)
    text = text if factor == 1 else f"{text} * {c_literal(factor, F32)}"
    for factor, name in rest:
        if abs(factor) == 1:
            text = f"({text} {'+' if factor > 0 else '-'} {name})"
        else:
            text = f"vf_fma(vf_splat({c_literal(factor, F32)}), {name}, {text})"
    return text
