"""Defines the backend interface: which ops a backend takes, what they cost, and how it lowers them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Function, Op, Tag, Value, touched
from intarsia.dialects.types import Tensor
from intarsia.passes.contract import QuantizationContract
from intarsia.passes.tally import Tally
from intarsia.support.format import PORTABLE as PORTABLE

CPU = "cpu"
HOST_SPACE = "host"
QUANTIZE = "compile with --quantize int8 --calibration SAMPLES"
"""The remedy for a float op on an integer device. Reports leave it out for a model that is quantized already."""

Preference: TypeAlias = Literal["speed", "size"]
Category: TypeAlias = Literal[
    "unsupported", "type", "quantization", "dynamic shape", "denied", "capacity", "not worth the transfer"
]


@dataclass(frozen=True)
class Reason:
    """Says why an op is not on a backend. Both texts are clauses, as in "its stride is 4, and the limit is 3"."""

    category: Category
    text: str
    remedy: str = ""
    """The change by which the user could make the backend take the op."""


class Declined(Exception):
    """`Backend.lower` raises this, leaving the region in `nn`, to have its ops placed elsewhere."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.text)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A subclass is a frozen dataclass whose fields are its options: `--backend-option npu.chip=u55-128`.

    An option is a `str`, `int`, `float`, `bool` or `Literal`, and has a default. A field named `target` is not an
    option: it receives the machine that the model is compiled for. It is also a `backends.Serializer`.
    """

    name: ClassVar[str]
    space: ClassVar[str] = HOST_SPACE
    """The backend's memory space. A device's space is named after its driver, and its regions get transfers and a
    fallback."""
    layout: ClassVar[nn.Layout] = "nhwc"
    """The backend's image layout. `lower` converts at a region's edges, and the cost model charges for that."""
    contract: ClassVar[QuantizationContract] = QuantizationContract()
    keeps_caches: ClassVar[bool] = False
    """Whether its device keeps attention caches between runs, so that the cost model charges only for new rows."""

    min_region_ops: int = 1
    """A region with fewer ops is not worth a launch."""
    keep_tensors: bool = False
    """Whether a tensor stays on the device from one region to the next. For that, its driver must `allocate` a space
    and not `import`, and its regions must write only the bytes that are planned for them. An option can only turn
    it off."""

    @property
    def is_device(self) -> bool:
        return self.space != HOST_SPACE

    def decline(self, op: nn.NnOp) -> Reason | None:
        """Returns why the backend cannot run an op, or None if it can. Constants and control flow are never offered.

        Ops that a 32-bit accumulator joins (a convolution and its rescale) are placed together or not at all.
        """
        raise NotImplementedError

    def rewrite(self, op: nn.NnOp, builder: nn.Builder) -> Value | None:
        """Builds a declined op's value from ops that the backend takes, or returns None and builds nothing.

        It is tried on a copy, and applied to the model only once the op is placed here.
        """
        return None

    def estimate(self, ops: Sequence[Op]) -> Mapping[Op, float]:
        """Returns microseconds for the admitted `ops` that the backend can time better than the system file."""
        return {}

    def conversions(self, crossing: Tensor) -> tuple[str, ...]:
        """Names the conversions, such as "layout", that a tensor needs at a region's edge. Each is one pass."""
        return ("layout",) if self.layout != "nhwc" and crossing.rank == 4 else ()

    def lower(self, region: Function) -> None:
        """Rewrites the body of a `host.region` in place, from `nn` into its own dialect. May raise `Declined`."""
        raise NotImplementedError

    def tally(self, region: Function) -> list[Tally]:
        """Counts the steps of each kernel of a lowered region, which it may spoil. `measure` times the steps."""
        return []

    def describe(self, region: Function) -> Mapping[str, str | float]:
        """Returns what the report should add about a lowered region, such as a vendor tool's estimates."""
        return {}


def needs_static_shapes(op: Op) -> Reason | None:
    """Returns a reason to decline an op whose shapes vary, or None if they are static."""
    if all(each.is_static for each in touched(op)):
        return None
    return Reason("dynamic shape", "its shape varies from run to run", "list the sizes, as in --dim batch=1,8")


SAVES_MEMORY = Tag[bool]("saves_memory")
"""This tag marks a module that must trade speed for memory to fit `--max-ram`."""


def saves_memory(region: Function) -> bool:
    """Checks whether a region's kernels should use the least scratch, at some cost in speed."""
    return (module := region.parent_op()) is not None and bool(SAVES_MEMORY.get(module))


RAM_BUDGET = Tag[int]("ram_budget")
"""On a module that saves memory, this holds the bytes allowed to a backend that plans its own, such as the NPU."""


def ram_budget(region: Function) -> int | None:
    return None if (module := region.parent_op()) is None else RAM_BUDGET.get(module)
