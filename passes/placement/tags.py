"""Declares the tags that partitioning leaves in the IR."""

from typing import TypeAlias

from intarsia.dialects.base import Tag
from intarsia.passes.backend import Category
from intarsia.passes.placement.problem import Goal

Explanation: TypeAlias = tuple[str, Category, str, str, float]
"""A backend, the category, text and remedy of its reason, and the microseconds that the reason loses."""
Advice: TypeAlias = tuple[str, str, int, float]
"""A remedy, the backend that would gain ops by it, how many ops, and the microseconds that it would save."""

# These tags are set on ops.
BACKEND = Tag[str]("backend")
DRIVER = Tag[str]("driver")
"""The driver that runs the op. Only ops on a device have this tag."""
REGION = Tag[int]("region")
"""The ops of a block with one number make one region, and regions run in the order of their numbers."""
COST = Tag[tuple[float, float]]("cost")
"""The op's predicted microseconds and microjoules."""
DECLINED = Tag[tuple[Explanation, ...]]("declined")
"""An explanation for each backend that is preferred to the op's own."""
REFUSED = Tag[tuple[tuple[str, Category, str, str], ...]]("refused")
"""The backends that admitted the op but declined its region in lowering, each with the fields of its reason."""
MEANT_FOR = Tag[str]("meant_for")
"""The backend that a share of a split layer was sized for."""
TRIPS = Tag[int]("trips")
"""The trip count that the cost model assumes for a loop."""

ON_OPS = (BACKEND, DRIVER, REGION, COST, DECLINED, REFUSED, MEANT_FOR, TRIPS)

# These tags are set on graphs.
OBJECTIVE = Tag[Goal]("objective")
WITHOUT = Tag[tuple[str, ...]]("without")
"""The devices that the graph's plan avoids."""
PREDICTED = Tag[tuple[float, float]]("predicted")
PERIOD = Tag[float]("period")
"""The microseconds between results in a stream of runs, where the objective is throughput."""
SPLITS = Tag[int]("splits")
"""The number of chains of layers that are split between two processors."""
HOST_ALONE = Tag[tuple[float, float]]("host_alone")
"""The predicted microseconds and microjoules of a run that uses no device."""
ADVICE = Tag[tuple[Advice, ...]]("advice")
"""The changes that would save most, the best first."""
BOUNDED = Tag[bool]("bounded")
"""Whether the search left possibilities out, so that the plan may not be optimal."""
