"""Defines what `intarsia inspect --json` prints. Keys may be added, but those here keep their meaning."""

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
    """The backend that runs the op, or None for control flow."""
    region: str | None
    macs: int
    type: str
    inputs: list[int]
    """The indices in the plan's `ops` of the ops that this one reads from."""


class Boundary(Predicted):
    """A tensor that enters or leaves a device's region."""

    region: str
    backend: str
    direction: str
    name: str
    type: str
    bytes: int
    copied: bool
    resident: NotRequired[bool]
    """Whether the tensor stays on the device between two regions. Its `bytes` are then 0."""
    conversions: list[str]


ON_AMX = " on amx"
"""Follows the name of a way to multiply, among a kernel's `multiplies`."""


class KernelReport(TypedDict):
    """One kernel launch of a native region. Its sizes are those of the largest shapes."""

    name: str
    kind: str
    ops: list[str]
    layers: NotRequired[list[int]]
    """An index into the plan's `ops` for each layer of the model that the kernel computes part of."""
    multiplies: dict[str, int]
    """The number of multiplications that the kernel's algorithm needs, by the instruction that does them."""
    weight_bytes: int
    tensor_bytes: int


class RegionReport(Predicted):
    """One region of a plan. Its predicted cost includes its launch and its boundaries."""

    name: str
    backend: str
    ops: list[str]
    stands_for: NotRequired[list[str]]
    """The kinds of the ops that this region's ops replaced, which a denylist may name too."""
    macs: int
    trips: NotRequired[int]
    """The number of times that enclosing loops call the region in a run. Its predicted cost is that of one call."""
    kernels: NotRequired[list[KernelReport]]
    details: NotRequired[dict[str, str | float]]


class DeclinedOp(TypedDict):
    name: str
    op: str
    backend: str
    """The preferred backend that did not get the op."""
    position: int
    """The op's index in the plan's `ops`."""
    placed_on: str
    category: str
    reason: str
    remedy: str
    cost_us: float
    """The time that would be saved if that backend took the op."""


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
    """The backend's share of the work, measured as the time that the ops would take on the CPU."""
    latency_us: float


class ArenaTimeline(TypedDict):
    """The arena over a run. A loop's body appears once, and the sides of a branch one after the other."""

    steps: list[tuple[str, str, int]]
    """The name, the region or "", and the aligned bytes in use of each step."""
    buffers: list[tuple[int, int, int, int]]
    """The first step, last step, offset and size of each buffer."""


class Memory(TypedDict):
    arena_bytes: int
    lower_bound_bytes: int
    device_bytes: dict[str, int]
    ram_bytes: NotRequired[int]
    """The arena, the states, the inputs and outputs, and the memory of an NPU, for one thread."""
    extra_macs: NotRequired[int]
    """The part of the plan's `macs` that running in strips adds."""
    timeline: NotRequired[ArenaTimeline]


class PlanReport(TypedDict):
    plan: str
    entry: NotRequired[str]
    """The entry point that the plan runs, if the model names its entries."""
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
    """The cost of a run, or None if nothing describes the target. Ops' and regions' figures then only rank them."""
    host_alone: Predicted | None
    splits: NotRequired[int]
    """The number of chains of layers that are split between two processors, by rows or by channels."""
    period_us: NotRequired[float]
    """The time between two results of a stream, if the objective is `throughput`."""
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
    """An artifact's bytes, by backend. A device's code may hold its weights."""

    weight_bytes: dict[str, int]
    code_bytes: dict[str, int]
    winograd_bytes: int
    """The part of the weights that storing Winograd's filters adds."""
    has_fallbacks: bool


class ServerHalf(TypedDict):
    """The name and version under which the device of a split model asks its server for a half."""

    model: str
    version: str


class Report(PlanReport):
    """The first plan's report, together with the facts that hold for all plans."""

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
