"""Every PyTorch operator that has a rule."""

from __future__ import annotations

from intarsia.importers.torch import (
    attention,
    complex_numbers,
    control,
    elementwise,
    indexing,
    layers,
    movement,
    noise,
    quantized,
    reduction,
    sources,
    spectra,
    views,
)
from intarsia.importers.torch.node import RuleTable

# Most rules for complex numbers have a namesake for real ones, which comes later and so takes its place in the table.
TOPICS = (
    *(complex_numbers, sources, noise, elementwise, views, movement, indexing, reduction),
    *(layers, attention, spectra, quantized, control),
)


def _qualified(operator: str) -> str:
    return operator if operator.startswith(control.NAMESPACES) else f"aten.{operator}"


TABLE = RuleTable(
    {_qualified(operator): rule for topic in TOPICS for operator, rule in topic.RULES.items()},
    set(map(_qualified, (*views.RULES, *complex_numbers.VIEWS))),
    set(map(_qualified, spectra.RULES)),
)
