"""Everything that an artifact holds, as plain data. `artifact_writer.write_artifact` turns it into bytes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from intarsia.codegen.weights import WeightPool
from intarsia.support.format import DEFAULT_ENTRY, BufferPlace, SizeOperator


@dataclass(frozen=True)
class Symbol:
    """A size that is known at run time. It comes from an input dimension of its name, or else a kernel sets it."""

    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Formula:
    operator: SizeOperator  # ADD, MULTIPLY, FLOOR_DIVIDE, MIN or MAX
    left: Size
    right: Size


Size = int | str | Formula  # A str is a symbol's name.


@dataclass(frozen=True)
class Tensor:
    """An input, output or state, dense at its actual size. The scale and zero point only inform the application."""

    name: str
    dtype: np.dtype[Any]
    shape: Sequence[Size]
    scale: float = 0.0
    zero_point: int = 0


@dataclass(frozen=True)
class Buffer:
    """`size` bytes of host memory. A state may be updated in place: the runtime undoes a run that fails."""

    place: BufferPlace
    size: Size
    offset: int = 0
    index: int = 0  # This numbers the input, output or state.


@dataclass(frozen=True)
class Blob:
    """Code for one driver. Driver "cpu" takes native images (support/kernel_abi.h), `portable` kernels included."""

    driver: str
    data: bytes
    architecture: str = ""  # Native code is for x86_64, aarch64, arm, riscv64 or wasm32.
    features: tuple[str, ...] = ()  # The features that native code needs, as runtime/core/cpu_features.c names them.


@dataclass(frozen=True)
class Entry:
    blob: Blob
    index: int = 0


@dataclass(frozen=True)
class PredictedCost:
    """A predicted cost. A field is zero if there is no prediction."""

    latency_us: float = 0.0
    energy_uj: float = 0.0


@dataclass(frozen=True)
class Region:
    name: str
    backend: str
    entry: Entry
    ops: Sequence[str] = ()  # The kinds of its ops, which the denylist is matched against.
    fallback: Entry | None = None  # Native code with the same arguments, which runs if the device fails.
    cost: PredictedCost = PredictedCost()


@dataclass(frozen=True)
class NativeCall:
    """Runs a native region on the calling thread and the pool."""

    region: Region
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    spared: Collection[int] = ()
    """The states that the call only reads, or journals itself. Any other that it is passed is saved whole first."""


@dataclass(frozen=True)
class Transfer:
    """A value's home in host memory, and its offset in the device's space when the device needs a copy.

    The offset `KEPT` marks a whole state of which the device keeps a copy. A region may append to one in place.
    """

    home: Buffer
    device_offset: int
    is_resident: bool = False
    """Whether an earlier submit of the run left this input at this offset, or only later ones read this output."""


@dataclass(frozen=True, eq=False)
class Submit:
    """Starts a device's region: its uploads, the call and its downloads succeed or fail as one.

    All the homes are in use until the Wait, and only a kept output may share memory with an input.
    A device takes its regions one at a time, so each may use all of the space that holds no resident tensor.
    """

    region: Region
    uploads: Sequence[Transfer]
    downloads: Sequence[Transfer]


@dataclass(frozen=True)
class Wait:
    """Ends a Submit. If the device failed, the fallback runs here, and only here uses its part of the arena."""

    submit: Submit


@dataclass(frozen=True)
class Copy:
    """Moves `source.size` bytes; the two may overlap."""

    source: Buffer
    target: Buffer


@dataclass(frozen=True, eq=False)
class Label:
    """Marks its position among the steps."""


@dataclass(frozen=True)
class Jump:
    target: Label


@dataclass(frozen=True)
class JumpUnless:
    condition: Buffer  # This holds one bool.
    target: Label


@dataclass(frozen=True)
class Fail:
    message: str


@dataclass(frozen=True)
class Guard:
    """Refuses the inputs' sizes if `shortfall` is positive. Guards come before every other step."""

    shortfall: Size
    message: str


Step = NativeCall | Submit | Wait | Copy | Label | Jump | JumpUnless | Fail | Guard


@dataclass(frozen=True)
class Plan:
    """One whole way to run an entry point: for some shapes, some devices and one instruction set.

    Each run takes the cheapest plan, or the first among equals, that fits the machine and the inputs' shapes.
    The plans of an entry agree on the names, order and element types of their inputs and outputs.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    steps: Sequence[Step]
    arena_bytes: int = 0
    scratch_bytes: int = 0  # Each worker thread gets this much. The caller's scratch is in the arena.
    # The memory that each driver needs for transfers and intermediates.
    device_bytes: Mapping[str, int] = field(default_factory=dict)
    symbols: Sequence[Symbol] = ()  # They are in the order of `inta_frame.dims`.
    messages: Sequence[str] = ()  # `inta_frame.fault` is 1 + an index into these.
    name: str = "default"
    cost: PredictedCost = PredictedCost()
    entry: str = DEFAULT_ENTRY
    preserved_bytes: int = 0  # The most that kernels add to the journal through `inta_frame.preserve`.


@dataclass(frozen=True)
class ArtifactContents:
    plans: Sequence[Plan]
    weights: WeightPool
    states: Sequence[Tensor] = ()  # Each has a fixed shape, and is zeroed at first and on a reset.
    report: Mapping[str, object] = field(default_factory=dict)  # This is what `inspect --json` prints.
    metadata: Mapping[str, str] = field(default_factory=dict)
