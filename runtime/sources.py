"""Lists the C runtime's sources and flags."""

import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parent
INCLUDE = ROOT / "include"
FLAGS = ("-std=gnu11", "-Os", "-Wall", "-Wextra", "-fvisibility=hidden")
POSIX_LIBRARIES = ("pthread", "dl")
OLDEST_GLIBC, OLDEST_MACOS = "2.28", "11.0"
HOST_SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
_LINUX_DRIVERS = {"dsp"}
FIRMWARE_DRIVERS = ("npu",)
"""These call their vendor's driver for a Cortex-M, which the application links."""


def c_drivers(system: str = HOST_SYSTEM) -> list[str]:
    """Returns the drivers that a system can have besides `cpu`. The file drivers/NAME.c defines `inta_NAME_driver`."""
    names = {path.stem for path in ROOT.glob("drivers/*.c") if "_" not in path.stem} - {"cpu", *FIRMWARE_DRIVERS}
    return sorted(names if system in ("linux", "android") else names - _LINUX_DRIVERS)


def zig_target(triple: str) -> str:
    """Adds the oldest release of the system that a build is to run on."""
    if "linux-gnu" in triple:
        return f"{triple}.{OLDEST_GLIBC}"
    return f"{triple}.{OLDEST_MACOS}" if triple.endswith("macos") else triple


def c_sources(drivers: Iterable[str] = ()) -> list[Path]:
    """Returns the sources of the core and of those drivers, including each one's further files, drivers/NAME_*.c."""
    patterns = ["core/*.c", *(f"drivers/{name}{rest}.c" for name in ("cpu", *drivers) for rest in ("", "_*"))]
    patterns += ["drivers/any_gpu.c"] * any(f"drivers/{name}.c" in patterns for name in ("gpu", "webgpu"))
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def drivers_macro(drivers: Iterable[str]) -> tuple[str, str]:
    return "INTA_DRIVERS", " ".join(f"DRIVER({name})" for name in drivers)


def extension_sources(system: str = HOST_SYSTEM) -> list[Path]:
    return [*c_sources(c_drivers(system)), *sorted(ROOT.glob("python/*.c"))]


def headers() -> list[Path]:
    """Returns the headers of the library and of the Python binding."""
    return [
        *sorted(path for path in ROOT.rglob("*.h") if path.parent.name != "web"),
        *sorted(ROOT.parent.glob("support/*.h")),
    ]
