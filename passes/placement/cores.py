"""Describes common processors, so that a cross-compiled model is predicted for its target and not for this machine."""

from __future__ import annotations

import tomllib
from pathlib import Path

from intarsia.passes.backend import CPU
from intarsia.passes.placement.system import VERSION, Arithmetic, DeviceDescription, System, Throughput

_ARITHMETICS: tuple[Arithmetic, ...] = ("f32", "i8")


def system_of(cpu: str) -> System | None:
    """Returns a system with one core of the named processor, or None if cores.toml does not list it."""
    cores, name = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")), cpu.lower().replace("_", "-")
    if name not in cores:
        return None
    core = cores.get(cores[name].get("like"), {}) | cores[name]
    ghz = core["mhz"] / 1e3
    device = DeviceDescription(
        watts=core["watts"],
        kernel_us=core["kernel_cycles"] / core["mhz"],
        bandwidth_gb_s=core["bytes"] * ghz,
        throughput={arithmetic: Throughput(**core[arithmetic]) for arithmetic in _ARITHMETICS},
    )
    source = "Estimated from the core's peak rates. No figure was measured."
    devices = {CPU: device.faster(ghz * core.get("speed", 1))}
    return System(version=VERSION, name=f"{name} at {core['mhz']} MHz", source=source, devices=devices)
