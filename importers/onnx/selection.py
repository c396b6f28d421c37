"""Sorting, and results whose size depends on data"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from intarsia.dialects import dims, nn
from intarsia.dialects.base import Value, Values, require, tensor
from intarsia.dialects.types import BOOL, F32, I64, Ints
from intarsia.importers.common import arithmetic, indexing, loops, movement
from intarsia.importers.onnx.node import Node
from intarsia.importers.rules import Floats, Rules, ranked, shape_of

RULES = Rules(NonZero=indexing.nonzero)


@RULES("TopK")
def top_k(
    b: Node, x: Value, k: Value | int, *, axis: int = -1, largest: bool = True, sorted: Any = None
) -> tuple[Value, Value]:
    """Returns the top `k`, which are sorted even if the node does not ask for that."""
    k = k if isinstance(k, Value) else b.constant(k)
    if (fixed := nn.known(k)) is not None:
        return indexing.top_k(b, x, fixed.item(), axis, largest)
    _, order = indexing.top_k(b, x, shape_of(x)[b.axis(x, axis)], axis, largest)
    indices = b.truncate(order, k, axis)
    return indexing.gather_elements(b, x, indices, axis), indices


@RULES("Compress")
def compress(b: Node, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    ranked(condition, 1)
    return b.gather(indexing.flatten(b, x) if axis is None else x, indexing.true_offsets(b, condition), axis or 0)


@RULES("NonMaxSuppression")
def non_max_suppression(
    b: Node,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: bool = False,
) -> Value:
    *_, count = ranked(scores, 3)
    if center_point_box:
        centres, sizes = movement.chunks(b, boxes, 2, -1)
        boxes = b.concat([b.sub(centres, b.mul(sizes, 0.5)), b.add(centres, b.mul(sizes, 0.5))], -1)
    fixed = np.array(0) if most is None else nn.constant_of(most)
    limit = dims.upper(count) if fixed is None else max(min(fixed.item(), dims.upper(count)), 0)
    if limit == 0:
        return b.constant(np.zeros((0, 3), I64))
    thresholds = iou_threshold or b.constant(0, F32), score_threshold or b.constant(-math.inf, F32)
    chosen = b.emit(nn.Suppress(boxes, scores, *thresholds, limit))
    kept = b.less(-1, chosen)
    if most is not None and fixed is None:
        kept = b.apply(nn.And, kept, b.less(b.iota(limit), most))
    offsets = b.unsqueeze(indexing.true_offsets(b, kept), 1)
    batch, label, _ = indexing.unravel(b, offsets, shape_of(chosen))
    return b.concat([batch, label, b.gather(indexing.flatten(b, chosen), offsets)], 1)


@RULES("Unique")
def unique(b: Node, x: Value, *, axis: int | None = None, sorted: bool = True) -> list[Value]:
    x, axis = (indexing.flatten(b, x), 0) if axis is None else (x, axis)
    rows = indexing.merge(b, b.move_axis(x, axis, 0), 1, tensor(x).rank)
    count = shape_of(rows)[0]
    if count == 0:
        return [x, *[b.iota(0)] * 3]
    order = _lexical_order(b, rows)
    rising = b.gather(rows, order)
    differs = arithmetic.not_equal(b, rising, movement.pad_axis(b, rising, 0, 1, -1))
    is_new = b.apply(nn.Or, b.reduce(differs, "max", [1], keep=False), b.equal(b.iota(count), 0))
    group = b.sub(b.emit(nn.Accumulate(b.cast(is_new, I64), "sum", 0)), 1)
    firsts = b.gather(order, indexing.true_offsets(b, is_new))
    inverse = b.emit(nn.Scatter(group, order, group))
    if not sorted:
        firsts, appearance = indexing.top_k(b, firsts, tensor(firsts).size, largest=False)
        inverse = b.gather(b.emit(nn.Scatter(appearance, appearance, b.iota(tensor(firsts).size))), inverse)
    counts = b.emit(nn.Scatter(b.full(shape_of(firsts), 0, I64), inverse, b.full([count], 1, I64), "add"))
    return [b.gather(x, firsts, axis), firsts, inverse, counts]


def _lexical_order(b: Node, rows: Value) -> Value:
    """Returns the order that sorts the rows lexically, by a stable sort on each column from the last."""
    count, width = shape_of(rows)

    def by_column(b: Node, index: Value, carried: Values) -> loops.IterationResult:
        keys = b.gather(b.gather(rows, b.sub(width - 1, index), 1), carried[0])
        return loops.IterationResult([b.gather(carried[0], b.emit(nn.TopK(keys, count, largest=False)))])

    return loops.scan(b, width, [b.iota(count)], by_column)[0][0]


@RULES("TfIdfVectorizer")
def tf_idf(
    b: Node,
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Value:
    *batch, length = tensor(x).static_shape
    require(len(batch) < 2, f"{tensor(x)} should have rank 1 or 2")
    tallies = []
    for n, (start, stop) in enumerate(zip(ngram_counts, (*ngram_counts[1:], len(pool_int64s))), 1):
        grams = b.constant(np.reshape(pool_int64s[start:stop], (-1, n)), I64)
        gaps = (
            range(1, min(max_skip_count, length) + 2 if n > 1 else 2) if min_gram_length <= n <= max_gram_length else ()
        )
        places = [range(first, first + n * gap, gap) for gap in gaps for first in range(length - (n - 1) * gap)]
        seen = b.gather(b.cast(x, I64), b.constant(np.reshape(places, (-1, 1, n)), I64), -1)
        tallies.append(b.reduce(b.cast(b.reduce(b.equal(seen, grams), "min", [-1]), F32), "sum", [-3, -1], keep=False))
    counts = b.move_axis(b.concat(tallies, -1), -1, 0)
    zeros = b.full((max(ngram_indexes) + 1, *batch), 0, F32)
    counts = b.move_axis(b.emit(nn.Scatter(zeros, b.constant(ngram_indexes), counts, "add")), 0, -1)
    counts = b.cast(b.cast(counts, BOOL), F32) if mode == "IDF" else counts
    return b.mul(counts, b.constant(weights, F32)) if weights and mode != "TF" else counts
