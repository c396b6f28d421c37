"""What the compiler asks of a backend: which ops it takes, what they cost, and how it lowers them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from intarsia.dialects import nn
from intarsia.dialects.base import Function, Op, Tag, Value, touched
from intarsia.dialects.types import Tensor
from intarsia.passes.contract import QuantizationContract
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
    """Why an op is not on a backend. Both texts are clauses: "its stride is 4, and the limit is 3"."""

    category: Category
    text: str
    remedy: str = ""
    """What would change it."""


class Declined(Exception):
    """Raised by `Backend.lower`, with the region still in `nn`. Its ops are then placed elsewhere."""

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
    """Its memory space. Any but the host's has the name of its driver, and its regions get transfers and a fallback."""
    layout: ClassVar[nn.Layout] = "nhwc"
    """How it keeps images. `lower` converts at a region's edges, and the cost model charges for that."""
    contract: ClassVar[QuantizationContract] = QuantizationContract()
    keeps_caches: ClassVar[bool] = False
    """Whether its device keeps attention caches between runs, so that the cost model charges only for new rows."""

    min_region_ops: int = 1
    """A region with fewer ops is not worth a launch."""

    @property
    def is_device(self) -> bool:
        return self.space != HOST_SPACE

    def decline(self, op: nn.NnOp) -> Reason | None:
        """Why it cannot run an op, or None if it can. Constants and control flow are never offered.

        Ops that a 32-bit accumulator joins (a convolution and its rescale) are placed together or not at all.
        """
        raise NotImplementedError

    def rewrite(self, op: nn.NnOp, builder: nn.Builder) -> Value | None:
        """Builds the value of an op that it declines from ops that it takes, or gives None and builds nothing.

        It is tried on a copy, and applied to the model only once the op is placed here.
        """
        return None

    def estimate(self, ops: Sequence[Op]) -> Mapping[Op, float]:
        """Microseconds for those of the admitted `ops` that it can time better than the system file does."""
        return {}

    def conversions(self, crossing: Tensor) -> tuple[str, ...]:
        """What it must do to a tensor that enters or leaves a region, such as "layout". Each is a pass over it."""
        return ("layout",) if self.layout != "nhwc" and crossing.rank == 4 else ()

    def lower(self, region: Function) -> None:
        """Rewrites the body of a `host.region` in place, from `nn` into its own dialect. May raise `Declined`."""
        raise NotImplementedError

    def describe(self, region: Function) -> Mapping[str, str | float]:
        """What the report should add about a lowered region, such as a vendor tool's estimates."""
        return {}


def needs_static_shapes(op: Op) -> Reason | None:
    """The reason for a backend that cannot run shapes which vary."""
    if all(each.is_static for each in touched(op)):
        return None
    return Reason("dynamic shape", "its shape varies from run to run", "list the sizes, as in --dim batch=1,8")


SAVES_MEMORY = Tag[bool]("saves_memory")
"""On a module that would not fit `--max-ram` otherwise."""


def saves_memory(region: Function) -> bool:
    """Whether its kernels should need the least scratch, at some cost in speed."""
    return (module := region.parent_op()) is not None and bool(SAVES_MEMORY.get(module))


RAM_BUDGET = Tag[int]("ram_budget")
"""On such a module: the bytes for a backend that schedules its own memory, as the NPU's does."""


def ram_budget(region: Function) -> int | None:
    return None if (module := region.parent_op()) is None else RAM_BUDGET.get(module)
