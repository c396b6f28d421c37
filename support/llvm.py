"""Runs the clang and lld of the ziglang package. They are called directly, as `zig cc` adds a cache and a libc."""

import os
import subprocess
from pathlib import Path

import ziglang  # type: ignore[import-untyped]

from intarsia.support.errors import Error

_HOME = Path(ziglang.__file__).parent
_PROGRAM = _HOME / ("zig.exe" if os.name == "nt" else "zig")
LIBC_HEADERS = _HOME / "lib" / "libc" / "include"


class ToolFailed(Error):
    """The C compiler or the linker refused its input."""


def clang(*arguments: str | Path, folder: Path | None = None) -> str:
    """Runs clang, and returns what it prints. Only the freestanding headers are on its include path."""
    return _run("clang", "-nostdinc", "-isystem", _HOME / "lib" / "include", *arguments, folder=folder)


def lld(*arguments: str | Path, folder: Path | None = None) -> str:
    return _run("ld.lld", *arguments, folder=folder)


def zig(*arguments: str | Path, folder: Path | None = None) -> str:
    """Runs another of zig's tools, such as `cc`, which brings a libc, or `ar`."""
    return _run(*arguments, folder=folder)


def helpers(triple: str, cpu: str, folder: Path) -> bytes:
    """Builds compiler-rt, the arithmetic helpers that compiled code may call, with one section for each function."""
    options = ("-OReleaseFast", "-fPIC", "-ffunction-sections", "-fdata-sections", "-fno-builtin", "-fstrip")
    caches = ("--cache-dir", "cache", "--global-cache-dir", "cache")
    source = _HOME / "lib" / "compiler_rt.zig"
    zig("build-obj", source, "-target", triple, "-mcpu", cpu, *options, *caches, "-femit-bin=rt.o", folder=folder)
    return (folder / "rt.o").read_bytes()


def version() -> str:
    """Returns a key that changes whenever the tools do."""
    program = _PROGRAM.stat()
    return f"{program.st_size}-{program.st_mtime_ns}"


def _run(tool: str | Path, *arguments: str | Path, folder: Path | None) -> str:
    command = [_PROGRAM, tool, *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise Error(f"Cannot start the C compiler, {command[0]}: {error.strerror}. Reinstall ziglang.") from error
    if done.returncode:
        raise ToolFailed(f"{tool} failed with status {done.returncode}:\n{done.stderr[:4000]}")
    return done.stdout
