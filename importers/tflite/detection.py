"""Non-max suppression, alone and as the post-processing of SSD detectors. Results are padded with zeros."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from intarsia.dialects import nn
from intarsia.dialects.base import Value, require, tensor
from intarsia.dialects.types import F32, I32, I64
from intarsia.importers.refusals import Unsupported
from intarsia.importers.tflite.node import Node, Rules


def _count(b: nn.Builder, found: Value) -> Value:
    return b.reduce(b.cast(found, I32), "sum", [0], keep=False)


def _suppress(n: Node) -> list[Value]:
    b, (limit,) = n.b, n.ints(2)
    if len(n.items) > 5 and n.array(5).any():
        raise Unsupported("it suppresses softly")
    chosen = b.emit(nn.Suppress(b.with_rank(n[0], 3), b.with_rank(n[1], 3), n[3], n[4], limit))
    chosen = b.reshape(chosen, [limit])
    found = b.less(-1, chosen)
    scores = [b.select(found, b.gather(n[1], chosen), 0)] if len(n.items) > 5 else []
    return [b.cast(b.clamp(chosen, 0), I32), *scores, _count(b, found)]


def _decode(b: nn.Builder, encoded: Value, anchors: Value, options: Mapping[str, float]) -> Value:
    """Computes each box's corners from a centre and a size that are relative to its anchor's."""
    scales = b.constant([options[f"{letter}_scale"] for letter in "yxhw"], F32)
    offsets = b.div(b.slice(encoded, 1, 0, 4), scales)
    size = b.slice(anchors, 1, 2, 2)
    centre = b.add(b.mul(b.slice(offsets, 1, 0, 2), size), b.slice(anchors, 1, 0, 2))
    half = b.mul(b.apply(nn.Exp, b.slice(offsets, 1, 2, 2)), b.mul(size, 0.5))
    return b.concat([b.sub(centre, half), b.add(centre, half)], 1)


def _survivors(b: nn.Builder, boxes: Value, scores: Value, limit: int, options: Mapping[str, float]) -> Value:
    """Returns the boxes [classes, limit] that survive, given scores [classes, boxes]. The threshold is inclusive."""
    least = np.nextafter(F32.type(options["nms_score_threshold"]), F32.type(-math.inf))
    thresholds = b.constant(options["nms_iou_threshold"], F32), b.constant(least, F32)
    return b.squeeze(b.emit(nn.Suppress(b.with_rank(boxes, 3), b.with_rank(scores, 3), *thresholds, limit)), 0)


def _by_best_class(b: nn.Builder, boxes: Value, scores: Value, options: Mapping[str, float]) -> tuple[Value, Value]:
    """Returns the box and the class of each detection, with -1 for no box."""
    best = b.reduce(scores, "max", [1], keep=False)
    chosen = b.reshape(_survivors(b, boxes, b.unsqueeze(best, 0), int(options["max_detections"]), options), [-1])
    each = int(options["max_classes_per_detection"])
    labels = b.emit(nn.TopK(b.gather(scores, chosen), each))
    return b.reshape(b.broadcast(b.unsqueeze(chosen, 1), tensor(labels).shape), [-1]), b.reshape(labels, [-1])


def _by_each_class(b: nn.Builder, boxes: Value, scores: Value, options: Mapping[str, float]) -> tuple[Value, Value]:
    limit, classes = int(options["max_detections"]), tensor(scores).shape[1]
    each = min(int(options.get("detections_per_class", 100)), limit)
    chosen = _survivors(b, boxes, b.transpose(scores, [1, 0]), each, options)
    places = b.add(b.mul(chosen, classes), b.unsqueeze(b.iota(classes), 1))
    merits = b.select(b.less(-1, chosen), b.gather(b.reshape(scores, [-1]), places), -math.inf)
    # Padding stands in for detections when there are too few candidates.
    merits = b.concat([b.reshape(merits, [-1]), b.full([limit], -math.inf, F32)], 0)
    chosen = b.concat([b.reshape(chosen, [-1]), b.full([limit], -1, I64)], 0)
    order = b.emit(nn.TopK(merits, limit))
    return b.gather(chosen, order), b.apply(nn.Min, b.div(order, each), classes - 1)


def _postprocess(n: Node) -> list[Value]:
    b, options = n.b, n.operator.named_options
    each = options["max_classes_per_detection"]
    if each != 1 and options.get("use_regular_nms"):
        raise Unsupported("it gives several classes for each detection, and suppresses each class alone")
    boxes = _decode(b, b.squeeze(n.real(n[0]), 0), n.real(n[2]), options)
    scores, classes = b.squeeze(n.real(n[1]), 0), options["num_classes"]
    background = tensor(scores).shape[1] - classes
    require(background in (0, 1), f"its scores are not for {classes} classes")
    scores = b.slice(scores, 1, background, classes)
    chosen, labels = (_by_each_class if options.get("use_regular_nms") else _by_best_class)(b, boxes, scores, options)
    found = b.less(-1, chosen)
    results = [
        b.select(b.unsqueeze(found, 1), b.gather(boxes, chosen), 0),
        b.select(found, b.cast(labels, F32), 0),
        b.select(found, b.gather(b.reshape(scores, [-1]), b.add(b.mul(chosen, classes), labels)), 0),
        b.cast(b.div(_count(b, found), each), F32),
    ]
    return [b.unsqueeze(result, 0) for result in results]


RULES: Rules = {
    "NON_MAX_SUPPRESSION_V4": _suppress,
    "NON_MAX_SUPPRESSION_V5": _suppress,
    "TFLite_Detection_PostProcess": _postprocess,
}
