"""What `intarsia inspect --json` prints. Keys may be added; those here keep their meaning."""

from typing import NotRequired, TypedDict

from intarsia.passes.quantize.report import QuantizationReport

VERSION = 1


class Predicted(TypedDict):
    latency_us: float
    energy_uj: float


class OpReport(Predicted):
    name: str
    op: str
    backend: str | None
    """None for control flow."""
    region: str | None
    macs: int
    type: str
    inputs: list[int]
    """The positions of the ops that it reads from."""


class Boundary(Predicted):
    """A tensor that enters or leaves a device's region."""

    region: str
    backend: str
    direction: str
    name: str
    type: str
    bytes: int
    copied: bool
    conversions: list[str]


ON_AMX = " on amx"
"""Follows the name of a way to multiply, among a kernel's `multiplies`."""


class KernelReport(TypedDict):
    """One launch of a native region. Sizes are at the largest shapes."""

    name: str
    kind: str
    ops: list[str]
    layers: NotRequired[list[int]]
    """For each layer of the model that it computes part of, the position in `ops` of an op with that name."""
    multiplies: dict[str, int]
    """Those that its algorithm needs, by the instruction that does them."""
    weight_bytes: int
    tensor_bytes: int


class RegionReport(Predicted):
    """Its predicted cost includes its launch and its boundaries."""

    name: str
    backend: str
    ops: list[str]
    stands_for: NotRequired[list[str]]
    """The kinds of the ops that its own replaced, which a denylist may name too."""
    macs: int
    trips: NotRequired[int]
    """How often its loops call it in a run. Its predicted cost is that of one call."""
    kernels: NotRequired[list[KernelReport]]
    details: NotRequired[dict[str, str | float]]


class DeclinedOp(TypedDict):
    name: str
    op: str
    backend: str
    """The one that was preferred."""
    position: int
    """In `ops`."""
    placed_on: str
    category: str
    reason: str
    remedy: str
    cost_us: float
    """What would be saved if that backend took it."""


class Advice(TypedDict):
    """A change that would let a backend take more ops."""

    remedy: str
    backend: str
    ops: int
    saving_us: float


class Coverage(TypedDict):
    backend: str
    regions: int
    ops: int
    macs: int
    op_share: float
    cost_share: float
    """Of the time that all the ops would take on the CPU."""
    latency_us: float


class Timeline(TypedDict):
    """The arena over a run. A loop's body appears once, and the sides of a branch one after the other."""

    steps: list[tuple[str, str, int]]
    """Each one's name, its region or "", and the aligned bytes in use."""
    buffers: list[tuple[int, int, int, int]]
    """Each one's first step, last step, offset and bytes."""


class Memory(TypedDict):
    arena_bytes: int
    lower_bound_bytes: int
    device_bytes: dict[str, int]
    ram_bytes: NotRequired[int]
    """The arena, the states, the inputs and outputs, and the memory of an NPU, for one thread."""
    extra_macs: NotRequired[int]
    """Those of `macs` that running in strips adds."""
    timeline: NotRequired[Timeline]


class PlanReport(TypedDict):
    plan: str
    entry: NotRequired[str]
    """The entry point that it runs, if the model names its entries."""
    inputs: dict[str, str]
    outputs: dict[str, str]
    system: str
    partitioner: str
    objective: str
    without: list[str]
    search_bounded: bool
    macs: int
    model_weight_bytes: NotRequired[int]
    """The size of the whole model's weights, before any backend lays them out."""
    predicted: Predicted | None
    """None if nothing describes the target. The figures of ops and regions then only rank them."""
    host_alone: Predicted | None
    splits: NotRequired[int]
    """How many runs of layers two processors share, by rows or by channels."""
    period_us: NotRequired[float]
    """With the objective `throughput`, the time between two results of a stream."""
    advice: NotRequired[list[Advice]]
    coverage: list[Coverage]
    regions: list[RegionReport]
    host_ops: list[str]
    host_regions: list[RegionReport]
    boundaries: list[Boundary]
    declined: list[DeclinedOp]
    ops: list[OpReport]
    memory: Memory


class Size(TypedDict):
    """Where an artifact's bytes go, by backend. A device's code may hold its weights."""

    weight_bytes: dict[str, int]
    code_bytes: dict[str, int]
    winograd_bytes: int
    """The part of the weights that storing Winograd's filters adds."""
    has_fallbacks: bool


class ServerHalf(TypedDict):
    """What the device of a split model asks its server for."""

    model: str
    version: str


class Report(PlanReport):
    """The first plan's report, with what holds for them all."""

    version: int
    target: str
    cpu_features: list[str]
    weight_bytes: int
    size: NotRequired[Size]
    other_plans: list[PlanReport]
    variants: NotRequired[list[list[str]]]
    """The CPU features of each instruction-set variant, if there are several."""
    quantization: NotRequired[list[QuantizationReport]]
    server_half: NotRequired[ServerHalf]
