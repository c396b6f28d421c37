"""Every ONNX operator that has a rule."""

from __future__ import annotations

from collections.abc import Mapping

from intarsia.importers.onnx import (
    attention,
    control,
    elementwise,
    indexing,
    layers,
    linear,
    microsoft,
    microsoft_bert,
    microsoft_blocks,
    microsoft_quantized,
    ml,
    ml_svm,
    ml_trees,
    movement,
    noise,
    quantized,
    recurrent,
    reduction,
    retired,
    sampling,
    selection,
    sequences,
    signals,
    sources,
)
from intarsia.importers.rules import Rule

TOPICS = (
    *(sources, elementwise, movement, indexing, reduction, selection, linear, layers),
    *(sampling, signals, noise, recurrent, control, sequences, quantized, microsoft, microsoft_quantized),
    *(attention, microsoft_bert, microsoft_blocks, ml, ml_trees, ml_svm, retired),
)
RULES: Mapping[str, Rule] = {operator: rule for topic in TOPICS for operator, rule in topic.RULES.items()}
