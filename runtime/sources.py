"""How the C runtime is built. setup.py runs this file by its path, so it imports nothing of ours."""

from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parent
INCLUDE = ROOT / "include"
FLAGS = ("-std=gnu11", "-Os", "-Wall", "-Wextra", "-fvisibility=hidden")
POSIX_LIBRARIES = ("pthread", "dl")


def c_drivers() -> list[str]:
    """The drivers that a build may add to `cpu`: drivers/NAME.c defines `inta_NAME_driver`."""
    return sorted(path.stem for path in ROOT.glob("drivers/*.c") if "_" not in path.stem and path.stem != "cpu")


def c_sources(drivers: Iterable[str] = ()) -> list[Path]:
    """The core and those drivers, each with its further files, drivers/NAME_*.c."""
    patterns = ["core/*.c", *(f"drivers/{name}{rest}.c" for name in ("cpu", *drivers) for rest in ("", "_*"))]
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def drivers_macro(drivers: Iterable[str]) -> tuple[str, str]:
    return "INTA_DRIVERS", " ".join(f"DRIVER({name})" for name in drivers)


def extension_sources() -> list[Path]:
    return [*c_sources(c_drivers()), *sorted(ROOT.glob("python/*.c"))]


def headers() -> list[Path]:
    """Those of the library, and of the Python binding."""
    return [
        *sorted(path for path in ROOT.rglob("*.h") if path.parent.name != "web"),
        ROOT.parent / "support" / "kernel_abi.h",
    ]
