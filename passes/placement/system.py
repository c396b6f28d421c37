"""Describes a board for the cost model, and loads that description from TOML."""

from __future__ import annotations

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from intarsia.support.errors import OptionError
from intarsia.support.files import atomic_write
from intarsia.support.suggest import suggestion
from intarsia.support.units import parse_bytes

VERSION = 1
DEFAULT = "host"
PRESETS = Path(__file__).with_name("presets")
MAX_FILE_BYTES = 64 << 20

Positive: TypeAlias = Annotated[float, Meta(ge=1e-12, le=1e12)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e12)]
Arithmetic: TypeAlias = Literal["f32", "f16", "i8"]
OpClass: TypeAlias = Literal["conv", "depthwise", "matmul", "elementwise", "function", "reduction", "movement"]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Throughput(_Table, frozen=True, kw_only=True):
    """Rates in billions a second: multiply-adds for `conv`, `depthwise` and `matmul`, and elements for the rest."""

    conv: Positive
    depthwise: Positive | None = None
    matmul: Positive | None = None
    elementwise: Positive
    function: Positive | None = None
    reduction: Positive | None = None
    movement: Positive | None = None

    def of(self, kind: OpClass) -> float:
        rate: float | None = getattr(self, kind)
        return rate or (self.conv if kind in ("depthwise", "matmul") else self.elementwise)


class Link(_Table, frozen=True, kw_only=True):
    """The connection between the host's memory and a device's, which costs the same in both directions."""

    shared: bool = False
    """Whether host and device share memory, so that handing over a tensor costs only `latency_us`."""
    bandwidth_gb_s: Positive | None = None
    latency_us: Amount = 0.0
    energy_nj_per_byte: Amount = 0.0

    def __post_init__(self) -> None:
        if not self.shared and self.bandwidth_gb_s is None:
            raise ValueError("A link that is not shared needs `bandwidth_gb_s`")


class Cache(_Table, frozen=True, kw_only=True):
    size: int | str
    bandwidth_gb_s: Positive

    def __post_init__(self) -> None:
        if parse_bytes(self.size) < 1:
            raise ValueError("A cache has a size above 0")


class DeviceDescription(_Table, frozen=True, kw_only=True):
    source: str = ""
    """A note on where the figures come from."""
    watts: Amount
    """The power that the board draws while this device works."""
    launch_us: Amount = 0.0
    """The fixed time to launch one region."""
    kernel_us: Amount = 0.0
    """The fixed time to start one kernel, which is a fused group of ops."""
    bandwidth_gb_s: Positive
    """The bandwidth between the device and its main memory."""
    caches: tuple[Cache, ...] = ()
    memory: int | str | None = None
    """The size of the memory that must hold the device's weights, and the operands and results of its largest op."""
    streams_weights: bool = False
    """Whether its weights stay outside `memory`, as in flash."""
    concurrent: bool = True
    """Whether the device can run at the same time as the host."""
    driver_version: str = ""
    options: dict[str, str | int | float | bool] = {}
    """The defaults of its backend's options."""
    throughput: Annotated[dict[Arithmetic, Throughput], Meta(min_length=1)]
    link: Link = Link(shared=True)
    step_ns: dict[str, Amount] = {}
    """The nanoseconds of the steps of native kernels. If there are any, they predict in place of `throughput`."""
    threads: Annotated[int, Meta(ge=1, le=4096)] = 1
    """The threads that share the steps of a kernel which is large enough."""
    measured: dict[str, Amount] = {}
    """Measured microseconds, keyed by `workload.layer_key` or `workload.signature`. They replace modelled times."""

    def __post_init__(self) -> None:
        if isinstance(self.memory, str):
            parse_bytes(self.memory)

    @property
    def capacity(self) -> int | None:
        return None if self.memory is None else parse_bytes(self.memory)

    def rate(self, arithmetic: Arithmetic, kind: OpClass) -> float:
        """Returns the throughput for a class of op. A type that the file omits uses `f32`, or else the first type
        listed."""
        table = self.throughput.get(arithmetic) or self.throughput.get("f32") or next(iter(self.throughput.values()))
        return table.of(kind)

    def streaming_us(self, size: int, footprint: int) -> float:
        """Returns the time to read or write `size` bytes, from the nearest level of memory that holds `footprint`.

        A cache still serves part of a footprint of up to twice its size.
        """
        cost, beyond = 0.0, 1.0
        for capacity, bandwidth in sorted((parse_bytes(cache.size), cache.bandwidth_gb_s) for cache in self.caches):
            share = beyond * min(max(2 - footprint / capacity, 0), 1)
            cost, beyond = cost + share / bandwidth, beyond - share
        return size * (cost + beyond / self.bandwidth_gb_s) / 1e3

    def faster(self, factor: float) -> DeviceDescription:
        """Returns a device like this one, with `factor` times its throughput."""
        tables = {
            arithmetic: Throughput(**{kind: rate * factor for kind, rate in msgspec.to_builtins(table).items()})
            for arithmetic, table in self.throughput.items()
        }
        return msgspec.structs.replace(self, throughput=tables, step_ns={}, measured={}, options={}, memory=None)


class Overhead(_Table, frozen=True, kw_only=True):
    """The time that the host spends outside kernels."""

    run_us: Amount = 0.0
    tensor_us: Amount = 0.0
    """The time to hand over one input or output."""
    call_us: Amount = 0.0
    """The time to call one of the host's regions."""

    def of(self, runs: int = 0, tensors: int = 0, calls: float = 0) -> float:
        return runs * self.run_us + tensors * self.tensor_us + calls * self.call_us


class System(_Table, frozen=True, kw_only=True):
    version: int
    name: str
    source: str = ""
    target: str = ""
    cpu: str = ""
    """`target` and `cpu` are the `--target` and `--cpu` of the board's host processor, if they are known."""
    overhead: Overhead = Overhead()
    trips: dict[str, Positive] = {}
    """The measured trips of particular loops, keyed by `trips.loop_key`."""
    devices: dict[str, DeviceDescription]
    """The device of each backend, in order of preference."""

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as stream:
            stream.write(msgspec.toml.encode(self))


def presets() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load(system: str | os.PathLike[str]) -> System:
    """Loads a preset by its name, or a system file by its path."""
    path = PRESETS / f"{system}.toml" if system in presets() else Path(system)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise OptionError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a system file.")
        data = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise OptionError(f"There is no system preset or file '{path}'. {suggestion(str(path), presets())}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise OptionError(f"Cannot read {path} as TOML in UTF-8: {error}. See docs/systems.md.") from None
    data = {"version": VERSION, "name": path.stem} | data
    if isinstance(data["version"], int) and data["version"] > VERSION:
        raise OptionError(f"{path} has version {data['version']}, and this release reads {VERSION}. Upgrade Intarsia.")
    if isinstance(devices := data.get("devices"), dict):
        data["devices"] = {
            name: _convert(table, DeviceDescription, f"{path}, devices.{name}") for name, table in devices.items()
        }
    loaded = _convert(data, System, str(path))
    if "cpu" not in loaded.devices:
        raise OptionError(f"{path} describes no CPU. Add a [devices.cpu] table.")
    return loaded


T = TypeVar("T")
_TABLES = (Throughput, Link, Cache, DeviceDescription, Overhead, System)
_KEYS = {key for table in _TABLES for key in table.__struct_fields__}


def _convert(data: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, OptionError) as error:
        unknown = re.search("unknown field `(.*?)`", str(error))
        remedy = suggestion(unknown[1], _KEYS - {unknown[1]}) if unknown else "See docs/systems.md."
        raise OptionError(f"{where}: {str(error).replace('`$.', '`').rstrip('.')}. {remedy}") from None
