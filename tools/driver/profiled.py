"""Places by the times that a device's profile holds."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean

from msgspec import structs

from intarsia.passes.placement.prices import device_of
from intarsia.passes.placement.system import System
from intarsia.passes.placement.workload import layer_key
from intarsia.tools.driver.options import File
from intarsia.tools.profiling.recording import Profile


def with_profile(board: System, path: File) -> System:
    """Returns the system with each profiled op's time added to the device that ran it."""
    profile, devices = Profile.read(path), dict(board.devices)
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for op, time_us in profile.op_times():
        if op["backend"]:
            times[op["backend"]][layer_key(op["name"], op["op"], op["type"])].append(time_us)
    for name, by_layer in times.items():
        device = device_of(board, name, any(each["backend"] == name for each in profile.report["boundaries"]))
        measured = {**device.measured, **{key: fmean(each) for key, each in by_layer.items()}}
        devices[name] = structs.replace(device, measured=measured)
    return structs.replace(board, devices=devices)
