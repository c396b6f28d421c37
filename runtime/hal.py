"""Defines the interface for drivers written in Python. They work on host memory, on the device's own thread."""

import ctypes
import importlib
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpy.typing as npt

from intarsia.runtime import drivers as bundled
from intarsia.runtime.extension import native
from intarsia.support.errors import LoadError
from intarsia.support.plugins import Plugins

Bytes = npt.NDArray[np.uint8]


@dataclass(frozen=True)
class Call:
    """One run of a region. The arrays are views of the runtime's memory: keep none once the call returns."""

    entry: int
    inputs: tuple[Bytes, ...]
    outputs: tuple[Bytes, ...]
    space: Bytes  # This is the device's own memory, where the region's intermediates are planned.
    dims: tuple[int, ...]  # These are the symbols' values.
    timeout: float | None  # After this many seconds nobody waits for the call, so give up if you can.


Program = Callable[[Call], object]


class Device(ABC):
    """An opened device. Any exception fails one blob or call, and a `DeviceLostError` closes it until a later probe."""

    name: str = ""
    version: str = ""  # This is the driver's version, as a denylist names it.

    @abstractmethod
    def load(self, blob: Bytes, weights: Bytes) -> Program:
        """Returns the function that runs a blob's regions. Both arrays stay valid until the device is closed."""

    def close(self) -> None:  # noqa: B027
        """Frees what the device holds."""


class Driver(ABC):
    name: str

    @abstractmethod
    def probe(self, options: Mapping[str, str]) -> Device:
        """Opens a device for one session, or raises. `options` are the session's `driver_options`."""


class LibraryDriver:
    """A C driver in a shared library that exports `inta_NAME_driver`."""

    def __init__(self, name: str, library: str | os.PathLike[str]) -> None:
        self.name = name
        try:
            self.address = ctypes.addressof(
                ctypes.c_char.in_dll(ctypes.CDLL(os.fspath(library)), f"inta_{name}_driver")
            )
        except (OSError, ValueError) as error:
            raise LoadError(f"Cannot load the '{name}' driver: {error}. Check the library and its exports.") from error


def native_drivers(
    missing: Iterable[str], given: Iterable[Driver | LibraryDriver], options: Mapping[str, str]
) -> "tuple[native.Driver, ...]":
    """Returns the given drivers, and an installed one for each `missing` name that is not among them."""
    drivers = {driver.name: driver for driver in given}
    for name in missing:
        if name not in drivers and (found := _installed(name)):
            drivers[name] = found
    return tuple(
        driver.address if isinstance(driver, LibraryDriver) else (name, partial(_probe, driver, options))
        for name, driver in drivers.items()
    )


def _installed(name: str) -> Driver | LibraryDriver | None:
    driver: Driver | LibraryDriver | None
    if any(module.name == name for module in pkgutil.iter_modules(bundled.__path__)):
        driver = importlib.import_module(f"{bundled.__name__}.{name}").DRIVER
    else:
        try:
            driver = Plugins("intarsia.drivers", "driver '{}'", LoadError).load(name)
        except LoadError as error:  # The regions of a broken package can still fall back.
            driver = _Unimportable(name, error.__cause__)
    return driver


@dataclass
class _Unimportable(Driver):
    name: str
    error: BaseException | None

    def probe(self, options: Mapping[str, str]) -> Device:
        raise LoadError(f"its driver cannot be imported ({self.error!r})")


@dataclass(frozen=True)
class _Opened:
    """A device as python/driver.c calls it."""

    load: Callable[[Bytes, Bytes], Program]
    close: Callable[[], None]

    @staticmethod
    def submit(
        program: Program,
        entry: int,
        inputs: tuple[Bytes, ...],
        outputs: tuple[Bytes, ...],
        space: Bytes,
        dims: tuple[int, ...],
        timeout_us: int,
    ) -> None:
        program(Call(entry, inputs, outputs, space, dims, timeout_us / 1e6 or None))


def _probe(driver: Driver, options: Mapping[str, str]) -> tuple[_Opened, str, str]:
    device = driver.probe(options)
    return _Opened(device.load, device.close), device.name, device.version
