"""Every PyTorch operator that has a rule."""

from __future__ import annotations

from intarsia.importers.torch import (
    attention,
    control,
    elementwise,
    indexing,
    layers,
    movement,
    noise,
    reduction,
    sources,
    views,
)
from intarsia.importers.torch.node import Table

TOPICS = (sources, noise, elementwise, views, movement, indexing, reduction, layers, attention, control)


def _qualified(operator: str) -> str:
    return operator if operator.startswith(control.NAMESPACES) else f"aten.{operator}"


TABLE = Table(
    {_qualified(operator): rule for topic in TOPICS for operator, rule in topic.RULES.items()},
    set(map(_qualified, views.RULES)),
)
