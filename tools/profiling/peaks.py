"""Measures the peak multiply rate and read bandwidth of one core of this machine."""

from __future__ import annotations

import ctypes
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from intarsia.codegen import toolchain
from intarsia.dialects import cpu
from intarsia.dialects.target import PRECISIONS
from intarsia.lowering.processors import host_target
from intarsia.lowering.vector.machine import Machine
from intarsia.runtime.extension import native
from intarsia.support.errors import Error
from intarsia.tools.profiling.timing import time_runs
from intarsia.tools.reports.report_format import ON_AMX

_ENTRIES = (*typing.get_args(cpu.Multiply), "read")
_SUMS = 10  # This must match the number of accumulators in peaks.h.
_ROUNDS = 50_000
_LEAST_BYTES = 256 * 1024
"""A smaller working set is read too quickly to time, so it gets the bandwidth of one this large."""


@cache
def _code() -> int:
    """Returns the address of the probes, which stay loaded."""
    unit = '#include "freestanding.h"\n#include "prelude.h"\n#include "cpu/include/peaks.h"\n'
    image = toolchain.build_image([unit], [f"peak_{name}" for name in _ENTRIES], host_target(*PRECISIONS))
    if not (address := native.map_code(image)):
        raise Error("Memory cannot be made executable here, so the processor's peaks cannot be measured.")
    return address


@dataclass
class Peaks:
    """Measures peak rates on demand. Each is per microsecond, and is the best of many tries."""

    measured: dict[tuple[str, int], float] = field(default_factory=dict)

    def multiplies(self, multiply: str) -> float:
        if multiply.endswith(ON_AMX):  # This is derived, since the system may refuse the tiles.
            return self.multiplies("u8_dot") * (8 if multiply.startswith("u8_dot") else 4)
        step = cpu.MULTIPLY_STEPS[typing.cast(cpu.Multiply, multiply)]
        per_lane = step.depth * step.vectors
        return _ROUNDS * _SUMS * Machine.of(host_target()).lanes * per_lane / self._time(multiply, 4096, _ROUNDS)

    def bytes(self, working_set: int) -> float:
        size = max(1 << working_set.bit_length() - 1, _LEAST_BYTES) if working_set else _LEAST_BYTES
        return size / self._time("read", size, size)

    def _time(self, entry: str, size: int, count: int) -> float:
        if (entry, count) not in self.measured:
            memory, function = np.ones(size, np.uint8), self._function(entry)
            address = memory.ctypes.data
            self.measured[entry, count] = min(time_runs(lambda: function(address, count), seconds=0.05))
        return self.measured[entry, count]

    def _function(self, entry: str) -> Callable[[int, int], None]:
        address = _code() + ctypes.c_int32.from_address(_code() + 4 * _ENTRIES.index(entry)).value
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t)(address)
