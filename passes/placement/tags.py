"""What partitioning leaves in the IR."""

from typing import TypeAlias

from intarsia.dialects.base import Tag
from intarsia.passes.backend import Category
from intarsia.passes.placement.problem import Goal

Explanation: TypeAlias = tuple[str, Category, str, str, float]
"""A backend, the fields of its reason, and the microseconds that are lost by it."""
Advice: TypeAlias = tuple[str, str, int, float]
"""A remedy, the backend that it opens, how many ops it lets in, and the microseconds that it would save."""

# On ops.
BACKEND = Tag[str]("backend")
DRIVER = Tag[str]("driver")
"""Only on a device."""
REGION = Tag[int]("region")
"""The ops of a block with one number make one region, and regions run in the order of their numbers."""
COST = Tag[tuple[float, float]]("cost")
"""Predicted microseconds and microjoules."""
DECLINED = Tag[tuple[Explanation, ...]]("declined")
"""For each backend that was preferred to its own."""
REFUSED = Tag[tuple[tuple[str, Category, str, str], ...]]("refused")
"""The backends that admitted it and then declined its region, each with the fields of its reason."""
MEANT_FOR = Tag[str]("meant_for")
"""The backend that a share of a split layer was sized for."""
TRIPS = Tag[int]("trips")
"""How often the cost model takes a loop to run."""

ON_OPS = (BACKEND, DRIVER, REGION, COST, DECLINED, REFUSED, MEANT_FOR, TRIPS)

# On graphs.
OBJECTIVE = Tag[Goal]("objective")
WITHOUT = Tag[tuple[str, ...]]("without")
"""The devices that the graph's plan does without."""
PREDICTED = Tag[tuple[float, float]]("predicted")
PERIOD = Tag[float]("period")
"""The microseconds between results in a stream of runs, where the objective is throughput."""
SPLITS = Tag[int]("splits")
"""How many runs of layers are shared between two processors."""
HOST_ALONE = Tag[tuple[float, float]]("host_alone")
"""What a run with no device is predicted to cost."""
ADVICE = Tag[tuple[Advice, ...]]("advice")
"""The changes that would save most, the best first."""
BOUNDED = Tag[bool]("bounded")
"""The search for the optimum left possibilities out."""
