"""Defines the host program, which says when each region runs and where every buffer lies.

Outlining leaves `host.region`s beside a graph that calls them. Lowering makes the graph a `host.program`. Planning
orders its steps, spells out what a call to a device takes, and tags each op with its results' locations.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from xdsl.ir import BlockArgument, Operation, OpResult

from intarsia.dialects import dataflow, kernel, nn
from intarsia.dialects.base import Function, Op, Tag, Tensors, Value, Values, dialect_of, require, tensor, tensors_of
from intarsia.dialects.types import Array
from intarsia.support.errors import ModelError
from intarsia.support.format import ALIGNMENT, NATIVE_DRIVER


class Region(Function):
    """Holds ops that one backend took, which become one entry point of its blob. It is called from one place.

    Once planned, its kernels do all the work. Any other op in it is a constant or a view, and needs no code.
    """

    name = "host.region"
    backend: str
    driver: str = NATIVE_DRIVER
    """The driver that runs the region's blob. Every driver but the native one is a device with its own memory."""
    fallback: str | None = None
    """A native region with the same arguments and results, for when the device fails."""

    @property
    def is_native(self) -> bool:
        return self.driver == NATIVE_DRIVER

    @property
    def signature(self) -> tuple[Tensors, Tensors]:
        return tensors_of(self.block.args), tensors_of(nn.yielded(self.block))

    def check(self) -> None:
        nn.yielded(self.block)
        require(self.fallback is None or not self.is_native, "only a device's region has a fallback")


class Kernel(kernel.Kernel):
    """Runs any `nn` op as plain loops, as a portable kernel."""

    name = "host.kernel"


class Call(Op):
    inputs: Values
    callee: str
    result_tensors: Tensors


class CallDelegate(Call):
    """Runs a region to its end."""

    name = "host.call_delegate"


class Submit(Call):
    """Starts a device's region on uploaded values. Only `host.download` may read its results."""

    name = "host.submit"

    @property
    def uploads(self) -> list[Upload]:
        return [value.owner for value in self.inputs if isinstance(value.owner, Upload)]

    @property
    def downloads(self) -> list[Download]:
        return [user for result in self.results for user in dataflow.users(result) if isinstance(user, Download)]

    @property
    def sources(self) -> Values:
        """The host values that are uploaded as the op's operands."""
        return tuple(upload.x for upload in self.uploads)

    @property
    def homes(self) -> Values:
        """The host values that the op's results are downloaded to."""
        return tuple(user.value for result in self.results for user in dataflow.users(result))

    @property
    def arrivals(self) -> Values:
        """The host values that the op's results become after its wait."""
        return tuple(value for home in self.homes[:1] for wait in dataflow.users(home) for value in wait.results)

    def check(self) -> None:
        require(len(self.sources) == len(self.inputs), "its operands are uploaded")


class Move(Op):
    """An op that gives its operand's value in other memory."""

    x: Value

    def infer(self) -> Tensors:
        return (tensor(self.x),)


class Copy(Move):
    name = "host.copy"


class Upload(Move):
    """Moves a value to a device. A device that shares the host's memory reads the original, until the wait."""

    name = "host.upload"
    resident: bool = False
    """Whether an earlier region of the block left the value on the device. It is then copied only after a failure."""


class Download(Move):
    """Moves a value to the host when its region is done. Only `host.wait` may read the result."""

    name = "host.download"
    resident: bool = False
    """Whether only resident uploads read the value. It is then copied only if a fallback may need it."""

    def check(self) -> None:
        require(isinstance(self.x.owner, Submit), "its operand comes from host.submit")


class Wait(Op):
    """Gives one submitted region's downloads, when they have arrived. If the device failed, the fallback runs here."""

    name = "host.wait"
    downloads: Values

    @property
    def submit(self) -> Submit:
        download = self.downloads[0].owner
        assert isinstance(download, Download) and isinstance(download.x.owner, Submit)
        return download.x.owner

    def infer(self) -> Tensors:
        sources = [value.owner.x for value in self.downloads if isinstance(value.owner, Download)]
        require(0 < len(sources) == len(self.downloads), "its operands come from host.download")
        require(sources == list(self.submit.results), "it takes every result of one host.submit, in order")
        require(self.submit.homes == self.downloads, "each result of a host.submit is downloaded once")
        return tensors_of(self.downloads)


class Program(nn.Graph):
    """A graph that computes nothing itself: it calls regions, between `nn.if`, `nn.loop` and `nn.fail`."""

    name = "host.program"
    arena: int | None = None
    """The bytes of host memory that a run needs, once planned."""
    alignment: int = ALIGNMENT
    io_in_arena: bool = False
    """Whether the planner places the inputs and outputs in the arena, instead of the caller providing them."""
    spaces: tuple[tuple[str, int], ...] = ()
    """The bytes that each device needs, by driver."""

    def check(self) -> None:
        super().check()
        known = regions(self.parent_op()) if self.parent else {}
        for op in self.body.walk():
            require(isinstance(op, _STEPS), f"{op.name} belongs in a region")
            if isinstance(op, Call) and self.parent:
                _check_call(op, known)


_STEPS = (Call, Move, Wait, nn.If, nn.Loop, nn.Fail, nn.Yield, nn.Constant, nn.Reshape)


def _check_call(call: Call, known: Mapping[str, Region]) -> None:
    symbol: str | None = call.callee
    while symbol is not None:
        require(symbol in known, f"there is no region @{symbol}")
        region = known[symbol]
        require(region.signature == (tensors_of(call.inputs), call.result_tensors), f"a call does not fit @{symbol}")
        require(symbol == call.callee or region.is_native, f"the fallback @{symbol} is not native")
        symbol = region.fallback


def regions(module: Operation | None) -> dict[str, Region]:
    """Returns a module's regions, by symbol."""
    assert module is not None
    return {op.symbol: op for op in module.regions[0].ops if isinstance(op, Region)}


def called(graph: nn.Graph, known: Mapping[str, Region]) -> Iterator[Region]:
    """Yields the regions that a graph may run, in program order, each followed by its fallback."""
    for op in graph.walk():
        if isinstance(op, Call):
            yield (region := known[op.callee])
            if region.fallback is not None:
                yield known[region.fallback]


def viewed(value: Value) -> Value:
    """Returns the value that this one is a reshape of, or else the value itself."""
    while isinstance(value.owner, nn.Reshape):
        value = value.owner.x
    return value


# The planner records its decisions with the types and tags below.

Place: TypeAlias = Literal["arena", "argument", "constant", "device", "input", "output", "state"]


@dataclass(frozen=True)
class Location:
    """The address of a value's first byte. A view may be aligned only to its element.

    In a region, the place is `constant`, `arena` (which on a device is the device's space), or `argument`, where the
    inputs come first and the results follow. A program has `input`, `output` and `state` instead of `argument`, and
    `device` for the operands and results of a `host.submit`.
    """

    place: Place
    offset: int = 0
    index: int = 0
    constant: Array | None = None

    @property
    def mark(self) -> tuple[Any, ...]:
        return (self.place, self.offset) if self.place in ("arena", "device") else (self.place, self.index, self.offset)

    @staticmethod
    def of(mark: tuple[Any, ...]) -> Location:
        match mark:
            case ("arena" | "device" as place, int(offset)):
                return Location(place, offset)
            case ("argument" | "input" | "output" | "state" as place, int(index), int(offset)):
                return Location(place, offset, index)
        raise ModelError(f"{mark} is no location. Plan the module again.")


AT = Tag[tuple[tuple[Any, ...], ...]]("at")
"""The location of each of an op's results, or of each of a program's inputs and states."""
SCRATCH_AT = Tag[int]("scratch_at")
"""The offset in the arena of a kernel's scratch, for the calling thread."""
SPARED = Tag[tuple[int, ...]]("spared")
"""The states that a call only reads, or writes a few rows of. A run backs up any other in full before the call."""
PRESERVES = Tag[bool]("preserves")
"""Whether a kernel that scatters into a state journals each row before it overwrites it."""
PRESERVED_BYTES = Tag[int]("preserved_bytes")
"""The most bytes that a program's kernels journal in one run."""


KEEPS_TENSORS = Tag[bool]("keeps_tensors")
"""Whether a region's device can hold tensors in its space from one region to the next."""
KEPT = Tag[tuple[tuple[int, ...], ...]]("kept")
"""The arguments of a device's region that the device keeps between runs, each as the fields of a `Kept`."""


@dataclass(frozen=True)
class Kept:
    """An argument that is a whole state. If the region appends to it, `result` is the same memory afterward."""

    argument: int
    state: int
    result: int | None = None

    @property
    def mark(self) -> tuple[int, ...]:
        return (self.argument, self.state) + (() if self.result is None else (self.result,))


def kept_of(region: Function) -> list[Kept]:
    return [Kept(*mark) for mark in KEPT.get(region) or ()]


def appended(region: Function) -> dict[int, int]:
    """Maps each result that is a kept argument with rows appended to that argument."""
    return {each.result: each.argument for each in kept_of(region) if each.result is not None}


def location_of(value: Value) -> Location:
    """Returns the location of any value of a planned region or program."""
    value = viewed(value)
    if isinstance(value.owner, nn.Constant):
        return Location("constant", constant=value.owner.payload.array)
    assert isinstance(value, OpResult | BlockArgument)
    op = value.op if isinstance(value, OpResult) else value.block.parent_op()
    assert op is not None
    if isinstance(op, Region):
        return Location("argument", index=value.index)
    if len(marks := AT.get(op) or ()) <= value.index:
        raise ModelError(f"{op.name} has no place in memory. Plan the module first.")
    return Location.of(marks[value.index])


def scratch_of(op: kernel.Kernel) -> Location | None:
    offset = SCRATCH_AT.get(op)
    return None if offset is None else Location("arena", offset)


DIALECT = dialect_of("host", globals().values())
