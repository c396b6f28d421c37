"""Counts the instructions that a program runs in QEMU. A count repeats exactly, and is not a time."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path


def counted(folder: Path, emulator: str, *arguments: object, skip: Iterable[str] = ()) -> int:
    """Runs the emulator in `folder`, where the plugin is built. `skip` names functions that are not to be counted."""
    plugin = folder / "counting.so"
    if not plugin.exists():
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", plugin], check=True)
    options = ",".join([str(plugin.absolute()), *(f"skip={name}" for name in skip)])
    command = [emulator, "-plugin", options, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{emulator} ended with status {done.returncode}: {done.stderr[-500:]}")
    return int(re.findall(r"instructions (\d+)", done.stderr)[-1])
